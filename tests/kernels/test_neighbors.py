from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.kernels import long_rows, neighbors, swing
from graphrec.kernels.neighbors import compute_top_k_by_blocks, compute_top_k_product, compute_top_k_swing

ROUNDING_SCALE = 1e10


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_CHUNK_COST", 50)


def create_random_matrix(seed, row_count, column_count, density):
    rng = np.random.default_rng(seed)
    skew = rng.pareto(2, (row_count, 1)) + 0.3
    return (rng.random((row_count, column_count)) < density * skew).astype(float)


def reference_top_k(scores, neighbor_count, include_diagonal=False):
    top_scores = np.zeros_like(scores)
    for row_index, row in enumerate(scores):
        columns = [column for column in np.flatnonzero(row) if include_diagonal or column != row_index]
        top_columns = sorted(columns, key=lambda column: (-row[column], column))[:neighbor_count]
        top_scores[row_index, top_columns] = row[top_columns]
    return top_scores


@pytest.mark.parametrize("neighbor_count", [1, 7, 1000])
@pytest.mark.parametrize("density", [0.01, 0.1, 0.6])
@pytest.mark.parametrize("weights", ["none", "rows", "entries"])
def test_top_k_product_matches_reference_and_breaks_ties_by_lower_column(neighbor_count, density, weights):
    left, right = create_random_matrix(1, 40, 300, density), create_random_matrix(2, 300, 170, density)
    if weights != "none":
        rng = np.random.default_rng(3)
        left *= rng.integers(1, 4, left.shape)
        right *= rng.integers(-2, 3, right.shape if weights == "entries" else (300, 1))
    actual = compute_top_k_product(
        csr_array(left), csr_array(right), neighbor_count, threads=2, include_diagonal=True
    )
    expected = reference_top_k(left @ right, neighbor_count, include_diagonal=True)
    assert np.array_equal(actual.toarray(), expected)
    assert actual.nnz == np.count_nonzero(expected)


def test_counts_above_uint16_do_not_overflow():
    users = csr_array(np.ones((70_000, 3), np.float32))
    assert compute_top_k_product(users.T.tocsr(), users, 2, threads=1).data.tolist() == [70_000] * 6


@pytest.mark.parametrize("density", [0.02, 0.5])
def test_normalization_precedes_top_k_selection(density):
    x = create_random_matrix(4, 90, 60, density)
    n, products = x.sum(0), x.T @ x
    normalizer = {
        "row_scale": n + 1,
        "column_scale": 2 * n,
        "row_offset": n + 3,
        "column_offset": n,
        "product_scale": -1,
    }
    expected = products / (np.outer(n + 1, 2 * n) + (n + 3)[:, None] + n - products)
    actual = compute_top_k_product(
        csr_array(x.T), csr_array(x), 5, 1, **normalizer, rounding_scale=ROUNDING_SCALE
    )
    assert np.array_equal(
        actual.toarray(), reference_top_k(np.floor(expected * ROUNDING_SCALE + 0.5) / ROUNDING_SCALE, 5)
    )


@pytest.mark.parametrize(
    "varying_terms", [(), ("column_scale",), ("column_offset",), ("column_scale", "column_offset")]
)
@pytest.mark.parametrize(("long_row_count", "max_weight"), [(1, 1), (1, 3), (3, 1)])
def test_long_row_split_matches_reference_with_fewer_pairs(
    long_row_count, max_weight, varying_terms, monkeypatch
):
    monkeypatch.setattr(long_rows, "LONG_ROW_PAIR_RATIO", 10)
    monkeypatch.setattr(neighbors, "MIN_SPLIT_SPEEDUP", 1)
    rng = np.random.default_rng(6)
    x = create_random_matrix(6, 100, 400, 0.01)
    x[:long_row_count] = rng.random((long_row_count, 400)) < 0.8
    x *= rng.integers(1, max_weight + 1, x.shape)
    n, products = (x**2).sum(0) + 1, x.T @ x
    column_scale, column_offset = (
        rng.integers(1, 4, 400) ** (term in varying_terms) for term in ("column_scale", "column_offset")
    )
    expected = products / (np.outer(n, column_scale) + 3 + column_offset - products / 2)
    monkeypatch.setattr(long_rows, "MAX_PAIR_COUNT", np.square((x > 0).sum(1)).sum() * 0.9)
    monkeypatch.setattr(long_rows, "MAX_PAIRS_PER_ENTRY", 0)
    normalizer = {
        "row_scale": n,
        "column_scale": column_scale,
        "row_offset": 3,
        "column_offset": column_offset,
        "product_scale": -0.5,
    }
    actual = compute_top_k_product(csr_array(x.T), csr_array(x), 4, 2, **normalizer)
    assert np.array_equal(actual.toarray(), reference_top_k(expected, 4))


def test_top_k_by_blocks_matches_reference():
    scores = create_random_matrix(5, 50, 50, 0.4) * np.random.default_rng(0).integers(-3, 4, (50, 50))
    actual = compute_top_k_by_blocks(lambda rows: csr_array(scores[rows]), np.full(50, 50), 6, threads=2)
    assert np.array_equal(actual.toarray(), reference_top_k(scores, 6))


@pytest.mark.parametrize(
    "shape", [(30, 25, 0.4), (600, 90, 0.02), (60, 400, 0.008)], ids=["dense", "sparse", "dominant_user"]
)
@pytest.mark.parametrize("seed", range(3))
def test_swing_equals_the_sum_over_pairs(shape, seed):
    x = create_random_matrix(seed, *shape)
    if shape[1] > 300:
        x[seed] = np.arange(shape[1]) % 7 > 0
        assert (
            swing.compute_item_costs(
                csr_array(x).indptr.astype("u8"), neighbors._get_unsigned_indices(csr_array(x.T))
            )[1]
            >= 0
        ).any()
    rng = np.random.default_rng(seed)
    weights, samples = rng.random(len(x)) + 0.1, x.T * (rng.random(x.T.shape) < 0.8)
    expected = np.zeros((x.shape[1],) * 2)
    for item, sample in enumerate(samples):
        for u, v in combinations(np.flatnonzero(sample), 2):
            expected[item] += x[u] * x[v] * weights[u] * weights[v] / (1.5 + x[u] @ x[v])
    damping_factors = rng.integers(1, 3, x.shape[1])
    expected /= damping_factors
    actual = compute_top_k_swing(
        csr_array(x), csr_array(samples), weights, 1.5, damping_factors, 4, 2, ROUNDING_SCALE
    )
    assert actual.nnz
    assert np.allclose(actual.toarray(), reference_top_k(expected.round(10), 4), rtol=0, atol=1e-9)


def test_empty_matrix_has_no_neighbors():
    empty = csr_array((0, 3))
    assert compute_top_k_product(empty.T.tocsr(), empty, 5, 2).shape == (3, 3)
    assert (
        compute_top_k_swing(empty, empty.T.tocsr(), np.empty(0), 1, np.ones(3), 5, 2, ROUNDING_SCALE).nnz == 0
    )
