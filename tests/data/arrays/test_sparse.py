import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("density", [0, 0.05, 0.6])
def test_single_row_product_equals_batch_product(dtype, density):
    rng = np.random.default_rng(0)
    left = csr_array((rng.random((6, 40)) * (rng.random((6, 40)) < density)).astype("f4"))
    right = csr_array((rng.normal(size=(40, 50)) * (rng.random((40, 50)) < 0.2)).astype(dtype))
    for row, expected in enumerate((left @ right).toarray()):
        left_row = left[[row]]
        actual = sparse.multiply_matrices(
            sparse.build_csr(left_row.data, left_row.indices, left_row.indptr, 40), right
        )
        actual.check_format()
        assert (actual.dtype, actual.nnz) == (expected.dtype, np.count_nonzero(expected))
        np.testing.assert_allclose(actual.toarray()[0], expected, atol=1e-6)
