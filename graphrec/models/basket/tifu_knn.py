"""TIFU-KNN (Hu et al., 2020): a user's time-decayed item frequencies, mixed with those of the nearest users.

The model stores other users' frequency vectors, without ids or timestamps.
"""

import math
from functools import cached_property
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, vstack

from graphrec.data import times
from graphrec.data.arrays import ragged, top_k
from graphrec.data.arrays.matrices import normalize_row_sums, replace_values
from graphrec.data.baskets import get_basket_entries, sum_by_pair
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Model, Queries, Range, Run
from graphrec.models.checks import require_events
from graphrec.models.graph.base import create_neighbors_field
from graphrec.models.settings import Settings

BLOCK_SIMILARITY_COUNT = 2_000_000  # queries times stored users, compared at once
MAX_NEIGHBOR_FRACTION = 0.1  # of the stored users; the mean of all users would be mere popularity
MIN_DECAY = 1e-12  # the oldest baskets of a long history keep a weight whose square float32 can hold


class TifuKNNSettings(Settings):
    neighbors: int = create_neighbors_field(
        300, "The number of nearest users to average, at most a tenth of all. Ties with the last are kept."
    )
    alpha: float = Field(
        0.2, ge=0, le=1, description="The weight of the user's own frequencies; the neighbors have the rest."
    )
    basket_decay: float = Field(
        0.9, gt=0, le=1, description="The decay factor per basket back in the history."
    )
    group_decay: float = Field(0.7, gt=0, le=1, description="The decay factor per group of baskets.")
    groups: int = Field(7, gt=0, le=1000, description="The number of groups that a history's baskets form.")
    max_users: int = Field(
        50_000,
        gt=0,
        description="Search only this many most recently active users, which bounds a lookup's time.",
    )


class TifuKNN(Model[TifuKNNSettings]):
    has_sparse_candidates = True
    serves_repeats = True
    ranges = {
        "neighbors": Range(50, 1500, log=True),
        "alpha": Range(0.05, 0.95),
        "basket_decay": Range(0.6, 1.0),
        "group_decay": Range(0.4, 1.0),
        "groups": Range(2, 12),
    }

    user_frequencies: csr_array  # (anonymous users, items)
    event_orders: np.ndarray  # the `order` of one event per user, for erasure

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        require_events(data, "tifu-knn")
        events = data.events.positive
        users = np.flatnonzero(np.diff(events.indptr))
        last_events = events.indptr[users + 1] - 1
        latest_users = np.lexsort((events.order[last_events], events.time[last_events]))[::-1]
        events = events.select_rows(users[latest_users[: self.settings.max_users]])
        self.user_frequencies = self.compute_frequencies(events)
        self.event_orders = events.order[events.indptr[1:] - 1]

    def erase_histories(self, event_orders: np.ndarray) -> bool:
        is_erased = np.isin(self.event_orders, event_orders)
        kept_users = np.flatnonzero(~is_erased)
        self.user_frequencies = self.user_frequencies[kept_users]
        self.event_orders = self.event_orders[kept_users]
        for cached_name in ("_item_users", "_squared_norms"):
            vars(self).pop(cached_name, None)
        return bool(is_erased.any())

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        frequencies, alpha = self.compute_frequencies(queries.events), np.float32(self.settings.alpha)
        if alpha == 1 or not len(self.event_orders):
            return frequencies
        block_size = BLOCK_SIMILARITY_COUNT // len(self.event_orders) + 1
        neighbor_weights = vstack(
            [
                self._find_nearest_users(frequencies[start : start + block_size])
                for start in range(0, len(queries) or 1, block_size)
            ],
            "csr",
        )
        return alpha * frequencies + ((1 - alpha) * neighbor_weights) @ self.user_frequencies

    def compute_frequencies(self, events: Events) -> csr_array:
        """Return the (rows, items) mean, over groups of consecutive baskets, of each group's mean decayed basket."""
        settings = self.settings
        entries, ranks = get_basket_entries(events, times.parse_duration(settings.events.gap))
        basket_counts = np.zeros(entries.n_rows, np.int64)
        np.maximum.at(basket_counts, entries.row, ranks + 1)
        basket_counts = basket_counts[entries.row]
        group_counts = np.minimum(basket_counts, settings.groups)
        group_ranks = ranks * group_counts // basket_counts
        # Group g starts at the basket rank ceil(g * baskets / groups).
        group_sizes = (-group_ranks * basket_counts // group_counts) - (
            -(group_ranks + 1) * basket_counts // group_counts
        )
        decay = np.maximum(settings.basket_decay**ranks * settings.group_decay**group_ranks, MIN_DECAY)
        return sum_by_pair(entries, entries.weight * decay / (group_sizes * group_counts))

    def _find_nearest_users(self, frequencies: csr_array) -> csr_array:
        """Return the (queries, stored users) weights of each query's neighbors, which sum to 1."""
        dot_products = (frequencies @ self._item_users).toarray()
        # The negated squared distance, without the query's own norm, which does not change the order.
        similarities = 2 * dot_products - self._squared_norms
        user_count = len(self.event_orders)
        neighbor_count = min(self.settings.neighbors, math.ceil(MAX_NEIGHBOR_FRACTION * user_count))
        is_neighbor = similarities >= top_k.get_kth_largest(similarities, neighbor_count)[:, None]
        # A query that shares no item with any user has no neighbors.
        rows, users = (is_neighbor & dot_products.any(axis=1, keepdims=True)).nonzero()
        return normalize_row_sums(ragged.build_incidence_matrix(rows, users, similarities.shape))

    @cached_property
    def _item_users(self) -> csr_array:
        return self.user_frequencies.T.tocsr()

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        squares = replace_values(self.user_frequencies, self.user_frequencies.data**2)
        return squares.sum(axis=1)
