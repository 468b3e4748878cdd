"""The SGD loop shared by all models that learn to rank a positive item above a sampled negative.

A query q is the sum of the user's row, the user's feature rows and one context row per example. It scores item v as
`q·v + bias`, minus `v·v / 2` if `PairwiseLoss.uses_distance`. Users are processed one at a time, so their feature
rows are summed once and updated once.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from graphrec.kernels import random_sampling, simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.pairwise import adagrad, item_updates
from graphrec.kernels.pairwise.adagrad import (
    WeightedRows,
    add_scaled_row,
    apply_adagrad_update,
    compute_squared_norm,
    sum_weighted_rows,
)
from graphrec.kernels.pairwise.item_updates import (
    FEATURE_GRADIENT,
    FEATURE_SUM,
    NEGATIVE_WINDOW_SIZE,
    QUERY_GRADIENT,
    RING_PADDING,
    PairwiseLoss,
    PairwiseScratch,
    PairwiseTables,
    sample_negative,
    score_item,
    update_item_pair,
)
from graphrec.kernels.random_sampling import SPLITMIX_INCREMENT, random_below, random_fraction, splitmix64
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, store
from graphrec.kernels.skipgram import tiles
from graphrec.kernels.skipgram.sgns import allocate_table
from graphrec.kernels.skipgram.tiles import prefetch_row

# Gumbel-max trick: the argmax of score plus Gumbel noise is a sample from the softmax.
GUMBEL_NOISE = np.random.default_rng(0).gumbel(size=RING_PADDING).astype(np.float32)


class PairwiseExamples(NamedTuple):
    positives: WeightedRows  # per user, in order: the item and weight of each example
    context: WeightedRows  # per example, a feature row and its weight in the query; or no entries
    query_features: WeightedRows  # per user, feature rows
    excluded_negatives: WeightedRows  # per user, items that are never sampled as negatives
    # Per user, items ranked between positives and negatives, with the scale of the first margin.
    intermediate_items: WeightedRows
    item_features: (
        WeightedRows  # Per item, feature rows, in which case `items` only caches their sums; or no entries.
    )


def train_users(
    tables: PairwiseTables,
    examples: PairwiseExamples,
    loss: PairwiseLoss,
    users: np.ndarray,
    negative_ring: np.ndarray,
    learning_rate: float,
    seed: int,
) -> None:
    """Take one SGD step per example of `users`. `negative_ring` is from `build_negative_ring`."""
    item_count, width = tables.items.vectors.shape
    work_vectors = allocate_table(FEATURE_GRADIENT + 1, width).ravel()
    excluded_mask = np.zeros(item_count, np.uint8)
    scratch = PairwiseScratch(
        work_vectors, np.empty(4, np.float32), excluded_mask, GUMBEL_NOISE * float32(loss.temperature)
    )
    _train_users(tables, examples, loss, users, negative_ring, scratch, float32(learning_rate), uint64(seed))


def build_negative_ring(items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `items` shuffled and cyclically padded, so that a window may start at any of them."""
    return np.resize(rng.permutation(items).astype(np.uint32), len(items) + RING_PADDING)


@inline_kernel
def _compute_logistic_gradient(score_difference: float32) -> float32:
    return float32(1) / (float32(1) + np.exp(min(score_difference, float32(30))))


@inline_kernel
def _set_excluded(excluded_mask: np.ndarray, user_items: WeightedRows, user: int, value: int) -> None:
    for k in range(uint64(user_items.indptr[user]), uint64(user_items.indptr[user + 1])):
        excluded_mask[user_items.indices[k]] = value


