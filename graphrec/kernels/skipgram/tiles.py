"""SIMD arithmetic of one skip-gram step: four input vectors against a list of output rows.

The four vectors stay in registers, so one load of a row serves twelve multiply-adds. Tables are flat, and a row is
addressed by its start offset.
"""

import numpy as np
from numpy import float32, uint64

from graphrec.kernels.caching import inline_kernel
from graphrec.kernels.simd import (
    FLOATS_PER_CACHE_LINE,
    LANE_COUNT,
    broadcast,
    fma,
    load,
    prefetch,
    sigmoid,
    store,
    store_sums,
)

CENTERS_PER_STEP = 4
MAX_UNCLIPPED_ROW_COUNT = 80  # the errors of a step with more rows are clipped
MAX_ERROR_SUM = 200  # the bound on the sum of their absolute values


@inline_kernel
def compute_scores(
    hidden: np.ndarray,
    table: np.ndarray,
    row_offsets: np.ndarray,
    row_count: int,
    width: int,
    out: np.ndarray,
) -> None:
    """Set `out[r * CENTERS_PER_STEP + c]` to the dot product of row r and vector c of `hidden`.

    An odd `row_count` reads one extra row.
    """
    for r in range(0, row_count, 2):
        first, second = row_offsets[uint64(r)], row_offsets[uint64(r + 1)]
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = broadcast(0)
        for lane in range(0, width, LANE_COUNT):
            a, b = load(table, first + lane), load(table, second + lane)
            h0, h1 = load(hidden, lane * CENTERS_PER_STEP), load(hidden, lane * CENTERS_PER_STEP + LANE_COUNT)
            h2, h3 = (
                load(hidden, lane * CENTERS_PER_STEP + 2 * LANE_COUNT),
                load(hidden, lane * CENTERS_PER_STEP + 3 * LANE_COUNT),
            )
            a0, a1, a2, a3 = fma(a, h0, a0), fma(a, h1, a1), fma(a, h2, a2), fma(a, h3, a3)
            b0, b1, b2, b3 = fma(b, h0, b0), fma(b, h1, b1), fma(b, h2, b2), fma(b, h3, b3)
        store_sums(out, r * CENTERS_PER_STEP, (a0, a1, a2, a3, b0, b1, b2, b3))


@inline_kernel
def compute_step_sizes(
    scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, row_count: int, learning_rate: float32
) -> None:
    """Replace each of `scores` with its step size, `learning_rate * (target - weight * sigmoid(score))`."""
    for flat_index in range(0, row_count * CENTERS_PER_STEP, LANE_COUNT):
        expected = fma(load(weights, flat_index), sigmoid(load(scores, flat_index)), broadcast(0))
        store(
            scores,
            flat_index,
            fma(
                broadcast(learning_rate),
                fma(broadcast(-1), expected, load(targets, flat_index)),
                broadcast(0),
            ),
        )
    if (
        row_count > MAX_UNCLIPPED_ROW_COUNT
    ):  # all rows update together, so a wide window or many negatives would overshoot
        total = float32(0)
        for flat_index in range(uint64(row_count * CENTERS_PER_STEP)):
            total += abs(scores[flat_index])
        scale = float32(learning_rate * MAX_ERROR_SUM / max(total, learning_rate * MAX_ERROR_SUM))
        for flat_index in range(uint64(row_count * CENTERS_PER_STEP)):
            scores[flat_index] *= scale


@inline_kernel
def update_output_rows(
    hidden: np.ndarray,
    table: np.ndarray,
    row_offsets: np.ndarray,
    prefetch_offsets: np.ndarray,
    row_count: int,
    width: int,
    step_sizes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Update each output row along the `hidden` vectors, and write the updates of those vectors to `gradient`.

    The next step's rows, at `prefetch_offsets`, are prefetched one cache line at a time.
    """
    for lane in range(0, width, LANE_COUNT):
        offset = lane * CENTERS_PER_STEP
        h0, h1 = load(hidden, offset), load(hidden, offset + LANE_COUNT)
        h2, h3 = load(hidden, offset + 2 * LANE_COUNT), load(hidden, offset + 3 * LANE_COUNT)
        g0 = g1 = g2 = g3 = broadcast(0)
        for r in range(uint64(row_count)):
            prefetch(table, prefetch_offsets[r] + lane)
            flat_index = r * uint64(CENTERS_PER_STEP)
            s0, s1 = broadcast(step_sizes[flat_index]), broadcast(step_sizes[flat_index + uint64(1)])
            s2, s3 = (
                broadcast(step_sizes[flat_index + uint64(2)]),
                broadcast(step_sizes[flat_index + uint64(3)]),
            )
            row = load(table, row_offsets[r] + lane)
            g0, g1, g2, g3 = fma(s0, row, g0), fma(s1, row, g1), fma(s2, row, g2), fma(s3, row, g3)
            store(table, row_offsets[r] + lane, fma(s3, h3, fma(s2, h2, fma(s1, h1, fma(s0, h0, row)))))
        store(gradient, offset, g0)
        store(gradient, offset + LANE_COUNT, g1)
        store(gradient, offset + 2 * LANE_COUNT, g2)
        store(gradient, offset + 3 * LANE_COUNT, g3)


# `hidden` and `gradient` interleave their four vectors by register. The next two functions access vector `center`.


@inline_kernel
def gather_input(
    hidden: np.ndarray,
    center: int,
    table: np.ndarray,
    row_offset: int,
    width: int,
    scale: float32,
    accumulate: bool,
) -> None:
    """Set vector `center` of `hidden` to `scale` times a row of `table`, or add that to it if `accumulate`."""
    for lane in range(0, width, LANE_COUNT):
        offset = lane * CENTERS_PER_STEP + center * LANE_COUNT
        store(
            hidden,
            offset,
            fma(
                broadcast(scale),
                load(table, row_offset + lane),
                load(hidden, offset) if accumulate else broadcast(0),
            ),
        )


@inline_kernel
def scatter_gradient(
    gradient: np.ndarray,
    center: int,
    table: np.ndarray,
    row_offset: int,
    width: int,
    scale: float32,
    sums: np.ndarray,
) -> float32:
    """Add `scale` times vector `center` of `gradient` to a row. Return their dot product before the update."""
    product = broadcast(0)
    for lane in range(0, width, LANE_COUNT):
        update, old = (
            load(gradient, lane * CENTERS_PER_STEP + center * LANE_COUNT),
            load(table, row_offset + lane),
        )
        product = fma(update, old, product)
        store(table, row_offset + lane, fma(broadcast(scale), update, old))
    store_sums(sums, 0, (product, product, product, product))
    return sums[0]


@inline_kernel
def prefetch_row(table: np.ndarray, row_offset: int, width: int) -> None:
    for lane in range(0, width, FLOATS_PER_CACHE_LINE):
        prefetch(table, row_offset + lane)
