"""Split a log into validation folds: training data, and queries that pair a history with its target items.

A log with timestamps is cut at global times, so no training or history event is later than a query's targets.
Without timestamps, the last items of sampled users are held out; without any order, random items are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.splits import primitives
from graphrec.data.splits.history_order import HistoryOrder

WINDOW_EVENT_FRACTION = 0.1
HOLDOUT_HISTORY_FRACTION = 0.2  # for a log without timestamps
MAX_QUERIES_PER_USER = 10
MAX_TARGET_COUNT = 3  # for a mid-window query of a non-guest user


@dataclass(frozen=True, eq=False)
class ValidationFold:
    name: str
    train_data: Dataset
    users: np.ndarray  # the user of each query
    histories: Events  # one row per query
    targets: csr_array  # shape (queries, items)


def create_folds(
    data: Dataset,
    order: HistoryOrder,
    fold_count: int,
    max_query_count: int,
    seed: int,
    event_fraction: float = WINDOW_EVENT_FRACTION,
    *,
    target: Sequence[str] | None = None,
) -> Iterator[ValidationFold]:
    """Yield up to `fold_count` folds, oldest first.

    Each has at most `max_query_count` queries, and a time window covers at most `event_fraction` of the events.
    With `target`, an item is a target at its first event of those types, even if it had events of other types.
    """
    rng = np.random.default_rng(seed)
    starts = (
        get_window_starts(data.events, fold_count, min(event_fraction, 0.5 / fold_count))
        if order == "times"
        else []
    )
    candidate_folds: Iterator[ValidationFold]
    if len(starts) == fold_count:
        candidate_folds = (
            _create_time_fold(data, *span, max_query_count, rng, target)
            for span in pairwise([*starts, data.events.last_time + 1])
        )
    else:
        candidate_folds = _create_user_folds(
            data, order != "unordered", fold_count, max_query_count, rng, target
        )
    return (fold for fold in candidate_folds if len(fold.users))


def get_window_starts(events: Events, fold_count: int, event_fraction: float) -> list[int]:
    """Return the windows' start times: fewer than `fold_count` if the log has too few distinct timestamps."""
    timestamps = np.sort(events.positive.time)
    starts = {
        int(timestamps[int(len(timestamps) * (1 - event_fraction * windows_from_end))])
        for windows_from_end in range(1, fold_count + 1)
    }
    return sorted(starts - {int(timestamps[0]), NO_TIME})


def _create_time_fold(
    data: Dataset,
    start: int,
    end: int,
    max_query_count: int,
    rng: np.random.Generator,
    target: Sequence[str] | None,
) -> ValidationFold:
    """Create a fold with queries at `start` for returning users, and queries at positions within the window."""
    events, is_before_start = primitives.truncate_and_mask_before(data.events, start, end)
    is_first_interaction = _mask_first_interactions(events, target)
    train_events = events.filter_by_mask(is_before_start)
    has_history = np.diff(train_events.positive.indptr) > 0
    target_positions = np.flatnonzero(is_first_interaction & ~is_before_start)
    row = events.row[target_positions]
    indptr = np.searchsorted(target_positions, events.indptr)
    target_rank = np.arange(len(target_positions)) - indptr[row]
    remaining_counts = indptr[row + 1] - np.arange(len(target_positions))

    returning_users = primitives.sample_users(
        has_history & (np.diff(indptr) > 0), max_query_count * 2 // 3, rng
    )
    # Guests are queried on their last item first, and other users at random positions.
    is_guest = data.guest_mask[row]
    eligible_targets = np.flatnonzero(target_positions > events.indptr[row] if target else target_rank > 0)
    priority = np.where(is_guest, remaining_counts - 1, _assign_random_ranks(row, rng))
    eligible_targets = rng.permutation(eligible_targets[priority[eligible_targets] < MAX_QUERIES_PER_USER])
    mid_window_targets = eligible_targets[np.argsort(priority[eligible_targets], kind="stable")][
        : max_query_count - len(returning_users)
    ]

    users = np.concatenate((returning_users, row[mid_window_targets]))
    history_ends = np.concatenate(
        (
            events.indptr[returning_users] + np.diff(train_events.indptr)[returning_users],
            target_positions[mid_window_targets],
        )
    )
    target_starts = np.concatenate((indptr[returning_users], mid_window_targets))
    target_counts = np.concatenate(
        (
            np.diff(indptr)[returning_users],
            np.where(is_guest, 1, np.minimum(remaining_counts, MAX_TARGET_COUNT))[mid_window_targets],
        )
    )
    name = f"from {times.format_timestamp(start)}"
    return _build_fold(
        name,
        data.with_events(train_events),
        events,
        users=users,
        history_ends=history_ends,
        items=events.item[target_positions],
        target_starts=target_starts,
        target_counts=target_counts,
    )


