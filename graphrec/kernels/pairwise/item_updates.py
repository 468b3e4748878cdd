"""The item side of a pairwise SGD step: sample a hard negative, score an item, and update a pair of items."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from graphrec.kernels.caching import inline_kernel
from graphrec.kernels.pairwise.adagrad import (
    AdagradTable,
    WeightedRows,
    apply_adagrad_update,
    compute_squared_norm,
    sum_lanes,
    sum_weighted_rows,
)
from graphrec.kernels.random_sampling import random_below
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, store, store_sums

# Negatives come from a window of this size, which slides over the shuffled items and so stays in the CPU cache.
NEGATIVE_WINDOW_SIZE = 1024
RING_PADDING = 2 * NEGATIVE_WINDOW_SIZE  # allows reads past the window, for up to a window of negatives
QUERY, FEATURE_SUM, QUERY_GRADIENT, POSITIVE_GRADIENT, NEGATIVE_GRADIENT, FEATURE_GRADIENT = range(
    6
)  # the slots of `PairwiseScratch.work_vectors`


class PairwiseTables(NamedTuple):
    items: AdagradTable
    users: AdagradTable  # as wide as `items`, or the first columns of a query, or zero columns
    features: AdagradTable  # as wide as `items`, or the last columns of a query; may be `items` itself


class PairwiseLoss(NamedTuple):
    negatives: int  # the number sampled; the update uses a high-scoring one
    weight_decay: float
    # of the softmax that selects among the negatives; 0 selects the highest score
    temperature: float = 0.0
    uses_distance: bool = False
    margin: float = 0.0  # of a rank-weighted hinge loss with no biases; 0 selects the logistic loss
    intermediate_fraction: float = 0.0  # the fraction of examples that also rank an intermediate item


class PairwiseScratch(NamedTuple):
    work_vectors: np.ndarray
    sums: np.ndarray
    excluded_mask: np.ndarray
    gumbel_noise: np.ndarray


@inline_kernel
def sample_negative(
    items: AdagradTable,
    loss: PairwiseLoss,
    negative_ring: np.ndarray,
    cursor: int,
    bits: uint64,
    threshold: float32,
    scratch: PairwiseScratch,
) -> tuple[int, int]:
    """Return a non-excluded negative from the window at `cursor`, or -1, and the count that score above `threshold`."""
    work_vectors, sums, excluded_mask, gumbel_noise = scratch
    vectors, width, distance_coefficient = (
        items.vectors,
        items.vectors.shape[1],
        broadcast(-0.5 * loss.uses_distance),
    )
    first = cursor + random_below(bits, NEGATIVE_WINDOW_SIZE)
    noise_offset = (bits & uint64(NEGATIVE_WINDOW_SIZE - 1)) - uint64(first)
    best_item, best_score, violation_count, stop = -1, float32(-1e29), 0, first + loss.negatives
    for k in range(uint64(first), uint64(stop), uint64(4)):
        a, b = negative_ring[k] * width, negative_ring[k + uint64(1)] * width
        c, d = negative_ring[k + uint64(2)] * width, negative_ring[k + uint64(3)] * width
        s0 = s1 = s2 = s3 = broadcast(0)
        for lane in range(0, width, LANE_COUNT):
            q = load(work_vectors, lane)
            v0, v1 = load(vectors, a + lane), load(vectors, b + lane)
            v2, v3 = load(vectors, c + lane), load(vectors, d + lane)
            s0, s1 = (
                fma(v0, fma(distance_coefficient, v0, q), s0),
                fma(v1, fma(distance_coefficient, v1, q), s1),
            )
            s2, s3 = (
                fma(v2, fma(distance_coefficient, v2, q), s2),
                fma(v3, fma(distance_coefficient, v3, q), s3),
            )
        store_sums(sums, 0, (s0, s1, s2, s3))
        for group_index in range(4):
            item = negative_ring[k + uint64(group_index)]
            is_excluded = excluded_mask[item] | (k + uint64(group_index) >= uint64(stop))
            score = sums[group_index] + items.bias[item] - float32(1e30) * float32(is_excluded)
            violation_count += score > threshold
            score += gumbel_noise[noise_offset + k + uint64(group_index)]
            best_item, best_score = item if score > best_score else best_item, max(score, best_score)
    return best_item, violation_count


@inline_kernel
def score_item(
    tables: PairwiseTables,
    item_features: WeightedRows,
    loss: PairwiseLoss,
    item: int,
    scratch: PairwiseScratch,
) -> float32:
    items, width, distance_coefficient = (
        tables.items,
        tables.items.vectors.shape[1],
        broadcast(-0.5 * loss.uses_distance),
    )
    if len(item_features.indices):
        sum_weighted_rows(items.vectors, item * width, tables.features, item_features, item)
        bias = float32(0)
        for k in range(uint64(item_features.indptr[item]), uint64(item_features.indptr[item + 1])):
            bias += item_features.weights[k] * tables.features.bias[item_features.indices[k]]
        items.bias[item] = bias
    product = broadcast(0)
    for lane in range(0, width, LANE_COUNT):
        v = load(items.vectors, item * width + lane)
        product = fma(v, fma(distance_coefficient, v, load(scratch.work_vectors, lane)), product)
    return sum_lanes(product, scratch.sums) + items.bias[uint64(item)]


@inline_kernel
def update_item_pair(
    tables: PairwiseTables,
    item_features: WeightedRows,
    loss: PairwiseLoss,
    pair: tuple[int, int],
    step: float32,
    learning_rate: float32,
    weight_decay: float32,
    scratch: PairwiseScratch,
) -> None:
    """Raise the score of `pair[0]`, lower that of `pair[1]`, and accumulate the QUERY_GRADIENT work vector."""
    work_vectors, sums = scratch.work_vectors, scratch.sums
    vectors, width, distance_coefficient = (
        tables.items.vectors,
        tables.items.vectors.shape[1],
        broadcast(-1.0 * loss.uses_distance),
    )
    for lane in range(0, width, LANE_COUNT):
        q, positive, negative = (
            load(work_vectors, lane),
            load(vectors, pair[0] * width + lane),
            load(vectors, pair[1] * width + lane),
        )
        query_gradient = fma(
            broadcast(step),
            fma(broadcast(-1), negative, positive),
            load(work_vectors, QUERY_GRADIENT * width + lane),
        )
        store(work_vectors, QUERY_GRADIENT * width + lane, query_gradient)
        store(work_vectors, POSITIVE_GRADIENT * width + lane, fma(distance_coefficient, positive, q))
        store(work_vectors, NEGATIVE_GRADIENT * width + lane, fma(distance_coefficient, negative, q))
    for side in range(2):
        item, start, signed_step = (
            pair[1] if side else pair[0],
            (POSITIVE_GRADIENT + side) * width,
            -step if side else step,
        )
        squared_norm, bias_step = (
            compute_squared_norm(work_vectors, start, width, sums),
            float32(0) if loss.margin else signed_step,
        )
        if not len(item_features.indices):
            apply_adagrad_update(
                tables.items,
                item,
                work_vectors,
                start,
                squared_norm,
                signed_step,
                bias_step,
                learning_rate,
                weight_decay,
                sums,
            )
            continue
        for k in range(uint64(item_features.indptr[item]), uint64(item_features.indptr[item + 1])):
            row, feature_weight = item_features.indices[k], item_features.weights[k]
            apply_adagrad_update(
                tables.features,
                row,
                work_vectors,
                start,
                squared_norm,
                feature_weight * signed_step,
                feature_weight * bias_step,
                learning_rate,
                weight_decay,
                sums,
            )
