"""Features of a slate's entries from the user's history, which ends before the slate is shown."""

from functools import cached_property

import numpy as np

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.slates import (
    Slates,
    attribute_events,
    extract_slates,
    mask_entries_with_outcome,
)
from graphrec.models.airbnb.search_ranker.settings import EventTypeMapping, SearchRankerSettings

FeatureColumns = dict[str, np.ndarray]  # one value per entry; NaN means missing


class SlateHistories:
    """One user history for each slate in `slates`."""

    def __init__(
        self, events: Events, slates: Slates, type_mapping: EventTypeMapping, settings: SearchRankerSettings
    ) -> None:
        self.events, self.slates, self.type_mapping, self.settings = events, slates, type_mapping, settings
        rows, items = np.concatenate((events.row, slates.row)), np.concatenate((events.item, slates.item))
        keys = rows.astype(np.int64) * events.n_items + items
        unique_keys, pair_indices = np.unique(keys, return_inverse=True)
        self._pair_count = len(unique_keys)
        self._event_pair_indices, self._entry_pair_indices = (
            pair_indices[: len(events)],
            pair_indices[len(events) :],
        )
        self.click_mask = ~events.passed

    def find_last_events(self, mask: np.ndarray) -> np.ndarray:
        """Return the index of each history's last event in `mask`, or -1."""
        return _find_last_indices(self.events.row, mask, len(self.slates))

    @cached_property
    def recent_mask(self) -> np.ndarray:
        """A mask of the events within `settings.span` of the end of their history."""
        events = self.events
        end_times = events.time[events.indptr[events.row + 1] - 1]
        return (events.time >= end_times - times.parse_duration(self.settings.span)) | events.item_list_mask

    @cached_property
    def skip_mask(self) -> np.ndarray:
        """A mask of impressions above a clicked entry and of passed events such as dislikes, except clicked items."""
        events = self.events
        past_slates, event_positions = extract_slates(events)
        last_clicked_entries = _find_last_indices(
            past_slates.row,
            mask_entries_with_outcome(
                attribute_events(events, event_positions), self.click_mask, len(event_positions)
            ),
            len(past_slates),
        )
        is_skipped = (
            events.passed & ~self.type_mapping.mask_rejections(events) & ~events.get_type_mask([IMPRESSION])
        )
        is_skipped[event_positions] |= np.arange(len(event_positions)) < last_clicked_entries[past_slates.row]
        return is_skipped & self._mask_items_without(self.click_mask)

    def get_event_masks(self) -> dict[str, np.ndarray]:
        """Return a mask for each of the Airbnb paper's sets of recent events."""
        events, type_mapping = self.events, self.type_mapping
        is_long_click = self.click_mask & (events.dwell > self.settings.long_click)
        masks = {
            "click": self.click_mask,
            "long_click": is_long_click,
            "skip": self.skip_mask,
            "wish": type_mapping.mask_wishes(events),
            "inquiry": type_mapping.mask_inquiries(events)
            & self._mask_items_without(type_mapping.mask_bookings(events)),
            "booking": type_mapping.mask_bookings(events),
            "last_click": np.isin(np.arange(len(events)), self.find_last_events(self.click_mask)),
            "last_long_click": np.isin(np.arange(len(events)), self.find_last_events(is_long_click)),
        }
        return {name: mask & self.recent_mask for name, mask in masks.items()}

    def compute_interaction_features(self) -> FeatureColumns:
        """Return features of the user's events on each entry's item, and of the history's last click."""
        events, slates = self.events, self.slates
        last_item_click = _find_last_indices(self._event_pair_indices, self.click_mask, self._pair_count)[
            self._entry_pair_indices
        ]
        last_click = self.find_last_events(self.click_mask)[slates.row]
        step_counts = np.zeros(len(events))
        clicks = np.flatnonzero(self.click_mask)
        step_counts[clicks[ragged.find_run_starts(self._event_pair_indices[clicks])]] = 1
        step_counts = np.cumsum(step_counts)
        type_codes = self.type_mapping.encode_types(events)
        return {
            "user_item_clicks": self._sum_by_entry(self.click_mask),
            "user_item_bookings": self._sum_by_entry(self.type_mapping.mask_bookings(events)),
            "user_item_rejections": self._sum_by_entry(self.type_mapping.mask_rejections(events)),
            "user_item_impressions": self._sum_by_entry(events.get_type_mask([IMPRESSION])),
            "user_item_skips": self._sum_by_entry(self.skip_mask),
            "user_item_dwell": self._sum_by_entry(np.nan_to_num(events.dwell)),
            # Negated, so that "never" ranks lowest: the trees treat a missing value as the minimum.
            "user_item_recency": _take_or_nan(step_counts, last_item_click)
            - _take_or_nan(step_counts, last_click),
            "user_item_seconds": -self._compute_seconds_since(last_item_click),
            "user_item_last_type": _take_or_nan(type_codes, last_item_click),
            "last_type": _take_or_nan(type_codes, last_click),
            "last_seconds": -self._compute_seconds_since(last_click),
            "clicks": np.bincount(events.row, self.click_mask, len(slates))[slates.row],
        }

    def compute_position_features(self) -> FeatureColumns:
        """Return each entry's position in its slate, and its offsets from the two most recently clicked entries."""
        slates = self.slates
        last_item_click = _find_last_indices(self._event_pair_indices, self.click_mask, self._pair_count)[
            self._entry_pair_indices
        ]
        features: FeatureColumns = {"position": slates.position}
        for name in ("below_last_click", "below_earlier_click"):
            latest_click = np.full(len(slates), -1)
            np.maximum.at(latest_click, slates.row, last_item_click)
            is_latest_click = (last_item_click >= 0) & (last_item_click == latest_click[slates.row])
            features[name] = (
                slates.position
                - _take_or_nan(slates.position, _find_last_indices(slates.row, is_latest_click, len(slates)))[
                    slates.row
                ]
            )
            last_item_click = np.where(is_latest_click, -1, last_item_click)
        is_seen = self._sum_by_entry(np.ones(len(self.events))) > 0
        return features | {"list_seen_before": compute_slate_means(slates, is_seen.astype(float))}

    def _mask_items_without(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the events whose item has no event in `mask` in the same history."""
        return np.bincount(self._event_pair_indices, mask, self._pair_count)[self._event_pair_indices] == 0

    def _sum_by_entry(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._event_pair_indices, values, self._pair_count)[self._entry_pair_indices]

    def _compute_seconds_since(self, positions: np.ndarray) -> np.ndarray:
        event_times, slate_times = (
            np.append(self.events.time, NO_TIME)[positions],
            self.slates.time[self.slates.row],
        )
        return np.where(
            (event_times == NO_TIME) | (slate_times == NO_TIME),
            np.nan,
            np.maximum(slate_times - event_times, 0) / 1000,
        )


def compute_row_means(rows: np.ndarray, values: np.ndarray, row_count: int) -> np.ndarray:
    """Return the mean of each row's non-NaN values, or NaN if it has none."""
    is_present = ~np.isnan(values)
    value_counts = np.bincount(rows[is_present], minlength=row_count)
    return np.bincount(rows[is_present], values[is_present], row_count) / np.where(
        value_counts > 0, value_counts, np.nan
    )


def compute_slate_means(slates: Slates, values: np.ndarray) -> np.ndarray:
    """Return, for each entry, the mean of `values` over its slate."""
    return compute_row_means(slates.row, values, len(slates))[slates.row]


def _find_last_indices(groups: np.ndarray, mask: np.ndarray, group_count: int) -> np.ndarray:
    last_indices = np.full(group_count, -1)
    np.maximum.at(last_indices, groups[mask], np.flatnonzero(mask))
    return last_indices


def _take_or_nan(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.append(values, np.nan)[positions]
