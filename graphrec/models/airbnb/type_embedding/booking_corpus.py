"""Converts booking histories to sentences of type tokens, and trains skip-gram on them."""

import numpy as np

from graphrec.data.events import Events
from graphrec.kernels.skipgram.sampling import Sentences
from graphrec.models.airbnb.corpus import ExtraTokens, OversampledCorpus, compute_repeat_counts, embed_corpus
from graphrec.models.airbnb.settings import TypeEmbeddingSettings
from graphrec.models.base import Run
from graphrec.models.embedding import trainer


def build_booking_corpus(
    requests: Events, user_tokens: np.ndarray, listing_tokens: np.ndarray, rejection_weight: float, seed: int
) -> OversampledCorpus:
    """Build a corpus from `requests`, which are bookings and rejections, and their user and listing type tokens.

    A user's bookings form one sentence of alternating user and listing types. A rejection forms a one-token
    sentence for each of its two types, with the other as a negative of `rejection_weight`.
    """
    pairs = np.column_stack((user_tokens, listing_tokens))
    booked, rejected = pairs[~requests.passed], pairs[requests.passed]
    starts = np.unique(requests.positive.indptr)
    indptr = np.concatenate((2 * starts, booked.size + np.arange(1, rejected.size + 1)))
    tokens = np.concatenate((booked, rejected)).ravel()
    extra_indptr = np.concatenate((np.zeros(len(starts), np.int64), np.arange(1, rejected.size + 1)))
    repeat_counts = np.append(
        compute_repeat_counts(starts, requests.positive.weight), np.ones(rejected.size, np.int64)
    )
    extras = [ExtraTokens(extra_indptr, rejected[:, ::-1].ravel(), 1, -rejection_weight)]
    return OversampledCorpus(Sentences(indptr, tokens), int(tokens.max()) + 1, repeat_counts, extras, seed)


def train_type_vectors(
    requests: Events,
    user_tokens: np.ndarray,
    listing_tokens: np.ndarray,
    settings: TypeEmbeddingSettings,
    run: Run,
) -> np.ndarray:
    """Return a vector for each token."""
    corpus = build_booking_corpus(requests, user_tokens, listing_tokens, settings.rejections, run.seed)
    return embed_corpus(corpus, trainer.create_sampling(settings, corpus.counts), settings, run)
