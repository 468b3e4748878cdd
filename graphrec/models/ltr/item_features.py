"""Ranker features: item statistics, their differences from the history's means, and history statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.history_order import HistoryOrder
from graphrec.models.base import Queries

HALF_LIFE_FRACTIONS = (0.003, 0.015, 0.07)  # as fractions of the number of user-item pairs, not durations
MAX_NUMERIC_COLUMN_COUNT = 3
MILLISECONDS_PER_DAY = 86_400_000
# Item features that are not compared with their mean over the history. All others are, catalog fields included.
# Saved rankers depend on this set: adding or removing a released feature shifts feature indices.
UNCOMPARED_FEATURES = frozenset(
    {"last_item_rate", "time_since_last_event", "repeat_rate", "passed_rate", "conversion_rate"}
    | {
        "short_decayed_popularity",
        "decayed_popularity",
        "long_decayed_popularity",
        "short_trend",
        "trend",
        "long_trend",
    }
)
HISTORY_FEATURE_NAMES = ("history_length", "days_inactive", "has_new_events")


@dataclass(frozen=True, eq=False)
class ItemFeatures:
    """Per-item statistics, normalized by the size of the log so that they are comparable across time cuts."""

    names: list[str]
    matrix: np.ndarray  # shape (features, items)
    end_time: int

    @classmethod
    def from_dataset(
        cls, data: Dataset, order: HistoryOrder, names: list[str] | None = None
    ) -> "ItemFeatures":
        """Compute every feature that `data` supports, or those in `names`, with 0 for an unsupported one."""
        features = (
            {}
            if names == []
            else {
                **_compute_interaction_features(data, order),
                **_compute_outcome_features(data),
                **_compute_catalog_features(data),
            }
        )
        names = list(features) if names is None else names
        matrix = np.zeros((len(names), len(data.items)), np.float32)
        for row, name in zip(matrix, names, strict=True):
            row[:] = features.get(name, 0)
        return cls(names, matrix, data.events.last_time)

    @cached_property
    def compared_indices(self) -> list[int]:
        return [row for row, name in enumerate(self.names) if name not in UNCOMPARED_FEATURES]

    def get_feature_names(self) -> list[str]:
        compared_names = [self.names[row] for row in self.compared_indices]
        difference_names = [
            f"{name}_vs_{baseline}" for baseline in ("history", "recent") for name in compared_names
        ]
        return [*self.names, *difference_names, *HISTORY_FEATURE_NAMES]

    def compute_features(self, queries: Queries, items: np.ndarray, has_new_events: np.ndarray) -> np.ndarray:
        """Return shape (features, queries, candidates), in the order of `get_feature_names`."""
        events, query_count = queries.events.distinct, len(queries)
        candidate_features = self.matrix.take(items, axis=1)
        history_item_features = self.matrix.take(events.item, axis=1)[self.compared_indices]
        history_lengths = np.diff(events.indptr)
        nonempty_rows = np.flatnonzero(history_lengths)
        feature_blocks = [candidate_features]
        for weights in (np.ones(len(events)), 1 / (events.recency_rank + 1.0) ** 1.5):
            means = np.zeros((len(history_item_features), query_count), np.float32)
            starts = events.indptr[nonempty_rows]
            means[:, nonempty_rows] = np.add.reduceat(
                history_item_features * weights, starts, axis=1
            ) / np.add.reduceat(weights, starts)
            feature_blocks.append(candidate_features[self.compared_indices] - means[:, :, None])
        last_event_times = np.full(query_count, self.end_time)
        last_event_times[nonempty_rows] = events.time[events.indptr[nonempty_rows + 1] - 1]
        days_inactive = (
            np.where(last_event_times == NO_TIME, 0, np.maximum(self.end_time - last_event_times, 0))
            / MILLISECONDS_PER_DAY
        )
        history_features = np.array([history_lengths, days_inactive, has_new_events], np.float32)
        return np.concatenate(
            (*feature_blocks, np.repeat(history_features[:, :, None], items.shape[1], axis=2))
        )


def _compute_smoothed_means(events: Events, values: np.ndarray) -> np.ndarray:
    """Return each item's mean of the per-event `values`, shrunk toward the global mean."""
    totals = np.bincount(events.item, values, events.n_items) + 2 * values.mean()
    return totals / (np.bincount(events.item, minlength=events.n_items) + 2)


