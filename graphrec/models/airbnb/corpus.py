"""A corpus of precomputed sentences, each with token lists from which to sample global contexts and negatives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.kernels.skipgram.sampling import SamplingOptions, Sentences
from graphrec.models.base import Run
from graphrec.models.embedding import trainer
from graphrec.models.embedding.settings import SkipGramSettings

TARGET_TOKEN_COUNT = 3_000_000  # over all epochs; determines the default `epochs`
DEFAULT_EPOCH_BOUNDS = 10, 40


class ExtraTokens(NamedTuple):
    """A token list per sentence. Sampling `sample_count` per visit keeps the cost linear in the session's length."""

    indptr: np.ndarray
    tokens: np.ndarray
    sample_count: int
    weight: float  # the total of all samples: positive for global contexts, negative for negatives


class OversampledCorpus:
    """A corpus in which sentence s occurs `repeat_counts[s]` times per epoch, in shuffled order."""

    def __init__(
        self,
        sentences: Sentences,
        token_count: int,
        repeat_counts: np.ndarray,
        extras: Sequence[ExtraTokens],
        seed: int,
    ) -> None:
        self.sentences, self.seed = sentences, seed
        self.extras = [extra for extra in extras if extra.weight and len(extra.tokens)]
        self.order = np.random.default_rng(seed).permutation(
            np.repeat(np.arange(len(repeat_counts)), repeat_counts)
        )
        self.counts = np.bincount(
            sentences.tokens, np.repeat(repeat_counts, np.diff(sentences.indptr)), token_count
        )

    def __len__(self) -> int:
        return len(self.order)

    def generate_sentences(self, epoch: int, start: int, stop: int) -> Sentences:
        rows = self.order[start:stop]
        indptr, positions = ragged.gather_rows(self.sentences.indptr, rows)
        tokens = self.sentences.tokens[positions].astype(np.int32)
        if not self.extras:
            return Sentences(indptr, tokens)
        rng = np.random.default_rng((self.seed, epoch, start))
        sampled_tokens = np.hstack([_sample_extra_tokens(extra, rows, rng) for extra in self.extras])
        weights = np.concatenate(
            [
                np.full(extra.sample_count, extra.weight / extra.sample_count, np.float32)
                for extra in self.extras
            ]
        )
        row, column = np.nonzero(sampled_tokens >= 0)
        return Sentences(
            indptr,
            tokens,
            ragged.compute_indptr(row, len(rows)),
            sampled_tokens[row, column],
            weights[column],
        )


def _sample_extra_tokens(extra: ExtraTokens, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return tokens of shape (rows, `extra.sample_count`), with -1 where a sentence's list is empty."""
    starts = extra.indptr[rows, None]
    lengths = extra.indptr[rows + 1, None] - starts
    indices = starts + (rng.random((len(rows), extra.sample_count)) * lengths).astype(np.int64)
    return np.where(lengths > 0, extra.tokens.take(indices, mode="clip"), -1).astype(np.int32)


def compute_repeat_counts(indptr: np.ndarray, weights: np.ndarray, boost: np.ndarray | int = 1) -> np.ndarray:
    """Return each sentence's mean event weight relative to the average, times `boost`, rounded and at least 1."""
    means = np.add.reduceat(weights.astype(float), indptr[:-1]) / np.diff(indptr)
    return np.maximum(1, np.rint(boost * means / means.mean())).astype(np.int64)


def embed_corpus(
    corpus: OversampledCorpus, sampling: SamplingOptions, settings: SkipGramSettings, run: Run
) -> np.ndarray:
    """Train skip-gram on `corpus`, and return a vector for each token."""
    trainer.check_table_memory(len(corpus.counts), settings.dim)
    epochs = settings.epochs or int(np.clip(TARGET_TOKEN_COUNT / corpus.counts.sum(), *DEFAULT_EPOCH_BOUNDS))
    return trainer.train_vectors(corpus, sampling, settings.model_copy(update={"epochs": epochs}), run)
