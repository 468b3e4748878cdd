"""Operations on the stored entries of CSR matrices. An explicit zero counts as an entry."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged


def replace_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    """Return a matrix with the sparsity pattern of `matrix` and the given `values`. Index arrays are shared."""
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def binarize_matrix(matrix: csr_array, dtype: type = np.float32) -> csr_array:
    """Return a matrix with a 1 for each stored entry of `matrix`."""
    return replace_values(matrix, np.ones(matrix.nnz, dtype))


def filter_entries(matrix: csr_array, mask: np.ndarray) -> csr_array:
    """Return a matrix of the stored entries for which `mask` is true."""
    entry_indices = np.flatnonzero(mask)
    indptr = entry_indices.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[entry_indices], matrix.indices[entry_indices], indptr), shape=matrix.shape)


def truncate_rows(matrix: csr_array, max_entries: int | None) -> csr_array:
    """Keep the first `max_entries` entries of each row, or all entries if it is None."""
    if max_entries is None or np.diff(matrix.indptr).max(initial=0) <= max_entries:
        return matrix
    return filter_entries(matrix, ragged.get_positions_in_row(matrix.indptr) < max_entries)


def normalize_row_sums(matrix: csr_array) -> csr_array:
    """Scale each row to sum to 1. No entry may be negative."""
    row_sums = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return replace_values(matrix, matrix.data / np.where(row_sums > 0, row_sums, 1))


def compute_row_means(matrix: csr_array) -> np.ndarray:
    """Return the mean of each row's stored entries, or 0 for an empty row."""
    return matrix.sum(axis=1) / np.maximum(np.diff(matrix.indptr), 1)


def compute_column_means(matrix: csr_array) -> np.ndarray:
    return matrix.sum(axis=0) / np.maximum(np.bincount(matrix.indices, minlength=matrix.shape[1]), 1)


def subtract_row_means(matrix: csr_array) -> csr_array:
    return replace_values(matrix, matrix.data - np.repeat(compute_row_means(matrix), np.diff(matrix.indptr)))
