"""The two kinds of query that a retriever serves, behind the same methods. Indices are the model's.

`select_retriever` checks the model's capabilities before a retriever calls a method that needs one.
"""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy.sparse import csr_array

from graphrec.models.base import Model, Queries, Scores
from graphrec.models.capabilities import (
    HasCandidatePool,
    HasItemFactors,
    QueryEmbeddings,
    SupportsSimilarItems,
)


@dataclass(frozen=True, eq=False)
class HistoryBatch:
    """Histories to recommend items for."""

    model: Model
    queries: Queries

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.model, self.queries.select_rows(rows))

    def score_all_items(self) -> Scores:
        return self.model.score(self.queries)

    def score_candidate_pool(self) -> csr_array:
        return cast("HasCandidatePool", self.model).score_candidate_pool(self.queries)

    def embed_queries(self) -> QueryEmbeddings:
        return cast("HasItemFactors", self.model).embed_queries(self.queries)


@dataclass(frozen=True, eq=False)
class SimilarItemBatch:
    """Items to find similar items for."""

    model: Model
    items: np.ndarray

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.model, self.items[rows])

    def score_all_items(self) -> Scores:
        return cast("SupportsSimilarItems", self.model).score_similar_items(self.items)

    def score_candidate_pool(self) -> csr_array:
        return cast("HasCandidatePool", self.model).score_similar_candidates(self.items)

    def embed_queries(self) -> QueryEmbeddings:
        """Return embeddings whose scores are the cosines to `items`. Requires `has_unit_item_factors`."""
        model = cast("HasItemFactors", self.model)
        item_vectors, _ = model.get_item_factors()
        bias_weights = np.zeros(len(self.items), np.float32)
        return QueryEmbeddings(item_vectors[self.items], bias_weights, model.get_embedded_mask()[self.items])


type QueryBatch = HistoryBatch | SimilarItemBatch
