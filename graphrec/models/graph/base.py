"""Base classes of neighborhood models, which sum the neighbor lists of the items in a history."""

from abc import abstractmethod
from typing import Any, ClassVar, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.models.base import Model, Queries, Range
from graphrec.models.settings import Settings

# Scores that Cypher also computes are rounded to 1 / ROUNDING_SCALE in both engines, so that equal sums tie.
ROUNDING_SCALE = 1e10

# The tuning ranges common to all neighborhood models.
NEIGHBOR_RANGES: dict[str, Any] = {
    "neighbors": Range(20, 1000, log=True),
    "history": (1, 2, 3, 5, 10, 20, 50, 200, None),
}


def create_neighbors_field(default: int, description: str = "Related items kept for each item.") -> Any:
    return Field(default, gt=0, lt=2**31, description=description)


def create_history_field(default: int | None) -> Any:
    return Field(
        default, gt=0, lt=2**31, description="Score from this many of the latest items; `none` for all."
    )


def resolve_history_default[AnySettings: Settings](settings: AnySettings, data: Dataset) -> AnySettings:
    """Return `settings` with `history=None` if it is unset and `data` has no timestamps, as order may be arbitrary."""
    if data.events.last_time != NO_TIME or "history" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"history": None})


class NeighborSettings(Settings):
    neighbors: int = create_neighbors_field(100)
    history: int | None = create_history_field(None)


class ItemMatrixModel[S: NeighborSettings](Model[S]):
    """A model whose score is a weighted sum of item-to-item weights over the latest `history` items."""

    @abstractmethod
    def get_pair_weights(self, history: np.ndarray, items: np.ndarray, query: Queries) -> np.ndarray:
        """Return the (items, history) weights from each history item to each of `items`."""

    @override
    def get_seed_weights(self, queries: Queries) -> csr_array:
        return queries.events.distinct.take_latest(self.settings.history).matrix

    def compute_item_matrix_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Return the (items, history items) terms of the weighted sum, for a single-row `query`."""
        history = query.events.distinct.item
        weights = sparse.extract_dense_block(
            self.get_seed_weights(query), sparse.SINGLE_ROW_INDICES, history
        )[0]
        contributions, seed_indices = np.zeros((len(items), len(history))), weights.nonzero()[0]
        contributions[:, seed_indices] = (
            self.get_pair_weights(history[seed_indices], items, query) * weights[seed_indices]
        )
        return contributions


class NeighborModel[S: NeighborSettings](ItemMatrixModel[S]):
    """`fit` assigns `neighbors`. Rows are history items, columns are candidates, and column indices are unsorted.

    A subclass that changes the score must override `get_item_matrix`, and one that changes `get_seed_weights` must
    override `is_neighbor_sum`.
    """

    has_sparse_candidates = True

    neighbors: csr_array

    def score_similar_items(self, items: np.ndarray) -> csr_array:
        return self.neighbors[items]

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        return sparse.multiply_matrices(self.get_seed_weights(queries), self.neighbors)

    @override
    def get_item_matrix(self) -> csr_array | None:
        return self.neighbors

    @property
    @override
    def is_neighbor_sum(self) -> bool:
        return self.get_item_matrix() is not None

    @override
    def get_pair_weights(self, history: np.ndarray, items: np.ndarray, query: Queries) -> np.ndarray:
        return sparse.extract_dense_block(self.neighbors, history, items).T

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray | None:
        if self.get_item_matrix() is None:
            return None
        return self.compute_item_matrix_contributions(query, items)


class CypherModel[S: NeighborSettings](NeighborModel[S]):
    """A neighborhood model that a query in `cypher/` also computes, with identical scores."""

    engines: ClassVar[tuple[str, ...]] = ("native", "cypher")
    score_rounding_scale = ROUNDING_SCALE
    cypher_query_name: ClassVar[str]  # the file name in cypher/, without its suffix

    def get_cypher_parameters(self) -> dict[str, Any]:
        """Return the settings as parameters of the Cypher query."""
        return self.settings.model_dump(exclude={"events"})

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        return round_scores(super().score(queries))


def round_scores(scores: csr_array) -> csr_array:
    """Round `scores` in place to 1 / ROUNDING_SCALE, as the Cypher queries do."""
    scores.data = np.floor(scores.data * ROUNDING_SCALE + 0.5) / ROUNDING_SCALE
    return scores
