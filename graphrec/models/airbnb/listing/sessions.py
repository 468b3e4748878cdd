"""Converts click sessions to sentences, with each session's booked and skipped items."""

import numpy as np

from graphrec.data import times
from graphrec.data.events import Events
from graphrec.data.sessions import split_sessions
from graphrec.kernels.skipgram.sampling import Sentences
from graphrec.models.airbnb.corpus import ExtraTokens, OversampledCorpus, compute_repeat_counts
from graphrec.models.airbnb.role_detection import InsufficientDataError
from graphrec.models.airbnb.settings import ListingSettings
from graphrec.models.embedding.basket_corpus import collapse_repeats

SKIPPED_SAMPLE_COUNT = 4


def build_session_corpus(
    events: Events, booking_types: list[str], settings: ListingSettings, seed: int
) -> tuple[OversampledCorpus, np.ndarray]:
    """Return the corpus, and the item index of each token."""
    session_events = _group_sessions(events, booking_types, settings)
    clicks = _filter_clicks(session_events, booking_types, settings.min_dwell)
    multi_click_rows = np.flatnonzero(np.diff(clicks.indptr) > 1)
    if not len(multi_click_rows):
        raise InsufficientDataError(
            "No session has clicks on two items.",
            hint="Lower min_dwell, set sessions=false, or ingest more events.",
        )
    session_events, clicks = (
        session_events.select_rows(multi_click_rows),
        clicks.select_rows(multi_click_rows),
    )
    items = np.unique(clicks.item)
    item_tokens = np.full(events.n_items, -1, np.int32)
    item_tokens[items] = np.arange(len(items))

    booked = session_events.filter_by_mask(
        session_events.get_type_mask(booking_types) & ~session_events.passed
    ).remap_items(item_tokens, len(items))
    pair_keys = session_events.row.astype(np.int64) * session_events.n_items + session_events.item
    skipped = session_events.filter_by_mask(
        ~np.isin(pair_keys, pair_keys[~session_events.passed])
    ).remap_items(item_tokens, len(items))
    extras = (
        ExtraTokens(booked.indptr, booked.item, 1, settings.booked_context),
        ExtraTokens(skipped.indptr, skipped.item, SKIPPED_SAMPLE_COUNT, -settings.skipped_negatives),
    )
    boost = np.where(np.diff(booked.indptr) > 0, settings.oversample, 1)
    repeat_counts = compute_repeat_counts(clicks.indptr, clicks.weight, boost)
    return OversampledCorpus(
        Sentences(clicks.indptr, item_tokens[clicks.item]), len(items), repeat_counts, extras, seed
    ), items


def _group_sessions(events: Events, booking_types: list[str], settings: ListingSettings) -> Events:
    """Return a row per session, or a row per user if `sessions` is off or most sessions have one item."""
    if settings.sessions is False:
        return events
    session_events = split_sessions(events, times.parse_duration(settings.events.gap))[0]
    if settings.sessions:
        return session_events
    session_transitions, history_transitions = (
        np.count_nonzero(_filter_clicks(rows, booking_types, settings.min_dwell).recency_rank)
        for rows in (session_events, events)
    )
    return session_events if 2 * session_transitions >= history_transitions else events


def _filter_clicks(session_events: Events, booking_types: list[str], min_dwell: float) -> Events:
    """Drop passed events and clicks below `min_dwell`, and collapse consecutive clicks on an item."""
    has_enough_dwell = session_events.get_type_mask(booking_types) | ~(session_events.dwell < min_dwell)
    return collapse_repeats(session_events.filter_by_mask(has_enough_dwell & ~session_events.passed))
