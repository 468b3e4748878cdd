"""Labeled training slates: the logged ones, or synthetic ones if the log has no impressions."""

from dataclasses import dataclass

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.slates import (
    Slates,
    attribute_events,
    extract_slates,
    get_start_positions,
    mask_entries_with_outcome,
)
from graphrec.models.airbnb.search_ranker.settings import EventTypeMapping, RelevanceLabels

MIN_SLATE_COUNT = 20  # With fewer slates that have an outcome, the log is treated as having no impressions.
MAX_ENTRY_COUNT = 2_000_000  # the latest slates are kept, up to this many entries
# Negatives per synthetic slate: sampled by popularity, from the item's market, and from the user's history.
POPULAR_NEGATIVE_COUNT = 6
MARKET_NEGATIVE_COUNT = 6
HISTORY_NEGATIVE_COUNT = 2


@dataclass(frozen=True, eq=False)
class LabeledSlates:
    """Slates, oldest first. A slate's features may use only its user's events before its start position."""

    slates: Slates
    labels: np.ndarray  # per entry
    start_positions: np.ndarray  # per slate, as an index into the events
    is_logged: bool  # False for synthetic slates, whose entry positions are meaningless


def get_ordering_keys(events: Events) -> np.ndarray:
    """Return keys that order events across users: timestamps, or the load order if there are none."""
    return events.order if events.last_time == NO_TIME else events.time


def build_labeled_slates(
    events: Events,
    type_mapping: EventTypeMapping,
    relevance: RelevanceLabels,
    slate_fraction: float,
    markets: np.ndarray,
    seed: int,
) -> LabeledSlates:
    """Return the latest `slate_fraction` of the slates whose labels are not all equal."""
    slates, event_positions = extract_slates(events)
    labels = _assign_labels(
        events, attribute_events(events, event_positions), len(event_positions), type_mapping, relevance
    )
    informative_slates = np.flatnonzero(slates.reduce_any(labels != labels[slates.indptr[slates.row]]))
    if len(informative_slates) < MIN_SLATE_COUNT:
        return _synthesize_slates(
            events, type_mapping, relevance, slate_fraction, markets, np.random.default_rng(seed)
        )
    start_positions = get_start_positions(slates, event_positions)[informative_slates]
    selected = _select_latest_slates(
        get_ordering_keys(events)[start_positions], np.diff(slates.indptr)[informative_slates], slate_fraction
    )
    entries = ragged.gather_rows(slates.indptr, informative_slates[selected])[1]
    return LabeledSlates(
        slates.select_rows(informative_slates[selected]),
        labels[entries],
        start_positions[selected],
        is_logged=True,
    )


def _assign_labels(
    events: Events,
    attributed_entries: np.ndarray,
    entry_count: int,
    type_mapping: EventTypeMapping,
    relevance: RelevanceLabels,
) -> np.ndarray:
    """Label each entry with the furthest funnel stage among its attributed events."""
    labels = np.zeros(entry_count, np.float32)
    for outcome_mask, label in (
        (~events.passed, relevance.clicked),
        (type_mapping.mask_inquiries(events), relevance.inquired),
        (type_mapping.mask_rejections(events), relevance.rejected),
        (type_mapping.mask_bookings(events), relevance.booked),
    ):
        labels[mask_entries_with_outcome(attributed_entries, outcome_mask, entry_count)] = label
    return labels


def _select_latest_slates(
    timestamps: np.ndarray, slate_sizes: np.ndarray, slate_fraction: float
) -> np.ndarray:
    """Return the indices of the latest `slate_fraction` of the slates, oldest first."""
    newest_first = np.argsort(timestamps, kind="stable")[::-1][
        : int(np.ceil(slate_fraction * len(timestamps)))
    ]
    return newest_first[np.cumsum(slate_sizes[newest_first]) <= MAX_ENTRY_COUNT][::-1]


def _synthesize_slates(
    events: Events,
    type_mapping: EventTypeMapping,
    relevance: RelevanceLabels,
    slate_fraction: float,
    markets: np.ndarray,
    rng: np.random.Generator,
) -> LabeledSlates:
    """Build one slate per transition to a different item: that item followed by sampled negatives."""
    event_positions = np.flatnonzero(~events.passed)
    row, item = events.row[event_positions], events.item[event_positions]
    run_starts = ragged.find_run_starts(row, item)
    attributed_entries = np.full(len(events), -1)
    attributed_entries[event_positions] = ragged.get_row_indices(np.append(run_starts, len(event_positions)))
    run_labels = _assign_labels(events, attributed_entries, len(run_starts), type_mapping, relevance)
    history_starts = np.searchsorted(row, row[run_starts])
    transitions = np.flatnonzero(run_starts > history_starts)
    slate_sizes = np.full(
        len(transitions), 1 + POPULAR_NEGATIVE_COUNT + MARKET_NEGATIVE_COUNT + HISTORY_NEGATIVE_COUNT
    )
    transitions = transitions[
        _select_latest_slates(
            get_ordering_keys(events)[event_positions[run_starts[transitions]]], slate_sizes, slate_fraction
        )
    ]
    target_positions, history_starts = run_starts[transitions, None], history_starts[transitions, None]

    items_by_market = np.argsort(markets, kind="stable")
    market_bounds = ragged.compute_indptr(markets, 0)[markets[item[target_positions]] + np.arange(2)]
    negatives = (
        item[rng.integers(max(len(item), 1), size=(len(target_positions), POPULAR_NEGATIVE_COUNT))],
        items_by_market[
            rng.integers(
                market_bounds[:, :1], market_bounds[:, 1:], (len(target_positions), MARKET_NEGATIVE_COUNT)
            )
        ],
        item[rng.integers(history_starts, target_positions, (len(target_positions), HISTORY_NEGATIVE_COUNT))],
    )
    items = np.hstack((item[target_positions], *negatives))
    entry_mask = items != item[target_positions]
    entry_mask[:, 0] = True
    rows, columns = np.nonzero(entry_mask)
    slates = Slates(
        ragged.compute_indptr(rows, len(target_positions)),
        items[entry_mask],
        np.full(len(target_positions), NO_TIME),
    )
    return LabeledSlates(
        slates,
        np.where(columns == 0, run_labels[transitions][rows], 0),
        event_positions[target_positions[:, 0]],
        is_logged=False,
    )
