"""Adamic/Adar (2003): each user common to two items adds 1 / ln(that user's item count) to their score."""

from typing import Any, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.graph.base import NEIGHBOR_RANGES, CypherModel
from graphrec.models.graph.neighbor_search import NeighborSearch
from graphrec.models.graph.shared_users import SharedUserSettings, get_users_in_sample_order


class AdamicAdar(CypherModel[SharedUserSettings]):
    engines = (*CypherModel.engines, "spark")
    cypher_query_name = "adamic_adar"
    ranges = NEIGHBOR_RANGES | {"damping": Range(0.0, 1.2), "damp_from": Range(1, 300, log=True)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        self.neighbors = NeighborSearch(
            get_users_in_sample_order,
            _compute_neighbors,
            settings.get_top_k_options(data),
            max_users=settings.max_users,
        ).compute_neighbors(data, run)


def _compute_neighbors(user_items: csr_array, sampled_item_users: csr_array, **options: Any) -> csr_array:
    from graphrec.kernels.neighbors import compute_top_k_product

    sampled_item_users.data = (1 / np.log(np.diff(user_items.indptr)))[sampled_item_users.indices]
    user_items.data = np.ones(user_items.nnz)
    return compute_top_k_product(sampled_item_users, user_items, **options)
