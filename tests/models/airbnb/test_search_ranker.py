"""The search ranker: slates, labels and features against hand-computed values, and ranking accuracy."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.slates import MAX_SLATE_SIZE, HistoryTruncator, Slates, extract_slates
from graphrec.data.travel import Travel
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate.reranking import (
    compute_reciprocal_ranks,
    evaluate_slates,
    hold_out_slates,
    score_holdout_slates,
)
from graphrec.models import registry
from graphrec.models.airbnb.search_ranker import examples, model
from graphrec.models.airbnb.search_ranker.history_features import SlateHistories
from graphrec.models.airbnb.search_ranker.settings import (
    EventTypeMapping,
    RelevanceLabels,
    SearchRankerSettings,
)
from graphrec.models.airbnb.search_ranker.similarities import compute_set_similarity
from graphrec.models.base import ABSENT, Queries, Run
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.fitted import FittedModel
from graphrec.readers.datasets import read_event_dataset
from graphrec.readers.options import SourceOptions
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rerank import score_slates
from tests import datasets

ITEM_IDS = "ABCDEFGH"
EVENT_TYPE_BY_PREFIX = {
    "?": "impression",
    "": "click",
    "+": "click",
    "*": "save",
    "@": "inquiry",
    "!": "book",
    "-": "reject",
}
DAY_MS = 86_400_000
FAST_SETTINGS = {"listing.epochs": 3, "types.epochs": 3}


def parse_histories(*histories):
    """Parse tokens such as `?A` (impression), `A` (click), `+A` (long click) and `!A`. A `/` advances ten days."""
    rows = []
    for row, text in enumerate(histories):
        for period, period_text in enumerate(text.split("/")):
            rows += [(row, token[-1], 10 * DAY_MS * period, token[:-1]) for token in period_text.split()]
    row, item, time, prefixes = zip(*rows, strict=True)
    return Events.from_columns(
        row,
        [ITEM_IDS.index(letter) for letter in item],
        (len(histories), len(ITEM_IDS)),
        time=time,
        type=[EVENT_TYPE_BY_PREFIX[prefix] for prefix in prefixes],
        passed=[prefix in ("?", "-") for prefix in prefixes],
        dwell=[{"": 5, "+": 90}.get(prefix, np.nan) for prefix in prefixes],
    )


def format_items(items):
    return "".join(ITEM_IDS[item] for item in items)


def build_slate_histories(text, slate_items):
    events, settings = parse_histories(text), SearchRankerSettings()
    slates = Slates(
        np.array([0, len(slate_items)]), np.array([ITEM_IDS.index(i) for i in slate_items]), events.time[-1:]
    )
    return SlateHistories(events, slates, EventTypeMapping.from_settings(events, settings), settings)


def test_ingested_slates_preserve_display_order(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for number in range(300):
        slate_items = "".join(rng.permutation(list(ITEM_IDS))[: rng.integers(3, 8)])
        selected_item = None if number % 7 == 0 else slate_items[rng.integers(len(slate_items))]
        rows.append(
            (
                f"u{number // 5:02}",
                selected_item,
                datasets.START_TIME + 60_000 * number,
                "|".join(slate_items),
            )
        )
    frame = pl.DataFrame(rows, ["user", "item", "time", "impressions"], orient="row")
    extracted_slates, _ = extract_slates(read_event_dataset(frame, SourceOptions.parse(), tmp_path).events)
    assert [
        "|".join(format_items(items))
        for items in np.split(extracted_slates.item, extracted_slates.indptr[1:-1])
    ] == [row[3] for row in rows]


@pytest.mark.parametrize("values", [[0, 0, 0], [1, 1, 1], [120, 80, 95], [1, 2, 3], [1.5, 2.5, 3.5]])
def test_non_position_impression_values_do_not_change_slate(values):
    extracted_slates, _ = extract_slates(
        replace(parse_histories("?C ?A ?B A"), value=np.array([*values, np.nan]))
    )
    assert (len(extracted_slates), format_items(extracted_slates.item)) == (1, "CAB")


def test_slate_ends_at_time_gap_other_event_user_or_size_limit():
    assert extract_slates(parse_histories("?A ?B / ?C A ?D", "?E"))[0].indptr.tolist() == [0, 2, 3, 4, 5]
    assert np.diff(extract_slates(parse_histories("?A " * (MAX_SLATE_SIZE + 5)))[0].indptr).tolist() == [
        MAX_SLATE_SIZE,
        5,
    ]


def test_graded_labels_use_last_touch_attribution(monkeypatch):
    monkeypatch.setattr(examples, "MIN_SLATE_COUNT", 1)
    events = parse_histories("?A ?B ?C ?D ?E ?F B C @C D @D -D ?A ?E E @E !E / A", "?A ?B")
    type_mapping = EventTypeMapping.from_settings(events, SearchRankerSettings())
    actual = examples.build_labeled_slates(events, type_mapping, RelevanceLabels(), 0.99, np.zeros(8, int), 0)
    assert actual.labels.tolist() == pytest.approx([0, 0.01, 0.25, -0.4, 0, 0, 0, 1])
    assert actual.start_positions.tolist() == [0, 12]


def test_event_masks_select_expected_items():
    histories = build_slate_histories("+H / / ?A ?B ?C ?D ?E +B D *F @G @C !C", "A")
    actual = {
        name: format_items(np.unique(histories.events.item[mask]))
        for name, mask in histories.get_event_masks().items()
    }
    assert actual == {
        "click": "BCDFG",
        "long_click": "B",
        "skip": "A",  # E is below the last click, and H is older than two weeks
        "wish": "F",
        "inquiry": "G",
        "booking": "C",
        "last_click": "C",
        "last_long_click": "B",
    }


def test_interaction_and_position_features():
    histories = build_slate_histories("?A ?B ?C B B / C", "ABCD")
    features = histories.compute_interaction_features() | histories.compute_position_features()
    expected = {
        "user_item_clicks": [0, 2, 1, 0],
        "user_item_skips": [1, 0, 0, 0],
        "user_item_recency": [np.nan, -1, 0, np.nan],
        "user_item_seconds": [np.nan, -864_000, 0, np.nan],
        "below_last_click": [-2, -1, 0, 1],
        "below_earlier_click": [-1, 0, 1, 2],
        "list_seen_before": [0.75] * 4,
    }
    np.testing.assert_equal({name: features[name] for name in expected}, expected)


def test_set_similarity_is_max_cosine_to_market_centroids():
    rng = np.random.default_rng(0)
    vectors, markets = normalize_rows(rng.normal(size=(30, 4)).astype("float32")), rng.integers(4, size=30)
    set_events = Events.from_columns(rng.integers(9, size=40), rng.integers(30, size=40), (10, 30))
    slates = Slates(np.arange(0, 55, 5), rng.integers(30, size=50), np.zeros(10))
    expected = []
    for row, item in zip(slates.row, slates.item, strict=True):
        history_items = np.unique(set_events.item[set_events.row == row])
        centroids = [
            vectors[history_items[markets[history_items] == market]].mean(axis=0)
            for market in set(markets[history_items])
        ]
        expected.append(
            max(
                (centroid @ vectors[item] / np.linalg.norm(centroid) for centroid in centroids),
                default=np.nan,
            )
        )
    actual = compute_set_similarity(set_events, slates, vectors[slates.item], vectors, markets)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert np.isnan(actual[-5:]).all()


def test_truncation_keeps_latest_events_of_each_group():
    events = parse_histories("A", "!A B C D ?E ?F ?G H")
    event_groups = [events.get_type_mask([name]) for name in ("book", "click", "impression")]
    truncated = HistoryTruncator(events, event_groups, 2).truncate_histories(
        np.array([1, 1]), np.array([8, 1])
    )
    assert (format_items(truncated.item), truncated.indptr.tolist()) == ("ACDFG", [0, 5, 5])


@cache
def get_slate_holdout():
    simulator = Travel(1500)
    items, events = simulator.build_catalog(), simulator.generate_events()
    data = Dataset.from_columns(
        events["user"].to_list(),
        events["item"].to_list(),
        time=events["time"].cast(pl.Int64).to_numpy(),
        type=events["type"].to_list(),
        session=events["session"].to_list(),
        dwell=events["dwell"].to_numpy(),
        passed=events["type"].is_in(["impression", "reject"]).to_numpy(),
        item_attributes=items.select("item", "market", "room_type").unpivot(index="item").rows(),
        user_attributes=simulator.build_users().unpivot(index="user").rows(),
    ).with_numeric_columns(items.select("item", "price", "capacity").unpivot(index="item").rows())
    return hold_out_slates(data, cut=0.7)[0]


def fit_search_ranker(data, **settings):
    return FittedModel.fit(
        "search-ranker",
        registry.create_model("search-ranker", FAST_SETTINGS | settings),
        data,
        Run(threads=1),
    )


@cache
def get_fitted_model():
    return fit_search_ranker(get_slate_holdout().train)


def test_reranking_improves_mrr_over_logged_order():
    gain = compute_reciprocal_ranks(
        score_holdout_slates(get_fitted_model(), get_slate_holdout()), get_slate_holdout()
    )
    gain -= compute_reciprocal_ranks(score_holdout_slates(None, get_slate_holdout()), get_slate_holdout())
    assert gain.mean() > 2 * gain.std() / np.sqrt(len(gain))
    importance = get_fitted_model().model.get_feature_importance()
    assert sum(importance.values()) == pytest.approx(1, abs=0.01)
    assert {"position", "click_similarity", "type_similarity"} <= set(importance)


def test_features_do_not_leak_current_or_later_events(monkeypatch):
    captured_data, captured_examples = [], []
    original_build_slates, original_train_trees = model.build_labeled_slates, model.trees.train_trees
    monkeypatch.setattr(
        model.trees,
        "train_trees",
        lambda ranking_data, *args, **kwargs: (
            captured_data.append(ranking_data) or original_train_trees(ranking_data, *args, **kwargs)
        ),
    )
    monkeypatch.setattr(
        model,
        "build_labeled_slates",
        lambda *args: captured_examples.append(original_build_slates(*args)) or captured_examples[0],
    )
    data = get_slate_holdout().train
    fit_search_ranker(data, trees=1)
    examples, events = captured_examples[0], data.events
    # The first slate of the second window uses the most recently fitted embeddings.
    first_slate = -(-len(examples.slates) // 2)
    is_future = (events.time >= examples.slates.time[first_slate]) & ~events.passed
    item = np.where(is_future, np.random.default_rng(0).permutation(events.item), events.item)
    fit_search_ranker(data.with_events(replace(events, item=item)), trees=1)
    entry_boundary = examples.slates.indptr[first_slate + 1]
    np.testing.assert_array_equal(
        captured_data[0].features[:entry_boundary], captured_data[1].features[:entry_boundary]
    )
    assert not np.array_equal(
        captured_data[0].features[entry_boundary:], captured_data[1].features[entry_boundary:], equal_nan=True
    )


def test_scores_are_independent_of_serialization_and_batch_size(monkeypatch):
    expected = score_holdout_slates(get_fitted_model(), get_slate_holdout())
    monkeypatch.setattr("graphrec.data.slates.MAX_BATCH_COST", 5000)
    loaded = replace(
        FittedModel.from_bytes(get_fitted_model().to_bytes()),
        training_data_ref=get_fitted_model().training_data_ref,
    )
    np.testing.assert_array_equal(score_holdout_slates(loaded, get_slate_holdout()), expected)


def test_item_newer_than_model_scores_like_item_without_events():
    train = get_slate_holdout().train
    trained = fit_search_ranker(
        train.expand_vocabularies(train.users, Vocabulary.from_keys([*train.items, "zz"])), trees=20
    )
    extended_data = train.expand_vocabularies(
        train.users, Vocabulary.from_keys([*train.items, "a new", "zz"])
    )

    def score_slate(clicked):
        items = extended_data.items.get_indices(["l1", "l2", clicked, "nowhere"])
        events = Events.from_columns(
            [0], items[2:3], (1, len(extended_data.items)), time=[trained.reference_time], type=["click"]
        )
        slates = Slates(np.array([0, 4]), items, events.time)
        return score_slates(
            Recommender(trained, Catalog.from_dataset(extended_data)), Queries(events), slates
        )

    np.testing.assert_array_equal(score_slate("a new"), score_slate("zz"))
    assert (score_slate("zz") > ABSENT).all()


def test_position_is_learned_without_embedding_members():
    rows = [
        (f"u{user}", f"i{user}-{position}", datasets.START_TIME + user * DAY_MS, kind)
        for user in range(80)
        for position, kind in (*((n, "impression") for n in range(4)), (0, "click"))
    ]
    user, item, time, kind = zip(*rows, strict=True)
    data = Dataset.from_columns(user, item, time=time, type=kind, passed=np.array(kind) == "impression")
    [holdout] = hold_out_slates(data)
    trained = fit_search_ranker(holdout.train)
    trained = replace(FittedModel.from_bytes(trained.to_bytes()), training_data_ref=trained.training_data_ref)
    assert trained.model.members == {}
    assert next(iter(trained.model.get_feature_importance())) == "position"
    assert evaluate_slates(trained, holdout)["mrr"] == 1


def test_reciprocal_rank_uses_first_selected_entry():
    events = parse_histories("A / ?A ?B ?C ?D C !D", "A / ?A ?B", "A / ?A ?B !B")
    data = replace(Dataset.from_columns("uvw", "AAA", items=ITEM_IDS), events=events)
    mrr = {kind: evaluate_slates(None, *hold_out_slates(data, kind, 0.5))["mrr"] for kind in ("any", "book")}
    assert mrr == pytest.approx({"any": (1 / 3 + 1 / 2) / 2, "book": (1 / 4 + 1 / 2) / 2})


def test_invalid_settings_and_insufficient_data_are_rejected():
    with pytest.raises(UsageError, match="Did you mean 'window'"):
        registry.create_model("search-ranker", {"listing.windw": 3})
    with pytest.raises(UsageError, match="Unknown event type 'heart'"):
        fit_search_ranker(datasets.PlantedClusters().to_dataset(), wish="heart")
    with pytest.raises(
        GraphRecError, match="requires impressions, or users with at least two distinct items"
    ):
        fit_search_ranker(Dataset.from_columns("uv", "AB"))
    with pytest.raises(GraphRecError, match="requires timestamps and impressions"):
        hold_out_slates(datasets.PlantedClusters().to_dataset())
