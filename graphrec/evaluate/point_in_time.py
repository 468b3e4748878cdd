"""Queries at times after the cut, each with the history that its user had at that time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.event_types import normalize_event_type
from graphrec.data.events import Events
from graphrec.data.slates import HistoryTruncator
from graphrec.data.splits.holdouts import Holdout
from graphrec.evaluate.ranking import build_user_batch, create_recommender
from graphrec.models.airbnb.role_detection import get_present_event_types, validate_names
from graphrec.models.base import Queries
from graphrec.models.fitted import FittedModel


def parse_event_types(text: str, events: Events) -> list[str]:
    """Parse comma-separated event types. Each must occur among the positive `events`."""
    names = (normalize_event_type(name) or "" for name in text.split(","))
    return validate_names("event type", names, get_present_event_types(events.positive))


class PointInTimeQueries:
    """`events` holds the whole log. Friends' histories come from `train`, on which the model was fitted."""

    def __init__(self, fitted_model: FittedModel, train: Dataset, events: Events) -> None:
        self.recommender = create_recommender(fitted_model, train)
        self._truncator = HistoryTruncator(events)
        all_users_holdout = Holdout(
            train, train.events, events, np.arange(len(train.users)), train.matrix, ""
        )
        # Every history has changed since training, so stored user vectors are stale.
        self._user_batch = replace(build_user_batch(fitted_model, all_users_holdout), state=None)

    def iterate_batches(
        self, users: np.ndarray, end_positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Queries]]:
        """Yield (query indices, queries) per batch. Each history ends before its index in `end_positions`."""
        batch_size, now = self.recommender.batch_size, self.recommender.fitted.reference_time
        for query_indices in self._truncator.iterate_batches(users, end_positions, 1):
            for batch_indices in np.split(
                query_indices, np.arange(batch_size, len(query_indices), batch_size)
            ):
                events = self._truncator.truncate_histories(
                    users[batch_indices], end_positions[batch_indices]
                )
                yield (
                    batch_indices,
                    replace(self._user_batch.to_queries(users[batch_indices], now), events=events),
                )
