"""Prevent duplicate events where inference fills a field, such as the time, that the stored events lack."""

from dataclasses import replace

import polars as pl

from graphrec.connection import Connection
from graphrec.data.ids import GUEST_PREFIX
from graphrec.readers.tables import EventTable
from graphrec.store.read.stored_events import read_stored_events
from graphrec.store.write.event_matching import CONTENT_KEY, IDENTITY_FIELDS

SAMPLE_EVENT_COUNT = 500
MIN_MATCH_FRACTION = 0.5


def omit_unstored_fields(connection: Connection, table: EventTable) -> EventTable:
    """Return `table` without the inferred fields that its events were stored without, so that they match."""
    if not table.inferred_fields or not connection.has_graph():
        return table
    # A log that grew has its stored events at one end.
    samples = (table.rows.head(SAMPLE_EVENT_COUNT).collect(), table.rows.tail(SAMPLE_EVENT_COUNT).collect())
    fields = next(
        filter(None, (_find_unstored_fields(connection, table, sample) for sample in samples)), None
    )
    if not fields:
        return table
    summary = table.read_summary
    roles = [role for role in summary.roles if ("type" if role == "label" else role) in fields]
    warning = (
        f"The graph already has rows of {summary.source}, stored without "
        f"{', '.join(f'{role}={summary.roles[role]}' for role in roles)}. To avoid duplicates, this load omits "
        f"the {' and '.join(fields)} too. To use them, load all events again after `graphrec db reset`."
    )
    return replace(
        table,
        rows=_clear_fields(table.rows, fields),
        prefix_digests=table.untimed_prefix_digests if "time" in fields else table.prefix_digests,
        read_summary=replace(
            summary,
            roles={role: column for role, column in summary.roles.items() if role not in roles},
            unused_columns=[*summary.unused_columns, *(summary.roles[role] for role in roles)],
            warnings=[*summary.warnings, warning],
        ),
    )


def _find_unstored_fields(connection: Connection, table: EventTable, sample: pl.DataFrame) -> list[str]:
    """Return the inferred fields that prevent most of `sample` from matching the stored events."""
    stored = read_stored_events(connection.store.read, sample, IDENTITY_FIELDS)
    stored = stored.filter(~pl.col("user").str.starts_with(GUEST_PREFIX))
    fields = [field for field in table.inferred_fields if sample[field].count() and not stored[field].count()]
    matches = _clear_fields(sample.lazy(), fields).join(stored.lazy(), CONTENT_KEY, "semi", nulls_equal=True)
    return fields if fields and matches.collect().height >= MIN_MATCH_FRACTION * sample.height else []


def _clear_fields(events: pl.LazyFrame, fields: list[str]) -> pl.LazyFrame:
    """Replace `fields` with null, except for a guest's session, which is that guest's id."""
    is_guest = pl.col("user").str.starts_with(GUEST_PREFIX)
    return events.with_columns(pl.when(is_guest & (field == "session")).then(field) for field in fields)
