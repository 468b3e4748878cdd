"""Groups of items that occur together in a log: baskets for complements, and contexts for substitutes."""

import re
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix
from graphrec.data.dataset import Dataset
from graphrec.data.event_types import AUTO_BOOKING_TYPES, BOUGHT_TYPES
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.sessions import split_sessions
from graphrec.models.relations.sparse_rows import scale_rows
from graphrec.models.settings import EventSettings

# Longer rows are split into segments, so that the number of pairs grows linearly with the log.
MAX_BASKET_SIZE = 64
MAX_HISTORY_SEGMENT_SIZE = 32
MAX_SEQUENCE_SEGMENT_SIZE = 3

BASKET_SIZE_EXPONENT = 0.75  # a basket's weight is its size to the negative of this power
BASKET_HALF_LIFE = 0.25  # as a fraction of all events
MIN_RECENCY_WEIGHT = 0.25
HISTORY_WEIGHT = 0.2  # of two items that one user bought at any time, relative to two items of one basket
HISTORY_CONTEXT_WEIGHT = 0.5

# The weight of contexts against content, by the best evidence that two items are compared with each other.
VIEW_EVIDENCE_WEIGHT, SESSION_EVIDENCE_WEIGHT, HISTORY_EVIDENCE_WEIGHT = 0.8, 0.15, 0.03

_PURCHASE_WORDS = frozenset(
    (*AUTO_BOOKING_TYPES, *BOUGHT_TYPES, "ordered", "checkout", "sale", "cart", "addtocart", "basket")
)
_VIEW_WORDS = frozenset(("view", "viewed", "open", "opened"))
_BROWSING_WORDS = _VIEW_WORDS | {"click", "clicked", "pv", "pageview", "visit"}


class Baskets(NamedTuple):
    items: csr_array  # (baskets, items), binary, with at least two entries per row
    weights: np.ndarray  # one per basket


class Contexts(NamedTuple):
    items: csr_array  # (contexts, items), weighted
    evidence_weight: float


def compute_ages(events: Events, timestamps: np.ndarray) -> np.ndarray:
    """Return the fraction of `events` that is later than each of `timestamps`. It is 0 in a log without times."""
    return times.compute_fraction_later(np.sort(events.time), timestamps) if len(events) else np.zeros(0)


def count_recent_events(events: Events, half_life: float) -> np.ndarray:
    """Return each item's event count, in which a weight halves after the fraction `half_life` of all `events`."""
    return np.bincount(events.item, np.exp2(-compute_ages(events, events.time) / half_life), events.n_items)


def split_purchases(events: Events, settings: EventSettings) -> tuple[Events, Events]:
    """Return the purchases among the positive `events`, and the events that show which items users compare.

    A purchase has a target, purchase or cart type. If no user has purchased two items, all events are purchases.
    The second result omits the purchases unless they are most of the log.
    """
    events = events.drop_retracted().positive
    purchase_types = [
        name for name in events.types if name in (settings.target or ()) or _is_purchase_type(name)
    ]
    mask = events.get_type_mask(purchase_types)
    purchases = events.filter_by_mask(mask)
    if np.diff(purchases.distinct.indptr).max(initial=0) < 2:
        return events, events
    return purchases, events.filter_by_mask(~mask) if 2 * mask.sum() < len(mask) else events


def _get_words(type_name: str) -> set[str]:
    return set(re.findall("[a-z]+", type_name))


def _is_purchase_type(name: str) -> bool:
    words = _get_words(name)
    return bool(words & _PURCHASE_WORDS) and not words & _VIEW_WORDS


