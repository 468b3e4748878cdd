"""Personal frequency: the number of a user's own baskets that hold an item."""

from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.baskets import count_baskets
from graphrec.data.dataset import Dataset
from graphrec.models.base import Model, Queries, Run
from graphrec.models.checks import require_events
from graphrec.models.settings import Settings

MAX_TIE_BREAKER = 0.5  # less than one basket, so that popularity reorders only equal counts


class Frequency(Model[Settings]):
    """Scores only the items of the history. Equal counts are ordered by the item's basket count over all users."""

    has_sparse_candidates = True
    serves_repeats = True
    ranges = {"events.half_life": (None, "7d", "30d", "90d", "365d")}

    tie_breakers: np.ndarray

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        require_events(data, "frequency")
        totals = count_baskets(data.events, times.parse_duration(self.settings.events.gap)).sum(axis=0)
        self.tie_breakers = (MAX_TIE_BREAKER * totals / totals.max()).astype(np.float32)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        counts = count_baskets(queries.events, times.parse_duration(self.settings.events.gap))
        # A weighted count may be far below 1, and its tie breaker then shrinks with it.
        counts.data += self.tie_breakers[counts.indices] * np.minimum(counts.data, 1)
        return counts

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Each history item contributes only to its own score."""
        history_items = query.events.distinct.item
        return (items[:, None] == history_items) * self.score(query)[:, history_items].toarray()
