"""Validation folds whose targets may repeat history items: the next basket, or the next events of a target type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.baskets import get_basket_ranks
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits import primitives
from graphrec.data.splits.folds import WINDOW_EVENT_FRACTION, expand_ranges, get_window_starts

MAX_WINDOW_COUNT = 7
MAX_HELD_OUT_BASKET_COUNT = 3  # per user, in a log without timestamps
MAX_QUERIES_PER_USER = 10  # per window
MAX_HISTORY_EVENT_COUNT = 2000  # a history is truncated to its latest events


@dataclass(frozen=True, eq=False)
class RepeatFold:
    """Query i has the events `history_starts[i]:history_ends[i]` as its history, and is made at `query_times[i]`."""

    train_data: Dataset
    events: Events
    history_starts: np.ndarray
    history_ends: np.ndarray
    query_times: np.ndarray
    targets: csr_array  # shape (queries, items)

    def __len__(self) -> int:
        return len(self.history_ends)

    def get_histories(self, query_indices: np.ndarray) -> Events:
        starts = self.history_starts[query_indices]
        indptr, positions = expand_ranges(starts, self.history_ends[query_indices] - starts)
        return self.events.take_indices(positions, indptr)


def create_repeat_folds(
    data: Dataset,
    *,
    has_times: bool,
    target: Sequence[str] | None,
    gap_ms: int,
    max_query_count: int,
    seed: int,
) -> Iterator[RepeatFold]:
    """Yield folds of up to `max_query_count` queries each, latest first. `data` must have only positive events.

    With `has_times`, each fold is a time window. Otherwise fold k holds out each user's k-th latest basket with a
    `target` event, and everything after it.
    """
    rng, events = np.random.default_rng(seed), data.events
    is_target = primitives.mask_targets(events, target)
    basket_starts = ragged.find_run_starts(events.row, get_basket_ranks(events, gap_ms))
    if not has_times:
        yield from _create_basket_folds(data, is_target, basket_starts, max_query_count, rng)
        return
    # A target event often follows its evidence within one session, so its queries are not aligned with baskets.
    boundaries = ragged.find_run_starts(events.row, events.time) if target else basket_starts
    end_time = events.last_time + 1
    for start_time in reversed(get_window_starts(events, MAX_WINDOW_COUNT, WINDOW_EVENT_FRACTION)):
        yield _create_window_fold(
            data, is_target, boundaries, (start_time, end_time), bool(target), max_query_count, rng
        )
        end_time = start_time


def _create_window_fold(
    data: Dataset,
    is_target: np.ndarray,
    boundaries: np.ndarray,
    window: tuple[int, int],
    spans_window: bool,
    max_query_count: int,
    rng: np.random.Generator,
) -> RepeatFold:
    """Create queries at the `boundaries` in `window`. Their targets extend to the next boundary or, with
    `spans_window`, to the end of the window.
    """
    events, (start_time, end_time) = data.events, window
    row, time = events.row[boundaries], events.time[boundaries]
    if spans_window:
        window_ends = events.indptr[:-1] + np.bincount(
            events.row[events.time < end_time], minlength=events.n_rows
        )
        target_ends = window_ends[row]
    else:
        target_ends = np.append(boundaries[1:], len(events))
    target_counts = np.append(0, is_target.cumsum())
    eligible_indices = np.flatnonzero(
        (time >= start_time)
        & (time < end_time)
        & (boundaries > events.indptr[row])
        & (target_counts[target_ends] > target_counts[boundaries])
    )
    previous_times = events.time[boundaries[eligible_indices] - 1]
    is_returning = previous_times < start_time
    eligible_rows = row[eligible_indices]
    random_ranks = primitives.shuffle_within_rows(eligible_rows, rng) - eligible_rows.searchsorted(
        eligible_rows
    )
    priority = np.where(is_returning, 0, random_ranks + 1) + rng.random(len(eligible_rows))
    sampled = np.sort(priority.argsort()[: min(max_query_count, (priority < MAX_QUERIES_PER_USER).sum())])
    # A returning user is queried when the model is trained, and another at a random time between two events.
    elapsed_times = (time[eligible_indices] - previous_times) * rng.random(len(previous_times))
    query_times = np.where(is_returning, start_time, previous_times + elapsed_times.astype(np.int64))
    return _build_fold(
        data,
        events.time < start_time,
        is_target,
        boundaries[eligible_indices[sampled]],
        target_ends[eligible_indices[sampled]],
        query_times[sampled],
    )


def _create_basket_folds(
    data: Dataset,
    is_target: np.ndarray,
    basket_starts: np.ndarray,
    max_query_count: int,
    rng: np.random.Generator,
) -> Iterator[RepeatFold]:
    events = data.events
    basket_ends = np.append(basket_starts[1:], len(events))
    is_eligible = np.logical_or.reduceat(is_target, basket_starts) & (
        basket_starts > events.indptr[events.row[basket_starts]]
    )
    starts, ends = basket_starts[is_eligible], basket_ends[is_eligible]
    row = events.row[starts]
    later_basket_counts = row.searchsorted(row, "right") - 1 - np.arange(len(row))
    train_ends = events.indptr[1:].copy()
    for rank in range(MAX_HELD_OUT_BASKET_COUNT):
        indices = np.flatnonzero(later_basket_counts == rank)
        train_ends[row[indices]] = starts[indices]
        sampled = np.sort(rng.permutation(indices)[:max_query_count])
        is_train = np.arange(len(events)) < train_ends[events.row]
        yield _build_fold(
            data, is_train, is_target, starts[sampled], ends[sampled], events.time[starts[sampled] - 1]
        )


def _build_fold(
    data: Dataset,
    is_train: np.ndarray,
    is_target: np.ndarray,
    history_ends: np.ndarray,
    target_ends: np.ndarray,
    query_times: np.ndarray,
) -> RepeatFold:
    """Build a fold in which the targets of query i are the `is_target` events `history_ends[i]:target_ends[i]`."""
    events = data.events
    target_positions = np.flatnonzero(is_target)
    first_indices = target_positions.searchsorted(history_ends)
    indptr, indices = expand_ranges(first_indices, target_positions.searchsorted(target_ends) - first_indices)
    targets = ragged.build_incidence_matrix(
        ragged.get_row_indices(indptr),
        events.item[target_positions[indices]],
        (len(history_ends), events.n_items),
    )
    history_starts = np.maximum(
        events.indptr[events.row[history_ends]], history_ends - MAX_HISTORY_EVENT_COUNT
    )
    train_data = data.with_events(events.filter_by_mask(is_train))
    return RepeatFold(train_data, events, history_starts, history_ends, query_times, targets)
