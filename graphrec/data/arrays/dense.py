"""Dense dot products, tiled so that a single query does not start BLAS threads."""

import numpy as np

# In matrix elements. OpenBLAS starts threads for a larger product, and they then busy-wait while Neo4j needs the
# CPU.
MAX_TILE_SIZE = 400_000
MIN_THREADED_SIZE = 8_000_000  # from this size, threads save more time than the busy-wait costs


def compute_dot_products(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `vectors @ matrix.T`."""
    if len(vectors) != 1 or not MAX_TILE_SIZE < matrix.size < MIN_THREADED_SIZE:
        return vectors @ matrix.T
    rows_per_tile = max(MAX_TILE_SIZE // matrix.shape[1], 1)
    return np.hstack(
        [vectors @ matrix[start : start + rows_per_tile].T for start in range(0, len(matrix), rows_per_tile)]
    )
