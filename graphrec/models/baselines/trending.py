"""Popularity with exponential time decay."""

from typing import Annotated, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.errors import GraphRecError
from graphrec.models.base import ABSENT, Model, Queries, Range, Run, Scores
from graphrec.models.settings import Duration, Settings
from graphrec.models.storage.schema import StoredAs


def require_timestamps(events: Events, kind: str) -> None:
    """Raise if none of `events` has a time, which the model `kind` needs."""
    if events.last_time == NO_TIME:
        raise GraphRecError(
            f"{kind} needs timestamps, and the events have none.",
            code="missing_timestamps",
            field="model",
            hint="Use popular.",
        )


class TrendingSettings(Settings):
    half_life: Duration | None = Field(
        None, description="The duration after which an event's weight halves; if unset, `share` applies."
    )
    share: float = Field(
        0.02,
        gt=0,
        description="Without half_life, a weight halves after this fraction of all events.",
    )


class Trending(Model[TrendingSettings]):
    is_personalized = False
    has_sparse_candidates = True
    constant_reason = "Popular now"
    ranges = {"share": Range(0.002, 1.0, log=True)}
    decayed_popularity: Annotated[np.ndarray, StoredAs("heat")]

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        events = data.events.distinct
        require_timestamps(events, "trending")
        if self.settings.half_life:
            halvings = (events.last_time - events.time) / times.parse_duration(self.settings.half_life)
        else:
            halvings = (
                times.compute_fraction_later(data.get_pair_timestamps(), events.time) / self.settings.share
            )
        weights = events.weight * np.exp2(-np.minimum(halvings, times.MAX_HALF_LIVES))
        counts = np.bincount(events.item, weights, len(data.items))
        self.decayed_popularity = np.where(counts > 0, counts, ABSENT).astype(np.float32)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return np.tile(self.decayed_popularity, (len(queries), 1))
