"""Apply the graph's tombstones to the sources of an ingest, before anything is compared or written."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from graphrec.readers.tables import CatalogTable, EventTable, LinkTable
from graphrec.store.driver import Store
from graphrec.store.tombstones import read_hash_keys, read_tombstones, resolve_undated_ids
from graphrec.store.write.user_resolution import add_event_owners, resolve_events


@dataclass
class TombstoneCounts:
    erased: int = 0  # rows that were discarded because their user was erased
    redirected: int = 0  # rows of a merged user


def apply_tombstones(store: Store, tables: dict[str, list[Any]]) -> dict[str, TombstoneCounts]:
    """Replace each of `tables` with its resolved rows. Return the counts for each kind of source."""
    counts = {name: TombstoneCounts() for name in tables}
    if read_hash_keys(store.read):
        for name, filter_table in (
            ("events", _filter_events),
            ("users", _filter_users),
            ("links", _filter_links),
        ):
            if name in tables:
                tables[name] = [filter_table(store, table, counts[name]) for table in tables[name]]
    return counts


def _filter_events(store: Store, table: EventTable, counts: TombstoneCounts) -> EventTable:
    users = table.rows.select(pl.col("user").unique()).collect(engine="streaming")["user"]
    if not (tombstones := read_tombstones(store.read, users)):
        return table
    totals = add_event_owners(table.rows, tombstones).select(
        erased=pl.col("owner").null_count(), redirected=(pl.col("owner") != pl.col("user")).sum()
    )
    erased, redirected = totals.collect(engine="streaming").row(0)
    counts.erased += erased
    counts.redirected += redirected
    return replace(table, rows=resolve_events(table.rows, tombstones))


def _filter_users(store: Store, table: CatalogTable, counts: TombstoneCounts) -> CatalogTable:
    """A merge moved the source's columns where the target had none, so a merged user's row is skipped too."""
    targets = resolve_undated_ids(store.read, read_tombstones(store.read, table.properties["id"]))
    erased = sum(target is None for target in targets.values())
    counts.erased += erased
    counts.redirected += len(targets) - erased
    is_current = ~pl.col("id").is_in(list(targets))
    return replace(
        table, properties=table.properties.filter(is_current), attributes=table.attributes.filter(is_current)
    )


def _filter_links(store: Store, table: LinkTable, counts: TombstoneCounts) -> LinkTable:
    """Only count: `write_links` resolves the ids after it has summed each pair's repeated rows."""
    columns = [column for column, end in zip(("from", "to"), table.ends, strict=True) if end == "user"]
    users = {user for column in columns for user in table.rows[column].unique()}
    if targets := resolve_undated_ids(store.read, read_tombstones(store.read, users)):
        erased_users = [user for user, target in targets.items() if target is None]
        erased = table.rows.select(pl.any_horizontal(pl.col(columns).is_in(erased_users)).sum()).item()
        changed = table.rows.select(pl.any_horizontal(pl.col(columns).is_in(list(targets))).sum()).item()
        counts.erased += erased
        counts.redirected += changed - erased
    return table
