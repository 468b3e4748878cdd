"""Meta-path scores by sparse propagation from one item at a time, so no product of steps is materialized.

`steps` is (first_rows, indptr, indices, row_scales): the rows of all steps in one CSR matrix, with step s starting
at row `first_rows[s]`. A node's value is multiplied by its row's scale and added to each neighbor.

`paths` is (step_offsets, source_scales, target_scales, has_uniform_targets, is_pathsim): path p takes the steps
`step_offsets[p]:step_offsets[p + 1]`. The value from x to y is multiplied by `source_scales[p, x] *
target_scales[p, y]`, or for PathSim divided by their sum. `has_uniform_targets` is true if each path's
`target_scales` are all equal.
"""

import numpy as np
from numba import njit

ONE = np.uint64(1)
internal_kernel = njit(
    cache=True, nogil=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
entry_kernel = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


@internal_kernel
def _allocate_scratch(max_node_count: int) -> tuple:
    return (
        np.empty(max_node_count, np.uint32),
        np.empty(max_node_count),
        np.zeros(max_node_count),
        np.empty(max_node_count + 1, np.uint32),
    )


@internal_kernel
def _propagate_from_item(
    steps: tuple, first_step: int, last_step: int, item: int, scratch: tuple
) -> np.uint64:
    """Propagate from `item`. Leave the reached nodes and their values in `scratch`, and return their count."""
    first_rows, indptr, indices, row_scales = steps
    nodes, node_values, sums, touched = scratch
    nodes[0], node_values[0], count = item, 1.0, ONE
    for step in range(first_step, last_step):
        touched_count = np.uint64(0)
        for index in range(count):
            row = first_rows[step] + nodes[index]
            value = node_values[index] * row_scales[row]
            for edge in range(indptr[row], indptr[row + ONE]):
                node = indices[edge]
                previous_sum = sums[node]
                sums[node] = previous_sum + value
                touched[touched_count] = node
                touched_count += np.uint64(previous_sum == 0)
        for index in range(touched_count):
            node = touched[index]
            nodes[index], node_values[index], sums[node] = node, sums[node], 0
        count = touched_count
    return count


@internal_kernel
def _accumulate_scores(
    steps: tuple,
    paths: tuple,
    item: int,
    weight: float,
    scores: np.ndarray,
    touched: np.ndarray,
    scratch: tuple,
) -> np.int64:
    """Add the scores of `item` to `scores`. List the columns in `touched`; return their count, or -1 on overflow."""
    first_rows, indptr, indices, row_scales = steps
    step_offsets, source_scales, target_scales, has_uniform_targets, is_pathsim = paths
    nodes, node_values = scratch[:2]
    touched_count, update_count = np.uint64(0), np.int64(0)
    for path in range(len(source_scales)):
        source_scale, path_target_scales, last_step = (
            source_scales[path, item],
            target_scales[path],
            step_offsets[path + 1] - 1,
        )
        count = _propagate_from_item(steps, step_offsets[path], last_step + is_pathsim, item, scratch)
        if is_pathsim:
            update_count += np.int64(count)
            for index in range(count):
                column = nodes[index]
                if update_count < len(touched):
                    touched[touched_count] = column
                    touched_count += np.uint64(scores[column] == 0)
                scores[column] += weight * node_values[index] / (source_scale + path_target_scales[column])
            continue
        for index in range(count):
            row = first_rows[last_step] + nodes[index]
            value = weight * source_scale * node_values[index] * row_scales[row]
            begin, end = indptr[row], indptr[row + ONE]
            update_count += np.int64(end - begin)
            if update_count < len(touched):
                for edge in range(begin, end):
                    column = touched[touched_count] = indices[edge]
                    touched_count += np.uint64(scores[column] == 0)
                    scores[column] += value * path_target_scales[column]
            elif has_uniform_targets:
                value *= path_target_scales[0]
                for edge in range(begin, end):
                    scores[indices[edge]] += value
            else:
                for edge in range(begin, end):
                    column = indices[edge]
                    scores[column] += value * path_target_scales[column]
    return np.int64(touched_count) if update_count < len(touched) else np.int64(-1)


@internal_kernel
def _find_threshold(scores: np.ndarray, block_size: int, block_maxima: np.ndarray, k: int) -> float:
    """Fill `block_maxima` for each `block_size` columns, and return a threshold that at least `k` of them reach."""
    # Non-negative floats order like their bit patterns, and only an integer maximum is vectorized.
    score_bits, maxima_bits = scores.view(np.int64), block_maxima.view(np.int64)
    for block in range(np.uint64(len(block_maxima))):
        maximum = 0
        for column in range(block * block_size, (block + ONE) * block_size):
            maximum = max(maximum, score_bits[column])
        maxima_bits[block] = maximum
    lower_bound, upper_bound = 0.0, np.inf
    for probe in block_maxima:
        if lower_bound < probe < upper_bound:
            count_at_least = 0
            for block in range(np.uint64(len(block_maxima))):
                count_at_least += block_maxima[block] >= probe
            lower_bound, upper_bound = (probe, upper_bound) if count_at_least >= k else (lower_bound, probe)
    return lower_bound


@entry_kernel
def select_candidates(
    steps: tuple,
    paths: tuple,
    max_node_count: int,
    row_range: tuple,
    k: int,
    rounding_scale: float,
    capacity: int,
) -> tuple:
    """Return (indptr, columns, values) of off-diagonal entries that include the top `k` of each row.

    Scores are compared after rounding to multiples of 1 / `rounding_scale`, and ties go to the lower column.
    """
    item_count = paths[1].shape[1]
    block_size = np.uint64(item_count // (4 * k) // 16 * 16 or 16)
    block_maxima = np.empty(item_count // np.int64(block_size) + 1)
    scratch, scores, touched = (
        _allocate_scratch(max_node_count),
        np.zeros(len(block_maxima) * np.int64(block_size)),
        np.empty(item_count // 8, np.uint32),
    )
    indptr, columns, values = (
        np.zeros(row_range[1] - row_range[0] + 1, np.int64),
        np.empty(capacity, np.uint32),
        np.empty(capacity),
    )
    output_count = np.uint64(0)
    for row in range(row_range[0], row_range[1]):
        touched_count = _accumulate_scores(steps, paths, row, 1.0, scores, touched, scratch)
        scores[row] = 0
        for index in range(touched_count):
            column = touched[index]
            columns[output_count], values[output_count] = column, scores[column]
            output_count += np.uint64(scores[column] > 0)
            scores[column] = 0
        if touched_count < 0:
            # A hub produces thousands of equal scores. Once `k` entries reach the threshold, accept only higher
            # ones.
            rounded_threshold = np.floor(
                _find_threshold(scores, block_size, block_maxima, k) * rounding_scale + 0.5
            )
            cutoff, count_at_least = max((rounded_threshold - 0.6) / rounding_scale * (1 - 1e-15), 0), 0
            for block in range(np.uint64(len(block_maxima))):
                if block_maxima[block] <= cutoff:
                    continue
                for column in range(block * block_size, (block + ONE) * block_size):
                    if scores[column] > cutoff:
                        columns[output_count], values[output_count] = column, scores[column]
                        output_count += ONE
                        count_at_least += np.floor(scores[column] * rounding_scale + 0.5) >= rounded_threshold
                        if count_at_least == k:
                            cutoff = (rounded_threshold + 0.4) / rounding_scale
            scores[:] = 0
        indptr[row - row_range[0] + 1] = output_count
    return indptr, columns[:output_count], values[:output_count]


@entry_kernel
def accumulate_history_scores(
    steps: tuple, paths: tuple, max_node_count: int, histories: tuple, out: np.ndarray
) -> None:
    """Add to each row of `out` (queries, items) the scores of that row of `histories` (indptr, indices, weights)."""
    indptr, items, weights = histories
    scratch, empty_touched = _allocate_scratch(max_node_count), np.empty(0, np.uint32)
    for row in range(len(out)):
        for index in range(indptr[row], indptr[row + 1]):
            _accumulate_scores(steps, paths, items[index], weights[index], out[row], empty_touched, scratch)


@entry_kernel
def compute_squared_norms(
    steps: tuple, max_node_count: int, row_range: tuple, weights: np.ndarray
) -> np.ndarray:
    """Return, for each item in `row_range`, the weighted sum of the squared values after the last step."""
    scratch, out = _allocate_scratch(max_node_count), np.zeros(row_range[1] - row_range[0])
    nodes, node_values = scratch[:2]
    for row in range(row_range[0], row_range[1]):
        for index in range(_propagate_from_item(steps, np.int64(0), len(steps[0]), row, scratch)):
            out[row - row_range[0]] += node_values[index] ** 2 * weights[nodes[index]]
    return out
