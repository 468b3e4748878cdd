"""Row operations on the sparse item matrices of the relation models."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from graphrec.data.arrays.matrices import replace_values
from graphrec.kernels.neighbors import compute_top_k_product


def keep_top_entries(
    matrix: csr_array, count: int, threads: int, column_priority: np.ndarray | float = 1
) -> csr_array:
    """Return each row's `count` largest entries as float32, compared after scaling by `column_priority`."""
    identity = eye_array(matrix.shape[0], dtype=np.float32, format="csr")
    top = compute_top_k_product(
        identity, matrix, count, threads, column_scale=1 / column_priority, include_diagonal=True
    )
    return scale_columns(top, 1 / column_priority) if isinstance(column_priority, np.ndarray) else top


def scale_rows(matrix: csr_array, factors: np.ndarray) -> csr_array:
    return replace_values(matrix, matrix.data * factors.astype(np.float32).repeat(np.diff(matrix.indptr)))


def scale_columns(matrix: csr_array, factors: np.ndarray) -> csr_array:
    return replace_values(matrix, matrix.data * factors.astype(np.float32)[matrix.indices])


def normalize_row_norms(matrix: csr_array) -> csr_array:
    """Scale each nonzero row to unit L2 norm."""
    squared_norms = replace_values(matrix, np.square(matrix.data)).sum(axis=1)
    return scale_rows(matrix, np.where(squared_norms > 0, squared_norms, 1) ** -0.5)
