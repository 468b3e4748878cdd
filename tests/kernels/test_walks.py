import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data import walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.kernels import random_sampling
from graphrec.kernels.random_sampling import build_alias_table
from graphrec.kernels.walks import RandomWalker

BASKETS = {"u1": "ABC", "u2": "AB", "u3": "ABCD", "u4": "CDE", "u5": "BE"}
DATASET = Dataset.from_columns(
    [user for user, items in BASKETS.items() for _ in items], list("".join(BASKETS.values()))
)


def estimate_next_node_distribution(walker, first, second, node_count):
    """Return the empirical distribution of the node that follows the step from `first` to `second`."""
    indptr, nodes = walker.generate_walks(np.full(200_000, first), 3, seed=1)
    starts = indptr[:-1][np.diff(indptr) == 3]
    third_nodes = nodes[starts[nodes[starts + 1] == second] + 2]
    return np.bincount(third_nodes, minlength=node_count) / len(third_nodes)


def create_random_graph(seed, directed, weighted, node_count=9):
    rng = np.random.default_rng(seed)
    weights = (rng.random((node_count, node_count)) < 0.5) * (
        rng.lognormal(size=(node_count, node_count)) if weighted else 1.0
    )
    return weights if directed else np.maximum(weights, weights.T)


@pytest.mark.parametrize(("p", "q", "expected"), [(2, 0.5, [3, 0, 4, 2, 4]), (1, 1, [3, 0, 2, 1, 1])])
def test_worked_example_on_the_item_graph(p, q, expected):
    shared = (DATASET.matrix.T @ DATASET.matrix).toarray() * (1 - np.eye(5))
    actual = estimate_next_node_distribution(RandomWalker.from_graph(csr_array(shared), p, q), 0, 1, 5)
    assert actual == pytest.approx(np.array(expected) / sum(expected), abs=0.006)


@pytest.mark.parametrize("bipartite", [True, False])
def test_worked_example_on_the_user_item_graph(bipartite):
    edges = walk_graphs.build_graph(DATASET, "user-item", 0, directed=False).edges
    actual = estimate_next_node_distribution(RandomWalker.from_graph(edges, 2, 0.5, bipartite), 5, 1, 10)
    assert actual[5:] == pytest.approx(np.array([1, 4, 4, 0, 4]) / 13, abs=0.008)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (0.25, 0.25), (0.25, 1), (0.25, 4), (4, 0.25), (4, 4), (0.5, 0.25)]
)
def test_transitions_match_node2vec_probabilities(directed, weighted, p, q):
    weights = create_random_graph(3, directed, weighted)
    node_count = len(weights)
    indptr, nodes = RandomWalker.from_graph(csr_array(weights), p, q).generate_walks(
        np.arange(40_000) % node_count, 12, seed=2
    )
    interior_indices = np.setdiff1d(np.arange(len(nodes)), np.concatenate((indptr[:-1], indptr[1:] - 1)))
    counts = np.zeros((node_count, node_count, node_count))
    np.add.at(counts, (nodes[interior_indices - 1], nodes[interior_indices], nodes[interior_indices + 1]), 1)
    for previous, node in zip(*np.nonzero(counts.sum(axis=2)), strict=True):
        bias = np.where(weights[previous] > 0, 1, 1 / q)
        bias[previous] = 1 / p
        probabilities, observed_counts = weights[node] * bias / (weights[node] @ bias), counts[previous, node]
        assert not observed_counts[probabilities == 0].any()
        assert (
            abs(observed_counts - observed_counts.sum() * probabilities)
            < 5 * np.sqrt(observed_counts.sum() * probabilities) + 3
        ).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("p", [0.1, 2, 50])
def test_transitions_through_hub_match_node2vec_probabilities(p, weighted):
    weights = np.zeros((300, 300))
    weights[0, :5] = 1  # a self-loop, the hub, two of its neighbors and one other node
    weights[1] = np.arange(300) % 3 + 1 if weighted else 1
    weights[1, 4] = 0
    bias = np.where(weights[0] > 0, 1, 1 / 50)
    bias[0] = 1 / p
    weights[0, 1] = 9 if weighted else 1
    actual, probabilities = (
        estimate_next_node_distribution(RandomWalker.from_graph(csr_array(weights), p, 50), 0, 1, 300),
        weights[1] * bias,
    )
    assert actual == pytest.approx(probabilities / probabilities.sum(), abs=0.008)


