"""Kernels for rating prediction: SGD on squared error, and Slope One's deviation table."""

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from graphrec.kernels import simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, prefetch, store, store_sums

RATING_GROUP_SIZE = 4  # ratings whose errors are computed together, before any of their updates
PREFETCH_DISTANCE = 16  # in ratings
# errors are clipped to this many standard deviations, so that an outlier cannot cause divergence
MAX_ERROR = 4.0
ENTRY_DTYPE = np.dtype([("row", np.uint32), ("column", np.uint32), ("value", np.float32)])


def shuffle_entries(matrix: csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return the entries of `matrix` as an ENTRY_DTYPE array, in random order."""
    entries = np.empty(matrix.nnz, ENTRY_DTYPE)
    entries["row"] = np.repeat(np.arange(matrix.shape[0], dtype=np.uint32), np.diff(matrix.indptr))
    entries["column"], entries["value"] = matrix.indices, matrix.data
    return entries.take(rng.permutation(matrix.nnz))


@inline_kernel
def _multiply_rows(left: np.ndarray, right: np.ndarray, entry: np.void) -> object:
    width, total = left.shape[1], broadcast(np.float32(0))
    for lane in range(0, width, LANE_COUNT):
        total = fma(
            load(left, entry["row"] * width + lane), load(right, entry["column"] * width + lane), total
        )
    return total


@inline_kernel
def _compute_updated_lanes(
    values: object,
    partner_values: object,
    error: object,
    row_penalty: object,
    coefficients: np.ndarray,
    lane: int,
) -> object:
    width, zero = coefficients.shape[1], broadcast(np.float32(0))
    retention = fma(row_penalty, load(coefficients, 2 * width + lane), load(coefficients, width + lane))
    return fma(error, fma(partner_values, load(coefficients, lane), zero), fma(values, retention, zero))


@kernel(simd)
def run_sgd_epoch(entries: np.ndarray, left: tuple, right: tuple, predicted: np.ndarray) -> None:
    """For each of `entries`, update one row of each factor matrix so that their dot product approaches its value.

    `left` and `right` are each (factors, a penalty per row, coefficients c of shape (3, width)). A row x with
    partner row y becomes `c[0] * error * y + (c[1] + c[2] * penalty) * x`. `predicted` is scratch space of
    RATING_GROUP_SIZE floats.
    """
    row_factors, row_penalties, row_coefficients = left
    column_factors, column_penalties, column_coefficients = right
    width, last_index = row_factors.shape[1], len(entries) - 1
    for group_start in range(0, len(entries), RATING_GROUP_SIZE):
        products = (
            _multiply_rows(row_factors, column_factors, entries[group_start]),
            _multiply_rows(row_factors, column_factors, entries[min(group_start + 1, last_index)]),
            _multiply_rows(row_factors, column_factors, entries[min(group_start + 2, last_index)]),
            _multiply_rows(row_factors, column_factors, entries[min(group_start + 3, last_index)]),
        )
        store_sums(predicted, 0, products)
        for index in range(group_start, min(group_start + RATING_GROUP_SIZE, len(entries))):
            entry, prefetched_entry = entries[index], entries[min(index + PREFETCH_DISTANCE, last_index)]
            row, column = entry["row"], entry["column"]
            error = broadcast(
                np.float32(min(max(entry["value"] - predicted[index - group_start], -MAX_ERROR), MAX_ERROR))
            )
            row_penalty, column_penalty = broadcast(row_penalties[row]), broadcast(column_penalties[column])
            for lane in range(0, width, LANE_COUNT):
                prefetch(row_factors, prefetched_entry["row"] * width + lane)
                prefetch(column_factors, prefetched_entry["column"] * width + lane)
                x, y = load(row_factors, row * width + lane), load(column_factors, column * width + lane)
                store(
                    row_factors,
                    row * width + lane,
                    _compute_updated_lanes(x, y, error, row_penalty, row_coefficients, lane),
                )
                store(
                    column_factors,
                    column * width + lane,
                    _compute_updated_lanes(y, x, error, column_penalty, column_coefficients, lane),
                )


@njit(cache=True, nogil=True)
def compute_slope_one_rows(
    item_user_csr: tuple, user_item_csr: tuple, start: int, stop: int, neighbor_count: int, out: tuple
) -> int:
    """For each item from `start` to `stop`, find the `neighbor_count` items that share the most raters with it.

    The matrices are (indptr, indices, data). `out` is (row lengths, neighbors, statistics). The statistics have
    shape (entries, 2): the shared rater count, and the sum of their rating differences, item minus neighbor. Return
    the number of entries written.
    """
    item_indptr, raters, item_ratings = item_user_csr
    user_indptr, rated_items, user_ratings = user_item_csr
    row_lengths, neighbors, statistics = out
    item_count = len(item_indptr) - 1
    output_count = 0
    sums = np.zeros((item_count, 2), np.float32)
    touched = np.empty(item_count + 1, np.uint32)
    for item in range(start, stop):
        touched_count = 0
        for item_entry in range(item_indptr[item], item_indptr[item + 1]):
            user, rating = raters[item_entry], item_ratings[item_entry]
            for user_entry in range(user_indptr[user], user_indptr[user + 1]):
                other_item = rated_items[user_entry]
                touched[touched_count] = other_item
                touched_count += sums[other_item, 0] == 0
                sums[other_item, 0] += np.float32(1)
                sums[other_item, 1] += rating - user_ratings[user_entry]
        sums[item, 0] = 0
        # Counts are small integers, so a histogram finds the selection threshold.
        histogram = np.zeros(item_indptr[item + 1] - item_indptr[item] + 1, np.int32)
        for other_item in touched[:touched_count]:
            histogram[int(sums[other_item, 0])] += 1
        min_count, remaining_count, row_start = len(histogram) - 1, neighbor_count, output_count
        while min_count > 1 and histogram[min_count] < remaining_count:
            remaining_count -= histogram[min_count]
            min_count -= 1
        for other_item in touched[:touched_count]:
            count = sums[other_item, 0]
            if count > min_count or (count == min_count and remaining_count > 0):
                remaining_count -= count == min_count
                neighbors[output_count], statistics[output_count, 0], statistics[output_count, 1] = (
                    other_item,
                    count,
                    sums[other_item, 1],
                )
                output_count += 1
            sums[other_item, 0] = sums[other_item, 1] = 0
        row_lengths[item - start] = output_count - row_start
    return output_count
