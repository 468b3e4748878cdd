"""Content-based filtering: the similarity of an item's attributes, text and vectors to those of the history."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Self, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import NewItems
from graphrec.errors import GraphRecError
from graphrec.models.base import ABSENT, Model, Queries, Range, Run, Scores
from graphrec.models.baselines.attribute_index import AttributeInvertedIndex
from graphrec.models.candidates import CandidateGenerator, TopCandidates
from graphrec.models.content.block_weights import fit_content_features
from graphrec.models.content.features import ContentFeatures
from graphrec.models.content.learned_similarity import EMBEDDING_WEIGHT, LearnedSimilarity
from graphrec.models.content.vectorizer import ContentVectorizer, has_shared_content
from graphrec.models.settings import Settings


def has_content(data: Dataset) -> bool:
    """Return whether `Content` can be fitted on `data`."""
    return has_shared_content(data.item_content)


class ContentSettings(Settings):
    recency: float = Field(
        0.7, ge=0, le=10, description="Weight the n-th latest item by 1 / n to this power."
    )
    dim: int = Field(
        128,
        ge=0,
        le=1024,
        description="The dimension of the embedding that is predicted from content; 0 is off.",
    )


class _ScoreFactors(NamedTuple):
    """History item j adds `scale * seeds[j] @ results[i]`, times its weight, to the score of item i."""

    seeds: ContentFeatures
    results: ContentFeatures
    scale: float


class Content(Model[ContentSettings]):
    """An item's score is a recency-weighted sum of its similarities to the history items.

    The similarity is a `LearnedSimilarity` or, if the log is too small for one, the cosine of the items' content.
    """

    has_sparse_candidates = True
    ranges = {"recency": Range(0.0, 2.0), "dim": (0, 64, 128, 256)}

    profiles: csr_array  # `ContentFeatures.profiles`
    # `ContentFeatures.vectors`, and the arrays of the vectorizer and of any `LearnedSimilarity`. Empty in a model that
    # was saved without a vectorizer.
    content_arrays: dict[str, np.ndarray]

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        if not has_content(data):
            raise GraphRecError(
                "content needs attributes that items share, or else shared words or item vectors.",
                hint="Load some with `--items FILE`.",
            )
        vectorizer, features = fit_content_features(data, data.events, run.seed)
        self._set_arrays(
            vectorizer, features, LearnedSimilarity.fit(features, data.events, self.settings.dim, run)
        )

    def _set_arrays(
        self, vectorizer: ContentVectorizer, features: ContentFeatures, similarity: LearnedSimilarity | None
    ) -> None:
        self.profiles = features.profiles
        self.content_arrays = {"vectors": features.vectors, **vectorizer.to_arrays()}
        self.content_arrays |= similarity.to_arrays() if similarity else {}
        for name in ("features", "_factors"):
            vars(self).pop(name, None)

    @cached_property
    def features(self) -> ContentFeatures:
        """The items' content, whose dot product is the similarity that `similar` returns."""
        no_vectors = np.zeros((self.profiles.shape[0], 0), np.float32)
        return ContentFeatures(self.profiles, self.content_arrays.get("vectors", no_vectors))

    @cached_property
    def _factors(self) -> _ScoreFactors:
        if similarity := LearnedSimilarity.from_arrays(self.content_arrays):
            return _ScoreFactors(*similarity.build_factors(self.features), scale=1 - EMBEDDING_WEIGHT)
        return _ScoreFactors(self.features, self.features, scale=1)

    def accepts_new_items(self) -> bool:
        return bool(self.content_arrays)

    def with_new_items(self, new_items: NewItems) -> Self:
        vectorizer = ContentVectorizer.from_arrays(self.content_arrays).with_new_terms(new_items.content)
        new_features = vectorizer.transform(new_items.content)
        if similarity := LearnedSimilarity.from_arrays(self.content_arrays):
            similarity = similarity.with_new_items(new_features)
        model = type(self)(self.settings)
        model._set_arrays(vectorizer, self.features.append_rows(new_features), similarity)
        return model

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return _mask_unscored(self._factors.results.compute_dot_products(self._sum_histories(queries)))

    def create_subset_scorer(self, items: np.ndarray) -> Callable[[csr_array], np.ndarray]:
        """Return a linear function from (queries, all items) seed weights to the scores of `items`."""
        subset = self._factors.results.select_rows(items)
        return lambda weights: (
            subset.compute_dot_products(self._factors.seeds.sum_rows(weights)) * self._factors.scale
        )

    def score_similar_items(self, items: np.ndarray) -> Scores:
        return _mask_unscored(self.features.compute_dot_products(self.features.select_rows(items)))

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        events = query.events.distinct
        similarities = self._factors.results.compute_similarities(items, events.item, self._factors.seeds)
        return similarities * self._compute_seed_weights(events)

    def create_candidate_generator(self, candidate_count: int, popularity: np.ndarray) -> CandidateGenerator:
        """Candidates share an attribute or a term with the history. Without those, they have the nearest vectors."""
        attribute_count = self.profiles.shape[1] - len(self.content_arrays.get("term_hashes", ()))
        index = AttributeInvertedIndex(self.profiles, attribute_count, popularity, candidate_count)

        def generate_candidates(queries: Queries) -> TopCandidates:
            sums = self._sum_histories(queries)
            score_pairs = partial(self._score_pairs, sums)
            row, item = index.retrieve_candidates(sums.profiles, score_pairs)
            for query in np.setdiff1d(np.flatnonzero(sums.vectors.any(axis=1)), row).tolist():
                scores = self._factors.results.vectors @ sums.vectors[query]
                nearest_items = select_top_k(scores[None], candidate_count)[0]
                row, item = np.append(row, [query] * len(nearest_items)), np.append(item, nearest_items)
            return TopCandidates(row, item, score_pairs)

        return generate_candidates

    def _compute_seed_weights(self, events: Events) -> np.ndarray:
        recency_weights = (events.recency_rank + 1).astype(np.float32) ** -self.settings.recency
        return events.weight * recency_weights * self._factors.scale

    def _sum_histories(self, queries: Queries) -> ContentFeatures:
        events = queries.events.distinct
        weights = sparse.build_csr(
            self._compute_seed_weights(events), events.item, events.indptr, events.n_items
        )
        return self._factors.seeds.sum_rows(weights)

    def _score_pairs(self, sums: ContentFeatures, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        return _mask_unscored(self._factors.results.compute_paired_products(sums, row, item))


def _mask_unscored(scores: np.ndarray) -> np.ndarray:
    return np.where(scores > 0, scores, np.float32(ABSENT))
