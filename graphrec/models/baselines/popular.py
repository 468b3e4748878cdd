"""Popularity: the number of distinct users, or of links in a graph with no events."""

from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.settings import Settings


class Popular(Model[Settings]):
    is_personalized = False
    has_sparse_candidates = True
    ranges = {"events.half_life": (None, "1d", "7d", "30d", "180d")}
    popularity: np.ndarray

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        events = data.events.distinct
        counts = np.bincount(events.item, events.weight, len(data.items)) if len(events) else data.popularity
        self.popularity = np.where(counts > 0, counts, ABSENT).astype(np.float32)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return np.tile(self.popularity, (len(queries), 1))
