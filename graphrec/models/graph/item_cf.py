"""Item-based collaborative filtering (Sarwar et al., 2001; Deshpande and Karypis, 2004)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, override

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import (
    binarize_matrix,
    compute_column_means,
    normalize_row_sums,
    replace_values,
    subtract_row_means,
)
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import require_unambiguous_ratings
from graphrec.models.graph import similarity as sim
from graphrec.models.graph.base import (
    NEIGHBOR_RANGES,
    NeighborModel,
    NeighborSettings,
    create_history_field,
    resolve_history_default,
)
from graphrec.models.graph.neighbor_search import NeighborSearch
from graphrec.models.graph.similarity import CenteredRatings, SimilarityNormalizer
from graphrec.models.rating_scale import sum_item_ratings
from graphrec.models.storage.schema import StoredAs


class ItemCFSettings(NeighborSettings):
    history: int | None = create_history_field(10)
    similarity: Literal["cosine", "jaccard", "cooccurrence", "conditional", "adjusted-cosine", "pearson"] = (
        Field(
            "cosine",
            description="cosine, jaccard, cooccurrence or conditional; on ratings, adjusted-cosine or pearson.",
        )
    )
    weighting: Literal["iuf", "bm25"] | None = Field(
        None, description="iuf or bm25: down-weight users with many items."
    )
    shrink: float = Field(10, ge=0, description="Added to the similarity's denominator.")
    support: float = Field(0, ge=0, description="Multiply by shared users / (shared users + this).")
    damping: float = Field(
        0.5, ge=0, le=2, description="conditional divides by the related item's users ^ this."
    )
    per: Literal["history", "candidate"] = Field(
        "history", description="Keep `neighbors` per history item, or per candidate."
    )
    normalize: bool = Field(False, description="Scale each set of kept neighbors to sum to 1.")
    baseline: bool = Field(
        False, description="Add the item's fraction of all users, minus what its neighbors predict."
    )
    values: bool = Field(False, description="Weight an event by its value, such as a rating.")
    centered: bool = Field(True, description="Predict a rating from deviations from the items' means.")

    @model_validator(mode="after")
    def _validate_weighting(self) -> Self:
        if self.weighting and self.similarity in sim.CORRELATION_SIMILARITIES:
            raise ValueError(
                f"weighting does not apply to {self.similarity}, so unset weighting or change similarity"
            )
        return self


class ItemCF(NeighborModel[ItemCFSettings]):
    engines = ("native", "spark")
    ranges = NEIGHBOR_RANGES | {
        "similarity": ("cosine", "jaccard", "conditional"),
        "weighting": (None, "iuf", "bm25"),
        "shrink": (0, 3, 10, 30, 100, 300),
        "damping": Range(0.0, 1.0),
        "normalize": (False, True),
    }

    item_means: Annotated[np.ndarray, StoredAs("means")]  # mean ratings; zeros unless `centered`
    baselines: np.ndarray  # zeros unless `baseline`

    @override
    def get_unsupported_spark_setting(self) -> str | None:
        settings = self.settings
        if settings.similarity in sim.CORRELATION_SIMILARITIES:
            return f"similarity={settings.similarity}"
        return f"support={settings.support:g}" if settings.support else None

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings = resolve_history_default(self.settings, data)
        sums, counts = sum_item_ratings(data)
        self.item_means = settings.centered * sums / np.maximum(counts, 1)
        if settings.similarity in sim.CORRELATION_SIMILARITIES:
            require_unambiguous_ratings(data, settings.events, f"similarity={settings.similarity}")
            neighbor_matrix = self._compute_correlation_neighbors(
                sim.build_rating_matrix(data.events, f"similarity={settings.similarity}"), run
            )
        else:
            neighbor_matrix = self._compute_product_neighbors(data, run)
        if settings.normalize:
            neighbor_matrix = normalize_row_sums(neighbor_matrix)
        self.neighbors = neighbor_matrix if settings.per == "history" else neighbor_matrix.T.tocsr()
        self.baselines = np.zeros(len(data.items), np.float32)
        if settings.baseline:
            user_fractions = data.item_degrees / max(
                data.sum_partitions(lambda partition: len(partition.users)), 1
            )
            self.baselines += user_fractions - user_fractions @ self.neighbors

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        scores = super().score(queries)
        if self.settings.baseline:
            scores.data += self.baselines[scores.indices]
        return scores

    @override
    def get_item_matrix(self) -> csr_array | None:
        return None if self.settings.baseline else self.neighbors

    @property
    @override
    def is_neighbor_sum(self) -> bool:
        return False  # `get_seed_weights` reads event values

    @override
    def get_seed_weights(self, queries: Queries) -> csr_array:
        return super().get_seed_weights(replace(queries, events=self._weight_by_value(queries.events)))

    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        """Return the similarity-weighted mean of the user's ratings of each candidate's neighbors."""
        rated = sim.build_rating_matrix(queries.events)
        deviations = replace_values(rated, rated.data - self.item_means[rated.indices])
        totals, weights = deviations @ self.neighbors, binarize_matrix(rated) @ self.neighbors
        return self.item_means[candidates.indices] + sim.compute_weighted_means(totals, weights, candidates)

    def _weight_by_value(self, events: Events) -> Events:
        if not self.settings.values:
            return events
        weight = events.weight * np.nan_to_num(events.value, nan=1).astype(np.float32)
        return replace(events, weight=weight).filter_by_mask(weight > 0)

    def _compute_product_neighbors(self, data: Dataset, run: Run) -> csr_array:
        from graphrec.kernels.neighbors import compute_top_k_product

        settings = self.settings
        weighted_data = data.transform_events(
            lambda partition: partition.with_events(self._weight_by_value(partition.events))
        )
        item_totals = (
            weighted_data.sum_partitions(lambda partition: partition.matrix.sum(axis=0))
            if settings.weighting == "bm25"
            else None
        )

        def get_user_items(partition: Dataset) -> csr_array:
            return partition.matrix if item_totals is None else sim.apply_bm25(partition.matrix, item_totals)

        def apply_iuf(user_items: csr_array, item_users: csr_array) -> csr_array:
            if settings.weighting == "iuf":
                item_users.data /= np.log1p(np.diff(user_items.indptr), dtype=np.float32)[item_users.indices]
            return item_users

        def compute_top_k(user_items: csr_array, item_users: csr_array, **options: Any) -> csr_array:
            return compute_top_k_product(apply_iuf(user_items, item_users), user_items, **options)

        squared_norms = weighted_data.sum_partitions(
            lambda partition: get_user_items(partition).power(2, float).sum(axis=0)
        ).astype(np.float32)
        normalizer = SimilarityNormalizer.from_similarity(
            settings.similarity, squared_norms, squared_norms, settings.shrink, settings.damping
        )
        if settings.per == "candidate":
            normalizer = normalizer.transpose()
        if not settings.support:
            top_k_options = {"neighbor_count": settings.neighbors, **normalizer._asdict()}
            search = NeighborSearch(
                lambda partition: (get_user_items(partition), np.zeros(len(partition.users), np.uint8)),
                compute_top_k,
                top_k_options,
                np.float32,
            )
            return search.compute_neighbors(weighted_data, run)
        user_items = get_user_items(weighted_data)
        item_users, binary_user_items = (
            apply_iuf(user_items, user_items.T.tocsr()),
            binarize_matrix(user_items),
        )

        def compute_block(rows: slice) -> csr_array:
            block_item_users = item_users[rows]
            return sim.apply_support_shrinkage(
                normalizer.normalize(block_item_users @ user_items, rows.start),
                binarize_matrix(block_item_users),
                binary_user_items,
                settings.support,
            )

        return self._select_top_k(compute_block, item_users, user_items, run)

    def _compute_correlation_neighbors(self, ratings: csr_array, run: Run) -> csr_array:
        settings = self.settings
        if settings.similarity == "pearson":
            centered = replace_values(ratings, ratings.data - compute_column_means(ratings)[ratings.indices])
        else:
            centered = subtract_row_means(ratings)
        user_ratings, item_users = CenteredRatings.from_matrix(centered), centered.T.tocsr()

        def compute_block(rows: slice) -> csr_array:
            block_ratings = CenteredRatings.from_matrix(item_users[rows])
            return sim.apply_support_shrinkage(
                sim.compute_correlations(block_ratings, user_ratings, settings.shrink),
                block_ratings.mask,
                user_ratings.mask,
                settings.support,
            )

        return self._select_top_k(compute_block, item_users, centered, run)

    def _select_top_k(
        self,
        compute_block: Callable[[slice], csr_array],
        item_users: csr_array,
        user_items: csr_array,
        run: Run,
    ) -> csr_array:
        from graphrec.kernels.long_rows import check_pair_count
        from graphrec.kernels.neighbors import compute_product_costs, compute_top_k_by_blocks

        cost = compute_product_costs(item_users, user_items)
        check_pair_count(cost, user_items.nnz)
        return compute_top_k_by_blocks(compute_block, cost, self.settings.neighbors, run.threads)
