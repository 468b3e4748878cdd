"""The order of the entries in a relation's lists. Lookups also use this module, so it imports no kernel."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import filter_entries

DEMAND_WEIGHT = 0.02  # the largest relative gain in score from recent demand


def keep_highest(matrix: csr_array, count: int) -> csr_array:
    return filter_entries(matrix, rank_entries(matrix) < count)


def rank_entries(matrix: csr_array) -> np.ndarray:
    """Return the zero-based rank of each stored entry in its row, by descending value. Values must be positive."""
    # Positive floats have the order of their bit patterns, so one integer key sorts by row and value.
    value_bits = matrix.data.astype(np.float32).view(np.int32)
    order = np.argsort(
        (ragged.get_row_indices(matrix.indptr).astype(np.int64) << 32) - value_bits, kind="stable"
    )
    ranks = np.empty(matrix.nnz, np.int64)
    ranks[order] = ragged.get_positions_in_row(matrix.indptr)
    return ranks
