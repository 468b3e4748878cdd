"""The operations that the splits share. Each function that takes `rng` draws from it exactly once."""

from collections.abc import Sequence

import numpy as np

from graphrec.data.event_types import is_undo_type
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION


def truncate_and_mask_before(events: Events, start: int, end: int | None) -> tuple[Events, np.ndarray]:
    """Return the events before time `end`, or all if it is None, and a mask of those before time `start`."""
    truncated = events if end is None else events.filter_by_mask(events.time < end)
    return truncated, truncated.time < start


def compute_pair_keys(events: Events) -> np.ndarray:
    """Return one integer per event that identifies its (row, item) pair."""
    return events.row.astype(np.int64) * events.n_items + events.item


def mask_targets(events: Events, target: Sequence[str] | None) -> np.ndarray:
    """Return a mask of the positive events of the `target` types, or of all types if there is no target."""
    return ~events.passed & events.get_type_mask(target) if target else ~events.passed


def mask_bans(events: Events) -> np.ndarray:
    """Return a mask of the events that exclude their item even where repeats are allowed.

    A later positive event lifts a ban. An undo, such as a cart removal, retracts interest without a ban.
    """
    return events.active_negative & ~events.get_type_mask(list(filter(is_undo_type, events.types)))


def mask_interactions(events: Events, target: Sequence[str] | None = None) -> np.ndarray:
    """Return a mask of the events whose items are, by default, not recommended again.

    Those are all but impressions or, with a `target`, the target events and the bans.
    """
    if target:
        return mask_targets(events, target) | mask_bans(events)
    return ~events.get_type_mask((IMPRESSION,))


def find_first_positions(events: Events, mask: np.ndarray) -> np.ndarray:
    """Return the position of each (row, item) pair's first event among the events in `mask`."""
    positions = np.flatnonzero(mask)
    return positions[np.unique(compute_pair_keys(events)[positions], return_index=True)[1]]


def shuffle_within_rows(row: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a permutation that shuffles the entries of each row. `row` has each entry's row index, ascending."""
    return np.lexsort((rng.random(len(row)), row))


def sample_users(is_eligible: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `max_count` of the eligible users, in random order."""
    return rng.permutation(np.flatnonzero(is_eligible))[:max_count]
