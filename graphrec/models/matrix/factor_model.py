"""The base class of latent factor models, which score by the dot product of a user and an item vector."""

from abc import abstractmethod
from typing import Any, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import dense, ragged
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Scores
from graphrec.models.capabilities import QueryEmbeddings
from graphrec.models.embedding.vectors import EmbeddingModel
from graphrec.models.settings import Settings

SPARSE_SCORE_COST = 32  # the cost of scoring one candidate, relative to one entry of a dense row


def create_dim_field(default: int | None, description: str = "The size of a vector.") -> Any:
    return Field(default, gt=0, le=4000, description=description)  # Neo4j's index limit is 4,096 dimensions


class FactorModel[S: Settings](EmbeddingModel[S]):
    """Subclasses call `set_factors` at the end of `fit`, and implement `fold_in`.

    If `fold_in` reproduces the trained user vectors, store none and set `required_inputs = frozenset()`.
    """

    required_inputs = frozenset({"state"})
    has_dot_product_score = True

    factors: np.ndarray
    bias: np.ndarray | None = None  # added to each item's score
    _users: np.ndarray | None = None

    def set_factors(
        self,
        data: Dataset,
        factors: np.ndarray,
        user_vectors: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        is_trained: np.ndarray | None = None,
    ) -> None:
        """Store the item and user vectors. Items outside `is_trained`, by default those without events, are zeroed."""
        is_trained = data.item_degrees > 0 if is_trained is None else is_trained
        self.factors = np.ascontiguousarray(factors * is_trained[:, None], np.float32)
        if bias is not None:
            self.bias = np.ascontiguousarray(bias, np.float32)
        if user_vectors is not None:
            is_active = np.diff(data.events.positive.indptr) > 0
            self._users = np.ascontiguousarray(user_vectors * is_active[:, None], np.float32)
        self.clear_caches()

    @abstractmethod
    def fold_in(self, queries: Queries) -> np.ndarray:
        """Return a vector for each query. Histories may be empty, or contain items that have no vector."""

    def get_scorable_mask(self, queries: Queries) -> np.ndarray:
        """Return a mask of the queries that can be scored. Override it if attributes or friends are sufficient."""
        events = queries.events.positive
        return np.bincount(events.row[self._embedded_mask[events.item]], minlength=len(queries)) > 0

    def compute_user_vectors(self, queries: Queries) -> np.ndarray:
        """Return each query's stored vector or, where the history is new or has changed, a folded-in one."""
        if queries.state is None:
            return self.fold_in(queries).astype(np.float32, copy=False)
        vectors = queries.state.copy()
        if len(stale_rows := np.flatnonzero(np.isnan(vectors[:, 0]))):
            vectors[stale_rows] = self.fold_in(queries.select_rows(stale_rows))
        return vectors

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return self.score_vectors(
            self.compute_user_vectors(queries), self.get_scorable_mask(queries), candidates
        )

    def score_vectors(
        self, vectors: np.ndarray, is_scorable: np.ndarray, candidates: csr_array | None = None
    ) -> Scores:
        """Score items against `vectors`. Rows outside `is_scorable` get no scores."""
        if candidates is not None and SPARSE_SCORE_COST * candidates.nnz < len(vectors) * len(self.factors):
            row, item = ragged.get_row_indices(candidates.indptr), candidates.indices
            kept_entries = np.flatnonzero(is_scorable[row] & self._embedded_mask[item])
            entries = self.score_pairs(vectors, candidates)[kept_entries], item[kept_entries]
            return csr_array(
                (*entries, np.searchsorted(kept_entries, candidates.indptr)), shape=candidates.shape
            )
        scores = dense.compute_dot_products(vectors, self.factors)
        if self.bias is not None:
            scores += self.bias
        return self._mask_unscorable(scores, is_scorable)

    @override
    def get_item_factors(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.factors, self.bias

    @override
    def embed_queries(self, queries: Queries) -> QueryEmbeddings:
        return QueryEmbeddings(
            self.compute_user_vectors(queries),
            np.ones(len(queries), np.float32),
            self.get_scorable_mask(queries),
        )

    def score_pairs(self, vectors: np.ndarray, candidates: csr_array) -> np.ndarray:
        """Return the dot product plus bias for each stored entry of `candidates`, in order, without masking."""
        row, item = ragged.get_row_indices(candidates.indptr), candidates.indices
        scores = np.einsum("ij,ij->i", vectors[row], self.factors[item])
        return scores if self.bias is None else scores + self.bias[item]

    @override
    def get_item_vectors(self) -> np.ndarray:
        return self.factors

    def get_user_vectors(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self._users is None:
            return None
        users = np.flatnonzero(self._users.any(axis=1))
        return users, self._users[users]
