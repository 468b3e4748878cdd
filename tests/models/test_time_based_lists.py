"""The models `newest` and `rising`, on hand-written logs."""

from dataclasses import replace

import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender

DAY = 86_400_000


def fit_model(kind, rows, items=(), **settings):
    users, event_items, times = zip(*rows, strict=True)
    data = Dataset.from_columns(users, event_items, time=times, items=items)
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run()), data


def get_scored_items(fitted, catalog):
    ranked_lists = Recommender(fitted, catalog).recommend_without_history(10, catalog.visible_mask)
    count = ranked_lists.scored_counts[0]
    return [
        (catalog.items[item], score)
        for item, score in zip(ranked_lists.items[0, :count], ranked_lists.scores[0, :count], strict=True)
    ]


def test_newest_uses_the_earlier_of_first_event_and_creation():
    rows = [("u", "old", DAY), ("u", "old", 9 * DAY), ("u", "recent", 5 * DAY), ("u", "backfilled", 2 * DAY)]
    rows += [("u", "untimed", NO_TIME), ("v", "untimed", 9 * DAY)]
    fitted, data = fit_model("newest", rows, items=["unsold", "added before training"])
    catalog = Catalog.from_dataset(
        data.expand_vocabularies(data.users, Vocabulary.from_keys([*data.items, "live"]))
    )
    added_times = {
        "live": 11 * DAY,
        "added before training": 7 * DAY,
        "backfilled": 8 * DAY,
        "deleted": 12 * DAY,
    }
    catalog = replace(catalog, source=replace(catalog.source, added_times=added_times))
    assert get_scored_items(fitted, catalog) == [
        ("live", 11),
        ("added before training", 7),
        ("recent", 5),
        ("backfilled", 2),
        ("old", 1),
    ]


@pytest.mark.parametrize("settings", [{"period": "1d"}, {"share": 0.3}])
def test_rising_prefers_growth_to_size(settings):
    # The users of each item on five days. All traffic doubles on the last day.
    user_counts = {"staple": [20, 20, 20, 20, 40], "hit": [1, 1, 1, 1, 14], "fading": [6, 6, 6, 6, 2]}
    rows = [
        (f"u{user}", item, day * DAY)
        for item, counts in user_counts.items()
        for day, count in enumerate(counts)
        for user in range(count)
    ]
    rows += [("u0", "one user", 4 * DAY)] * 2
    fitted, data = fit_model("rising", rows, **settings)
    (first_item, first_score), (second_item, second_score) = get_scored_items(
        fitted, Catalog.from_dataset(data)
    )
    assert (first_item, second_item) == ("hit", "one user")
    assert first_score > 4 * second_score


@pytest.mark.parametrize("kind", ["newest", "rising"])
def test_log_without_times_is_rejected(kind):
    with pytest.raises(GraphRecError) as error:
        fit_model(kind, [("u", "A", NO_TIME)])
    assert error.value.code == "missing_timestamps"
