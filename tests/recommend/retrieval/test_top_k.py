"""Top-k selection compared with a full sort."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.events import Events
from graphrec.recommend import top_k


def compute_reference_top_k(scores, present, allowed, blocked, ranking, n):
    eligible = [item for item in ranking if allowed[item] and not blocked[item]]
    scored_items = sorted(
        (item for item in eligible if present[item]), key=lambda item: (-scores[item], item)
    )
    return (scored_items + [item for item in eligible if not present[item]])[:n], min(len(scored_items), n)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_top_k_matches_full_sort(seed, is_sparse):
    rng = np.random.default_rng(seed)
    query_count, item_count, n = 6, rng.choice([1, 7, 300, 1500]), rng.choice([1, 3, 10, 80])
    scores = (rng.integers(-3, rng.choice([2, 1000]), (query_count, item_count))).astype(
        rng.choice(["f4", "f8"])
    )
    present = rng.random((query_count, item_count)) < rng.choice([0, 0.02, 0.6, 1], (query_count, 1))
    allowed, blocked = (
        rng.random(item_count) < rng.choice([0.01, 0.9, 1]),
        rng.random((query_count, item_count)) < 0.1,
    )
    ranking, events = (
        rng.permutation(item_count),
        Events.from_columns(*np.nonzero(blocked), (query_count, item_count)),
    )
    input_scores = (
        csr_array((scores[present], np.nonzero(present)), scores.shape)
        if is_sparse
        else np.where(present, scores, -np.inf)
    )
    ranked_lists = top_k.take_top(top_k.select_top_entries(input_scores, allowed, events, n), query_count, n)
    top_k.fill_from_fallback(ranked_lists, ranking, allowed, events)
    for row in range(query_count):
        items, scored_count = compute_reference_top_k(
            scores[row], present[row], allowed, blocked[row], ranking, n
        )
        assert ranked_lists.items[row].tolist() == items + [-1] * (n - len(items))
        assert ranked_lists.scored_counts[row] == scored_count
        assert ranked_lists.scores[row, :scored_count].tolist() == scores[row, items[:scored_count]].tolist()


def test_selective_filter_still_returns_n_items():
    scores = np.arange(10_000, dtype=np.float32)[None]
    entries = top_k.select_top_entries(
        scores, np.arange(10_000) < 100, Events.from_columns([], [], (1, 10_000)), 10
    )
    assert top_k.take_top(entries, 1, 10).items.tolist() == [list(range(99, 89, -1))]
