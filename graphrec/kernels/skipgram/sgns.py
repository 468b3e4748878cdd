"""Skip-gram with negative sampling (Mikolov et al., 2013), where an input may be a weighted mixture of vectors."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from graphrec.kernels import random_sampling, simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.random_sampling import SPLITMIX_INCREMENT, random_below, splitmix64
from graphrec.kernels.simd import FLOATS_PER_CACHE_LINE
from graphrec.kernels.skipgram import overlay, sampling, tiles
from graphrec.kernels.skipgram.overlay import (
    Overlay,
    copy_pending_rows,
    get_merge_scale,
    locate_row,
    prefetch_slot,
)
from graphrec.kernels.skipgram.sampling import (
    EMPTY_INDPTR,
    EMPTY_TOKENS,
    SamplingOptions,
    Sentences,
    StepBatch,
    build_step_batch,
    subsample_tokens,
)
from graphrec.kernels.skipgram.tiles import (
    CENTERS_PER_STEP,
    compute_scores,
    compute_step_sizes,
    gather_input,
    prefetch_row,
    scatter_gradient,
    update_output_rows,
)


class SkipGramTables(NamedTuple):
    """The learned parameters. Create `inputs` and `outputs` with `allocate_table`; they may be the same array."""

    inputs: np.ndarray
    outputs: np.ndarray
    logits: np.ndarray = np.empty(0, np.float32)  # one per component of an InputMixture


class InputMixture(NamedTuple):
    """Token t's input is the softmax-weighted sum of the input rows `component_rows[indptr[t]:indptr[t + 1]]`.

    If `component_rows` is empty, it is row t.
    """

    indptr: np.ndarray = EMPTY_INDPTR
    component_rows: np.ndarray = EMPTY_TOKENS
    learns_weights: bool = False  # whether training updates the logits


class _SkipGramScratch(NamedTuple):
    tokens: np.ndarray
    sentence_indices: np.ndarray
    sentence_indptr: np.ndarray
    hidden: np.ndarray
    gradient: np.ndarray
    step_sizes: np.ndarray
    context_counts: np.ndarray
    mixture_weights: np.ndarray
    products: np.ndarray
    prefetch_offsets: np.ndarray


def get_padded_width(dim: int) -> int:
    return -(-dim // FLOATS_PER_CACHE_LINE) * FLOATS_PER_CACHE_LINE


def allocate_table(row_count: int, dim: int) -> np.ndarray:
    """Return a float32 zero matrix whose rows are aligned and padded to cache lines. The padding stays zero."""
    size = row_count * get_padded_width(dim)
    buffer = np.zeros(size + FLOATS_PER_CACHE_LINE, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % FLOATS_PER_CACHE_LINE
    return buffer[start : start + size].reshape(row_count, get_padded_width(dim))


def train_sentences(
    tables: SkipGramTables,
    mixture: InputMixture,
    sampling: SamplingOptions,
    sentences: Sentences,
    learning_rates: tuple[float, float],
    seed: int,
    overlays: tuple[Overlay, Overlay] | None = None,
) -> None:
    """Train one pass over `sentences`, interpolating linearly between the two `learning_rates`.

    With `overlays` of the inputs and the outputs, `tables` holds the copied rows.
    """
    step_batches = StepBatch.allocate(sampling, sentences), StepBatch.allocate(sampling, sentences)
    max_component_count = min(len(mixture.component_rows), len(tables.inputs))
    scratch = _SkipGramScratch(
        tokens=np.empty(len(sentences.tokens), np.int32),
        sentence_indices=np.empty(len(sentences.tokens), np.int32),
        sentence_indptr=np.zeros(len(sentences.indptr), np.int64),
        hidden=allocate_table(CENTERS_PER_STEP, tables.inputs.shape[1]),
        gradient=allocate_table(CENTERS_PER_STEP, tables.inputs.shape[1]),
        step_sizes=np.zeros(len(step_batches[0].weights), np.float32),
        context_counts=np.zeros(CENTERS_PER_STEP, np.float32),
        mixture_weights=np.empty((CENTERS_PER_STEP, max_component_count), np.float32),
        products=np.empty(max_component_count, np.float32),
        prefetch_offsets=np.zeros(len(step_batches[0].rows), np.int64),
    )
    _train_sentences(
        tables,
        mixture,
        sampling,
        sentences,
        *step_batches,
        scratch,
        *learning_rates,
        uint64(seed),
        *overlays or (None, None),
    )


@inline_kernel
def _mix_input(
    tables: SkipGramTables, mixture: InputMixture, token: int, center: int, scratch: _SkipGramScratch
) -> None:
    """Write the mixed input vector of `token` to vector `center` of `scratch.hidden`."""
    width = tables.inputs.shape[1]
    start = mixture.indptr[token]
    component_count = mixture.indptr[token + 1] - start
    total = float32(0)
    for k in range(component_count):
        scratch.mixture_weights[center, k] = np.exp(tables.logits[start + k])
        total += scratch.mixture_weights[center, k]
    for k in range(component_count):
        scratch.mixture_weights[center, k] /= total
        row = mixture.component_rows[start + k] * width
        gather_input(
            scratch.hidden, center, tables.inputs, row, width, scratch.mixture_weights[center, k], k > 0
        )


@inline_kernel
def _backpropagate_mixture(
    tables: SkipGramTables, mixture: InputMixture, token: int, center: int, scratch: _SkipGramScratch
) -> None:
    """Propagate vector `center` of `scratch.gradient` to the component rows and logits of `token`."""
    width = tables.inputs.shape[1]
    start = mixture.indptr[token]
    component_count = mixture.indptr[token + 1] - start
    mean = float32(0)
    for k in range(component_count):
        row, weight = (
            mixture.component_rows[start + k] * width,
            scratch.mixture_weights[center, k],
        )
        scratch.products[k] = scatter_gradient(
            scratch.gradient, center, tables.inputs, row, width, weight, scratch.step_sizes
        )
        mean += weight * scratch.products[k]
    if mixture.learns_weights:
        for k in range(component_count):
            logit = tables.logits[start + k] + scratch.mixture_weights[center, k] * (
                scratch.products[k] - mean
            )
            tables.logits[start + k] = min(max(logit, float32(-20)), float32(20))  # so exp cannot overflow


@kernel(random_sampling, sampling, overlay, simd, tiles)
def _train_sentences(
    tables: SkipGramTables,
    mixture: InputMixture,
    sampling: SamplingOptions,
    sentences: Sentences,
    batch: StepBatch,
    next_batch: StepBatch,
    scratch: _SkipGramScratch,
    first_rate: float,
    last_rate: float,
    seed: uint64,
    input_overlay: Overlay | None,
    output_overlay: Overlay | None,
) -> None:
    (
        tokens,
        sentence_indices,
        sentence_indptr,
        hidden,
        gradient,
        step_sizes,
        context_counts,
        _,
        _,
        prefetch_offsets,
    ) = scratch
    inputs, outputs, _ = tables
    width, has_mixture = inputs.shape[1], len(mixture.component_rows) > 0
    token_count = subsample_tokens(
        sentences, sampling.keep_probabilities, splitmix64(~seed), tokens, sentence_indices, sentence_indptr
    )
    row_count = 0
    window_offset = random_below(splitmix64(seed - SPLITMIX_INCREMENT), 1 << 31)
    # Each batch is built one iteration early, so that its rows are prefetched while the previous step runs.
    for step_start in range(-CENTERS_PER_STEP, token_count, CENTERS_PER_STEP):
        next_start = step_start + CENTERS_PER_STEP
        center_count, next_center_count = (
            min(CENTERS_PER_STEP, token_count - step_start) * (row_count > 0),
            min(CENTERS_PER_STEP, token_count - next_start),
        )
        next_row_count = 0
        if next_start < token_count:
            state, offset = (
                splitmix64(seed + uint64(next_start) * SPLITMIX_INCREMENT),
                window_offset + next_start,
            )
            next_row_count = build_step_batch(
                next_batch,
                sampling,
                sentences,
                tokens,
                sentence_indices,
                sentence_indptr,
                next_start,
                next_center_count,
                state,
                context_counts,
                offset,
            )
            for position in range(next_start, next_start + next_center_count):
                prefetch_slot(input_overlay, tokens[position])
            for r in range(uint64(next_row_count)):
                prefetch_slot(output_overlay, next_batch.rows[r])
        copy_pending_rows(input_overlay, inputs)
        copy_pending_rows(output_overlay, outputs)
        for center in range(center_count):
            if has_mixture:
                _mix_input(tables, mixture, tokens[step_start + center], center, scratch)
            else:
                row = locate_row(input_overlay, inputs, tokens[step_start + center])[0]
                gather_input(hidden, center, inputs, row, width, float32(1), False)
        for position in range(next_start, next_start + next_center_count):
            prefetch_row(inputs, locate_row(input_overlay, inputs, tokens[position])[1], width)
        compute_scores(hidden, outputs, batch.rows, row_count, width, step_sizes)
        for r in range(uint64(next_row_count)):
            next_batch.rows[r], prefetch_offsets[r] = locate_row(output_overlay, outputs, next_batch.rows[r])
        for r in range(row_count, next_row_count):
            prefetch_row(outputs, prefetch_offsets[r], width)
        learning_rate = float32(first_rate + (last_rate - first_rate) * step_start / token_count)
        compute_step_sizes(step_sizes, batch.targets, batch.weights, row_count, learning_rate)
        update_output_rows(
            hidden, outputs, batch.rows, prefetch_offsets, row_count, width, step_sizes, gradient
        )
        for center in range(center_count):
            if has_mixture:
                _backpropagate_mixture(tables, mixture, tokens[step_start + center], center, scratch)
            else:
                row = locate_row(input_overlay, inputs, tokens[step_start + center])[0]
                scatter_gradient(gradient, center, inputs, row, width, float32(1), step_sizes)
        batch, next_batch, row_count = next_batch, batch, next_row_count


@kernel(overlay)
def merge_replicas(base: np.ndarray, left: np.ndarray, right: np.ndarray, trust_radius: float) -> None:
    """Merge the updates of two replicas of `base`, and write the result to all three arrays.

    A row's two updates are summed if they are orthogonal or the sum's norm is within `trust_radius`. Large equal
    updates are averaged, because their sum would overshoot.
    """
    for row in range(len(base)):
        square_sum = sum_square = float32(0)
        for column in range(base.shape[1]):
            a, b = left[row, column] - base[row, column], right[row, column] - base[row, column]
            square_sum += a * a + b * b
            sum_square += (a + b) * (a + b)
        if square_sum != 0:
            scale = get_merge_scale(square_sum, sum_square, trust_radius)
            for column in range(base.shape[1]):
                old = base[row, column]
                base[row, column] = old + scale * (left[row, column] + right[row, column] - old - old)
            for column in range(base.shape[1]):
                left[row, column] = base[row, column]
            for column in range(base.shape[1]):
                right[row, column] = base[row, column]