def build_baskets(purchases: Events, settings: EventSettings) -> Baskets:
    """Return the sessions of `purchases` and, at HISTORY_WEIGHT, their users' histories.

    A small or recent basket has a higher weight. Histories supply the pairs where most sessions have one item.
    """
    sessions = split_sessions(purchases, times.parse_duration(settings.gap))[0].distinct
    matrices, weights = [], []
    for events, max_size, weight in (
        (sessions, MAX_BASKET_SIZE, 1.0),
        (purchases.distinct, MAX_HISTORY_SEGMENT_SIZE, HISTORY_WEIGHT),
    ):
        matrix, last_indices = _split_rows(events, _find_segment_starts(events, max_size))
        decay = np.exp2(-compute_ages(purchases, events.time[last_indices]) / BASKET_HALF_LIFE)
        matrices.append(matrix)
        weights.append(
            weight * (MIN_RECENCY_WEIGHT + decay) * np.diff(matrix.indptr) ** -BASKET_SIZE_EXPONENT
        )
    items, basket_weights = vstack(matrices, "csr"), np.concatenate(weights)
    sizes = np.diff(items.indptr)
    if len(sizes):
        # The counts are then on the scale of their sampling variance, which the priors assume.
        pair_weights = basket_weights * sizes * (sizes - 1)
        basket_weights *= pair_weights.sum() / (pair_weights @ basket_weights)
    return Baskets(items, basket_weights.astype(np.float32))


def build_contexts(data: Dataset, events: Events, settings: EventSettings) -> Contexts:
    """Return short runs of the sessions of `events`, segments of histories, and links between items.

    Events with one timestamp have no order, so a run does not end between them.
    """
    sessions = split_sessions(events, times.parse_duration(settings.gap))[0].distinct
    histories = data.events.distinct
    is_simultaneous = (np.diff(sessions.time, prepend=NO_TIME) == 0) & (sessions.time != NO_TIME)
    run_starts = _find_segment_starts(sessions, MAX_SEQUENCE_SEGMENT_SIZE) & ~is_simultaneous
    runs = _split_rows(sessions, run_starts | _find_segment_starts(sessions, MAX_BASKET_SIZE))[0]
    history_segments = _split_rows(histories, _find_segment_starts(histories, MAX_HISTORY_SEGMENT_SIZE))[0]
    item_links = _get_item_links(data)
    blocks = [
        scale_rows(matrix, np.sqrt(weight / np.diff(matrix.indptr)))
        for matrix, weight in (
            (runs, 1.0),
            (history_segments, HISTORY_CONTEXT_WEIGHT),
            (item_links, 1.0),
        )
    ]
    return Contexts(vstack(blocks, "csr"), _get_evidence_weight(events, item_links.shape[0]))


def _get_evidence_weight(events: Events, link_count: int) -> float:
    """Return the weight of views if views and links are most of the evidence, else that of sessions or histories."""
    has_sessions = events.last_time != NO_TIME or bool((events.session >= 0).any())
    view_types = [name for name in events.types if _get_words(name) & _BROWSING_WORDS]
    view_count = np.count_nonzero(events.get_type_mask(view_types)) if has_sessions else 0
    if 2 * (view_count + link_count) > len(events) + link_count:
        return VIEW_EVIDENCE_WEIGHT
    return SESSION_EVIDENCE_WEIGHT if has_sessions else HISTORY_EVIDENCE_WEIGHT


def _get_item_links(data: Dataset) -> csr_array:
    """Return a binary row with the two items of each link between items."""
    links, item_count = data.links, len(data.items)
    mask = (np.maximum(links.source, links.target) < item_count) & (links.source != links.target)
    items = np.column_stack((links.source[mask], links.target[mask])).ravel()
    return ragged.build_incidence_matrix(np.arange(len(items)) // 2, items, (len(items) // 2, item_count))


def _find_segment_starts(events: Events, max_size: int) -> np.ndarray:
    """Return a mask of the events that start a segment. A row is split evenly into segments of `max_size` or less."""
    row_lengths = np.diff(events.indptr)[events.row]
    segment_counts = -(-row_lengths // max_size)
    return ragged.get_positions_in_row(events.indptr) * segment_counts % row_lengths < segment_counts


def _split_rows(events: Events, start_mask: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Return a binary row per segment of at least two `events`, and the index of each segment's last event."""
    indptr = np.append(np.flatnonzero(start_mask), len(events))
    matrix = csr_array((events.weight, events.item, indptr), shape=(len(indptr) - 1, events.n_items))
    rows = np.flatnonzero(np.diff(indptr) > 1)
    return binarize_matrix(matrix[rows]), indptr[rows + 1] - 1
