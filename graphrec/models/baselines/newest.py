"""New arrivals: the items in descending order of the time at which they first appeared."""

from copy import copy
from typing import Self, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.baselines.trending import require_timestamps
from graphrec.models.settings import Settings

MILLISECONDS_PER_DAY = 86_400_000


class Newest(Model[Settings]):
    """The score is the earlier of the times of an item's first event and of its creation, in days since 1970.

    An item with neither time has no score. An event with no time precedes all others, so its item has none either.
    """

    is_personalized = False
    is_top_n_model = False
    has_sparse_candidates = True
    constant_reason = "New arrival"

    first_days: np.ndarray  # NaN for an item with no event; ABSENT if its first event has no time

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        events = data.events.positive
        require_timestamps(events, "newest")
        self.first_days = np.full(len(data.items), np.nan)
        np.fmin.at(self.first_days, events.item, _convert_to_days(events.time, ABSENT))

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return np.tile(np.where(np.isnan(self.first_days), ABSENT, self.first_days), (len(queries), 1))

    def with_added_times(self, trained_indices: np.ndarray, added_times: np.ndarray) -> Self:
        model = copy(self)
        first_event_days = np.append(self.first_days, np.nan)[trained_indices]
        model.first_days = np.fmin(first_event_days, _convert_to_days(added_times, np.nan))
        return model


def _convert_to_days(timestamps: np.ndarray, missing_value: float) -> np.ndarray:
    return np.where(timestamps == NO_TIME, missing_value, timestamps / MILLISECONDS_PER_DAY)
