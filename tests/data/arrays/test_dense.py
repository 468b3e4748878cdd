import numpy as np
import pytest

from graphrec.data.arrays import dense


@pytest.mark.parametrize("query_count", [1, 3])
@pytest.mark.parametrize("item_count", [1, 12, 13, 50])
def test_tiled_product_equals_matmul(monkeypatch, query_count, item_count):
    monkeypatch.setattr(dense, "MAX_TILE_SIZE", 50)
    rng = np.random.default_rng(0)
    vectors, matrix = rng.random((query_count, 4)), rng.random((item_count, 4))
    np.testing.assert_allclose(dense.compute_dot_products(vectors, matrix), vectors @ matrix.T)
