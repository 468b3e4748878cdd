"""The validated tables that readers pass to the store."""

from dataclasses import dataclass, field

import polars as pl

from graphrec.errors import GraphRecError

# Rows are in file order. A guest's `user` is already filled in; `user`, `item` and `passed` are never null.
EVENT_SCHEMA = pl.Schema(
    {
        "user": pl.String,
        "item": pl.String,
        "time": pl.Int64,  # UTC milliseconds
        "type": pl.String,  # lower case
        "value": pl.Float64,
        "session": pl.String,
        "dwell": pl.Float64,  # seconds
        "passed": pl.Boolean,
        "event_id": pl.String,
    }
)

# `line` counts the file's physical lines from 1; for a frame it counts rows.
REJECT_SCHEMA = pl.Schema({"source": pl.String, "line": pl.Int64, "reason": pl.String, "row": pl.String})


@dataclass(frozen=True)
class RejectedRow:
    line: int
    field: str | None  # the invalid role or column; None if the whole line is invalid
    reason: str


class NoUsableRowError(GraphRecError):
    """Every row of a source was rejected."""

    code = "no_usable_row"

    def __init__(self, message: str, first_reject: RejectedRow) -> None:
        super().__init__(message)
        self.first_reject = first_reject


@dataclass(frozen=True)
class ReadSummary:
    """The result of reading one source. `row_count` is the kept rows plus `filtered_count` plus `rejected_count`."""

    source: str
    row_count: int
    filtered_count: int
    rejected_count: int
    rejects: pl.LazyFrame  # REJECT_SCHEMA
    roles: dict[str, str]  # role -> the column or expression that fills it
    notes: list[str] = field(default_factory=list)  # detection results, such as the time unit
    first_reject: RejectedRow | None = None
    unused_columns: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # signs that the source may be misread


@dataclass(frozen=True)
class EventTable:
    """Events. `rows` is lazy and may be backed by scratch files, so the events need not fit in memory."""

    rows: pl.LazyFrame  # EVENT_SCHEMA
    read_summary: ReadSummary
    # --passed or a `passed` column is in use, so a false `passed` is deliberate.
    has_passed_rule: bool = False
    has_reusable_ids: bool = False  # a detected event_id may recur, so equal ids must also be close in time
    # For a source without times, the digests of its first 1, 2, ... raw rows.
    prefix_digests: pl.Series | None = None
    # The fields that only inferred roles fill, and the `prefix_digests` that apply if `time` is one and is omitted.
    inferred_fields: tuple[str, ...] = ()
    untimed_prefix_digests: pl.Series | None = None
    suggested_item_columns: list[str] = field(default_factory=list)  # without --item-columns
    item_rows: pl.DataFrame | None = None  # the values of --item-columns


@dataclass(frozen=True)
class CatalogTable:
    """Items or users from a catalog source."""

    # `id`, unique, then a column for each property: String, Int64, Float64, Boolean, List(String) or List(Float64).
    # A null clears that property.
    properties: pl.DataFrame
    # `id`, `kind` and `value`, all String and unique together. It excludes `numeric_columns`.
    attributes: pl.DataFrame
    # The attribute kinds that this source sets. They replace a node's stored attributes of the same kinds.
    attribute_kinds: list[str]
    # The columns to bin. The bin edges depend on the values that are already stored.
    numeric_columns: list[str]
    read_summary: ReadSummary
    keeps_stored_values: bool = False  # a null leaves the stored property unchanged


@dataclass(frozen=True)
class LinkTable:
    """Links between two node types, each "item", "user" or an attribute kind such as "category"."""

    rows: pl.DataFrame  # `from`, `to`, `kind` (String, never null) and `weight` (Float64, above zero)
    ends: tuple[str, str]
    directed: bool
    read_summary: ReadSummary
