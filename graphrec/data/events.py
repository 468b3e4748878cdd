"""Event histories as parallel arrays in CSR layout, used by both training and lookups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.vocabulary import Vocabulary

EVENT_COLUMNS = ("item", "time", "type", "value", "session", "dwell", "passed", "order", "weight")


@dataclass(frozen=True, eq=False)
class Events:
    """Row r holds the events `indptr[r]:indptr[r + 1]`, oldest first. A row is a user or a query."""

    indptr: np.ndarray
    item: np.ndarray  # int32 item index, less than `n_items`
    time: np.ndarray  # int64 UTC milliseconds, or NO_TIME
    type: np.ndarray  # int32 index into `types`
    value: np.ndarray  # float64, or NaN
    session: np.ndarray  # int32: equal values within a row are one session; -1 is no session
    dwell: np.ndarray  # float32 seconds, or NaN
    passed: np.ndarray  # bool: an impression or a negative signal, such as a skip, dislike or return
    order: np.ndarray  # int64: the sort key for equal or missing times
    weight: np.ndarray  # float32: 1 until a model's `events` settings are applied
    types: tuple[str, ...]  # "" is the type of an untyped event
    n_items: int

    @classmethod
    def from_columns(
        cls,
        row: ArrayLike,
        item: ArrayLike,
        shape: tuple[int, int],
        *,
        time: ArrayLike | None = None,
        type: Sequence[str] | None = None,
        value: ArrayLike | None = None,
        session: Sequence[str] | None = None,
        dwell: ArrayLike | None = None,
        passed: ArrayLike | None = None,
        order: ArrayLike | None = None,
    ) -> "Events":
        """Build events from unsorted columns. `shape` is (rows, items). An omitted column is missing for all events."""
        rows = np.asarray(row, np.int32)
        event_count = len(rows)
        orders = np.arange(event_count) if order is None else np.asarray(order, np.int64)
        times = None if time is None else np.asarray(time, np.int64)
        sort_order = _argsort_chronologically(rows, times, orders)

        def sort_column(values: ArrayLike | None, fill_value: float, dtype: str) -> np.ndarray:
            return (
                np.full(event_count, fill_value, dtype)
                if values is None
                else np.asarray(values, dtype)[sort_order]
            )

        types, type_indices = _encode_strings(type)
        session_indices = _encode_strings(session)[1]
        return cls(
            indptr=ragged.compute_indptr(rows, shape[0]),
            item=sort_column(item, 0, "int32"),
            time=sort_column(times, NO_TIME, "int64"),
            type=sort_column(type_indices, 0, "int32"),
            value=sort_column(value, np.nan, "float64"),
            session=sort_column(None if session_indices is None else session_indices - 1, -1, "int32"),
            dwell=sort_column(dwell, np.nan, "float32"),
            passed=sort_column(passed, False, "bool"),
            order=orders[sort_order],
            weight=np.ones(event_count, np.float32),
            types=types,
            n_items=shape[1],
        )

    @classmethod
    def from_items(cls, items: np.ndarray, n_items: int, one_row_per_item: bool = False) -> "Events":
        """Return `items`, oldest first, as events with no type or time: in one row, or in `one_row_per_item`."""
        rows, n_rows = (np.arange(len(items)), len(items)) if one_row_per_item else (np.zeros(len(items)), 1)
        return cls.from_columns(rows, items, (n_rows, n_items), order=np.arange(-len(items), 0))

    @classmethod
    def concatenate(
        cls, chunks: Iterable["Events"], n_items: int, rows: np.ndarray | None = None
    ) -> "Events":
        """Concatenate the rows of `chunks`. If `rows` is given, return those rows of the result, in that order.

        Column buffers grow in place and are released one at a time, so the log is never in memory twice.
        """
        empty = cls.from_columns([], [], (0, n_items))
        index_by_type = {"": 0}
        buffers = {name: bytearray() for name in EVENT_COLUMNS}
        end_offsets = [empty.indptr]
        for chunk in chunks:
            type_mapping = np.array(
                [index_by_type.setdefault(name, len(index_by_type)) for name in chunk.types], np.int32
            )
            chunk = replace(chunk, type=type_mapping[chunk.type])
            end_offsets.append(chunk.indptr[1:] + len(buffers["passed"]))
            for name, buffer in buffers.items():
                buffer += getattr(chunk, name).data
        indptr = np.concatenate(end_offsets)
        indptr, indices = ragged.gather_rows(indptr, np.arange(len(indptr) - 1) if rows is None else rows)
        columns = {
            name: np.frombuffer(buffers.pop(name), getattr(empty, name).dtype)[indices]
            for name in EVENT_COLUMNS
        }
        types = Vocabulary.from_keys(index_by_type)
        columns["type"] = types.get_indices(index_by_type)[columns["type"]]
        return cls(indptr, types=tuple(types), n_items=n_items, **columns)

    @property
    def item_list_mask(self) -> np.ndarray:
        """A mask of the events created by `from_items`. They have no type or time, and no setting filters them."""
        return self.order < 0

    @property
    def rating_mask(self) -> np.ndarray:
        """A mask of the events whose value may be a rating. An impression's value is its position in the slate."""
        return ~np.isnan(self.value) & ~self.get_type_mask([IMPRESSION])

    def __len__(self) -> int:
        return len(self.item)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def row(self) -> np.ndarray:
        """The row index of each event."""
        return ragged.get_row_indices(self.indptr)

    @cached_property
    def last_time(self) -> int:
        """The time of the latest event, or NO_TIME when none has one."""
        return int(self.time.max(initial=NO_TIME))

    def get_type_mask(self, names: Sequence[str]) -> np.ndarray:
        """Return a mask of the events whose type is one of `names`."""
        return np.array([name in names for name in self.types])[self.type]

    def take_indices(self, indices: np.ndarray | slice, indptr: np.ndarray) -> "Events":
        """Return the events at `indices`, grouped into new rows by `indptr`."""
        columns = {name: getattr(self, name)[indices] for name in EVENT_COLUMNS}
        return Events(indptr, types=self.types, n_items=self.n_items, **columns)

    def filter_by_mask(self, mask: np.ndarray) -> "Events":
        """Return the events for which `mask` is true, in the same rows."""
        if np.count_nonzero(mask) == len(mask):
            return self
        indices = mask.nonzero()[0]
        return self.take_indices(indices, indices.searchsorted(self.indptr))

    def select_rows(self, rows: np.ndarray) -> "Events":
        """Return the given `rows`, in that order."""
        indptr, indices = ragged.gather_rows(self.indptr, rows)
        return self.take_indices(indices, indptr)

    def remap_items(self, new_indices: np.ndarray, n_items: int) -> "Events":
        """Map item i to `new_indices[i]`, and drop the events whose item maps to -1."""
        item = new_indices[self.item]
        return replace(self, item=item, n_items=n_items).filter_by_mask(item >= 0)

    def remap_rows(self, new_indices: np.ndarray, n_rows: int) -> "Events":
        """Map row r to `new_indices[r]`, which must be increasing."""
        return replace(self, indptr=ragged.compute_indptr(new_indices[self.row], n_rows))

    def append_events(self, later_events: "Events") -> "Events":
        """Append to each row the events in the same row of `later_events`."""
        types = Vocabulary.from_keys(self.types + later_events.types)
        operands = [
            replace(events, type=types.get_indices(events.types)[events.type])
            for events in (self, later_events)
        ]
        sort_order = np.argsort(np.concatenate((self.row, later_events.row)), kind="stable")
        columns: dict = {
            name: np.concatenate([getattr(events, name) for events in operands])[sort_order]
            for name in EVENT_COLUMNS
        }
        return replace(self, indptr=self.indptr + later_events.indptr, types=tuple(types), **columns)

    @cached_property
    def positive(self) -> "Events":
        """The events that are not `passed`."""
        return self.filter_by_mask(~self.passed)

    @cached_property
    def active_negative(self) -> np.ndarray:
        """A mask of the passed events, other than impressions, that no positive event of their pair follows.

        This defines the latest signal of a row and item. Events are ordered by `time`, then by `order`.
        """
        is_signal = ~self.get_type_mask((IMPRESSION,))
        mask = is_signal & self.passed
        if not mask.any():
            return mask
        pair_keys = self._get_pair_keys()
        indices = np.flatnonzero(is_signal & np.isin(pair_keys, pair_keys[mask]))
        pair_indices = np.unique(pair_keys[indices], return_inverse=True)[1]
        last_positive = np.full(len(indices), -1)
        np.maximum.at(last_positive, pair_indices, np.where(self.passed[indices], -1, indices))
        mask[indices] = indices > last_positive[pair_indices]
        return mask

    @cached_property
    def retracted(self) -> np.ndarray:
        """A mask of the positive events of each pair whose latest signal is negative."""
        if not self.active_negative.any():
            return self.active_negative
        pair_keys = self._get_pair_keys()
        return ~self.passed & np.isin(pair_keys, pair_keys[self.active_negative])

    def drop_retracted(self) -> "Events":
        """Return the events that a query is scored from: all but the `retracted` ones."""
        return self.filter_by_mask(~self.retracted) if self.passed.any() else self

    def has_pairs(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return a mask of the (row, item) pairs that have an event. An item of -1 has none."""
        return np.isin(rows.astype(np.int64) * self.n_items + items, self._get_pair_keys()) & (items >= 0)

    def _get_pair_keys(self) -> np.ndarray:
        return self.item if self.n_rows == 1 else self.row.astype(np.int64) * self.n_items + self.item

    @cached_property
    def distinct(self) -> "Events":
        """The latest positive event of each (row, item) pair, oldest first, with the pair's maximum weight."""
        if vars(self).get("_is_distinct"):
            return self
        events = self.positive
        pair_keys = events._get_pair_keys()
        sort_order = pair_keys.argsort(kind="stable")
        pair_starts = ragged.find_run_starts(pair_keys[sort_order])
        if len(pair_starts) == len(events):
            return _mark_distinct(events)
        latest_indices = sort_order[np.concatenate((pair_starts[1:], [len(sort_order)])) - 1]
        max_weights = np.zeros(len(events), np.float32)
        max_weights[latest_indices] = np.maximum.reduceat(events.weight[sort_order], pair_starts)
        latest_indices.sort()
        distinct = events.take_indices(latest_indices, latest_indices.searchsorted(events.indptr))
        distinct.weight[:] = max_weights[latest_indices]
        return _mark_distinct(distinct)

    @cached_property
    def recency_rank(self) -> np.ndarray:
        """The number of later events in each event's row: 0 for the latest."""
        return self.indptr[1:][self.row] - 1 - np.arange(len(self))

    def take_latest(self, count: int | None) -> "Events":
        """Return the last `count` events of each row, or all events if `count` is None."""
        if count is None or len(self) <= count:
            return self
        is_single_row = self.n_rows == 1
        latest_events = (
            self.take_indices(slice(len(self) - count, None), np.array([0, count]))
            if is_single_row
            else self.filter_by_mask(self.recency_rank < count)
        )
        return _mark_distinct(latest_events) if vars(self).get("_is_distinct") else latest_events

    @cached_property
    def matrix(self) -> csr_array:
        """The (rows, items) matrix of each pair's maximum weight. Repeated events do not add up."""
        events = self.distinct
        if self.n_rows == 1:
            sort_order = events.item.argsort()
            return sparse.build_csr(
                events.weight[sort_order], events.item[sort_order], events.indptr, self.n_items
            )
        matrix = sparse.build_csr(events.weight.copy(), events.item.copy(), events.indptr, self.n_items)
        matrix.sort_indices()
        return matrix


def _encode_strings(strings: Sequence[str] | None) -> tuple[tuple[str, ...], np.ndarray | None]:
    """Return the distinct `strings`, with "" first, and each string's index in them, or None if all are empty."""
    if strings is None or not any(strings):
        return ("",), None
    vocabulary = Vocabulary.from_keys(("", *set(strings)))
    return tuple(vocabulary), vocabulary.get_indices(strings)


def _mark_distinct(events: Events) -> Events:
    """Flag that no pair repeats in `events`, which saves `matrix` a sort. `replace` does not copy the flag."""
    vars(events)["_is_distinct"] = True
    return events


def _argsort_chronologically(rows: np.ndarray, times: np.ndarray | None, orders: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts by row, then time, then order."""
    return np.lexsort((orders, rows) if times is None else (orders, times, rows))
