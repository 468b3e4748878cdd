"""Group the events of histories by item and by basket. A purchase is the presence of an item in one basket."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.baskets import get_basket_ranks
from graphrec.data.events import Events
from graphrec.data.splits.primitives import find_first_positions, mask_targets


@dataclass(frozen=True, eq=False)
class Purchases:
    """Purchases sorted by row, then item, then oldest first. Those of one (row, item) pair are contiguous."""

    events: Events
    event_ranks: np.ndarray  # per event: the number of later baskets in its row
    event_order: np.ndarray  # the permutation that sorts `events` as the purchases
    event_starts: np.ndarray  # per purchase: its first index in `event_order`
    positions: np.ndarray  # per purchase: the index in `events` of its latest event
    pair_starts: np.ndarray  # per pair: the index of its first purchase
    pair_sizes: np.ndarray  # per pair: its purchase count
    basket_counts: np.ndarray  # per row

    @classmethod
    def from_events(cls, events: Events, gap_ms: int) -> "Purchases":
        """Group `events`, which must all be positive."""
        event_ranks = get_basket_ranks(events, gap_ms)
        pair_keys = events.row * np.int64(events.n_items) + events.item
        event_order = pair_keys.argsort(kind="stable")
        pair_keys = pair_keys[event_order]
        event_starts = ragged.find_run_starts(pair_keys, event_ranks[event_order])
        positions = event_order[np.append(event_starts, len(events))[1:] - 1]
        pair_starts = ragged.find_run_starts(pair_keys[event_starts])
        basket_counts = np.zeros(events.n_rows, np.int64)
        nonempty_rows = np.flatnonzero(events.indptr[1:] > events.indptr[:-1])
        basket_counts[nonempty_rows] = event_ranks[events.indptr[nonempty_rows]] + 1
        pair_sizes = np.append(pair_starts, len(positions))[1:] - pair_starts
        return cls(
            events, event_ranks, event_order, event_starts, positions, pair_starts, pair_sizes, basket_counts
        )

    def get_latest_positions(self, skipped_count: int = 0) -> np.ndarray:
        """Return the event index of each pair's latest purchase, after skipping up to `skipped_count` later ones."""
        return self.positions[self.pair_starts + np.maximum(self.pair_sizes - 1 - skipped_count, 0)]

    def get_first_positions(self) -> np.ndarray:
        return self.positions[self.pair_starts]

    def sum_purchases(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, whose last axis has one element per purchase, by pair."""
        return np.add.reduceat(values, self.pair_starts, axis=-1)

    def sum_events(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, whose last axis has one element per event, by pair."""
        return np.add.reduceat(
            values.take(self.event_order, axis=-1), self.event_starts[self.pair_starts], axis=-1
        )


def compute_repeat_fraction(events: Events, gap_ms: int, target: Sequence[str] | None = None) -> float:
    """Return the fraction of the purchases after a user's first basket whose item was in an earlier basket.

    With `target`, return the fraction of the target events that follow an event on their item.
    """
    events = events.positive
    if target:
        is_target = mask_targets(events, target)
        is_first_target = is_target[find_first_positions(events, ~events.passed)]
        return float(1 - is_first_target.sum() / max(is_target.sum(), 1))
    if len(events) == len(events.distinct):
        return 0.0
    purchases = Purchases.from_events(events, gap_ms)
    positions = purchases.positions
    is_after_first = purchases.event_ranks[positions] < purchases.basket_counts[events.row[positions]] - 1
    return (len(positions) - len(purchases.pair_starts)) / max(int(is_after_first.sum()), 1)
