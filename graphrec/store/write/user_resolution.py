"""Apply tombstones to tables: drop the rows of erased users, and redirect those of merged users."""

from collections.abc import Mapping, Sequence

import polars as pl

from graphrec.data.ids import NO_TIME
from graphrec.store.tombstones import Tombstone

_MAX_TIME = 2**63 - 1
_INTERVAL_SCHEMA = {"user": pl.String, "start": pl.Int64, "end": pl.Int64, "target": pl.String}


def add_event_owners(events: pl.LazyFrame, tombstones: Mapping[str, Tombstone]) -> pl.LazyFrame:
    """Add an `owner` column: the user that each event is stored on, or null if the event was erased."""
    rows: list[tuple[str, int, int, str | None]] = []
    for user, tombstone in tombstones.items():
        starts, owners = zip(*tombstone.get_intervals(user), strict=True)
        rows += zip([user] * len(starts), starts, [*starts[1:], _MAX_TIME], owners, strict=True)
    intervals = pl.LazyFrame(rows, _INTERVAL_SCHEMA, orient="row")
    has_no_tombstone = pl.col("start").is_null()
    return (
        events.join(intervals, on="user", how="left", maintain_order="left")
        .filter(has_no_tombstone | pl.col("time").fill_null(NO_TIME).is_between("start", "end", "left"))
        .with_columns(owner=pl.when(has_no_tombstone).then("user").otherwise("target"))
        .drop("start", "end", "target")
    )


def resolve_events(events: pl.LazyFrame, tombstones: Mapping[str, Tombstone]) -> pl.LazyFrame:
    """Return the events that are not erased, each under its owner, in their original order."""
    if not tombstones:
        return events
    return add_event_owners(events, tombstones).drop_nulls("owner").with_columns(user="owner").drop("owner")


def resolve_links(
    links: pl.DataFrame, user_columns: Sequence[str], targets: Mapping[str, str | None]
) -> pl.DataFrame:
    """Replace the ids in `user_columns` with their `targets`, and drop the links of erased users.

    `redirected` marks the replaced links. Like a merge, they yield to the target's own links and form no loop.
    """
    redirected = pl.any_horizontal(pl.col(user_columns).is_in(list(targets))) if targets else pl.lit(False)
    links = links.with_columns(pl.col(user_columns).replace(targets), redirected=redirected)
    if not targets:
        return links
    if len(user_columns) == 2:
        links = links.filter(~pl.col("redirected") | (pl.col("from") != pl.col("to")))
    return (
        links.drop_nulls(user_columns).sort("from", "to", "redirected").unique(["from", "to"], keep="first")
    )