def _create_user_folds(
    data: Dataset,
    is_ordered: bool,
    fold_count: int,
    max_query_count: int,
    rng: np.random.Generator,
    target: Sequence[str] | None,
) -> Iterator[ValidationFold]:
    """Hold out the end of sampled histories. The folds share their training data and have disjoint users."""
    events = data.events
    if not is_ordered:
        events = events.take_indices(primitives.shuffle_within_rows(events.row, rng), events.indptr)
    first_positions = np.flatnonzero(_mask_first_interactions(events, target))
    indptr = np.searchsorted(first_positions, events.indptr)
    item_counts = np.diff(indptr)
    is_eligible = item_counts > 1
    if target:  # a user's only target item can follow events of other types
        rows = events.row[first_positions]
        is_eligible[rows[first_positions > events.indptr[rows]]] = True
    sampled_users = primitives.sample_users(is_eligible, fold_count * max_query_count, rng)
    holdout_counts = np.maximum(item_counts[sampled_users] * HOLDOUT_HISTORY_FRACTION, 1).astype(int)
    if is_ordered:
        holdout_counts = np.minimum(
            holdout_counts,
            min(fold_count * max_query_count // max(len(sampled_users), 1), MAX_QUERIES_PER_USER),
        )
    holdout_starts = indptr[sampled_users + 1] - holdout_counts
    end_offsets = events.indptr[1:].copy()
    end_offsets[sampled_users] = first_positions[holdout_starts]
    train_data = data.with_events(events.filter_by_mask(np.arange(len(events)) < end_offsets[events.row]))
    for fold_index in range(fold_count):
        target_starts, target_counts = (
            holdout_starts[fold_index::fold_count],
            holdout_counts[fold_index::fold_count],
        )
        if is_ordered:  # one query per held-out item
            target_starts, target_counts = (
                expand_ranges(target_starts, target_counts)[1],
                np.ones(target_counts.sum(), int),
            )
        users = events.row[first_positions[target_starts]]
        name = f"group {fold_index + 1} of users"
        yield _build_fold(
            name,
            train_data,
            events,
            users=users,
            history_ends=first_positions[target_starts],
            items=events.item[first_positions],
            target_starts=target_starts,
            target_counts=target_counts,
        )


def _build_fold(
    name: str,
    train_data: Dataset,
    events: Events,
    *,
    users: np.ndarray,
    history_ends: np.ndarray,
    items: np.ndarray,
    target_starts: np.ndarray,
    target_counts: np.ndarray,
) -> ValidationFold:
    """Build a fold. Query i has its user's events before position `history_ends[i]` as its history, and
    `target_counts[i]` entries of `items` from `target_starts[i]` as its targets.
    """
    indptr, positions = expand_ranges(events.indptr[users], history_ends - events.indptr[users])
    offsets, target_indices = expand_ranges(target_starts, target_counts)
    targets = ragged.build_incidence_matrix(
        ragged.get_row_indices(offsets), items[target_indices], (len(users), events.n_items)
    )
    return ValidationFold(name, train_data, users, events.take_indices(positions, indptr), targets)


def expand_ranges(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of the concatenated ranges [start, start + size), and the indices that they cover."""
    bounds = np.column_stack((starts, starts + sizes)).ravel()
    return ragged.gather_rows(bounds, np.arange(0, len(bounds), 2))


def _mask_first_interactions(events: Events, target: Sequence[str] | None) -> np.ndarray:
    """Return a mask of the positive events whose user had no earlier event on the item, except impressions.

    Only those items can be recommended. With `target`, only events of those types and bans count.
    """
    is_first = np.zeros(len(events), bool)
    is_first[primitives.find_first_positions(events, primitives.mask_interactions(events, target))] = True
    return is_first & ~events.passed & ~events.retracted


def _assign_random_ranks(row: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random zero-based rank for each entry within its row."""
    return primitives.shuffle_within_rows(row, rng) - np.searchsorted(row, row)