def compute_log_popularity(items: np.ndarray, weights: np.ndarray, item_count: int) -> np.ndarray:
    """Return log(sum of an item's `weights` / mean sum) for each item."""
    counts = np.bincount(items, weights, item_count) + 0.2
    return np.log(counts / counts.mean())


def _compute_interaction_features(data: Dataset, order: HistoryOrder) -> dict[str, np.ndarray]:
    """Return features of each item's user count, its users' activity, and the timing of their interactions."""
    events = data.events.distinct
    history_lengths, popularity = (
        np.diff(events.indptr)[events.row],
        compute_log_popularity(events.item, events.weight, events.n_items),
    )
    features = {
        "popularity": popularity,
        "mean_user_activity": _compute_smoothed_means(events, np.log(history_lengths)),
    }
    if order != "unordered":
        features["mean_history_position"] = _compute_smoothed_means(
            events, 1 - (events.recency_rank + 0.5) / history_lengths
        )
        features["last_item_rate"] = _compute_smoothed_means(events, events.recency_rank == 0)
    if order == "times":
        later_pair_fractions = times.compute_fraction_later(data.get_pair_timestamps(), events.time)
        max_ages, min_ages = np.zeros(events.n_items), np.ones(events.n_items)
        np.maximum.at(max_ages, events.item, later_pair_fractions)
        np.minimum.at(min_ages, events.item, later_pair_fractions)
        short_popularity, medium_popularity, long_popularity = (
            compute_log_popularity(events.item, np.exp2(-later_pair_fractions / half_life), events.n_items)
            for half_life in HALF_LIFE_FRACTIONS
        )
        features |= {
            "item_age": max_ages,
            "time_since_last_event": min_ages,
            "short_decayed_popularity": short_popularity,
            "decayed_popularity": medium_popularity,
            "long_decayed_popularity": long_popularity,
        }
        features |= {
            "short_trend": short_popularity - long_popularity,
            "trend": medium_popularity - popularity,
            "long_trend": long_popularity - popularity,
        }
    return features


def _compute_outcome_features(data: Dataset) -> dict[str, np.ndarray]:
    """Return features of each item's event outcomes: repeats, values and passed events.

    `conversion_rate` is the fraction of positive events whose type is not the log's most frequent one.
    """
    events, positive = data.events, data.events.positive
    features = {}
    if len(positive) > len(events.distinct):
        features["repeat_rate"] = (np.bincount(positive.item, minlength=events.n_items) + 2) / (
            data.item_degrees + 2
        )
    if len(rated := events.filter_by_mask(events.rating_mask)):
        features["mean_value"] = _compute_smoothed_means(rated, np.arcsinh(rated.value))
    if len(positive) < len(events):
        features["passed_rate"] = _compute_smoothed_means(events, events.passed)
    if (is_minority_type := positive.type != np.bincount(positive.type).argmax()).any():
        features["conversion_rate"] = _compute_smoothed_means(positive, is_minority_type)
    return features


def _compute_catalog_features(data: Dataset) -> dict[str, np.ndarray]:
    """Return each item's quantile in the alphabetically first `MAX_NUMERIC_COLUMN_COUNT` numeric columns."""
    features = {}
    for name, column in list(data.item_numeric_columns.items())[:MAX_NUMERIC_COLUMN_COUNT]:
        sorted_values = np.sort(column[~np.isnan(column)])
        quantiles = np.searchsorted(sorted_values, column) / max(len(sorted_values), 1)
        features[f"item.{name}"] = np.where(np.isnan(column), 0.5, quantiles)
    return features
