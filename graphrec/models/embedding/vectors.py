"""Base classes that score with item vectors, using only numpy and scipy."""

import logging
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import dense, sparse
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.models.base import ABSENT, Model, Queries, Scores
from graphrec.models.capabilities import QueryEmbeddings
from graphrec.models.embedding.settings import SkipGramSettings, VectorSettings
from graphrec.models.settings import Settings

logger = logging.getLogger(__name__)


RECENT_EVENT_WEIGHT = 4  # an event's contribution to popularity, which decays with age
BASE_EVENT_WEIGHT = 0.08  # an additional contribution that does not decay


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to unit L2 norm. Zero rows stay zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors / np.where(norms > 0, norms, 1)


def impute_from_neighbors(vectors: np.ndarray, *adjacencies: csr_array) -> None:
    """Set each zero row of `vectors` to the mean direction of the rows that the chain of `adjacencies` leads to."""
    missing_rows = np.flatnonzero(~vectors.any(axis=1))
    if len(missing_rows):
        directions = normalize_rows(vectors)
        for adjacency in adjacencies[:0:-1]:
            directions = normalize_rows(adjacency @ directions)
        vectors[missing_rows] = normalize_rows(adjacencies[0].tocsr()[missing_rows] @ directions)


def combine_tables(inputs: np.ndarray, outputs: np.ndarray, settings: SkipGramSettings) -> np.ndarray:
    """Return `inputs + settings.context * outputs`, without padding columns. Both tables are overwritten."""
    outputs *= settings.context
    inputs += outputs
    return inputs[:, : settings.dim]


