"""RP3beta (Paudel et al., 2016): item-user-item random walk probabilities, damped by popularity."""

from typing import Literal, override

import numpy as np
from pydantic import Field

from graphrec.data.arrays.matrices import normalize_row_sums, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.graph.base import (
    NEIGHBOR_RANGES,
    NeighborModel,
    NeighborSettings,
    create_history_field,
    resolve_history_default,
)


class RP3BetaSettings(NeighborSettings):
    history: int | None = create_history_field(10)
    alpha: float = Field(0.6, ge=0, le=2, description="Each step's probability is raised to this power.")
    beta: float = Field(
        0.4, ge=0, le=2, description="Divide by the related item's users ^ this; 0 is P3alpha."
    )
    normalize: bool = Field(False, description="Scale each item's list to sum to 1.")
    per: Literal["history", "both"] = Field(
        "history",
        description="Keep `neighbors` per history item; `both` also limits them per candidate.",
    )


class RP3Beta(NeighborModel[RP3BetaSettings]):
    ranges = NEIGHBOR_RANGES | {"alpha": Range(0.1, 1.5), "beta": Range(0.0, 0.9), "normalize": (False, True)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.neighbors import compute_top_k_by_blocks, compute_top_k_product

        settings = self.settings = resolve_history_default(self.settings, data)
        user_items = data.matrix
        is_weighted = bool((user_items.data != 1).any())
        if is_weighted:
            user_items = user_items.astype(float)  # powers of old events' weights are too small for float32
        item_users = user_items.T.tocsr()
        user_totals, item_totals = (
            user_items.sum(axis=1) ** settings.alpha,
            item_users.sum(axis=1) ** settings.alpha,
        )
        if is_weighted:
            user_items, item_users = (
                replace_values(matrix, matrix.data**settings.alpha) for matrix in (user_items, item_users)
            )
        # Folding the second step's normalization into the first step saves a multiplication in the inner loop.
        item_users.data /= user_totals[item_users.indices]
        damping = np.diff(item_users.indptr) ** settings.beta
        neighbor_matrix = compute_top_k_product(
            item_users,
            user_items,
            settings.neighbors,
            run.threads,
            row_scale=item_totals,
            column_scale=damping,
        )
        if settings.normalize:
            neighbor_matrix = normalize_row_sums(neighbor_matrix)
        if settings.per == "both":
            transposed = neighbor_matrix.T.tocsr()
            pruned = compute_top_k_by_blocks(
                lambda rows: transposed[rows], np.diff(transposed.indptr), settings.neighbors, run.threads
            )
            neighbor_matrix = pruned.T.tocsr()
        self.neighbors = neighbor_matrix
