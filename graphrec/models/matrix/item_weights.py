"""The base class of linear item-to-item models, which sum the rows of a weight matrix over a history."""

from functools import cached_property
from typing import Any, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.arrays.matrices import filter_entries, replace_values
from graphrec.models.base import Queries, Scores
from graphrec.models.graph.base import ItemMatrixModel, NeighborSettings

PUBLISHED_NEIGHBOR_COUNT = 100  # related items written on each item's node


def create_activity_field(default: float) -> Any:
    return Field(
        default, ge=0, le=2, description="Divide each user's weight by their number of items ^ this."
    )


def create_l2_field() -> Any:
    return Field(
        None, gt=0, le=1e9, description="The L2 penalty on the weights; by default derived from the data."
    )


def compute_mean_squared_norm(user_items: csr_array, activity: float = 0) -> float:
    """Return the mean user's contribution to the trace of the item Gram matrix, which scales the default penalty."""
    squared_norms = replace_values(user_items, user_items.data**2).sum(axis=1) * compute_clipped_power(
        user_items.sum(axis=1), -activity
    )
    return float(squared_norms.sum(dtype=float) / np.count_nonzero(np.diff(user_items.indptr)))


def normalize_by_activity(user_items: csr_array, activity: float) -> csr_array:
    """Return the (items, users) matrix, with each user's entries divided by their total ^ `activity`."""
    item_users = user_items.T.tocsr()
    return replace_values(
        item_users,
        item_users.data * compute_clipped_power(user_items.sum(axis=1), -activity)[item_users.indices],
    )


def compute_clipped_power(totals: np.ndarray, exponent: float) -> np.ndarray:
    """Return max(totals, 1) ** exponent in float32. Time decay can make a total less than 1."""
    return np.maximum(totals, 1, dtype=np.float32) ** np.float32(exponent)


class ItemWeightModel[S: NeighborSettings](ItemMatrixModel[S]):
    """Lookups sum full rows, including negative weights. Only each row's top positive weights are published."""

    weights: csr_array  # (history items, candidates)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return sparse.multiply_matrices(self.get_seed_weights(queries), self.weights)

    @override
    def get_item_matrix(self) -> csr_array | None:
        return self.weights

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        return self.compute_item_matrix_contributions(query, items)

    @override
    def get_pair_weights(self, history: np.ndarray, items: np.ndarray, query: Queries) -> np.ndarray:
        return sparse.extract_dense_block(self.weights, history, items).T

    def score_similar_items(self, items: np.ndarray) -> csr_array:
        weight_rows = self.weights[items]
        return filter_entries(weight_rows, weight_rows.data > 0)

    @cached_property
    def neighbors(self) -> csr_array:
        weight_rows = filter_entries(self.weights, self.weights.data > 0)
        row = ragged.get_row_indices(weight_rows.indptr)
        order = ragged.argsort_by_row_and_score(row, weight_rows.indices, weight_rows.data)
        top_entries = order[ragged.get_positions_in_row(weight_rows.indptr) < PUBLISHED_NEIGHBOR_COUNT]
        return csr_array(
            (weight_rows.data[top_entries], (row[top_entries], weight_rows.indices[top_entries])),
            shape=weight_rows.shape,
        )
