"""Models fit and score a dataset with supernodes in linear memory. A quadratic algorithm would time out."""

import tracemalloc

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules
from tests import datasets

USER_COUNT, ITEM_COUNT, LONG_HISTORY_LENGTH, CRAWLER_ITEM_COUNT = 100_000, 200_000, 50_000, 120_000
MAX_PEAK_BYTES = 250 * 2**20  # one byte per user pair would be 10 GB, and padded histories 5 GB
RUN, SMALL_SETTINGS = Run(threads=1), {"dim": 8}
WALK_SETTINGS = SMALL_SETTINGS | {"walks": 1, "length": 5}
SETTINGS_BY_MODEL = {
    "swing": {},
    "adamic-adar": {},
    "item-cf": {},
    "rp3beta": {},
    "markov": {},
    "session-knn": {},
    "ease": {"items": 500},
    "als": SMALL_SETTINGS | {"epochs": 1},
    "item2vec": SMALL_SETTINGS | {"epochs": 1},
    "node2vec": WALK_SETTINGS | {"p": 0.25, "q": 4},
    "eges": WALK_SETTINGS,
}

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def supernode_data():
    """Every user has item 0 and two items shared with one other user. The last user has a very long history."""
    user_indices = np.arange(USER_COUNT)
    user_items = np.column_stack(
        (0 * user_indices, 1 + user_indices // 2, 1 + USER_COUNT + user_indices // 2)
    ).ravel()
    row, item = (
        np.append(user_indices.repeat(3), np.full(LONG_HISTORY_LENGTH, USER_COUNT)),
        np.append(user_items, np.arange(LONG_HISTORY_LENGTH) % 500),
    )
    users, items = (
        Vocabulary([f"{index:06}" for index in range(size)]) for size in (USER_COUNT + 1, ITEM_COUNT)
    )
    events = Events.from_columns(
        row, item, (len(users), ITEM_COUNT), time=datasets.START_TIME + 1000 * np.arange(len(row))
    )
    return Dataset.from_events(users, items, events, [(name, "shop", "ours") for name in items], (), (), ())


@pytest.fixture(scope="module")
def crawler_data(supernode_data):
    """`supernode_data`, but the last user has rated 120,000 distinct items, too many to enumerate their pairs."""
    row = np.append(supernode_data.events.row[:-LONG_HISTORY_LENGTH], np.full(CRAWLER_ITEM_COUNT, USER_COUNT))
    item = np.append(supernode_data.events.item[:-LONG_HISTORY_LENGTH], np.arange(CRAWLER_ITEM_COUNT))
    return supernode_data.with_events(
        Events.from_columns(row, item, supernode_data.matrix.shape, value=np.arange(len(row)) % 5 + 1.0)
    )


@pytest.mark.parametrize("kind", ["item-cf", "rp3beta", "adamic-adar", "swing", "slim"])
def test_huge_history_fits_without_enumerating_item_pairs(kind, crawler_data):
    model = registry.create_model(kind, {"neighbors": 3})
    model.fit(crawler_data, RUN)
    # the same two users have both
    assert 1 + USER_COUNT + 7 in model.score_similar_items(np.array([1 + 7])).indices


@pytest.mark.parametrize(("kind", "settings"), [("slope-one", {}), ("item-cf", {"similarity": "pearson"})])
def test_model_that_needs_all_item_pairs_rejects_huge_history(kind, settings, crawler_data):
    with pytest.raises(GraphRecError, match=r"14,40\d,\d+,\d+ pairs of items.*graphrec forget"):
        registry.create_model(kind, settings).fit(crawler_data, RUN)


def test_slim_does_not_iterate_hub_users_per_item(supernode_data, monkeypatch):
    max_row_lengths = []
    monkeypatch.setattr(
        "graphrec.kernels.slim.solve_with_residuals",
        lambda chunk, squared_norms, *arguments: max_row_lengths.extend(
            np.diff(operand[0]).max() for operand in arguments[:2]
        ),
    )
    registry.create_model("slim", {"neighbors": 3}).fit(supernode_data, RUN)
    assert 0 < max(max_row_lengths) < 10


@pytest.mark.parametrize("kind", SETTINGS_BY_MODEL)
def test_peak_memory_is_linear(kind, supernode_data):
    FittedModel.fit(
        kind,
        registry.create_model(kind, SETTINGS_BY_MODEL[kind]),
        datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES),
        RUN,
    )  # compiles
    _ = (
        supernode_data.sample_order,
        supernode_data.matrix,
    )  # cache these first: tracing Python objects is slow
    queries = Queries(supernode_data.events.select_rows(np.array([0, USER_COUNT])))
    tracemalloc.start()
    try:
        recommender = Recommender(
            FittedModel.fit(kind, registry.create_model(kind, SETTINGS_BY_MODEL[kind]), supernode_data, RUN),
            Catalog.from_dataset(supernode_data),
        )
        ranked_lists = recommender.recommend(queries, 10, ListRules(), recommender.catalog.visible_mask)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_PEAK_BYTES
    assert ranked_lists.scored_counts.any()
    assert (ranked_lists.items > 0).all()


def test_swing_logs_hub_sampling(supernode_data, caplog):
    with caplog.at_level("INFO"):
        model = FittedModel.fit("swing", registry.create_model("swing"), supernode_data, RUN).model
    assert "1 item was scored from a sample of 150 users" in caplog.text
    assert np.diff(model.neighbors.indptr).max() <= model.settings.neighbors


@pytest.mark.parametrize(
    ("kind", "settings", "expected_hint"),
    [
        ("ease", {"items": ITEM_COUNT}, "Lower items"),
        ("slim", {"neighbors": 10_000}, "Lower neighbors"),
        ("als", {"dim": 4000}, "Lower dim"),
        ("eges", {"dim": 4000}, "Lower dim"),
    ],
)
def test_memory_error_names_setting_to_lower(kind, settings, expected_hint, supernode_data, monkeypatch):
    monkeypatch.setattr("graphrec.models.checks.get_free_memory", lambda: 4 * 2**30)
    with pytest.raises(GraphRecError, match=expected_hint):
        FittedModel.fit(kind, registry.create_model(kind, settings), supernode_data, RUN)
