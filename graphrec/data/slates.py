"""Slates (result lists): extraction from a log, outcome attribution, and the history before each slate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION

MAX_SLATE_SIZE = 1000
# Selected items per slate. Impression values that skip more positions are not treated as positions.
MAX_SELECTED_COUNT = 20
MAX_IMPRESSION_GAP_MS = 10_000  # a longer gap between impressions starts a new slate
ATTRIBUTION_WINDOW_MS = 7 * 86_400_000  # events within this time of an impression are its outcomes
MAX_BATCH_COST = 200_000  # history events plus slate entries per batch


@dataclass(frozen=True, eq=False)
class Slates:
    """Slates in CSR layout: slate r is `item[indptr[r]:indptr[r + 1]]`, in display order."""

    indptr: np.ndarray
    item: np.ndarray
    time: np.ndarray  # when each slate was shown

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def row(self) -> np.ndarray:
        """The slate index of each entry."""
        return ragged.get_row_indices(self.indptr)

    @cached_property
    def position(self) -> np.ndarray:
        """The zero-based position of each entry in its slate."""
        return np.arange(len(self.item)) - self.indptr[self.row]

    def select_rows(self, rows: np.ndarray) -> "Slates":
        indptr, entries = ragged.gather_rows(self.indptr, rows)
        return Slates(indptr, self.item[entries], self.time[rows])

    def reduce_any(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the slates that have an entry in `mask`."""
        return np.bincount(self.row[mask], minlength=len(self)) > 0


def extract_slates(events: Events) -> tuple[Slates, np.ndarray]:
    """Return each contiguous run of impressions as a slate, and each entry's index in `events`."""
    event_positions = np.flatnonzero(events.get_type_mask([IMPRESSION]))
    time, value = events.time[event_positions], events.value[event_positions]
    follows_gap = np.diff(time, prepend=time[:1]) > MAX_IMPRESSION_GAP_MS
    restarts_position = np.isin(value, (1, 2)) & (np.diff(value, prepend=np.nan) < 0)
    keys = (
        events.row[event_positions],
        events.session[event_positions],
        np.cumsum(follows_gap | restarts_position),
        event_positions - np.arange(len(event_positions)),
    )
    runs = Slates(
        np.append(ragged.find_run_starts(*keys), len(event_positions)), events.item[event_positions], time
    )
    row, event_positions = _insert_selected_items(events, runs, event_positions)
    positions = np.arange(len(event_positions)) - ragged.compute_indptr(row, len(runs))[row]
    starts = np.flatnonzero(positions % MAX_SLATE_SIZE == 0)
    return Slates(
        np.append(starts, len(event_positions)),
        events.item[event_positions],
        events.time[event_positions[starts]],
    ), event_positions


