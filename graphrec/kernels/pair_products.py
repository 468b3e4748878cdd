"""Dot products of chosen pairs of rows: the entries of `left @ right.T` at the stored entries of a CSR pattern."""

from collections.abc import Callable

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from graphrec.kernels.neighbors import MAX_CHUNK_COST, RowRange, split_rows_by_cost
from graphrec.parallel import run_chunks


@njit(cache=True, nogil=True, fastmath=True)
def _multiply_dense_rows(pairs: tuple, vectors: np.ndarray, row_range: tuple, out: np.ndarray) -> None:
    indptr, columns = pairs
    for row in range(row_range[0], row_range[1]):
        for entry in range(indptr[row], indptr[row + 1]):
            left, right = vectors[row], vectors[columns[entry]]
            total = np.float32(0)
            for index in range(len(left)):
                total += left[index] * right[index]
            out[entry] = total


@njit(cache=True, nogil=True)
def _multiply_sparse_rows(
    pairs: tuple, matrix: tuple, column_count: int, row_range: tuple, out: np.ndarray
) -> None:
    indptr, columns = pairs
    feature_indptr, features, values = matrix
    dense_row = np.zeros(column_count, np.float32)
    for row in range(row_range[0], row_range[1]):
        for index in range(feature_indptr[row], feature_indptr[row + 1]):
            dense_row[features[index]] = values[index]
        for entry in range(indptr[row], indptr[row + 1]):
            column, total = columns[entry], np.float32(0)
            for index in range(feature_indptr[column], feature_indptr[column + 1]):
                total += dense_row[features[index]] * values[index]
            out[entry] = total
        for index in range(feature_indptr[row], feature_indptr[row + 1]):
            dense_row[features[index]] = 0


def compute_pair_products(pairs: csr_array, rows: np.ndarray | csr_array, threads: int) -> np.ndarray:
    """Return the float32 dot product of `rows[i]` and `rows[j]` for each stored entry (i, j) of `pairs`."""
    pattern = pairs.indptr.astype(np.int64), pairs.indices.astype(np.int32, copy=False)
    products = np.zeros(pairs.nnz, np.float32)
    kernel: Callable[..., None]
    operands: tuple
    if isinstance(rows, csr_array):
        pair_cost = rows.nnz // max(rows.shape[0], 1) + 1
        matrix = rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.data.astype(np.float32)
        kernel, operands = _multiply_sparse_rows, (matrix, rows.shape[1])
    else:
        pair_cost = rows.shape[1]
        kernel, operands = _multiply_dense_rows, (np.ascontiguousarray(rows, np.float32),)

    def process_rows(row_range: RowRange) -> None:
        kernel(pattern, *operands, row_range, products)

    chunks = split_rows_by_cost(np.diff(pattern[0]) * pair_cost, 8 * MAX_CHUNK_COST)
    list(run_chunks(process_rows, chunks, threads))
    return products
