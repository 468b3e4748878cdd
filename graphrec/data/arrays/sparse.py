"""CSR operations with a fast path for one row, where scipy's validation takes longer than its arithmetic."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged

LARGE_CATALOG_ITEM_COUNT = 50_000  # above this column count, a lookup makes no pass over all columns
MAX_DENSE_LOOKUP_SIZE = 250_000  # elements in a dense array that replaces a binary search
SINGLE_ROW_INDICES = np.zeros(1, np.int32)  # the row indices of a batch of one query


def build_csr(data: np.ndarray, columns: np.ndarray, indptr: np.ndarray, column_count: int) -> csr_array:
    """Return a CSR matrix that may share memory with these arrays. They must be valid: one row is not checked."""
    columns, indptr = columns.astype(np.int32, copy=False), indptr.astype(np.int32)
    if len(indptr) != 2:
        return csr_array((data, columns, indptr), shape=(len(indptr) - 1, column_count))
    row = copy(_get_empty_row(column_count))
    row.data, row.indices, row.indptr = data, columns, indptr
    return row


@lru_cache(maxsize=16)
def _get_empty_row(column_count: int) -> csr_array:
    return csr_array((1, column_count))


def multiply_matrices(left: csr_array, right: csr_array) -> csr_array:
    """Return `left @ right`."""
    if len(left.indptr) != 2:
        return left @ right
    columns, terms = _expand_product_terms(left, right)
    if right.shape[1] <= LARGE_CATALOG_ITEM_COUNT:
        sums = _sum_by_index(columns, terms, right.shape[1])
        nonzero_indices = (sums != 0).nonzero()[0]
        result_columns = nonzero_indices
    else:
        # Accumulate each column at the index of one of its terms. Only initialized slots are read.
        slots = np.empty(right.shape[1], np.int32)
        slots[columns] = np.arange(len(columns), dtype=np.int32)
        sums = _sum_by_index(slots[columns], terms, len(columns))
        nonzero_indices = (sums != 0).nonzero()[0]
        result_columns = columns[nonzero_indices]
    return build_csr(
        sums[nonzero_indices], result_columns, np.array([0, len(nonzero_indices)]), right.shape[1]
    )


def multiply_to_dense_row(left: csr_array, right: csr_array) -> np.ndarray:
    """Return `left @ right` for a `left` of one row. Terms are added in scipy's order and precision."""
    return _sum_by_index(*_expand_product_terms(left, right), right.shape[1])


def _expand_product_terms(left: csr_array, right: csr_array) -> tuple[np.ndarray, np.ndarray]:
    indptr, entry_indices = ragged.gather_rows(right.indptr, left.indices)
    return right.indices[entry_indices], right.data[entry_indices] * left.data.repeat(
        indptr[1:] - indptr[:-1]
    )


def _sum_by_index(indices: np.ndarray, terms: np.ndarray, size: int) -> np.ndarray:
    sums = np.zeros(size, terms.dtype)
    np.add.at(sums, indices, terms)
    return sums


def extract_dense_block(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[rows][:, columns]` as a dense array. `columns` must be distinct."""
    indptr, entry_indices = ragged.gather_rows(matrix.indptr, rows)
    lookup_position = create_value_lookup(
        columns, np.arange(1, len(columns) + 1, dtype=np.int32), (1, matrix.shape[1])
    )
    positions = lookup_position(matrix.indices[entry_indices])
    matched_indices = positions.nonzero()[0]
    dense_block = np.zeros((len(rows), len(columns)), matrix.dtype)
    dense_block[indptr.searchsorted(matched_indices, "right") - 1, positions[matched_indices] - 1] = (
        matrix.data[entry_indices[matched_indices]]
    )
    return dense_block


def create_value_lookup(
    flat_indices: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from row-major flat indices to values, for a matrix with `values` at `flat_indices`.

    All other elements are 0. A large `shape` uses binary search instead of a dense array.
    """
    if shape[1] <= LARGE_CATALOG_ITEM_COUNT or shape[0] * shape[1] <= MAX_DENSE_LOOKUP_SIZE:
        dense_values = np.zeros(shape[0] * shape[1], values.dtype)
        dense_values[flat_indices] = values
        return dense_values.take
    sort_order = flat_indices.argsort()
    flat_indices, values = (
        np.append(flat_indices[sort_order], shape[0] * shape[1]),
        np.append(values[sort_order], values.dtype.type(0)),
    )

    def lookup_values(query_indices: np.ndarray) -> np.ndarray:
        positions = flat_indices.searchsorted(query_indices)
        return values[positions] * (flat_indices[positions] == query_indices)

    return lookup_values


def get_flat_indices(matrix: csr_array) -> np.ndarray:
    """Return the row-major flat index of each stored entry."""
    return ragged.get_row_indices(matrix.indptr) * np.int64(matrix.shape[1]) + matrix.indices
