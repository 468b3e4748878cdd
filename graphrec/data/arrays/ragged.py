"""Ragged arrays: variable-length rows stored flat, with `indptr` offsets as in a CSR matrix."""

import numpy as np
from scipy.sparse import csr_array

MIN_PACKED_SORT_SIZE = (
    300  # from this many entries, one packed integer key sorts several times faster than three keys
)


def compute_indptr(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Return the `indptr` of `row_count` rows, given the row index of each entry in `rows`."""
    if row_count == 1:
        return np.array([0, len(rows)])
    return np.concatenate(([0], np.bincount(rows, minlength=row_count).cumsum()))


def get_row_indices(indptr: np.ndarray) -> np.ndarray:
    """Return the row index of each entry."""
    return np.arange(len(indptr) - 1, dtype=np.int32).repeat(indptr[1:] - indptr[:-1])


def get_positions_in_row(indptr: np.ndarray) -> np.ndarray:
    """Return the zero-based position of each entry within its row."""
    return np.arange(indptr[-1]) - indptr[:-1].repeat(indptr[1:] - indptr[:-1])


def gather_rows(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `indptr` of the concatenation of `rows`, and the flat indices of their entries."""
    starts = indptr[rows]
    lengths = indptr[rows + 1] - starts
    new_indptr = np.concatenate(([0], lengths.cumsum()))
    return new_indptr, (starts - new_indptr[:-1]).repeat(lengths) + np.arange(new_indptr[-1])


def find_run_starts(*keys: np.ndarray) -> np.ndarray:
    """Return the indices at which a run starts: 0, and wherever any of `keys` differs from its previous element."""
    is_start = np.zeros(len(keys[0]), bool)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start.nonzero()[0]


def argsort_by_row_and_score(row: np.ndarray, column: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts entries by `row`, then descending `score`, then `column`."""
    if len(row) >= MIN_PACKED_SORT_SIZE:
        distinct_scores, rank = np.unique(-score, return_inverse=True)
        row_count, column_count = int(row.max()) + 1, int(column.max()) + 1
        if row_count * len(distinct_scores) * column_count < 2**63:
            return np.argsort((row.astype(np.int64) * len(distinct_scores) + rank) * column_count + column)
    return np.lexsort((column, -score, row))


def build_incidence_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """Return a binary matrix with a 1 at each (row, column) pair. Duplicate pairs do not add up."""
    matrix = csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)
    matrix.data[:] = 1
    return matrix
