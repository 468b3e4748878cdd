"""Swing (Yang et al., 2020): each pair of users common to two items adds more the fewer items the pair shares."""

from functools import partial
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.graph.base import NEIGHBOR_RANGES, CypherModel
from graphrec.models.graph.neighbor_search import NeighborSearch
from graphrec.models.graph.shared_users import (
    SharedUserSettings,
    create_damping_field,
    create_max_users_field,
    get_users_in_sample_order,
)


class SwingSettings(SharedUserSettings):
    max_users: int | None = create_max_users_field(150)
    damping: float = create_damping_field(1)
    alpha: float = Field(1, gt=-2, description="Added to the number of items that two users share.")
    beta: float = Field(
        0.5, ge=-1, le=1, description="A user's weight is (offset + their item count) ^ -beta."
    )
    offset: float = Field(0, ge=0, description="Added to a user's number of items.")
    min_items: int = Field(2, ge=2, lt=2**31, description="Exclude users with fewer items.")
    max_items: int | None = Field(None, ge=2, lt=2**31, description="Exclude users with more items.")


class Swing(CypherModel[SwingSettings]):
    engines = (*CypherModel.engines, "spark")
    cypher_query_name = "swing"
    ranges = NEIGHBOR_RANGES | {
        "alpha": Range(0.1, 30.0, log=True),
        "beta": Range(0.0, 1.0),
        "damping": Range(0.0, 1.6),
        "damp_from": Range(5, 300, log=True),
        "max_users": Range(50, 600, log=True),
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        get_user_items = partial(
            get_users_in_sample_order, min_items=settings.min_items, max_items=settings.max_items
        )
        search = NeighborSearch(
            get_user_items,
            partial(_compute_neighbors, settings),
            settings.get_top_k_options(data),
            max_users=settings.max_users,
            sums_user_pairs=True,
        )
        self.neighbors = search.compute_neighbors(data, run)


def _compute_neighbors(
    settings: SwingSettings,
    user_items: csr_array,
    sampled_item_users: csr_array,
    neighbor_count: int,
    threads: int,
    column_scale: np.ndarray | float = 1,
    rounding_scale: float = 0,
    pair_partition: tuple[int, int] = (0, 1),
) -> csr_array:
    from graphrec.kernels.neighbors import compute_top_k_swing

    user_weights = (float(settings.offset) + np.diff(user_items.indptr)) ** -settings.beta
    damping_factors = np.full(user_items.shape[1], column_scale, float)
    return compute_top_k_swing(
        user_items,
        sampled_item_users,
        user_weights,
        settings.alpha,
        damping_factors,
        neighbor_count,
        threads,
        rounding_scale,
        pair_partition,
    )
