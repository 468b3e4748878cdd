"""Check that a column which was detected as `event_id` by its name really identifies events."""

from typing import NamedTuple

import polars as pl

SAMPLE_ROW_COUNT = 1_000_000
MAX_SHARED_ID_FRACTION = 0.01
MAX_DUPLICATE_GAP_MILLISECONDS = 3_600_000  # between two records of one event, where ids are reusable


class CheckedIds(NamedTuple):
    rows: pl.LazyFrame  # with null in place of each value that is not an id
    is_id: bool = True
    is_reusable: bool = False
    note: str | None = None


def check_detected_ids(rows: pl.LazyFrame, column: str) -> CheckedIds:
    """Discard the ids that several users share, and find whether one id can stand for distinct events."""
    sample = rows.select("user", "item", "type", "time", "event_id").drop_nulls("event_id")
    sample = sample.head(SAMPLE_ROW_COUNT).collect().lazy()
    user_counts = sample.unique(["event_id", "user"]).group_by("event_id").len().collect()
    shared_ids = user_counts.filter(pl.col("len") > 1)["event_id"]
    override = f"--column event_id={column}"
    if len(shared_ids) > MAX_SHARED_ID_FRACTION * user_counts.height:
        note = (
            f"Column {column!r} is not used as event_id, because users share its values. {override} uses it."
        )
        return CheckedIds(rows.with_columns(event_id=pl.lit(None, pl.String)), is_id=False, note=note)
    if len(shared_ids):  # placeholders, such as 0 or NA
        is_id = ~pl.col("event_id").is_in(shared_ids.implode())
        rows, sample = rows.with_columns(pl.when(is_id).then("event_id")), sample.filter(is_id)

    numbers = user_counts["event_id"].cast(pl.Int64, strict=False)
    is_counter = not numbers.has_nulls() and numbers.min() in (0, 1)  # it may restart in every file
    spans = sample.group_by("user", "item", "type", "event_id").agg(
        span=pl.col("time").max() - pl.col("time").min()
    )
    if is_counter or spans.select((pl.col("span") > MAX_DUPLICATE_GAP_MILLISECONDS).any()).collect().item():
        note = (
            f"Values of column {column!r} may be reused, so rows with one value are one event only within an "
            f"hour of each other. {override} removes that limit."
        )
        return CheckedIds(rows, is_reusable=True, note=note)
    return CheckedIds(rows)
