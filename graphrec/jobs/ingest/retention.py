"""Event retention: prune old events, and keep later loads from storing them again."""

from dataclasses import dataclass, replace
from datetime import date

import polars as pl

from graphrec.connection import Connection
from graphrec.data.times import format_timestamp, get_current_time, parse_timestamp
from graphrec.errors import UsageError
from graphrec.readers.tables import EventTable
from graphrec.store.driver import Store
from graphrec.store.write import pruning


@dataclass(frozen=True)
class PruneResult:
    """The result of `prune`."""

    before: str  # the cutoff, in ISO 8601
    pruned: int  # the events that were deleted, or that a dry run would delete
    remaining: int


def prune_events(connection: Connection, before: str | date, *, dry_run: bool = False) -> PruneResult:
    """Delete the events before a date, or older than a duration such as 90d."""
    now = get_current_time()
    try:
        cutoff = parse_timestamp(str(before), now) // 1000 * 1000
        formatted_cutoff = format_timestamp(cutoff)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"before: {error}.", field="before") from None
    if cutoff > now:
        raise UsageError(f"before is in the future: {formatted_cutoff}.", field="before")
    pruned_count, event_count = pruning.count_prunable_events(connection.store, cutoff)
    remaining_count = event_count - pruned_count
    if not dry_run:
        pruned_count = pruning.prune_events(connection.get_writable_store(), cutoff)
    return PruneResult(formatted_cutoff, pruned_count, remaining_count)


def drop_pruned_events(store: Store, tables: list[EventTable]) -> list[EventTable]:
    """Return `tables` without the rows before the graph's cutoff, which count as filtered."""
    cutoff = pruning.read_cutoff(store)
    return tables if cutoff is None else [_drop_earlier_rows(table, cutoff) for table in tables]


def _drop_earlier_rows(table: EventTable, cutoff: int) -> EventTable:
    is_pruned = (pl.col("time") < cutoff).fill_null(False)
    if not (row_count := table.rows.select(is_pruned.sum()).collect(engine="streaming").item()):
        return table
    summary = table.read_summary
    note = (
        f"Events before {format_timestamp(cutoff)} were pruned, so such rows are filtered out. "
        "To load them again, run `graphrec prune` with an earlier --before."
    )
    summary = replace(
        summary, filtered_count=summary.filtered_count + row_count, notes=[*summary.notes, note]
    )
    return replace(table, rows=table.rows.filter(~is_pruned), read_summary=summary)
