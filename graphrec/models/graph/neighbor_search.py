"""A top-k neighbor search in which an item's neighbors depend only on the rows of that item's users.

It can therefore run in one process, or on Spark for one group of items at a time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import truncate_rows
from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.graph.shared_users import log_max_users_cap


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    # Returns the (users, items) matrix in sampling order, and the ascending keys of that order.
    get_user_items: Callable[[Dataset], tuple[csr_array, np.ndarray]]
    # Takes (users, items), (items, sampled users), `threads` and `top_k_options`. Returns the neighbor matrix.
    top_k_kernel: Callable[..., csr_array]
    top_k_options: Mapping[
        str, Any
    ]  # keyword arguments of the kernel: neighbor count, normalization and rounding
    dtype: type = np.float64
    max_users: int | None = None
    sums_user_pairs: bool = False  # True if a score sums over user pairs, which the kernel can partition

    def compute_neighbors(self, data: Dataset, run: Run) -> csr_array:
        if run.cluster:
            return run.cluster.compute_neighbors(self, data)
        from graphrec.kernels.transpose import transpose

        user_items = self.get_user_items(data)[0]
        item_users = transpose(user_items, run.threads)
        self.log_sampled_items(np.diff(item_users.indptr))
        return self.compute_top_k(user_items, truncate_rows(item_users, self.max_users), run.threads)

    def log_sampled_items(self, user_counts: np.ndarray) -> None:
        """Log how many items exceed `max_users`, given each item's user count."""
        if self.max_users and (sampled_item_count := np.count_nonzero(user_counts > self.max_users)):
            log_max_users_cap(int(sampled_item_count), self.max_users)

    def compute_top_k(self, user_items: csr_array, sampled_item_users: csr_array, threads: int) -> csr_array:
        return self.top_k_kernel(user_items, sampled_item_users, threads=threads, **self.top_k_options)

    def compute_partial_sums(
        self, user_items: csr_array, sampled_item_users: csr_array, pair_partition: tuple[int, int]
    ) -> csr_array:
        """Return one partition of every sum, without normalization or top-k selection. The partitions add up."""
        partition_options = {"pair_partition": pair_partition} if self.sums_user_pairs else {}
        return self.top_k_kernel(
            user_items, sampled_item_users, threads=1, neighbor_count=user_items.shape[1], **partition_options
        )

    def select_top_k(self, sums: csr_array, items: np.ndarray) -> csr_array:
        """Return the neighbor rows of `items`, given a row of complete `sums` for each."""
        from graphrec.kernels.neighbors import compute_top_k_product

        selection = ragged.build_incidence_matrix(items, np.arange(len(items)), (sums.shape[1], len(items)))
        return compute_top_k_product(selection.astype(self.dtype), sums, threads=1, **self.top_k_options)[
            items
        ]