def _insert_selected_items(
    events: Events, runs: Slates, event_positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Insert selected items at their positions, and return the slate index and event index of every entry.

    Ingest stores no impression for the item that a row selected. The other impressions have their positions as
    values, so the selected item's position is the missing one, or else the last. Its event directly follows theirs.
    """
    skipped_counts = events.value[event_positions] - 1 - runs.position  # missing positions above each entry
    gaps = np.where(runs.position > 0, np.diff(skipped_counts, prepend=0), skipped_counts)
    has_positions = ~runs.reduce_any(
        ~((gaps >= 0) & (gaps % 1 == 0) & (skipped_counts <= MAX_SELECTED_COUNT))
    )
    last_entries = runs.indptr[1:] - 1
    # The entry that each selected item precedes or, in a slate with no gap, follows.
    insert_before = np.repeat(
        np.arange(len(event_positions)), np.where(has_positions[runs.row], gaps, 0).astype(int)
    )
    insert_after = last_entries[has_positions & (skipped_counts[last_entries] == 0)]
    row = runs.row[np.concatenate((insert_before, insert_after))]
    selection_ranks = np.append(
        np.arange(len(insert_before)) - np.searchsorted(runs.row[insert_before], runs.row[insert_before]),
        0 * insert_after,
    )
    last_impressions = event_positions[last_entries[row]]
    selected_events = np.minimum(last_impressions + 1 + selection_ranks, len(events) - 1)
    is_valid = (events.row[selected_events] == events.row[last_impressions]) & (
        events.time[selected_events] == events.time[last_impressions]
    )
    is_valid &= ~events.get_type_mask([IMPRESSION])[selected_events] & (selected_events > last_impressions)
    target_slates = runs.select_rows(row[is_valid])
    is_valid[is_valid] = ~target_slates.reduce_any(
        target_slates.item == events.item[selected_events[is_valid]][target_slates.row]
    )
    sort_keys = np.concatenate((insert_before - 0.25, insert_after + 0.25))[is_valid]
    sort_order = np.argsort(np.concatenate((np.arange(len(event_positions)), sort_keys)), kind="stable")
    return np.concatenate((runs.row, row[is_valid]))[sort_order], np.concatenate(
        (event_positions, selected_events[is_valid])
    )[sort_order]


def get_start_positions(slates: Slates, event_positions: np.ndarray) -> np.ndarray:
    """Return the index of each slate's first event, which is the exclusive end of its history."""
    return np.minimum.reduceat(event_positions, slates.indptr[:-1])


def attribute_events(events: Events, event_positions: np.ndarray) -> np.ndarray:
    """Return, for each event, the entry that last showed its item to its user, or -1 (last-touch attribution).

    `event_positions` comes from `extract_slates`.
    """
    attributed_entries = np.full(len(events), -1)
    if not len(event_positions):
        return attributed_entries
    attributed_entries[event_positions] = np.arange(len(event_positions))
    pair_keys = events.row.astype(np.int64) * events.n_items + events.item
    sort_order = np.argsort(pair_keys, kind="stable")
    last_impressions = sort_order[
        np.maximum.accumulate(np.where(attributed_entries[sort_order] >= 0, np.arange(len(sort_order)), 0))
    ]
    is_attributed = (pair_keys[last_impressions] == pair_keys[sort_order]) & (
        events.time[sort_order] - events.time[last_impressions] <= ATTRIBUTION_WINDOW_MS
    )
    attributed_entries[sort_order] = np.where(is_attributed, attributed_entries[last_impressions], -1)
    return attributed_entries


def mask_entries_with_outcome(
    attributed_entries: np.ndarray, outcome_mask: np.ndarray, entry_count: int
) -> np.ndarray:
    """Return a mask of the entries to which an event in `outcome_mask` is attributed."""
    return (
        np.bincount(attributed_entries[outcome_mask & (attributed_entries >= 0)], minlength=entry_count) > 0
    )


class HistoryTruncator:
    """Truncates histories at a position, keeping the latest `max_event_count` events of each mask in `event_groups`."""

    def __init__(
        self, events: Events, event_groups: Sequence[np.ndarray] = (), max_event_count: int | None = None
    ) -> None:
        self.events, self.max_event_count = events, max_event_count or len(events)
        self.event_groups = [np.flatnonzero(group) for group in event_groups] or [np.arange(len(events))]

    def _iterate_bounds(
        self, rows: np.ndarray, end_positions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for group in self.event_groups:
            stops = np.searchsorted(group, end_positions)
            yield (
                np.maximum(np.searchsorted(group, self.events.indptr[rows]), stops - self.max_event_count),
                stops,
            )

    def truncate_histories(self, rows: np.ndarray, end_positions: np.ndarray) -> Events:
        """Return one history for each of `rows`: its events before the corresponding index in `end_positions`."""
        query_index_groups, positions = [], []
        for group, bounds in zip(self.event_groups, self._iterate_bounds(rows, end_positions), strict=True):
            indptr, group_indices = ragged.gather_rows(
                np.column_stack(bounds).ravel(), 2 * np.arange(len(rows))
            )
            query_index_groups.append(ragged.get_row_indices(indptr))
            positions.append(group[group_indices])
        query_indices, position = np.concatenate(query_index_groups), np.concatenate(positions)
        sort_order = np.argsort(query_indices.astype(np.int64) * len(self.events) + position, kind="stable")
        return self.events.take_indices(position[sort_order], ragged.compute_indptr(query_indices, len(rows)))

    def iterate_batches(
        self, rows: np.ndarray, end_positions: np.ndarray, extra_cost: np.ndarray | int
    ) -> Iterator[np.ndarray]:
        """Yield query indices in batches of similar cost. A query costs its history length plus `extra_cost`."""
        cost = extra_cost + np.sum(
            [stops - starts for starts, stops in self._iterate_bounds(rows, end_positions)], axis=0
        )
        boundaries = np.append(ragged.find_run_starts(np.cumsum(cost) // MAX_BATCH_COST), len(rows))
        return (np.arange(start, stop) for start, stop in pairwise(boundaries))
