"""Low explicit ratings, which are no evidence that a user likes an item."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events

RATING_TYPES = ("rate", "rated", "rating", "review")
STEPS_PER_POINT = 2  # a rating scale has whole and half points
MAX_RATING = 100
MAX_OUTLIER_FRACTION = 0.01  # of the values, which may lie off the scale
# Untyped values may be quantities, prices or counts. They are ratings only if they meet these limits.
UNTYPED_MAXIMUM_RANGE = (4, 10)
MAX_UNTYPED_REPEAT_FRACTION = 0.05
# In a sparse log, even a low rating is needed as evidence of which items share users. In a dense one it is noise.
MIN_SPARSE_RATING_COUNT = 10_000
MAX_SPARSE_RATINGS_PER_ITEM = 20


@dataclass(frozen=True)
class LowRatingRule:
    """A rating is the value of an event of one of `types`. It is low if it is less than `threshold`."""

    threshold: float
    types: tuple[str, ...]
    is_lookup_only: bool = False  # whether training keeps low ratings as positive events

    def get_mask(self, events: Events) -> np.ndarray:
        """Return a mask of all events of the (row, item) pairs whose latest rating is low."""
        is_rating = _mask_ratings(events, self.types)
        is_low = is_rating & (events.value < self.threshold)
        if not is_low.any():
            return is_low
        pair_keys = events.row.astype(np.int64) * events.n_items + events.item
        rating_indices = np.flatnonzero(is_rating)[::-1]
        rated_pairs, latest_indices = np.unique(pair_keys[rating_indices], return_index=True)
        pair_indices = rated_pairs.searchsorted(pair_keys).clip(max=len(rated_pairs) - 1)
        return is_low[rating_indices[latest_indices]][pair_indices] & (rated_pairs[pair_indices] == pair_keys)

    def mark_passed(self, events: Events) -> Events:
        """Return `events` with those in `get_mask` marked as passed. They keep their values, for rating prediction."""
        mask = self.get_mask(events) & ~events.passed
        return replace(events, passed=events.passed | mask) if mask.any() else events


def find_low_rating_rule(
    data: Dataset, threshold: float | Literal["auto"] | None = "auto"
) -> LowRatingRule | None:
    """Return the rule for `data`, or None if `threshold` is None or `data` has no ratings.

    With "auto", a rating is low if it is less than half of the scale's maximum. With a number, every value is a
    rating, unless some events have one of RATING_TYPES.
    """
    if threshold is None:
        return None
    value_types = sorted(find_value_types(data))
    rating_types = tuple(name for name in value_types if name.casefold() in RATING_TYPES)
    if threshold != "auto":
        return LowRatingRule(threshold, rating_types or tuple(value_types)) if value_types else None
    if rating_types:
        maximum = _find_scale_maximum(_count_scale_steps(data, rating_types))
    else:
        rating_types, maximum = ("",), _find_untyped_maximum(data) if "" in value_types else 0
    return LowRatingRule(maximum / 2, rating_types, _is_sparse(data, rating_types)) if maximum else None


def find_value_types(data: Dataset) -> set[str]:
    """Return the types of the events that have a value, other than impressions."""

    def get_partition_types(partition: Dataset) -> set[str]:
        events = partition.events
        return {events.types[index] for index in np.flatnonzero(np.bincount(events.type[events.rating_mask]))}

    return set().union(*data.map_partitions(get_partition_types))


def _is_sparse(data: Dataset, types: tuple[str, ...]) -> bool:
    def count_item_ratings(partition: Dataset) -> np.ndarray:
        events = partition.events
        return np.bincount(events.item[_mask_ratings(events, types)], minlength=events.n_items)

    counts = data.sum_partitions(count_item_ratings)
    return bool(
        MIN_SPARSE_RATING_COUNT <= counts.sum() < MAX_SPARSE_RATINGS_PER_ITEM * np.count_nonzero(counts)
    )


def _mask_ratings(events: Events, types: tuple[str, ...]) -> np.ndarray:
    return events.get_type_mask(types) & ~np.isnan(events.value)


def _find_untyped_maximum(data: Dataset) -> float:
    """Return the maximum of the scale of the untyped values, or 0 if they are not ratings."""
    step_counts = _count_scale_steps(data, ("",))
    maximum = _find_scale_maximum(step_counts)
    if not UNTYPED_MAXIMUM_RANGE[0] <= maximum <= UNTYPED_MAXIMUM_RANGE[1]:
        return 0
    is_low = np.arange(len(step_counts)) < STEPS_PER_POINT * maximum / 2
    rating_count = step_counts.sum()
    # Most quantities and counts are small, while most ratings are favorable.
    if 2 * step_counts[is_low].sum() >= rating_count:
        return 0
    if data.sum_partitions(_count_repeated_values) > MAX_UNTYPED_REPEAT_FRACTION * rating_count:
        return 0
    return maximum


def _count_repeated_values(partition: Dataset) -> int:
    """Return the number of untyped events with a value that repeat an earlier one's user and item."""
    events = partition.events
    mask = _mask_ratings(events, ("",))
    pair_keys = np.sort(events.row[mask].astype(np.int64) * events.n_items + events.item[mask])
    return int(np.count_nonzero(np.diff(pair_keys) == 0))


def _count_scale_steps(data: Dataset, types: tuple[str, ...]) -> np.ndarray:
    """Return the number of values at each step from 0 to MAX_RATING, followed by the number of all other values."""
    step_count = STEPS_PER_POINT * MAX_RATING + 1

    def count_partition(partition: Dataset) -> np.ndarray:
        events = partition.events
        steps = STEPS_PER_POINT * events.value[_mask_ratings(events, types)]
        is_on_scale = (steps >= 0) & (steps < step_count) & (steps == steps.round())
        return np.bincount(np.where(is_on_scale, steps, step_count).astype(int), minlength=step_count + 1)

    return data.sum_partitions(count_partition)


def _find_scale_maximum(step_counts: np.ndarray) -> float:
    """Return the highest rating that is not an outlier, or 0 if too many values lie off the scale."""
    step = int(step_counts.cumsum().searchsorted((1 - MAX_OUTLIER_FRACTION) * step_counts.sum()))
    return step / STEPS_PER_POINT if step < len(step_counts) - 1 else 0
