"""The booked item's rank among a session's impressions, at each click before the booking.

This follows Grbovic and Cheng (2018), except that only clicks before the first click on the booked item count:
after that click, any similarity model ranks it first.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec import progress
from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.sessions import split_sessions
from graphrec.data.splits.holdouts import get_test_windows
from graphrec.errors import GraphRecError
from graphrec.evaluate import metrics
from graphrec.evaluate.point_in_time import PointInTimeQueries, parse_event_types
from graphrec.models.base import ABSENT
from graphrec.models.fitted import FittedModel
from graphrec.models.settings import EventSettings

MAX_CLICK_COUNT = 17  # the latest clicks evaluated per booking


@dataclass(frozen=True, eq=False)
class BookingHoldout:
    """Each query is one click in a session that started after the cut and led to a booking."""

    train: Dataset
    events: Events  # all events, one row per user; a query's history ends with its click
    sessions: Events  # One row per test session, up to its booking. `order` holds the index into `events`.
    has_impressions: bool  # if True, candidates are the session's items, else the whole catalog
    session_indices: np.ndarray  # per query
    click_positions: np.ndarray  # per query, as an index into `events`
    description: str

    @cached_property
    def booked_items(self) -> np.ndarray:
        """The booked item of each query."""
        return self.sessions.item[self.sessions.indptr[1:] - 1][self.session_indices]

    def get_candidates(self, query_indices: np.ndarray) -> csr_array:
        """Return a mask of shape (queries, items): the eligible items, excluding those already clicked in the
        session.
        """
        booking_sessions = self.sessions.select_rows(self.session_indices[query_indices])
        shape = booking_sessions.n_rows, booking_sessions.n_items
        clicks = booking_sessions.filter_by_mask(
            ~booking_sessions.passed
            & (booking_sessions.order <= self.click_positions[query_indices][booking_sessions.row])
        )
        eligible = (
            ragged.build_incidence_matrix(booking_sessions.row, booking_sessions.item, shape)
            if self.has_impressions
            else csr_array(np.ones(shape))
        )
        return eligible - ragged.build_incidence_matrix(clicks.row, clicks.item, shape)


def hold_out_bookings(
    data: Dataset, booking_types: str, cut: float | str = 0.9, window_count: int = 1
) -> list[BookingHoldout]:
    """Split `data` by time. `booking_types` is a comma-separated list of event types."""
    events, types = data.events, parse_event_types(booking_types, data.events)
    if events.last_time == NO_TIME:
        raise GraphRecError(
            "Booking evaluation requires timestamps, to split the log by time.",
            code="missing_timestamps",
            field="booked",
        )
    indexed_events = replace(events, order=np.arange(len(events)))
    booking_sessions = split_sessions(indexed_events, times.parse_duration(EventSettings().gap))[0]
    return [
        _create_holdout(data, booking_sessions, types, *span)
        for span in get_test_windows(data, cut, window_count)
    ]


def _create_holdout(
    data: Dataset, booking_sessions: Events, types: list[str], start: int, end: int | None
) -> BookingHoldout:
    start_times = booking_sessions.time[booking_sessions.indptr[:-1]]
    booking_sessions = booking_sessions.select_rows(
        np.flatnonzero((start_times >= start) & (end is None or start_times < end))
    )
    booking_events = booking_sessions.filter_by_mask(
        booking_sessions.get_type_mask(types) & ~booking_sessions.passed
    ).take_latest(1)
    booking_sessions = booking_sessions.select_rows(booking_events.row)
    booking_sessions = booking_sessions.filter_by_mask(
        booking_sessions.order <= booking_events.order[booking_sessions.row]
    )

    clicks = booking_sessions.positive
    # The position of each session's first click on its booked item.
    first_booked_clicks = np.full(len(booking_events), len(data.events))
    is_booked_item = clicks.item == booking_events.item[clicks.row]
    np.minimum.at(first_booked_clicks, clicks.row[is_booked_item], clicks.order[is_booked_item])
    clicks = clicks.filter_by_mask(clicks.order < first_booked_clicks[clicks.row])
    run_starts = ragged.find_run_starts(clicks.row, clicks.item)
    clicks = clicks.take_indices(run_starts, np.searchsorted(run_starts, clicks.indptr)).take_latest(
        MAX_CLICK_COUNT
    )

    session_has_impressions = (
        np.bincount(
            booking_sessions.row[booking_sessions.get_type_mask([IMPRESSION])], minlength=len(booking_events)
        )
        > 0
    )
    clicks = clicks.filter_by_mask(session_has_impressions[clicks.row] | ~session_has_impressions.any())
    description = f"bookings after {times.format_timestamp(start)}"
    if not len(clicks):
        raise GraphRecError(
            f"None of the {description} follows a click on another item.",
            code="insufficient_data",
            field="cut",
            hint="Try an earlier --cut.",
        )
    test_sessions, session_indices = np.unique(clicks.row, return_inverse=True)
    train = data.with_events(data.events.filter_by_mask(data.events.time < start))
    has_impressions = bool(session_has_impressions.any())
    description += ", among " + ("what the session was shown" if has_impressions else "all items")
    return BookingHoldout(
        train,
        data.events,
        booking_sessions.select_rows(test_sessions),
        has_impressions,
        session_indices,
        clicks.order,
        description,
    )


def compute_booking_ranks(
    fitted_model: FittedModel, holdout: BookingHoldout
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's one-based rank of the booked item, and its candidate count.

    As in serving, unscored items come last, ordered by popularity. Ties get their average rank.
    """
    point_in_time, users = (
        PointInTimeQueries(fitted_model, holdout.train, holdout.events),
        holdout.events.row[holdout.click_positions],
    )
    booked_ranks, candidate_counts = np.empty((2, len(users)))
    with progress.track_progress(f"Scoring {fitted_model.kind}", len(users), "clicks") as update_progress:
        for query_indices, queries in point_in_time.iterate_batches(users, holdout.click_positions + 1):
            candidates = holdout.get_candidates(query_indices)
            scores = point_in_time.recommender.score(queries, candidates)
            booked_ranks[query_indices] = _compute_ranks(
                candidates, scores, holdout.train.popularity, holdout.booked_items[query_indices]
            )
            candidate_counts[query_indices] = np.diff(candidates.indptr)
            update_progress(len(query_indices))
    return booked_ranks, candidate_counts


