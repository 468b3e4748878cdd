"""One half-sweep of implicit ALS: a few preconditioned conjugate gradient steps per row.

The fixed factors are rotated to their principal axes. Their Gram matrix is then diagonal, so it is cheap to apply
and serves as the preconditioner. The row width is a multiple of LANE_COUNT.
"""

import numpy as np
from numpy import float32, uint64

from graphrec.kernels import simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, prefetch, store, store_sums

ENTRY_GROUP_SIZE = (
    4  # Entries processed together. The entry arrays must end with twice this many padding elements.
)


@inline_kernel
def _accumulate_entry_terms(
    fixed_factors: np.ndarray,
    columns: np.ndarray,
    extra_confidence: np.ndarray,
    start: int,
    stop: int,
    vector: np.ndarray,
    target: float32,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """For the fixed row y of each entry, add `(extra_confidence * (y . vector - target) - target) * y` to `out`."""
    width = len(vector)
    for entry in range(start, stop, ENTRY_GROUP_SIZE):
        a, b = columns[uint64(entry)] * width, columns[uint64(entry + 1)] * width
        c, d = columns[uint64(entry + 2)] * width, columns[uint64(entry + 3)] * width
        sa = sb = sc = sd = broadcast(0)
        for lane in range(0, width, LANE_COUNT):
            v = load(vector, lane)
            sa, sb = fma(load(fixed_factors, a + lane), v, sa), fma(load(fixed_factors, b + lane), v, sb)
            sc, sd = fma(load(fixed_factors, c + lane), v, sc), fma(load(fixed_factors, d + lane), v, sd)
        store_sums(sums, 0, (sa, sb, sc, sd))
        for group_index in range(ENTRY_GROUP_SIZE):
            error = extra_confidence[uint64(entry + group_index)] * (sums[group_index] - target) - target
            sums[group_index] = error if entry + group_index < stop else float32(0)
            if target:  # only the first pass misses the cache
                for lane in range(0, width, simd.FLOATS_PER_CACHE_LINE):
                    prefetch(
                        fixed_factors, columns[uint64(entry + ENTRY_GROUP_SIZE + group_index)] * width + lane
                    )
        sa, sb, sc, sd = broadcast(sums[0]), broadcast(sums[1]), broadcast(sums[2]), broadcast(sums[3])
        for lane in range(0, width, LANE_COUNT):
            total = fma(
                load(fixed_factors, b + lane), sb, fma(load(fixed_factors, a + lane), sa, load(out, lane))
            )
            store(
                out,
                lane,
                fma(load(fixed_factors, d + lane), sd, fma(load(fixed_factors, c + lane), sc, total)),
            )


@kernel(simd)
def solve_rows(
    factors: np.ndarray,
    indptr: np.ndarray,
    columns: np.ndarray,
    extra_confidence: np.ndarray,
    fixed_factors: np.ndarray,
    gram_diagonal: np.ndarray,
    l2_penalty: float32,
    step_count: int,
    scratch: np.ndarray,
) -> None:
    """Update each row of `factors` (rows, width) toward its weighted least-squares solution.

    `indptr`, `columns` and `extra_confidence` (confidence minus 1) are a CSR matrix over the rows of
    `fixed_factors` (columns, width). `gram_diagonal` (width,) includes `l2_penalty`. `scratch` is (5, width).
    """
    gradient, direction, hessian_direction, preconditioner, sums = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    width = factors.shape[1]
    for row in range(len(factors)):
        vector = factors[row]
        start, stop = indptr[row], indptr[row + 1]
        if start == stop:
            for k in range(width):
                vector[k] = 0
            continue
        # In expectation, the row's entries add this multiple of the Gram matrix to the Hessian.
        gram_fraction = float32(0)
        for entry in range(uint64(start), uint64(stop)):
            gram_fraction += extra_confidence[entry]
        gram_fraction = gram_fraction / float32(len(fixed_factors))
        for k in range(width):
            gradient[k] = gram_diagonal[k] * vector[k]
            preconditioner[k] = float32(1) / (
                gram_diagonal[k] + gram_fraction * (gram_diagonal[k] - l2_penalty)
            )
            direction[k] = 0
        _accumulate_entry_terms(
            fixed_factors, columns, extra_confidence, start, stop, vector, float32(1), gradient, sums
        )
        previous_squared_norm = float32(1)
        for _ in range(step_count):
            squared_norm = float32(0)
            for k in range(width):
                squared_norm += gradient[k] * gradient[k] * preconditioner[k]
            if squared_norm < 1e-20:
                break
            beta, previous_squared_norm = squared_norm / previous_squared_norm, squared_norm
            for k in range(width):
                direction[k] = gradient[k] * preconditioner[k] + beta * direction[k]
                hessian_direction[k] = gram_diagonal[k] * direction[k]
            _accumulate_entry_terms(
                fixed_factors,
                columns,
                extra_confidence,
                start,
                stop,
                direction,
                float32(0),
                hessian_direction,
                sums,
            )
            curvature = float32(0)
            for k in range(width):
                curvature += direction[k] * hessian_direction[k]
            step_size = squared_norm / curvature
            for k in range(width):
                vector[k] -= step_size * direction[k]
                gradient[k] -= step_size * hessian_direction[k]
