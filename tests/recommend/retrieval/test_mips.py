"""Maximum inner product search compared with exhaustive scoring."""

import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.capabilities import QueryEmbeddings
from graphrec.recommend import top_k
from graphrec.recommend.retrieval import mips


def create_model(factors, bias):
    model = registry.create_model("als")
    model.factors, model.bias = factors, bias
    return model


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("query_count", [1, 20])
def test_mips_matches_exhaustive_scoring(seed, query_count, monkeypatch):
    monkeypatch.setattr(mips, "TILE_SIZE", 32)
    rng = np.random.default_rng(seed)
    item_count, n = rng.choice([1, 9, 300, 1000]), rng.choice([1, 3, 10, 40])
    # Integer values produce ties, and sums that do not depend on the order of addition.
    factors = (rng.integers(-2, 3, (item_count, 3)) * rng.zipf(2, (item_count, 1)).clip(0, 99)).astype("f4")
    vectors = rng.integers(-3, 4, (query_count, 3)).astype("f4")
    model = create_model(factors, rng.integers(-30, 10, item_count).astype("f4") if seed % 2 else None)
    has_vector, allowed = rng.random(query_count) < 0.9, rng.random(item_count) < rng.choice([0.02, 0.9, 1])
    blocked = Events.from_columns(
        *np.nonzero(rng.random((query_count, item_count)) < 0.1), (query_count, item_count)
    )
    bias_weights = rng.integers(0, 3, query_count).astype("f4")
    scores = create_model(factors, None).score_vectors(vectors, has_vector)
    scores += 0 if model.bias is None else bias_weights[:, None] * model.bias
    candidates = mips.MipsIndex(model).search(
        QueryEmbeddings(vectors, bias_weights, has_vector), allowed, blocked, n
    )
    actual, expected = (
        top_k.take_top(candidates, query_count, n),
        top_k.take_top(top_k.select_top_entries(scores, allowed, blocked, n), query_count, n),
    )
    np.testing.assert_array_equal(actual.items, expected.items)
    np.testing.assert_array_equal(actual.scores, expected.scores)
