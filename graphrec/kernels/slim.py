"""Non-negative elastic net by coordinate descent over each target item's candidates.

`candidates` is (indptr, indices, products, weights): each target's candidate items, their dot products with it, and
the output weights. `squared_norms` has shape (items,). `options` is (l1, l2, epochs, tolerance): descent stops
after an epoch in which no weight changes by more than `tolerance` times the largest weight. Indices are unsigned.
"""

import numpy as np
from numba import njit
from numpy import float32

from graphrec.kernels.caching import inline_kernel

JIT_OPTIONS = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}


@njit(**JIT_OPTIONS)
def solve_with_gram(candidates: tuple, squared_norms: np.ndarray, gram: np.ndarray, options: tuple) -> None:
    """Solve each target with covariance updates from the dense (items, items) `gram` matrix."""
    indptr, indices, products, weights = candidates
    l1, l2, epochs, tolerance = options
    for target in range(len(indptr) - 1):
        start, stop = indptr[target], indptr[target + 1]
        items, target_weights, negative_gradient = (
            indices[start:stop],
            weights[start:stop],
            products[start:stop] - l1,
        )
        gram_block = np.empty((len(items), len(items)), float32)
        # a candidate whose weight stays 0 never needs its Gram row
        is_cached = np.zeros(len(items), np.bool_)
        order = np.arange(len(items)).view(np.uint64)
        for epoch in range(epochs):
            max_change = max_weight = float32(0)
            _shuffle_order(order, epoch)
            for k in order:
                squared_norm = squared_norms[items[k]]
                weight = max(
                    (negative_gradient[k] + squared_norm * target_weights[k]) / (squared_norm + l2),
                    float32(0),
                )
                change, target_weights[k] = weight - target_weights[k], weight
                max_change, max_weight = max(max_change, abs(change)), max(max_weight, weight)
                if change:
                    row = gram_block[k]
                    if not is_cached[k]:
                        is_cached[k], gram_row = True, gram[items[k]]
                        for other in range(len(items)):
                            row[other] = gram_row[items[other]]
                    for other in range(len(items)):
                        negative_gradient[other] -= change * row[other]
            if max_change <= tolerance * max_weight:
                break


@njit(**JIT_OPTIONS)
def solve_with_residuals(
    candidates: tuple,
    squared_norms: np.ndarray,
    left_factor: tuple,
    right_factor: tuple,
    inner_dimension: int,
    options: tuple,
) -> None:
    """Solve each target by maintaining `inner_dimension` fitted values, such as one per user.

    The Gram matrix is `left_factor @ right_factor.T`. Both are (indptr, indices, data); empty data means all ones.
    """
    indptr, indices, products, weights = candidates
    l1, l2, epochs, tolerance = options
    fitted = np.zeros(inner_dimension, float32)
    for target in range(len(indptr) - 1):
        order = np.arange(np.int64(indptr[target]), np.int64(indptr[target + 1])).view(np.uint64)
        for epoch in range(epochs):
            max_change = max_weight = float32(0)
            _shuffle_order(order, epoch)
            for entry in order:
                if products[entry] <= l1:
                    continue
                item = indices[entry]
                negative_gradient = products[entry] - l1 - _dot_row(left_factor, item, fitted)
                weight = max(
                    (negative_gradient + squared_norms[item] * weights[entry]) / (squared_norms[item] + l2),
                    float32(0),
                )
                change, weights[entry] = weight - weights[entry], weight
                max_change, max_weight = max(max_change, abs(change)), max(max_weight, weight)
                if change:
                    _add_scaled_row(right_factor, item, change, fitted)
            if max_change <= tolerance * max_weight:
                break
        if inner_dimension < 500 * (indptr[target + 1] - indptr[target]):
            fitted.fill(0)
        else:
            for item in indices[indptr[target] : indptr[target + 1]]:
                for user in right_factor[1][right_factor[0][item] : right_factor[0][item + 1]]:
                    fitted[user] = 0


@inline_kernel
def _shuffle_order(order: np.ndarray, epoch: int) -> None:
    """Shuffle `order` in every epoch but the first. Items are correlated, so a fixed order converges slowly."""
    state = epoch
    for k in range(len(order) if epoch else 0):
        state = (state * 1664525 + 1013904223) & 0xFFFFFFFF
        other = state * (k + 1) >> 32
        order[k], order[other] = order[other], order[k]


@inline_kernel
def _dot_row(matrix: tuple, row: int, vector: np.ndarray) -> float32:
    indptr, indices, data = matrix
    total = float32(0)
    if len(data):
        for entry in range(indptr[row], indptr[row + 1]):
            total += data[entry] * vector[indices[entry]]
    else:
        for entry in range(indptr[row], indptr[row + 1]):
            total += vector[indices[entry]]
    return total


@inline_kernel
def _add_scaled_row(matrix: tuple, row: int, scale: float32, vector: np.ndarray) -> None:
    indptr, indices, data = matrix
    if len(data):
        for entry in range(indptr[row], indptr[row + 1]):
            vector[indices[entry]] += scale * data[entry]
    else:
        for entry in range(indptr[row], indptr[row + 1]):
            vector[indices[entry]] += scale
