"""Splits that hold out one basket per user. Baskets consist of target events; other events are only history."""

from collections.abc import Sequence

import numpy as np

from graphrec.data.baskets import get_basket_ranks
from graphrec.data.events import Events
from graphrec.data.splits import primitives


def split_first_basket(
    events: Events, start: int, end: int | None, target: Sequence[str] | None, gap_ms: int
) -> tuple[Events, Events]:
    """Return the events before time `start`, and each row's first basket that begins between `start` and `end`."""
    events, is_train = primitives.truncate_and_mask_before(events, start, end)
    ranks = _get_target_basket_ranks(events, target, gap_ms)
    # The baskets that began before `start` have the highest ranks, so the next one is just below their lowest.
    test_ranks = np.zeros(events.n_rows, np.int64)
    np.maximum.at(test_ranks, events.row, ranks + 1)
    is_begun = is_train & (ranks >= 0)
    np.minimum.at(test_ranks, events.row[is_begun], ranks[is_begun])
    is_test = (ranks == test_ranks[events.row] - 1) & (ranks >= 0)
    return events.filter_by_mask(is_train), events.filter_by_mask(is_test)


def split_last_basket(events: Events, target: Sequence[str] | None, gap_ms: int) -> tuple[Events, Events]:
    """Return the events before each row's last basket, and that basket. A row with one basket is not split."""
    ranks = _get_target_basket_ranks(events, target, gap_ms)
    has_earlier_basket = np.bincount(events.row[ranks > 0], minlength=events.n_rows) > 0
    is_test = (ranks == 0) & has_earlier_basket[events.row]
    end_offsets = events.indptr[1:].copy()
    np.minimum.at(end_offsets, events.row[is_test], np.flatnonzero(is_test))
    is_train = np.arange(len(events)) < end_offsets[events.row]
    return events.filter_by_mask(is_train), events.filter_by_mask(is_test)


def _get_target_basket_ranks(events: Events, target: Sequence[str] | None, gap_ms: int) -> np.ndarray:
    """Return the rank of each target event's basket, and -1 for other events."""
    is_target = primitives.mask_targets(events, target)
    ranks = np.full(len(events), -1)
    ranks[is_target] = get_basket_ranks(events.filter_by_mask(is_target), gap_ms)
    return ranks
