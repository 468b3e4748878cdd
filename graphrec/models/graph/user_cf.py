"""User-based collaborative filtering (Resnick et al., 1994): the items of the most similar users.

The model stores other users' rows, without ids or timestamps.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import top_k
from graphrec.data.arrays.matrices import (
    binarize_matrix,
    compute_row_means,
    replace_values,
    subtract_row_means,
)
from graphrec.data.dataset import Dataset
from graphrec.models.base import Model, Queries, Run
from graphrec.models.checks import require_unambiguous_ratings
from graphrec.models.graph import similarity as sim
from graphrec.models.graph.base import (
    NEIGHBOR_RANGES,
    create_history_field,
    create_neighbors_field,
    resolve_history_default,
)
from graphrec.models.graph.similarity import CenteredRatings, SimilarityNormalizer
from graphrec.models.settings import Settings
from graphrec.models.storage.schema import StoredAs
from graphrec.progress import track_progress

BLOCK_SIMILARITY_COUNT = 4_000_000  # queries times stored users, compared at once


class UserCFSettings(Settings):
    neighbors: int = create_neighbors_field(
        100, "The number of most similar users to use. Ties with the last are kept."
    )
    history: int | None = create_history_field(10)
    similarity: Literal["cosine", "jaccard", "pearson"] = Field(
        "cosine", description="cosine, jaccard or, on ratings, pearson."
    )
    weighting: Literal["bm25"] | None = Field(
        None, description="bm25: down-weight popular items and users with many items."
    )
    shrink: float = Field(0, ge=0, description="Added to the similarity's denominator.")
    support: float = Field(0, ge=0, description="Multiply by shared items / (shared items + this).")
    per: Literal["user", "neighbor"] = Field(
        "user",
        description="Use the `user`'s nearest users, or each `neighbor` whose nearest include the user.",
    )
    centered: bool = Field(True, description="Predict a rating from deviations from the users' means.")

    @model_validator(mode="after")
    def _validate_weighting(self) -> Self:
        if self.weighting and self.similarity == "pearson":
            raise ValueError("weighting does not apply to pearson, so unset weighting or change similarity")
        return self


class UserCF(Model[UserCFSettings]):
    ranges = NEIGHBOR_RANGES | {
        "similarity": ("cosine", "jaccard"),
        "weighting": (None, "bm25"),
        "shrink": (0, 3, 10, 30, 100),
    }

    user_items: Annotated[csr_array, StoredAs("rows")]  # (anonymous users, items)
    user_ratings: Annotated[csr_array, StoredAs("rated")]  # the same users' ratings
    event_orders: Annotated[np.ndarray, StoredAs("marks")]  # the `order` of one event per user, for erasure
    item_totals: np.ndarray
    similarity_thresholds: Annotated[
        np.ndarray, StoredAs("floors")
    ]  # with per=neighbor, each user's similarity to their k-th neighbor

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        self.settings = resolve_history_default(self.settings, data)
        if self._uses_pearson:
            require_unambiguous_ratings(data, self.settings.events, "similarity=pearson")
        user_ratings = sim.build_rating_matrix(
            data.events, "similarity=pearson" if self._uses_pearson else None
        )
        user_items, events = data.matrix, data.events
        self.item_totals = user_items.sum(axis=0)
        projection = np.random.default_rng(0).random(len(data.items))
        anonymous_order = np.lexsort((user_ratings @ projection, user_items @ projection))
        # A user with one item cannot contribute a new item to a query that shares it.
        users = anonymous_order[
            np.maximum(np.diff(user_items.indptr), np.diff(user_ratings.indptr))[anonymous_order] > 1
        ]
        self._set_users(
            user_items[users], user_ratings[users].astype(np.float32), events.order[events.indptr[users]]
        )
        if self.settings.per == "neighbor":
            self.similarity_thresholds = self._compute_thresholds()

    def erase_histories(self, event_orders: np.ndarray) -> bool:
        is_erased = np.isin(self.event_orders, event_orders)
        kept_users = np.flatnonzero(~is_erased)
        self._set_users(
            self.user_items[kept_users], self.user_ratings[kept_users], self.event_orders[kept_users]
        )
        if self.settings.per == "neighbor":
            self.similarity_thresholds = self.similarity_thresholds[kept_users]
        return bool(is_erased.any())

    def _set_users(self, user_items: csr_array, user_ratings: csr_array, event_orders: np.ndarray) -> None:
        self.user_items, self.user_ratings, self.event_orders = user_items, user_ratings, event_orders
        for cached_name in ("_item_users", "_item_ratings", "_squared_norms"):
            vars(self).pop(cached_name, None)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        return self._find_nearest_users(queries, self.settings.history) @ self.user_items

    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        """Return the similarity-weighted mean of the nearest users' ratings."""
        similarities, centered = self._find_nearest_users(queries, None), self.settings.centered
        totals = similarities @ (subtract_row_means(self.user_ratings) if centered else self.user_ratings)
        means = sim.compute_weighted_means(
            totals, similarities @ binarize_matrix(self.user_ratings), candidates
        )
        if not centered:
            return means
        query_ratings = sim.build_rating_matrix(queries.events)
        query_means = np.where(np.diff(query_ratings.indptr), compute_row_means(query_ratings), np.nan)
        return means + np.repeat(query_means, np.diff(candidates.indptr))

    def _find_nearest_users(self, queries: Queries, history: int | None) -> csr_array:
        """Return the (queries, stored users) similarities of each query's nearest users."""
        events = queries.events
        query_rows = (
            sim.build_rating_matrix(events)
            if self._uses_pearson
            else events.distinct.take_latest(history).matrix
        )
        blocks = []
        for block in self._iter_similarity_blocks(query_rows):
            if self.settings.per == "neighbor":
                thresholds = self.similarity_thresholds[block.indices]
            else:
                thresholds = np.repeat(
                    top_k.get_sparse_kth_largest(block, self.settings.neighbors), np.diff(block.indptr)
                )
            block.data *= block.data >= thresholds
            block.eliminate_zeros()
            blocks.append(block)
        return vstack(blocks, "csr")

    def _compute_thresholds(self) -> np.ndarray:
        thresholds = []
        with track_progress("Finding neighbors", self.user_items.shape[0], "users") as update_progress:
            for block in self._iter_similarity_blocks(
                self.user_ratings.astype(float) if self._uses_pearson else self.user_items
            ):
                thresholds.append(
                    top_k.get_sparse_kth_largest(block, self.settings.neighbors + 1)
                )  # + 1 for the user's own row
                update_progress(block.shape[0])
        # The similarity of the same pair, summed in the other direction, may round lower.
        return np.concatenate(thresholds) * (1 - 1e-6)

    def _iter_similarity_blocks(self, query_rows: csr_array) -> Iterator[csr_array]:
        """Yield the similarities of `query_rows` to every stored user, one block of rows at a time."""
        query_rows = (
            subtract_row_means(query_rows) if self._uses_pearson else self._apply_weighting(query_rows)
        )
        block_size = BLOCK_SIMILARITY_COUNT // (self.user_items.shape[0] + 1) + 1
        return (
            self._compute_similarities(query_rows[start : start + block_size])
            for start in range(0, query_rows.shape[0] or 1, block_size)
        )

    def _compute_similarities(self, query_rows: csr_array) -> csr_array:
        settings = self.settings
        if self._uses_pearson:
            stored_ratings = self._item_ratings
            scores, stored_entries = (
                sim.compute_correlations(
                    CenteredRatings.from_matrix(query_rows), stored_ratings, settings.shrink
                ),
                stored_ratings.mask,
            )
        else:
            normalizer = SimilarityNormalizer.from_similarity(
                settings.similarity,
                replace_values(query_rows, query_rows.data**2).sum(axis=1),
                self._squared_norms,
                settings.shrink,
            )
            scores, stored_entries = normalizer.normalize(query_rows @ self._item_users), self._item_users
        if not settings.support:
            return scores
        return sim.apply_support_shrinkage(
            scores, binarize_matrix(query_rows), binarize_matrix(stored_entries), settings.support
        )

    def _apply_weighting(self, matrix: csr_array) -> csr_array:
        return sim.apply_bm25(matrix, self.item_totals) if self.settings.weighting else matrix

    @property
    def _uses_pearson(self) -> bool:
        return self.settings.similarity == "pearson"

    @cached_property
    def _item_users(self) -> csr_array:
        return self._apply_weighting(self.user_items).T.tocsr()

    @cached_property
    def _item_ratings(self) -> CenteredRatings:
        return CenteredRatings.from_matrix(subtract_row_means(self.user_ratings.astype(float)).T.tocsr())

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return replace_values(self._item_users, self._item_users.data**2).sum(axis=0)
