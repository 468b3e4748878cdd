"""Top-k entries per row of a CSR matrix, or of a sparse product computed row by row (Gustavson's algorithm).

Ties go to the lower column. Indices are unsigned, so that numba emits no check for negative ones.
"""

import numpy as np
from numba import njit

ONE, TWO, THREE, FOUR = np.arange(1, 5, dtype=np.uint64)
THRESHOLD_PROBE_COUNT = 48


@njit(cache=True, nogil=True, inline="always")
def _prune_below_threshold(columns: np.ndarray, values: np.ndarray, count: int, k: int) -> int:
    """Drop the entries below a threshold that at least `k` values reach, and return the remaining count.

    Counting is vectorized, so probing a few dozen thresholds costs less than one partition.
    """
    lower_bound, upper_bound = values.dtype.type(-np.inf), values.dtype.type(np.inf)
    for probe in range(0, count, count // THRESHOLD_PROBE_COUNT + 1):
        value = values[probe]
        if lower_bound < value < upper_bound:
            count_at_least = np.int32(0)
            for index in range(count):
                count_at_least = np.int32(count_at_least + (values[index] >= value))
            lower_bound, upper_bound = (value, upper_bound) if count_at_least >= k else (lower_bound, value)
    remaining_count = np.uint64(0)
    for index in range(count):
        value = values[index]
        columns[remaining_count], values[remaining_count] = columns[index], value
        remaining_count += np.uint64(value >= lower_bound)
    return int(np.int64(remaining_count))


@njit(cache=True, nogil=True, inline="always")
def _select_top_k(columns: np.ndarray, values: np.ndarray, count: int, k: int) -> int:
    """Move the top `k` of the first `count` entries to the front, unordered, and return `min(count, k)`.

    This is branchless quickselect, because a heap mispredicts a branch at every level.
    """
    if count > k:
        count = _prune_below_threshold(columns, values, count, k)
    low, high = 0, count
    while low < k < high:
        last, pivot_index = high - 1, low + (high * 2654435761 >> 8) % (high - low)
        value, column = values[pivot_index], columns[pivot_index]
        values[pivot_index], columns[pivot_index] = values[last], columns[last]
        boundary = np.uint64(low)
        for index in range(np.uint64(low), np.uint64(last)):
            v, c = values[index], columns[index]
            values[index], columns[index] = values[boundary], columns[boundary]
            values[boundary], columns[boundary] = v, c
            boundary += np.uint64((v > value) | ((v == value) & (c < column)))
        values[last], columns[last] = values[boundary], columns[boundary]
        values[boundary], columns[boundary] = value, column
        pivot_rank = int(np.int64(boundary))
        low, high = (pivot_rank + 1, high) if pivot_rank < k else (low, pivot_rank)
    return min(count, k)


@njit(cache=True, nogil=True, inline="always")
def _round_values(values: np.ndarray, rounding_scale: float) -> None:
    if rounding_scale:
        for index in range(len(values)):
            values[index] = np.floor(values[index] * rounding_scale + 0.5) / rounding_scale


@njit(cache=True, nogil=True, error_model="numpy")
def select_from_rows(matrix: tuple, column_divisors: np.ndarray, k: int, rounding_scale: float) -> tuple:
    """Return the top `k` per row as (counts, columns, values). `matrix` is (indptr, indices, data) and is
    overwritten.

    Values are first divided by `column_divisors`, then rounded to multiples of 1 / `rounding_scale` unless it is 0.
    """
    indptr, columns, values = matrix
    for index in range(len(values)):
        values[index] /= column_divisors[columns[index]]
    _round_values(values, rounding_scale)
    counts = np.empty(len(indptr) - 1, np.int64)
    output_count = 0
    for row in range(len(counts)):
        start = indptr[row]
        counts[row] = _select_top_k(columns[start:], values[start:], indptr[row + 1] - start, k)
        for index in range(start, start + counts[row]):
            columns[output_count], values[output_count] = columns[index], values[index]
            output_count += 1
    return counts, columns[:output_count], values[:output_count]


@njit(cache=True, nogil=True, inline="always")
def _accumulate_row(left: tuple, right: tuple, row: int, sums: np.ndarray) -> None:
    """Add row `row` of `left @ right` to the dense accumulator `sums`. Empty `right` data means all ones."""
    left_indptr, left_indices, left_data = left
    right_indptr, right_indices, right_data = right
    for left_entry in range(left_indptr[row], left_indptr[row + 1]):
        inner_index, weight = left_indices[left_entry], left_data[left_entry]
        start, stop = right_indptr[inner_index], right_indptr[inner_index + ONE]
        if len(right_data):
            for index in range(start, stop):
                sums[right_indices[index]] += weight * right_data[index]
        else:
            while start + THREE < stop:  # unrolled, because this loop dominates on a dense log
                a, b = right_indices[start], right_indices[start + ONE]
                c, d = right_indices[start + TWO], right_indices[start + THREE]
                sums[a] += weight
                sums[b] += weight
                sums[c] += weight
                sums[d] += weight
                start += FOUR
            for index in range(start, stop):
                sums[right_indices[index]] += weight


@njit(cache=True, nogil=True, inline="always")
def _accumulate_sparse_row(
    left: tuple, right: tuple, row: int, sums: np.ndarray, columns: np.ndarray
) -> np.uint64:
    """Like `_accumulate_row`, but also list the touched columns in `columns`, and return their count.

    A column whose partial sum passes through zero is listed again.
    """
    left_indptr, left_indices, left_data = left
    right_indptr, right_indices, right_data = right
    touched_count = np.uint64(0)
    for left_entry in range(left_indptr[row], left_indptr[row + 1]):
        inner_index, weight = left_indices[left_entry], left_data[left_entry]
        for index in range(right_indptr[inner_index], right_indptr[inner_index + ONE]):
            column = right_indices[index]
            previous_sum = sums[column]
            sums[column] = previous_sum + (weight * right_data[index] if len(right_data) else weight)
            columns[touched_count] = column
            touched_count += np.uint64(previous_sum == 0)
    return touched_count


@njit(cache=True, nogil=True, error_model="numpy")
def select_from_product(
    left: tuple,
    right: tuple,
    normalizer: tuple,
    row_costs: np.ndarray,
    row_range: tuple,
    k: int,
    include_diagonal: bool,
    rounding_scale: float,
) -> tuple:
    """Return the top `k` as (counts, columns, values) for `row_range` of `left @ right`.

    Both operands are (indptr, indices, data). `neighbors.compute_top_k_product` documents the other arguments.
    """
    row_scale, column_scale, row_offset, column_offset, product_scale = normalizer
    column_count, dtype = len(column_scale), column_scale.dtype
    capacity = np.minimum(row_costs[row_range[0] : row_range[1]], min(k, column_count)).sum()
    counts = np.empty(row_range[1] - row_range[0], np.int64)
    out_columns, out_values = np.empty(capacity, np.uint32), np.empty(capacity, dtype)
    sums, columns, values = (
        np.zeros(column_count, dtype),
        np.empty(column_count + 1, np.uint32),
        np.empty(column_count, dtype),
    )
    output_count = 0
    for row in range(row_range[0], row_range[1]):
        if row_costs[row] < column_count:
            touched_count = _accumulate_sparse_row(left, right, row, sums, columns)
        else:
            _accumulate_row(left, right, row, sums)
            touched_count = np.uint64(0)
            for column in range(np.uint64(column_count)):
                columns[touched_count] = column
                touched_count += np.uint64(sums[column] != 0)
        if not include_diagonal:
            sums[row] = 0
        scale, offset = row_scale[row], row_offset[row]
        nonzero_count = np.uint64(0)
        for index in range(touched_count):
            column = columns[index]
            product, sums[column] = sums[column], 0
            columns[nonzero_count] = column
            values[nonzero_count] = product / (
                scale * column_scale[column] + offset + column_offset[column] + product_scale * product
            )
            nonzero_count += np.uint64(product != 0)
        _round_values(values[:nonzero_count], rounding_scale)
        count = counts[row - row_range[0]] = _select_top_k(columns, values, np.int64(nonzero_count), k)
        column_destination, value_destination = out_columns[output_count:], out_values[output_count:]
        for index in range(count):
            column_destination[index], value_destination[index] = columns[index], values[index]
        output_count += count
    return counts, out_columns[:output_count], out_values[:output_count]


@njit(cache=True, nogil=True)
def compute_row_costs(
    left_indptr: np.ndarray, left_indices: np.ndarray, right_indptr: np.ndarray
) -> np.ndarray:
    """Return the number of multiply-adds in each row of a sparse product."""
    right_row_lengths = (right_indptr[1:] - right_indptr[:-1]).astype(np.int64)
    row_costs = np.zeros(len(left_indptr) - 1, np.int64)
    for row in range(len(row_costs)):
        for inner_index in left_indices[left_indptr[row] : left_indptr[row + 1]]:
            row_costs[row] += right_row_lengths[inner_index]
    return row_costs


@njit(cache=True, nogil=True)
def accumulate_dense_product(left: tuple, right: tuple, out: np.ndarray) -> None:
    """Add `left @ right` to the dense array `out`."""
    for row in range(len(out)):
        _accumulate_row(left, right, row, out[row])
