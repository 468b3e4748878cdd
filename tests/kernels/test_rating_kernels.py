"""The rating SGD kernel against a reference loop."""

import numpy as np
import pytest
from scipy.sparse import random_array

from graphrec.kernels import ratings
from graphrec.kernels.skipgram.sgns import allocate_table
from graphrec.models.rating.factorization import SGDParameters, run_sgd_epoch


def create_parameters(rng, counts, dim):
    factors = allocate_table(len(counts), dim)
    factors[:, :dim] = rng.normal(0, 0.3, (len(counts), dim))
    return SGDParameters(factors, counts, *rng.random((3, factors.shape[1])))


def reference_sgd_epoch(entries, left, right, learning_rate):
    tables = left.vectors.astype(float), right.vectors.astype(float)
    for group_start in range(0, len(entries), ratings.RATING_GROUP_SIZE):
        group = entries[group_start : group_start + ratings.RATING_GROUP_SIZE].tolist()
        errors = [value - tables[0][row] @ tables[1][column] for row, column, value in group]
        for (row, column, _), error in zip(
            group, np.clip(errors, -ratings.MAX_ERROR, ratings.MAX_ERROR), strict=True
        ):
            x, y = tables[0][row].copy(), tables[1][column].copy()
            for parameters, factors, index, partner in (
                (left, tables[0], row, y),
                (right, tables[1], column, x),
            ):
                decay = parameters.penalty + parameters.shrink / parameters.counts[index]
                factors[index] += learning_rate * (parameters.gain * error * partner - decay * factors[index])
    return tables


@pytest.mark.parametrize(("dim", "entry_count"), [(3, 1), (16, 30), (40, 63), (70, 64)])
def test_sgd_epoch_matches_reference(dim, entry_count):
    rng = np.random.default_rng(dim)
    matrix = (6 * random_array((10, 10), density=entry_count / 100, rng=rng)).tocsr()
    left = create_parameters(rng, np.diff(matrix.indptr), dim)
    right = create_parameters(rng, np.bincount(matrix.indices, minlength=10), dim)
    entries = ratings.shuffle_entries(matrix, rng)
    expected = reference_sgd_epoch(entries, left, right, 0.05)
    run_sgd_epoch(entries, left, right, 0.05)
    np.testing.assert_allclose(left.vectors, expected[0], atol=1e-4)
    np.testing.assert_allclose(right.vectors, expected[1], atol=1e-4)


def test_shuffling_keeps_every_entry():
    matrix = random_array((7, 9), density=0.4, rng=0, dtype=np.float32).tocsr()
    entries, rebuilt = ratings.shuffle_entries(matrix, np.random.default_rng(0)), np.zeros((7, 9))
    np.add.at(rebuilt, (entries["row"], entries["column"]), entries["value"])
    np.testing.assert_array_equal(rebuilt, matrix.toarray())
