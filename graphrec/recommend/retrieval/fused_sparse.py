"""Batch retrieval for models whose scores are a sum of sparse matrix rows. It needs numba, so lookups skip it."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import eye_array, hstack, vstack

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.models.base import Model, Queries
from graphrec.recommend.top_k import ScoredEntries

BLOCKED_PENALTY = -1e25  # added to the score of a blocked item


class FusedSparseIndex:
    """The model's item matrix, followed by one row per item that adds `BLOCKED_PENALTY` to that item's score."""

    def __init__(self, model: Model) -> None:
        item_matrix = model.get_item_matrix()
        assert item_matrix is not None
        penalties = BLOCKED_PENALTY * eye_array(item_matrix.shape[1], dtype=item_matrix.dtype)
        self.model = model
        self.matrix = vstack((item_matrix, penalties), "csr")


@dataclass(frozen=True, eq=False)
class FusedSparseRetriever:
    """Fuses the sparse product with top-k selection, so no full score row is stored. All items must be allowed."""

    index: FusedSparseIndex
    queries: Queries

    def retrieve(self, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
        from graphrec.kernels.neighbors import compute_top_k_product

        model, item_matrix = self.index.model, self.index.matrix
        seed_weights = model.get_seed_weights(self.queries)
        blocked_matrix = ragged.build_incidence_matrix(blocked.row, blocked.item, seed_weights.shape)
        query_matrix = hstack((seed_weights, blocked_matrix), "csr", item_matrix.dtype)
        top_scores = compute_top_k_product(
            query_matrix, item_matrix, n, 1, include_diagonal=True, rounding_scale=model.score_rounding_scale
        )
        unblocked_mask = top_scores.data > BLOCKED_PENALTY / 2
        return (
            ragged.get_row_indices(top_scores.indptr)[unblocked_mask],
            top_scores.indices[unblocked_mask],
            top_scores.data[unblocked_mask],
        )
