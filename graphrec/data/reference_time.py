"""The reference time of a log: the "now" from which training measures age and recency.

It is the time of the latest event that is not an outlier. An event is an outlier if it is dated in the future,
or if it is one of a few that follow a gap far longer than any in the second half of the log. Outliers are not
dropped: they count as having happened at the reference time.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, Self

import numpy as np

from graphrec.data import times
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME

HOUR_MILLISECONDS = 3_600_000
MAX_CLOCK_SKEW_MILLISECONDS = 24 * HOUR_MILLISECONDS  # covers a local time that was read as UTC
MAX_OUTLIER_COUNT = 100
MAX_OUTLIER_FRACTION = 0.05
GAP_MULTIPLIER = 4  # of the longest regular gap, which counts as at least one hour


class PartitionedLog(Protocol):
    """The part of `Dataset` that this module reads."""

    @property
    def events(self) -> Events: ...

    @property
    def reference_time(self) -> int: ...

    def sum_partitions[T](self, function: Callable[["PartitionedLog"], T]) -> T: ...

    def map_partitions[T](self, function: Callable[["PartitionedLog"], T]) -> list[T]: ...


class TransformableLog(PartitionedLog, Protocol):
    """The part of `Dataset` that `clamp_outlier_times` uses."""

    def with_events(self, events: Events) -> Self: ...

    def transform_events(self, transform: Callable[[Self], Self]) -> Self: ...


def get_max_outlier_count(event_count: int) -> int:
    """Return how many of `event_count` events are too few to represent the log."""
    return min(MAX_OUTLIER_COUNT, int(MAX_OUTLIER_FRACTION * event_count))


def find_reference_time(data: PartitionedLog) -> int:
    """Return the time of the latest event that is not an outlier, or NO_TIME if no event has a time."""
    last_time, max_valid_time = data.events.last_time, _get_max_valid_time()
    if last_time == NO_TIME:
        return NO_TIME
    # Fast path: more than MAX_OUTLIER_COUNT events lie within the shortest gap that could isolate outliers.
    tail_start = last_time - (GAP_MULTIPLIER - 1) * HOUR_MILLISECONDS
    tail_count = data.sum_partitions(lambda partition: np.count_nonzero(partition.events.time >= tail_start))
    if tail_count > MAX_OUTLIER_COUNT and last_time <= max_valid_time:
        return last_time
    hours, event_counts = _count_events_by_hour(data)
    last_hour = _find_last_regular_hour(hours, event_counts, max_valid_time // HOUR_MILLISECONDS)
    if last_hour == hours[-1]:
        return last_time
    cutoff = (last_hour + 1) * HOUR_MILLISECONDS

    def find_last_time_before_cutoff(partition: PartitionedLog) -> int:
        return int(partition.events.time.max(initial=NO_TIME, where=partition.events.time < cutoff))

    return max(data.map_partitions(find_last_time_before_cutoff))


def clamp_outlier_times[Log: TransformableLog](data: Log) -> Log:
    """Return `data` with every outlier dated at the reference time; `data` itself if it has none."""
    reference_time = data.reference_time
    if reference_time == data.events.last_time:
        return data

    def clamp_events(events: Events) -> Events:
        return replace(events, time=np.minimum(events.time, reference_time))

    return data.transform_events(lambda partition: partition.with_events(clamp_events(partition.events)))


def find_outlier_times(data: PartitionedLog) -> tuple[int, ...]:
    """Return the earliest MAX_OUTLIER_COUNT distinct times of the outliers. Any others are in the future."""
    reference_time = data.reference_time
    if reference_time == data.events.last_time:
        return ()
    outlier_times = data.map_partitions(
        lambda partition: partition.events.time[partition.events.time > reference_time]
    )
    return tuple(np.unique(np.concatenate(outlier_times))[:MAX_OUTLIER_COUNT].tolist())


def clamp_history_outliers(events: Events, reference_time: int, outlier_times: tuple[int, ...]) -> Events:
    """Date the outliers in query histories at a model's `reference_time`, and restore chronological order.

    An event is an outlier if it has one of the training log's `outlier_times`, or is in the future.
    """
    last_time = events.last_time
    if last_time <= reference_time or reference_time == NO_TIME:
        return events
    max_valid_time = _get_max_valid_time()
    if reference_time > max_valid_time:  # the whole training log is in the future
        max_valid_time = last_time
    if not outlier_times and last_time <= max_valid_time:
        return events
    is_outlier = events.time > max_valid_time
    if outlier_times:
        sorted_times = np.array(outlier_times)
        is_outlier |= sorted_times.take(sorted_times.searchsorted(events.time), mode="clip") == events.time
    if not is_outlier.any():
        return events
    clamped = replace(events, time=np.where(is_outlier, reference_time, events.time))
    return clamped.take_indices(np.lexsort((clamped.time, events.row)), events.indptr)


def _get_max_valid_time() -> int:
    return times.get_current_time() + MAX_CLOCK_SKEW_MILLISECONDS


def _count_events_by_hour(data: PartitionedLog) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hours since the epoch that have dated events, and the event count of each."""

    def count_partition(partition: PartitionedLog) -> tuple[np.ndarray, np.ndarray]:
        timestamps = partition.events.time
        return np.unique(timestamps[timestamps != NO_TIME] // HOUR_MILLISECONDS, return_counts=True)

    partition_hours, partition_counts = map(
        np.concatenate, zip(*data.map_partitions(count_partition), strict=True)
    )
    hours, indices = np.unique(partition_hours, return_inverse=True)
    return hours, np.bincount(indices, partition_counts).astype(np.int64)


def _find_last_regular_hour(hours: np.ndarray, event_counts: np.ndarray, max_valid_hour: int) -> int:
    is_valid = hours <= max_valid_hour
    # otherwise most of the log is future-dated, so keep it all
    if 2 * event_counts[is_valid].sum() > event_counts.sum():
        hours, event_counts = hours[is_valid], event_counts[is_valid]
    cumulative_counts = event_counts.cumsum()
    event_count = int(cumulative_counts[-1])
    median_index, tail_index = cumulative_counts.searchsorted(
        [event_count / 2, event_count - get_max_outlier_count(event_count)]
    )
    gaps = np.diff(hours)
    max_regular_gap = gaps[median_index:tail_index].max(initial=1)
    long_gap_indices = np.flatnonzero(gaps[tail_index:] > GAP_MULTIPLIER * max_regular_gap)
    return int(hours[tail_index + long_gap_indices[0]] if len(long_gap_indices) else hours[-1])