def _compute_ranks(
    candidates: csr_array, scores: np.ndarray, popularity: np.ndarray, booked_items: np.ndarray
) -> np.ndarray:
    row = ragged.get_row_indices(candidates.indptr)
    booked_entries = np.flatnonzero(candidates.indices == booked_items[row])[row]
    fallback = np.where(scores == ABSENT, popularity[candidates.indices], 0)
    precedence = np.where(
        scores == scores[booked_entries],
        np.sign(fallback - fallback[booked_entries]) / 2 + 0.5,
        scores > scores[booked_entries],
    )
    return np.bincount(row, precedence) + 0.5  # the booked item's tie with itself adds the other 0.5


def _average_by_booking(values: np.ndarray, holdout: BookingHoldout) -> np.ndarray:
    """Average `values` over each booking's queries, which are not independent samples."""
    return np.bincount(holdout.session_indices, values) / np.bincount(holdout.session_indices)


def evaluate_bookings(fitted_model: FittedModel, holdout: BookingHoldout) -> dict[str, Any]:
    """Return the mean rank and reciprocal rank for a model fitted on `holdout.train`."""
    booked_ranks, candidate_counts = compute_booking_ranks(fitted_model, holdout)
    means = {
        "rank": _average_by_booking(booked_ranks, holdout),
        "mrr": _average_by_booking(1 / booked_ranks, holdout),
    }
    remaining_clicks = np.searchsorted(
        holdout.session_indices, holdout.session_indices, side="right"
    ) - np.arange(len(booked_ranks))
    return {
        **{name: float(values.mean()) for name, values in means.items()},
        "candidates": float(_average_by_booking(candidate_counts, holdout).mean()),
        "bookings": holdout.sessions.n_rows,
        "split": holdout.description,
        "intervals": {name: metrics.compute_margin_of_error(values) for name, values in means.items()},
        "by_clicks_left": [
            {
                "clicks_left": int(n),
                "cases": int((remaining_clicks == n).sum()),
                "rank": float(booked_ranks[remaining_clicks == n].mean()),
            }
            for n in np.unique(remaining_clicks)
        ],
    }