def test_length_counts_nodes_and_a_dead_end_stops_a_walk():
    chain = csr_array(np.eye(5, k=1))
    indptr, nodes = RandomWalker.from_graph(chain, 0.5, 2).generate_walks(np.array([3, 0, 4, 2]), 3, seed=0)
    assert [nodes[a:b].tolist() for a, b in pairwise(indptr)] == [[3, 4], [0, 1, 2], [4], [2, 3, 4]]


def test_walks_do_not_depend_on_batching():
    walker, starts = (
        RandomWalker.from_graph(csr_array(create_random_graph(0, True, True)), 0.5, 2),
        np.arange(1000) % 9,
    )
    expected = walker.generate_walks(starts, 10, seed=7)[1]
    batches = [
        walker.generate_walks(starts[a:b], 10, seed=7, first_walk_index=a)[1]
        for a, b in pairwise([0, 1, 300, 1000])
    ]
    assert np.array_equal(np.concatenate(batches), expected)
    assert not np.array_equal(walker.generate_walks(starts, 10, seed=8)[1][:500], expected[:500])


def test_star_graph_memory_is_linear_in_edge_count():
    leaves = np.arange(1, 50_001)
    star = csr_array((leaves.astype(np.float32), (np.zeros_like(leaves), leaves)), shape=(50_001, 50_001))
    star = (star + star.T).tocsr()
    RandomWalker.from_graph(csr_array(create_random_graph(0, True, True)), 0.25, 4).generate_walks(
        np.arange(2), 2, seed=0
    )  # compile
    tracemalloc.start()
    nodes = RandomWalker.from_graph(star, 0.25, 4).generate_walks(leaves, 10, seed=0)[1].reshape(-1, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * star.nnz
    assert (nodes[:, 1::2] == 0).all()
    assert (nodes[:, ::2] > 0).all()


@pytest.mark.parametrize("seed", range(20))
def test_alias_table_preserves_weights(seed):
    rng = np.random.default_rng(seed)
    indptr = np.concatenate(([0], rng.integers(0, 12, 8).cumsum()))
    weights = rng.choice([0, 1, 1, 1 / 3, 7, 1e4], indptr[-1])
    table = build_alias_table(indptr, np.arange(indptr[-1]), weights)
    probabilities = table[:, 2] / 2**31
    mass = np.bincount(table[:, 0], probabilities, len(table)) + np.bincount(
        table[:, 1], 1 - probabilities, len(table)
    )
    for start, stop in pairwise(indptr):
        if weights[start:stop].any():
            assert mass[start:stop] == pytest.approx(
                weights[start:stop] / weights[start:stop].mean(), abs=1e-6
            )


@pytest.mark.parametrize("chunk_slots", [1, 7, 30])
def test_alias_table_does_not_depend_on_chunks(monkeypatch, chunk_slots):
    indptr = np.cumsum([0, 0, 3, 40, 0, 0, 1, 9, 0])
    arguments = indptr, np.arange(indptr[-1]), np.random.default_rng(0).random(indptr[-1])
    expected = build_alias_table(*arguments)
    monkeypatch.setattr(random_sampling, "ALIAS_CHUNK_SLOTS", chunk_slots)
    assert np.array_equal(build_alias_table(*arguments, threads=3), expected)


@pytest.mark.parametrize("q", [0.25, 4])
def test_bitset_collision_is_not_treated_as_neighbor(q):
    # Node 0 has a two-word bitset, so its neighbor 2 collides with node 130. The bitset of hub 1 is exact.
    weights = np.zeros((600, 600))
    weights[0, [1, 2]] = weights[1, [2, 3, 130, 258, 386, 514, 515, 516]] = 1
    weights += weights.T
    for previous, node in ((0, 1), (1, 0)):
        bias = np.where(weights[previous] + (np.arange(600) == previous) > 0, 1, 1 / q) * weights[node]
        actual = estimate_next_node_distribution(
            RandomWalker.from_graph(csr_array(weights), 1, q), previous, node, 600
        )
        assert actual == pytest.approx(bias / bias.sum(), abs=0.01)
