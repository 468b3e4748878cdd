import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.kernels import transpose


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_parallel_transpose_equals_scipy(monkeypatch, threads):
    monkeypatch.setattr(transpose, "MIN_BLOCK_ENTRIES", 1)
    rng = np.random.default_rng(0)
    dense = rng.random((90, 40), np.float32) * (rng.random((90, 40)) < 0.3)
    dense[[0, 1, 50, 89]] = dense[:, [0, 39]] = 0
    actual, expected = transpose.transpose(csr_array(dense), threads), csr_array(dense.T)
    assert actual.shape == expected.shape
    for name in ("indptr", "indices", "data"):
        assert np.array_equal(getattr(actual, name), getattr(expected, name))
