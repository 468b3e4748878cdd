"""The graph and the training defaults that `bge`, `ges` and `eges` select from the data."""

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.embedding import sparse_defaults

ITEM_COUNT = 1_100


def create_dataset(*, item_count=ITEM_COUNT, has_attributes=True, is_sorted=False):
    rng = np.random.default_rng(0)
    histories = np.array([rng.choice(item_count, 8, replace=False) for _ in range(600)])
    items = [f"{item:04}" for item in (np.sort(histories) if is_sorted else histories).ravel()]
    attributes = [(item, kind, item[-1]) for item in items for kind in ("brand", "color")]
    users = np.arange(600).repeat(8).astype(str).tolist()
    return Dataset.from_columns(users, items, item_attributes=attributes if has_attributes else ())


@pytest.mark.parametrize(
    ("options", "graph_kind", "expected"),
    [
        ({}, "sessions", sparse_defaults.SPARSE_TRANSITION_DEFAULTS),
        ({"is_sorted": True}, "user-item", sparse_defaults.SPARSE_BIPARTITE_DEFAULTS),
        ({"has_attributes": False}, "sessions", sparse_defaults.BASE_DEFAULTS),
        ({"item_count": 50}, "sessions", sparse_defaults.BASE_DEFAULTS),
    ],
)
def test_graph_and_defaults_follow_the_data(options, graph_kind, expected):
    data = create_dataset(**options)
    graph = registry.create_model("eges").build_graph(data)
    assert graph.kind == graph_kind
    assert sparse_defaults.select_defaults(data, graph) is expected


def test_defaults_apply_only_to_unset_settings_and_are_not_saved():
    def fit_model(**settings):
        model = registry.create_model("eges", {"walks": 1, "dim": 16, **settings})
        model.fit(create_dataset(), Run(threads=1))
        return model

    model = fit_model()
    assert model.settings.learning_rate is None
    assert np.array_equal(model.vectors, fit_model(window=7, learning_rate=0.065, context=0.5).vectors)
    assert not np.array_equal(model.vectors, fit_model(learning_rate=0.035).vectors)
    assert np.median(model.weights[:, [0]].toarray()) == pytest.approx(2 / 3, abs=0.05)
