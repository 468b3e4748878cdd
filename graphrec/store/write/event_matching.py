"""Match incoming events to stored ones, by event id or else by content."""

from itertools import product
from typing import NamedTuple

import polars as pl

from graphrec.data.ids import IMPRESSION
from graphrec.readers.event_ids import MAX_DUPLICATE_GAP_MILLISECONDS
from graphrec.readers.events import get_default_passed

# Without ids, an event is identified by its user, its item and these fields. Dwell and `passed` do not count.
IDENTITY_FIELDS = ["time", "type", "value", "session"]
CONTENT_KEY = ["user", "item", *IDENTITY_FIELDS]
ID_KEY = ["user", "item", "event_id"]

POSSIBLE_DUPLICATE_SECONDS = 5

_INDICES = ["event_index", "stored_index"]


class EventComparison(NamedTuple):
    new_events: pl.DataFrame
    unmatched_stored: pl.DataFrame
    # `stored_index`, the corrected `passed` and `event_id`, and `is_reclassified`, for each stored event to update
    corrections: pl.DataFrame
    kept_passed_count: int  # stored as passed by a rule that the incoming events were not read with


def compare_events(events: pl.DataFrame, stored: pl.DataFrame, *, append: bool) -> EventComparison:
    """Find which `events` are among `stored`. With `append`, only an id can match."""
    events, stored = events.with_row_index("event_index"), stored.with_row_index("stored_index")
    matches = _match_by_id(events, stored)
    new_events, unmatched = _remove_matches(events, stored, matches)
    # Stricter conditions come first, so that a looser one does not take their stored event.
    for has_file, has_id, compares_passed in () if append else product((True, False), repeat=3):
        key = CONTENT_KEY + ["file"] * has_file + ["passed"] * compares_passed
        subset = new_events.filter(
            pl.col("file").is_not_null() == has_file, pl.col("event_id").is_not_null() == has_id
        )
        # Two events with different ids are distinct, however equal their content.
        candidates = unmatched.filter(pl.col("event_id").is_null()) if has_id else unmatched
        if subset.height and candidates.height:
            content_matches = _match_one_to_one(subset, candidates, key)
            new_events, unmatched = _remove_matches(new_events, unmatched, content_matches)
            matches = pl.concat([matches, content_matches])
    matches = matches.unique("stored_index", keep="first", maintain_order=True)
    return EventComparison(
        new_events.drop("event_index"),
        unmatched.drop("stored_index"),
        *_find_corrections(events[matches["event_index"]], stored[matches["stored_index"]]),
    )


def apply_corrections(stored: pl.DataFrame, corrections: pl.DataFrame) -> pl.DataFrame:
    """Return `stored` with the `corrections` of its comparison."""
    return stored.with_row_index("stored_index").update(corrections, on="stored_index").drop("stored_index")


def drop_repeated_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Drop each event that repeats the id, type and value of an earlier one in its table."""
    key = ["table", *ID_KEY, "type", "value"]
    time_window = (pl.col("time") - pl.col("time").min().over(key)) // MAX_DUPLICATE_GAP_MILLISECONDS
    identity = pl.struct(*key, time_window=pl.when("has_reusable_id").then(time_window))
    return events.filter(pl.col("event_id").is_null() | identity.is_first_distinct())


def count_possible_duplicates(comparison: EventComparison) -> int:
    """Count the new events that nearly coincide with an unmatched stored event, with no ids to compare."""
    events, stored = (
        frame.select(
            "user", "item", "time", pl.col("type").fill_null(""), has_id=pl.col("event_id").is_not_null()
        )
        .drop_nulls("time")
        .sort("time")
        for frame in (comparison.new_events, comparison.unmatched_stored)
    )
    return sum(
        subset.join_asof(
            candidates.with_columns(is_near=True),
            on="time",
            by=["user", "item", "type"],
            strategy="nearest",
            tolerance=POSSIBLE_DUPLICATE_SECONDS * 1000,
            check_sortedness=False,
        )["is_near"].count()
        for subset, candidates in (
            (events.filter(has_id=False), stored),
            (events.filter(has_id=True), stored.filter(has_id=False)),
        )
        if subset.height and candidates.height
    )


def _match_by_id(events: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Apply the rule of `event_ids.has_matching_type`. Of several candidates, an event takes the most similar."""
    event_type, stored_type = pl.col("type"), pl.col("type_stored")
    is_same_type = event_type.eq_missing(stored_type)
    lacks_type = (event_type.is_null() | stored_type.is_null()) & (
        pl.coalesce(event_type, stored_type) != IMPRESSION
    )
    is_distant = (pl.col("time") - pl.col("time_stored")).abs() > MAX_DUPLICATE_GAP_MILLISECONDS
    return (
        events.drop_nulls("event_id")
        .join(stored.drop_nulls("event_id"), on=ID_KEY, suffix="_stored")
        .filter(is_same_type | lacks_type, ~(pl.col("has_reusable_id") & is_distant.fill_null(False)))
        .sort(~is_same_type, pl.col("value").ne_missing(pl.col("value_stored")), *_INDICES)
        .unique("event_index", keep="first", maintain_order=True)
        .select(_INDICES)
    )


def _match_one_to_one(events: pl.DataFrame, stored: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """Match the n-th event with each `key` to the n-th stored event with it."""
    occurrence = pl.int_range(pl.len()).over(key).alias("occurrence")
    return (
        events.select("event_index", *key, occurrence)
        .join(stored.select("stored_index", *key, occurrence), on=[*key, "occurrence"], nulls_equal=True)
        .select(_INDICES)
    )


def _remove_matches(
    events: pl.DataFrame, stored: pl.DataFrame, matches: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    return (
        events.join(matches, on="event_index", how="anti", maintain_order="left"),
        stored.join(matches, on="stored_index", how="anti", maintain_order="left"),
    )


def _find_corrections(events: pl.DataFrame, stored: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Compare matched rows. A stored event takes a missing id, and stops being passed only by an explicit rule."""
    is_passed_by_rule = stored["passed"] & ~events["passed"] & ~get_default_passed(stored)
    is_reclassified = (events["passed"] & ~stored["passed"]) | (is_passed_by_rule & events["has_passed_rule"])
    corrections = stored.select(
        "stored_index",
        pl.col("passed") ^ is_reclassified,
        pl.col("event_id").fill_null(events["event_id"]),
        is_reclassified=is_reclassified,
    )
    gains_id = stored["event_id"].is_null() & events["event_id"].is_not_null()
    kept_passed_count = int((is_passed_by_rule & ~events["has_passed_rule"]).sum())
    return corrections.filter(is_reclassified | gains_id), kept_passed_count