class EmbeddingModel[S: Settings](Model[S]):
    """A model with a vector for each item. Item similarity is the cosine."""

    @abstractmethod
    def get_item_vectors(self) -> np.ndarray:
        """Return a row per item. A zero row means that the item has no vector and is never scored."""

    @abstractmethod
    def get_item_factors(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the item vectors that scores use, and the item biases if there are any."""

    @abstractmethod
    def embed_queries(self, queries: Queries) -> QueryEmbeddings: ...

    def get_embedded_mask(self) -> np.ndarray:
        return self._embedded_mask

    def score_similar_items(self, items: np.ndarray) -> Scores:
        return self._compute_cosines(self._unit_vectors[items], self._embedded_mask[items])

    def clear_caches(self) -> None:
        """Clear the cached properties that derive from the vectors."""
        for name in ("_unit_vectors", "_embedded_mask", "_unembedded_items"):
            vars(self).pop(name, None)

    @cached_property
    def _unit_vectors(self) -> np.ndarray:
        return normalize_rows(self.get_item_vectors())

    @cached_property
    def _embedded_mask(self) -> np.ndarray:
        return np.asarray(self.get_item_vectors().any(axis=1))

    @cached_property
    def _unembedded_items(self) -> np.ndarray:
        return np.flatnonzero(~self._embedded_mask)

    def _compute_cosines(self, directions: np.ndarray, is_scorable: np.ndarray) -> np.ndarray:
        return self._mask_unscorable(dense.compute_dot_products(directions, self._unit_vectors), is_scorable)

    def _mask_unscorable(self, scores: np.ndarray, is_scorable: np.ndarray) -> np.ndarray:
        scores[:, self._unembedded_items] = ABSENT
        scores[~is_scorable] = ABSENT
        return scores


class CosineEmbeddingModel[S: VectorSettings](EmbeddingModel[S]):
    """Scores an item by its weighted mean cosine to the history's items, plus a prior for recent popularity.

    The prior's weight grows with the history's length, as the mean of a long history predicts the next item less
    well.
    """

    has_dot_product_score = True
    has_unit_item_factors = True
    rotated_attributes: ClassVar[tuple[str, ...]] = ("vectors",)  # attributes whose rows `rotate` transforms

    vectors: np.ndarray
    popularity: np.ndarray

    def set_vectors(self, vectors: np.ndarray, data: Dataset) -> None:
        """Store the item `vectors` and the items' popularity. Call it at the end of `fit`."""
        self.vectors = np.ascontiguousarray(vectors, np.float32)
        self.popularity = _compute_recent_popularity(data, self.settings.trend).astype(np.float32)
        self.clear_caches()

    def impute_missing_vectors(self, vectors: np.ndarray, data: Dataset, reason: str) -> None:
        """Impute each zero row from the other items of that item's users, then call `set_vectors`.

        If items with events still have no vector, log their count and `reason`.
        """
        if len(missing_items := np.flatnonzero(~vectors.any(axis=1))):
            unit_vectors = normalize_rows(vectors)
            vectors[missing_items] = normalize_rows(
                data.sum_partitions(
                    lambda partition: _sum_user_directions(unit_vectors, partition.matrix, missing_items)
                )
            )
        self.set_vectors(vectors, data)
        if unembedded_count := np.count_nonzero((data.popularity > 0) & ~self.get_embedded_mask()):
            logger.info(f"No vector for {unembedded_count:,} of the items: {reason}.")

    def rotate(self, rotation: np.ndarray) -> None:
        for name in self.rotated_attributes:
            if (rows := getattr(self, name, None)) is not None:
                setattr(self, name, rows @ rotation.astype(rows.dtype))
        self.clear_caches()

    @override
    def clear_caches(self) -> None:
        super().clear_caches()
        vars(self).pop("_item_priors", None)

    @cached_property
    def _item_priors(self) -> np.ndarray:
        return self.compute_item_priors()

    def compute_item_priors(self) -> np.ndarray:
        """Return each item's score bias, which is independent of the history."""
        log_popularity = np.log1p(self.popularity)
        return self.settings.prior * (log_popularity - log_popularity.max(initial=0))

    @override
    def get_item_vectors(self) -> np.ndarray:
        return self.vectors

    @property
    @override
    def uses_minimal_event_fields(self) -> bool:
        return self.has_dot_product_score

    @override
    def get_item_factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._unit_vectors, self._item_priors

    @override
    def embed_queries(self, queries: Queries) -> QueryEmbeddings:
        history_weights = self._compute_history_weights(queries)
        history_lengths = history_weights.indptr[1:] - history_weights.indptr[:-1]
        return QueryEmbeddings(
            history_weights @ self._unit_vectors,
            np.cbrt(history_lengths, dtype=np.float32),
            history_lengths > 0,
        )

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        directions, bias_weights, is_scorable = self.embed_queries(queries)
        scores = self._compute_cosines(directions, is_scorable)
        for row, bias_weight in zip(scores, bias_weights, strict=True):
            row += bias_weight * self._item_priors
        return scores

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray | None:
        """Return each history item's term of the mean cosine, or None without `has_dot_product_score`."""
        if not self.has_dot_product_score:
            return None
        history = query.events.distinct.item
        return (
            self._unit_vectors[items]
            @ self._unit_vectors[history].T
            * sparse.extract_dense_block(
                self._compute_history_weights(query), sparse.SINGLE_ROW_INDICES, history
            )
        )

    def _compute_history_weights(self, queries: Queries) -> csr_array:
        """Return the (queries, items) recency weights, which sum to 1 in each row."""
        events = queries.events.distinct
        events = events.filter_by_mask(self._embedded_mask[events.item])
        weights = events.weight * (events.recency_rank + 1.0) ** -self.settings.recency
        weights = (weights / np.bincount(events.row, weights)[events.row]).astype(np.float32)
        return sparse.build_csr(weights, events.item, events.indptr, len(self.vectors))


def _sum_user_directions(unit_vectors: np.ndarray, user_items: csr_array, items: np.ndarray) -> np.ndarray:
    """For each of `items`, sum over its users the mean direction of that user's items."""
    item_columns = user_items[:, items]
    users = np.flatnonzero(np.diff(item_columns.indptr))
    return item_columns[users].T @ normalize_rows(user_items[users] @ unit_vectors)


def _compute_recent_popularity(data: Dataset, trend: float) -> np.ndarray:
    """Return each item's user count with exponential decay. An event's age is the fraction of events after it."""
    timestamps = data.get_pair_timestamps() if trend else np.empty(0)
    if not len(timestamps) or timestamps[-1] == NO_TIME:
        return data.popularity

    def count_partition(partition: Dataset) -> np.ndarray:
        events = partition.events.distinct
        age = times.compute_fraction_later(timestamps, events.time)
        return np.bincount(
            events.item, RECENT_EVENT_WEIGHT * np.exp2(-age / trend) + BASE_EVENT_WEIGHT, len(partition.items)
        )

    return data.sum_partitions(count_partition)
