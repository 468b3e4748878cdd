"""Low ratings are detected only on rating scales, and pull in no neighbors."""

import numpy as np
import pytest

from graphrec.data import low_ratings
from graphrec.data.dataset import Dataset
from graphrec.data.low_ratings import LowRatingRule, find_low_rating_rule
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

STARS = [1, 2, 3, 3, 4, 4, 4, 5, 5, 5]


def build_value_dataset(values, event_type="", user_count=None):
    users = [f"u{index % (user_count or len(values))}" for index in range(len(values))]
    return Dataset.from_columns(users, ["A"] * len(values), value=values, type=[event_type] * len(values))


def build_film_dataset():
    """Fans of A and B, fans of X and Y, and a critic, the first user, who liked A and disliked X."""
    ratings = [("critic", "A", 5), ("critic", "X", 1)]
    ratings += [
        (f"fan-{films}-{fan}", film, 4 + fan % 2)
        for films in ("AB", "XY")
        for fan in range(4)
        for film in films
    ]
    users, items, values = zip(*ratings, strict=True)
    return Dataset.from_columns(users, items, value=values)


def fit_model(kind, data, settings=None):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run())


@pytest.mark.parametrize(
    ("values", "event_type", "expected"),
    [
        (STARS, "", 2.5),
        ([0.5, 3.5, 4, 5], "", 2.5),
        ([4, 4, 5], "", 2.5),  # a log that was filtered to its favorable ratings loses none
        ([2, 6, 7, 8, 10], "", 5),
        (STARS * 20 + [999], "", 2.5),
        ([1, 1, 1, 5], "rate", 2.5),
        ([0, 1], "rating", 0.5),
        ([20, 80, 100], "review", 50),
        ([1, 1, 1, 1, 2, 2, 3, 5], "", None),  # quantities
        ([1, 2, 2], "", None),
        ([6, 12, 24, 24], "", None),
        ([3.99, 4.49, 5], "", None),  # prices
        ([-10, 3, 8, 10], "", None),  # negative values are already passed
        (STARS, "buy", None),
        ([np.nan, np.nan], "rate", None),
    ],
)
def test_threshold_is_half_of_rating_scale(values, event_type, expected):
    rule = find_low_rating_rule(build_value_dataset(values, event_type))
    assert rule == (expected and LowRatingRule(expected, (event_type,)))


def test_untyped_values_that_repeat_for_a_pair_are_not_ratings():
    assert find_low_rating_rule(build_value_dataset(STARS, user_count=5)) is None


def test_explicit_threshold_spares_quantities_beside_ratings():
    data = Dataset.from_columns("uu", "AB", type=["buy", "rate"], value=[1, 3])
    assert find_low_rating_rule(data, 4).get_mask(data.events).tolist() == [False, True]
    assert find_low_rating_rule(data, None) is None


def test_latest_rating_decides_for_all_events_of_a_pair():
    events = Dataset.from_columns(
        "uuuuuuv",
        "AAABBCA",
        type=["buy", "rate", "view", "rate", "rate", "buy", "view"],
        value=[1, 1, np.nan, 1, 5, 1, np.nan],
    ).events
    mask = LowRatingRule(2.5, ("rate",)).get_mask(events)
    assert mask.tolist() == [True, True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("item-cf", {}), ("user-cf", {}), ("rp3beta", {}), ("blend", {"models": "item-cf,user-cf"})],
)
def test_low_rating_pulls_in_no_neighbors_after_loading(kind, settings):
    data = build_film_dataset()

    def recommend_for_critic(event_settings):
        fitted_model = FittedModel.from_bytes(fit_model(kind, data, settings | event_settings).to_bytes())
        recommender, queries = Recommender(fitted_model, Catalog.from_dataset(data)), Queries(data.events)
        result = recommender.recommend(queries, 4, ListRules(), ~recommender.catalog.hidden)
        assert data.items.get_index("X") not in result.items[0]
        return {
            data.items[item]
            for item, score in zip(result.items[0], result.scores[0], strict=True)
            if item >= 0 and score > 0
        }

    assert recommend_for_critic({}) == {"B"}
    assert recommend_for_critic({"events.low_rating": "none"}) == {"B", "Y"}


def test_low_rating_relates_no_items_in_training():
    data = build_film_dataset()
    first, second = data.items.get_indices("AX")
    assert fit_model("item-cf", data).model.neighbors[first, second] == 0
    assert fit_model("item-cf", data, {"events.low_rating": None}).model.neighbors[first, second] > 0


def test_sparse_log_keeps_low_ratings_in_training_but_not_in_lookups(monkeypatch):
    monkeypatch.setattr(low_ratings, "MIN_SPARSE_RATING_COUNT", 10)
    data = build_film_dataset()
    fitted_model = FittedModel.from_bytes(fit_model("item-cf", data).to_bytes())
    assert fitted_model.model.neighbors[*data.items.get_indices("AX")] > 0
    queries = fitted_model.preprocess_queries(Queries(data.events, state=np.ones((len(data.users), 1))))
    assert queries.matrix.toarray()[0].tolist() == [1, 0, 0, 0]
    assert np.flatnonzero(np.isnan(queries.state)).tolist() == [0]
    assert not find_low_rating_rule(data, 2.5).is_lookup_only
    assert not find_low_rating_rule(build_value_dataset(STARS * 2)).is_lookup_only


def test_rating_predictors_and_popularity_keep_every_rating():
    data = build_film_dataset()
    assert fit_model("popular", data).model.popularity.tolist() == [5, 4, 5, 4]
    assert fit_model("slope-one", data).low_ratings is None
    assert fit_model("item-cf", data).rating_scale.low == 1