@kernel(random_sampling, item_updates, adagrad, simd, tiles)
def _train_users(
    tables: PairwiseTables,
    examples: PairwiseExamples,
    loss: PairwiseLoss,
    users: np.ndarray,
    negative_ring: np.ndarray,
    scratch: PairwiseScratch,
    learning_rate: float32,
    state: uint64,
) -> None:
    positives, context, query_features, excluded_negatives, intermediate_items, item_features = examples
    item_table, user_table, feature_table = tables
    work_vectors, sums, excluded_mask, _ = scratch
    width, user_width, feature_width = (
        item_table.vectors.shape[1],
        user_table.vectors.shape[1],
        feature_table.vectors.shape[1],
    )
    feature_offset = width - feature_width
    ring_size = len(negative_ring) - RING_PADDING
    zero = float32(0)
    cursor = random_below(splitmix64(state), ring_size)
    for user in users:
        _set_excluded(excluded_mask, excluded_negatives, user, 1)
        _set_excluded(excluded_mask, intermediate_items, user, 1)
        sum_weighted_rows(
            work_vectors, FEATURE_SUM * width + feature_offset, feature_table, query_features, user
        )
        for lane in range(0, width, LANE_COUNT):
            store(work_vectors, FEATURE_GRADIENT * width + lane, broadcast(0))
        intermediate_count = intermediate_items.indptr[user + 1] - intermediate_items.indptr[user]
        for k in range(uint64(positives.indptr[user]), uint64(positives.indptr[user + 1])):
            state = state + SPLITMIX_INCREMENT
            cursor = cursor + 1 if cursor + 1 < ring_size else 0
            bits = splitmix64(state)
            prefetch_index = min(k + uint64(2), uint64(len(positives.indices) - 1))
            prefetch_row(item_table.vectors, positives.indices[prefetch_index] * width, width)
            prefetch_row(
                item_table.vectors,
                negative_ring[uint64(cursor + NEGATIVE_WINDOW_SIZE + loss.negatives)] * width,
                width,
            )
            for lane in range(0, width, LANE_COUNT):
                store(work_vectors, lane, load(work_vectors, FEATURE_SUM * width + lane))
                store(work_vectors, QUERY_GRADIENT * width + lane, broadcast(0))
            add_scaled_row(work_vectors, 0, user_table, user, float32(1))
            if len(context.indices):
                prefetch_row(
                    feature_table.vectors, context.indices[prefetch_index] * feature_width, feature_width
                )
                add_scaled_row(
                    work_vectors, feature_offset, feature_table, context.indices[k], context.weights[k]
                )

            item, weight = np.int64(positives.indices[k]), positives.weights[k]
            score = score_item(tables, item_features, loss, item, scratch)
            was_excluded, excluded_mask[item] = excluded_mask[item], 1
            threshold = score - float32(loss.margin)
            negative, violation_count = sample_negative(
                item_table, loss, negative_ring, cursor, bits, threshold, scratch
            )
            excluded_mask[item] = was_excluded
            if negative < 0 or (loss.margin and not violation_count):
                continue

            # Update the pair (item, negative), or the pairs (item, intermediate) and (intermediate, negative).
            lower_item, scale, weight_decay = negative, float32(1), float32(loss.weight_decay) * weight
            if intermediate_count and random_fraction(bits) < loss.intermediate_fraction:
                intermediate_index = uint64(
                    intermediate_items.indptr[user] + random_below(splitmix64(bits), intermediate_count)
                )
                lower_item, scale = (
                    np.int64(intermediate_items.indices[intermediate_index]),
                    intermediate_items.weights[intermediate_index],
                )
            while item != negative:
                if loss.margin:
                    gradient = np.log(float32(1 + ring_size * violation_count / loss.negatives))
                else:
                    lower_score = score_item(tables, item_features, loss, lower_item, scratch)
                    gradient = scale * _compute_logistic_gradient(scale * (score - lower_score))
                    score = lower_score
                update_item_pair(
                    tables,
                    item_features,
                    loss,
                    (item, lower_item),
                    gradient * weight,
                    learning_rate,
                    weight_decay,
                    scratch,
                )
                item, lower_item, scale = lower_item, negative, float32(1)

            gradient_offset = QUERY_GRADIENT * width
            if user_width:
                squared_norm = compute_squared_norm(work_vectors, gradient_offset, user_width, sums)
                apply_adagrad_update(
                    user_table,
                    user,
                    work_vectors,
                    gradient_offset,
                    squared_norm,
                    float32(1),
                    zero,
                    learning_rate,
                    weight_decay,
                    sums,
                )
            if len(context.indices):
                row, squared_norm = (
                    context.indices[k],
                    compute_squared_norm(work_vectors, gradient_offset + feature_offset, feature_width, sums),
                )
                apply_adagrad_update(
                    feature_table,
                    row,
                    work_vectors,
                    gradient_offset + feature_offset,
                    squared_norm,
                    context.weights[k],
                    zero,
                    learning_rate,
                    weight_decay,
                    sums,
                )
            for lane in range(0, width, LANE_COUNT):
                feature_gradient = fma(
                    broadcast(1),
                    load(work_vectors, gradient_offset + lane),
                    load(work_vectors, FEATURE_GRADIENT * width + lane),
                )
                store(work_vectors, FEATURE_GRADIENT * width + lane, feature_gradient)

        start = FEATURE_GRADIENT * width + feature_offset
        squared_norm = compute_squared_norm(work_vectors, start, feature_width, sums)
        for k in range(uint64(query_features.indptr[user]), uint64(query_features.indptr[user + 1])):
            row, feature_weight = query_features.indices[k], query_features.weights[k]
            apply_adagrad_update(
                feature_table,
                row,
                work_vectors,
                start,
                squared_norm,
                feature_weight,
                zero,
                learning_rate,
                float32(loss.weight_decay),
                sums,
            )
        _set_excluded(excluded_mask, excluded_negatives, user, 0)
        _set_excluded(excluded_mask, intermediate_items, user, 0)
