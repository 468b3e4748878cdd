"""Skip-gram training examples: sentences, negative distributions, and the batch sampled for one step.

A step takes four consecutive centers. They share their contexts and negatives, and each sampled negative is
weighted to count as several, so the expected gradient is that of word2vec at a fraction of the cost.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from graphrec.kernels.caching import inline_kernel
from graphrec.kernels.random_sampling import (
    SPLITMIX_INCREMENT,
    build_alias_table,
    random_below,
    random_fraction,
    sample_alias,
    splitmix64,
)
from graphrec.kernels.skipgram.tiles import CENTERS_PER_STEP

EMPTY_TOKENS = np.empty(0, np.int32)
EMPTY_INDPTR = np.empty(0, np.int64)


class Sentences(NamedTuple):
    """Sentence s is `tokens[indptr[s]:indptr[s + 1]]`. Offsets are int64 and tokens int32."""

    indptr: np.ndarray
    tokens: np.ndarray
    # Optional extra tokens per sentence. Each is paired once with every token of the sentence, at any distance.
    extra_indptr: np.ndarray = EMPTY_INDPTR
    extra_tokens: np.ndarray = EMPTY_TOKENS
    # positive for a global context, negative for an explicit negative
    extra_weights: np.ndarray = np.empty(0, np.float32)


class NegativeDistribution(NamedTuple):
    """The distribution of negative samples, over one pool of tokens or several, such as markets or node types."""

    pool_indices: np.ndarray  # each token's pool, or empty for one pool
    indptr: np.ndarray
    alias_slots: np.ndarray
    # If positive, draws come from a window of this many slots, which slides by one slot per token from a
    # random offset. The distribution is unchanged, and most drawn rows are already in the CPU cache.
    window: int = 0

    @classmethod
    def from_weights(
        cls, weights: np.ndarray, pool_indices: np.ndarray = EMPTY_TOKENS
    ) -> "NegativeDistribution":
        pools = pool_indices if len(pool_indices) else np.zeros(len(weights), np.int32)
        tokens = np.argsort(pools, kind="stable")
        indptr = np.concatenate(([0], np.bincount(pools).cumsum()))
        return cls(pool_indices.astype(np.int32), indptr, build_alias_table(indptr, tokens, weights[tokens]))

    def with_window(self, window: int, seed: int) -> "NegativeDistribution":
        """Return a copy with a sliding `window`. Slots are shuffled, because adjacent tokens may be related."""
        order, rng = np.arange(len(self.alias_slots)), np.random.default_rng(seed)
        for start, stop in pairwise(self.indptr.tolist()):
            rng.shuffle(order[start:stop])
        return self._replace(alias_slots=self.alias_slots.take(order, axis=0), window=window)


class SamplingOptions(NamedTuple):
    """How training pairs are sampled from sentences."""

    window: int
    # Weight a context at distance d by 1 - (d - 1) / `window`. That is the expectation of word2vec's random window
    # size, without its variance.
    weights_by_distance: bool
    forward_only: bool  # a context always follows its center
    keep_probabilities: np.ndarray  # float32 per token, for subsampling; empty keeps all tokens
    negatives: int  # per context, from the context's pool of `negative_distribution`
    negative_distribution: NegativeDistribution
    local_negatives: int  # per context, from the center's pool of `local_distribution`
    local_distribution: NegativeDistribution
    reuse: int  # the maximum number of negatives that one sample may count as


class StepBatch(NamedTuple):
    """The output rows of one step. `weights` and `targets` (weight times label) are flat (rows, centers) arrays."""

    rows: np.ndarray
    weights: np.ndarray
    targets: np.ndarray

    @classmethod
    def allocate(cls, sampling: SamplingOptions, sentences: Sentences) -> "StepBatch":
        context_count = min(2 * sampling.window, int(np.diff(sentences.indptr).max(initial=0)))
        negative_count = context_count * (sampling.negatives + sampling.local_negatives) + CENTERS_PER_STEP
        extra_count = int(np.diff(sentences.extra_indptr).max(initial=0))
        capacity = CENTERS_PER_STEP * (context_count + extra_count + 2) + negative_count
        return cls(np.zeros(capacity, np.int64), *np.zeros((2, capacity * CENTERS_PER_STEP), np.float32))


@inline_kernel
def subsample_tokens(
    sentences: Sentences,
    keep_probabilities: np.ndarray,
    state: uint64,
    tokens: np.ndarray,
    sentence_indices: np.ndarray,
    sentence_indptr: np.ndarray,
) -> int:
    """Copy the kept tokens to `tokens`, fill `sentence_indices` and `sentence_indptr`, and return the token count."""
    token_count = 0
    for sentence in range(len(sentences.indptr) - 1):
        for position in range(sentences.indptr[sentence], sentences.indptr[sentence + 1]):
            token = sentences.tokens[uint64(position)]
            tokens[uint64(token_count)], sentence_indices[uint64(token_count)] = token, sentence
            state += SPLITMIX_INCREMENT
            token_count += (
                len(keep_probabilities) == 0
                or random_fraction(splitmix64(state)) < keep_probabilities[uint64(token)]
            )
        if token_count - sentence_indptr[sentence] == 1 and len(sentences.extra_tokens) == 0:
            token_count -= 1  # a lone token has no context
        sentence_indptr[sentence + 1] = token_count
    return token_count


@inline_kernel
def _set_pair(batch: StepBatch, r: int, center: int, weight: float32, is_positive: bool) -> None:
    flat_index = uint64(r * CENTERS_PER_STEP + center)
    batch.weights[flat_index] = weight
    batch.targets[flat_index] = weight if is_positive else float32(0)


@inline_kernel
def _sample_negative(distribution: NegativeDistribution, pool: int, state: uint64, window_offset: int) -> int:
    start, bits = distribution.indptr[uint64(pool)], splitmix64(state)
    count = distribution.indptr[uint64(pool + 1)] - start
    if 0 < distribution.window < count:
        start += np.int64(uint64(window_offset + random_below(bits, distribution.window)) % uint64(count))
        count = 1
    return sample_alias(distribution.alias_slots, start, count, bits)


@inline_kernel
def _get_draw_count(context_count: int, negatives: int, reuse: int) -> int:
    """Return how many negatives to sample for centers that have up to `context_count` contexts."""
    return max(min(context_count, 1) * negatives, context_count * negatives // reuse)


@inline_kernel
def build_step_batch(
    batch: StepBatch,
    sampling: SamplingOptions,
    sentences: Sentences,
    tokens: np.ndarray,
    sentence_indices: np.ndarray,
    sentence_indptr: np.ndarray,
    first_center: int,
    center_count: int,
    state: uint64,
    context_counts: np.ndarray,
    window_offset: int,
) -> int:
    """Fill `batch` for up to CENTERS_PER_STEP centers from position `first_center`, and return its row count.

    `batch.rows` receives tokens, which the caller converts to offsets. `context_counts` receives the sum of each
    center's context weights.
    """
    left_window, right_window = 0 if sampling.forward_only else sampling.window, sampling.window
    weight_decrement = float32(sampling.weights_by_distance / sampling.window)
    last_center = first_center + center_count - 1
    start = max(first_center - left_window, sentence_indptr[sentence_indices[first_center]])
    context_row_count = (
        min(last_center + right_window + 1, sentence_indptr[sentence_indices[last_center] + 1]) - start
    )
    for r in range(uint64(context_row_count)):
        batch.rows[r] = tokens[uint64(start) + r]
    for flat_index in range(uint64(context_row_count * CENTERS_PER_STEP)):
        batch.weights[flat_index] = batch.targets[flat_index] = 0
    max_context_count = 0
    for g in range(CENTERS_PER_STEP):
        context_counts[g] = 0
        if g < center_count:
            center, sentence = first_center + g, uint64(sentence_indices[uint64(first_center + g)])
            low, high = (
                max(center - left_window, sentence_indptr[sentence]),
                min(center + right_window + 1, sentence_indptr[sentence + uint64(1)]),
            )
            for position in range(low, high):
                weight = float32(position != center) * (
                    float32(1) - weight_decrement * float32(abs(position - center) - 1)
                )
                _set_pair(batch, position - start, g, weight, True)
                context_counts[g] += weight
            max_context_count = max(max_context_count, int(context_counts[g] + float32(0.5)))

    row_count = context_row_count
    draw_count = _get_draw_count(max_context_count, sampling.negatives, sampling.reuse)
    negative_weight = float32(sampling.negatives) / float32(max(draw_count, 1))
    for _ in range(draw_count):
        state += SPLITMIX_INCREMENT
        if len(
            sampling.negative_distribution.pool_indices
        ):  # each sample uses the pool of one random context
            r = random_below(splitmix64(~state), context_row_count)
            pool = sampling.negative_distribution.pool_indices[tokens[start + r]]
            batch.rows[row_count] = _sample_negative(
                sampling.negative_distribution, pool, state, window_offset
            )
            for g in range(CENTERS_PER_STEP):
                _set_pair(
                    batch,
                    row_count,
                    g,
                    batch.targets[r * CENTERS_PER_STEP + g] * float32(context_row_count) * negative_weight,
                    False,
                )
        else:
            batch.rows[uint64(row_count)] = _sample_negative(
                sampling.negative_distribution, 0, state, window_offset
            )
            for g in range(CENTERS_PER_STEP):
                _set_pair(batch, row_count, g, context_counts[g] * negative_weight, False)
        row_count += 1

    if sampling.local_negatives:
        pools = sampling.local_distribution.pool_indices
        draws_per_center = -(
            -_get_draw_count(max_context_count, sampling.local_negatives, sampling.reuse) // center_count
        )
        # round-robin over the centers; those of one pool share samples
        for draw_index in range(draws_per_center * center_count):
            state += SPLITMIX_INCREMENT
            pool, same_pool_count = pools[tokens[first_center + draw_index % center_count]], 0
            batch.rows[row_count] = _sample_negative(sampling.local_distribution, pool, state, window_offset)
            for g in range(center_count):
                same_pool_count += pools[tokens[first_center + g]] == pool
            for g in range(CENTERS_PER_STEP):
                is_same_pool = g < center_count and pools[tokens[first_center + g]] == pool
                _set_pair(
                    batch,
                    row_count,
                    g,
                    float32(
                        is_same_pool
                        * context_counts[g]
                        * sampling.local_negatives
                        / (draws_per_center * same_pool_count)
                    ),
                    False,
                )
            row_count += 1

    if len(sentences.extra_tokens):
        for center in range(first_center, last_center + 1):
            sentence = sentence_indices[center]
            if center == first_center or sentence != sentence_indices[center - 1]:
                for entry in range(sentences.extra_indptr[sentence], sentences.extra_indptr[sentence + 1]):
                    token, weight = sentences.extra_tokens[entry], sentences.extra_weights[entry]
                    batch.rows[row_count] = token
                    for g in range(CENTERS_PER_STEP):
                        applies = (
                            g < center_count
                            and sentence_indices[first_center + g] == sentence
                            and tokens[first_center + g] != token
                        )
                        _set_pair(batch, row_count, g, abs(weight) * float32(applies), weight > 0)
                    row_count += 1
    return row_count
