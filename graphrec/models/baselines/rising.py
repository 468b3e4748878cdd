"""Rising items: those with more users in the latest period than the period before it predicts."""

from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.baselines.trending import require_timestamps
from graphrec.models.settings import Duration, Settings

BASELINE_PERIOD_COUNT = 4  # the periods before the latest one, from which the expected user counts come
PRIOR_USER_COUNT = 3  # added to the variance, so that a few users of a rare item are not a rise


class RisingSettings(Settings):
    period: Duration | None = Field(
        None, description="The length of the latest period; if unset, `share` applies."
    )
    share: float = Field(
        0.05, gt=0, le=0.5, description="Without period, the latest period holds this fraction of all events."
    )


class Rising(Model[RisingSettings]):
    """The score is the z-score of an item's user count in the latest period, against its earlier share of all users.

    Shares cancel a change in the whole shop's traffic. An item that did not gain has no score.
    """

    is_personalized = False
    is_top_n_model = False
    has_sparse_candidates = True
    constant_reason = "Gaining popularity"

    z_scores: np.ndarray

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        events = data.events.positive
        require_timestamps(events, "rising")
        events = events.filter_by_mask(events.time != NO_TIME)
        periods = self._get_period_indices(events)
        latest_counts = _count_users(events, periods == 0)
        # Users are counted per period, so that an item with many repeat buyers is not expected to have fewer.
        earlier_counts = sum(
            _count_users(events, periods == index + 1) for index in range(BASELINE_PERIOD_COUNT)
        )
        expected_counts = earlier_counts * latest_counts.sum() / max(np.sum(earlier_counts), 1)
        z_scores = (latest_counts - expected_counts) / np.sqrt(
            latest_counts + expected_counts + PRIOR_USER_COUNT
        )
        self.z_scores = np.where(z_scores > 0, z_scores, ABSENT).astype(np.float32)

    def _get_period_indices(self, events: Events) -> np.ndarray:
        """Return the number of later periods for each event: 0 in the latest period."""
        if self.settings.period:
            return (events.last_time - events.time) // times.parse_duration(self.settings.period)
        return times.compute_fraction_later(np.sort(events.time), events.time) // self.settings.share

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        return np.tile(self.z_scores, (len(queries), 1))


def _count_users(events: Events, mask: np.ndarray) -> np.ndarray:
    """Return each item's weighted number of distinct users among the events in `mask`."""
    pairs = events.filter_by_mask(mask).distinct
    return np.bincount(pairs.item, pairs.weight, events.n_items)
