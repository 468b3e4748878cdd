"""Leave-k-out splits of sampled users, with which a model validates inside its own fit."""

import math

import numpy as np

from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.splits import primitives

MAX_USER_COUNT = 3000
MAX_EVENT_FRACTION = 0.05  # of all events, held out if `user_fraction` is None


def hold_out_last_event(
    events: Events, user_fraction: float | None, rng: np.random.Generator
) -> tuple[Events, np.ndarray]:
    """Hold out the last event of `user_fraction` of the users whose last item is new to them.

    Return the training events and a mask of the sampled users.
    """
    last_events = events.indptr[1:] - 1
    last_item_counts = np.bincount(
        events.row[events.item == events.item[last_events[events.row]]], minlength=len(last_events)
    )
    is_eligible = (np.diff(events.indptr) > 1) & (last_item_counts == 1)
    user_count = (
        min(MAX_EVENT_FRACTION * len(events), MAX_USER_COUNT)
        if user_fraction is None
        else user_fraction * int(np.count_nonzero(is_eligible))
    )
    is_sampled = np.zeros(events.n_rows, bool)
    is_sampled[primitives.sample_users(is_eligible, math.ceil(user_count), rng)] = True
    return events.filter_by_mask(~is_sampled[events.row] | (events.recency_rank > 0)), is_sampled


def hold_out_items(
    events: Events, *, max_user_count: int, max_item_count: int, rng: np.random.Generator
) -> tuple[Events, np.ndarray, np.ndarray]:
    """Hold out at most half of each sampled user's distinct `events`: the latest, or random ones without timestamps.

    Return the training events, the sampled users in ascending order, and their held-out items with shape
    (users, `max_item_count`), padded with -1.
    """
    history_lengths = np.diff(events.indptr)
    users = np.sort(primitives.sample_users(history_lengths > 1, max_user_count, rng))
    held_out_counts = np.zeros(len(history_lengths), int)
    held_out_counts[users] = np.minimum(history_lengths[users] // 2, max_item_count)
    ranks = events.recency_rank
    # A file without timestamps is often sorted by id, so its last rows would be a biased sample.
    if events.last_time == NO_TIME:
        ranks = ranks[primitives.shuffle_within_rows(events.row, rng)]
    is_held_out = ranks < held_out_counts[events.row]
    held_out_items = np.full((len(users), max_item_count), -1)
    user_indices = np.searchsorted(users, events.row[is_held_out])
    held_out_items[user_indices, ranks[is_held_out]] = events.item[is_held_out]
    return events.filter_by_mask(~is_held_out), users, held_out_items
