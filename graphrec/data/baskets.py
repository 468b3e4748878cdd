"""The baskets of a history, in chronological order.

A basket is a logged session or, without a session id, a run of events with no gap longer than `gap_ms`. An event
with neither a session id nor a time is a basket by itself, and a request's list of items is one basket. Baskets are
ordered by their first event.
"""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME


def get_basket_ranks(events: Events, gap_ms: int) -> np.ndarray:
    """Return the number of later baskets in the row of each event: 0 for an event of the latest basket."""
    if not len(events):
        return np.zeros(0, np.int64)
    sort_order = ((events.row.astype(np.int64) << 32) + events.session).argsort(kind="stable")
    row, session, time = events.row[sort_order], events.session[sort_order], events.time[sort_order]
    follows_gap = (np.diff(time, prepend=time[:1]) > gap_ms) | (time == NO_TIME)
    is_listed = events.item_list_mask[sort_order]
    starts = ragged.find_run_starts(
        row, session, is_listed, np.cumsum(follows_gap & (session < 0) & ~is_listed)
    )
    is_first_event = np.zeros(len(events), bool)
    is_first_event[sort_order[starts]] = True
    basket_numbers = is_first_event.cumsum()
    basket_ranks = basket_numbers[events.indptr[1:][row[starts]] - 1] - basket_numbers[sort_order[starts]]
    ranks = np.empty(len(events), np.int64)
    ranks[sort_order] = basket_ranks.repeat(np.diff(starts, append=len(events)))
    return ranks


def get_basket_entries(events: Events, gap_ms: int) -> tuple[Events, np.ndarray]:
    """Return one positive event per basket and item, the one with the largest weight, and its basket's rank."""
    events = events.positive
    ranks = get_basket_ranks(events, gap_ms)
    entry_keys = (events.indptr[events.row] + ranks) * events.n_items + events.item
    sort_order = np.lexsort((-events.weight, entry_keys))
    is_kept = np.zeros(len(events), bool)
    is_kept[sort_order[ragged.find_run_starts(entry_keys[sort_order])]] = True
    return events.filter_by_mask(is_kept), ranks[is_kept]


def count_baskets(events: Events, gap_ms: int) -> csr_array:
    """Return the (rows, items) matrix of the number of baskets that hold each item, weighted by `events.weight`."""
    entries, _ = get_basket_entries(events, gap_ms)
    return sum_by_pair(entries, entries.weight)


def sum_by_pair(events: Events, values: np.ndarray) -> csr_array:
    """Return the (rows, items) matrix of the sums of `values`, which has one element per event."""
    matrix = csr_array(
        (values.astype(np.float32), events.item.copy(), events.indptr.astype(np.int32)),
        shape=(events.n_rows, events.n_items),
    )
    matrix.sum_duplicates()
    return matrix
