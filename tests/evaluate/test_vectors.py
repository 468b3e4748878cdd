"""Nearest-neighbor label voting and embedding drift."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.evaluate import drift, labels
from graphrec.evaluate.nearest_neighbors import find_nearest_neighbors
from graphrec.models.embedding.vectors import normalize_rows


def create_unit_vectors(*degrees):
    return np.column_stack((np.cos(np.radians(degrees)), np.sin(np.radians(degrees))))


def test_nearest_neighbors_match_full_sort():
    vectors = np.random.default_rng(0).normal(size=(700, 5))
    cosines = normalize_rows(vectors) @ normalize_rows(vectors).T - 3 * np.eye(700)
    assert np.array_equal(find_nearest_neighbors(vectors, np.arange(700), 8), np.argsort(-cosines)[:, :8])
    assert find_nearest_neighbors(vectors[:2], np.arange(2), 8).tolist() == [[1], [0]]


def test_mislabel_is_detected_and_lowers_consistency():
    vectors = create_unit_vectors(0, 1, 2, 3, 90, 91, 92, 93)
    label_matrix = csr_array(
        np.array([[1, 0], [1, 0], [1, 1], [0, 1], [0, 1], [0, 1], [0, 1], [0, 1]], np.float32)
    )
    votes = labels.count_neighbor_votes(vectors, label_matrix, np.arange(8), k=3)
    assert labels.find_mislabels(votes).tolist() == [3]
    assert (votes.label[3], votes.votes[3], votes.assigned_label_votes[3]) == (0, 3, 1)
    assert labels.compute_consistency(
        vectors, label_matrix, np.array([20, 20, 20, 14, 1, 15, 20, 20]), k=3
    ) == [
        {"group": "all", "items": 8, "consistency": 7 / 8},
        {"group": "unpopular", "items": 2, "consistency": 1 / 2},
    ]


def test_tied_vote_goes_to_nearer_neighbor_and_is_not_mislabel():
    label_matrix = csr_array(np.array([[1, 0], [0, 1], [1, 0]], np.float32))
    votes = labels.count_neighbor_votes(create_unit_vectors(0, 1, 5), label_matrix, np.array([0]), k=2)
    assert votes.label.tolist() == [1]
    assert not len(labels.find_mislabels(votes))


def test_rotated_vectors_are_aligned_exactly_and_keep_neighbors():
    old = np.random.default_rng(0).normal(size=(60, 2))
    new = old @ np.array([[0, 1], [-1, 0]])
    assert new @ drift.fit_rotation(new, old) == pytest.approx(old)
    assert (drift.compute_neighbor_overlap(new, old), drift.compute_mean_cosine(new, old)) == pytest.approx(
        (1, 0)
    )
    assert drift.compute_neighbor_overlap(np.random.default_rng(1).permutation(old), old) < 0.3
