"""Load events, items, users and links. All sources are read and validated before the first write."""

import logging
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from graphrec import fork
from graphrec.connection import Connection
from graphrec.errors import GraphRecError
from graphrec.jobs.ingest.event_load import EventLoad
from graphrec.jobs.ingest.inferred_fields import omit_unstored_fields
from graphrec.jobs.ingest.rejects import register_rejects_file, write_rejects_file
from graphrec.jobs.ingest.report import IngestCounts, IngestReport, describe_reading
from graphrec.jobs.ingest.retention import drop_pruned_events
from graphrec.jobs.ingest.tombstone_filter import apply_tombstones
from graphrec.jobs.new_items.cold_start import embed_new_items
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions
from graphrec.serving.responses import read_titles
from graphrec.store import schema
from graphrec.store.read.property_types import get_numeric_fraction
from graphrec.store.write.file_loads import compute_fingerprints
from graphrec.store.write.link_writer import write_links
from graphrec.store.write.node_writer import read_attribute_kinds, write_nodes

logger = logging.getLogger(__name__)


def ingest_sources(
    connection: Connection,
    events: Any = None,
    *,
    items: Any = None,
    users: Any = None,
    links: Any = None,
    options: SourceOptions | None = None,
    append: bool = False,
    rejects: Path | None = None,
    demo: bool = False,
) -> IngestReport:
    """Store the sources, each a path, a frame or any other input that the readers accept. Idempotent.

    `events` may be a list. `options` apply to the events if given, or else to the only other source.
    """
    fork.check_polars_threads()
    if demo and connection.workspace is None:
        raise GraphRecError("The demo never writes to your own server.", hint="Unset NEO4J_URI to run it.")
    with tempfile.TemporaryDirectory(prefix="graphrec-", ignore_cleanup_errors=True) as directory:
        temporary_directory = Path(directory)
        tables = read_ingest_sources(
            events,
            items,
            users,
            links,
            options or SourceOptions(),
            temporary_directory,
            partial(_read_attribute_kinds, connection),
            partial(_read_stored_titles, connection),
            get_numeric_fraction=partial(_get_numeric_fraction, connection),
            find_stored_items=partial(_read_stored_titles, connection),
        )
        if "events" in tables:
            tables["events"] = [omit_unstored_fields(connection, table) for table in tables["events"]]
        reading = describe_reading(tables)
        for warning in reading["warnings"]:
            logger.warning("%s", warning)
        if "events" in tables and connection.has_graph():
            tables["events"] = drop_pruned_events(connection.store, tables["events"])
        fingerprints = list(map(compute_fingerprints, tables.get("events", [])))
        tombstone_counts = apply_tombstones(connection.store, tables) if connection.has_graph() else {}
        event_load = EventLoad(
            connection, tables.get("events", []), fingerprints, temporary_directory, append=append
        )
        summaries = [table.read_summary for group in tables.values() for table in group]
        notes = _log_notes(note for summary in summaries for note in summary.notes)
        rejects_file = write_rejects_file(connection, summaries, rejects)
        event_counts = event_load.store_events(partial(_claim_graph, connection, demo), demo=demo)
        notes += _log_notes(event_load.get_notes(event_counts))
        register_rejects_file(connection, rejects_file)
        _store_catalog(connection, tables)
    counts: dict[str, Any] = {
        name: IngestCounts.from_summaries(
            [table.read_summary for table in group],
            event_counts.stored if name == "events" else None,
            tombstone_counts.get(name),
        )
        for name, group in tables.items()
    }
    primary_counts = asdict(next(iter(counts.values())))
    return IngestReport(
        **primary_counts,
        **counts,
        **reading,
        notes=notes,
        rejects_file=rejects_file,
        reclassified=event_counts.reclassified,
        possible_duplicates=event_counts.possible_duplicates,
    )


def _store_catalog(connection: Connection, tables: dict[str, list[Any]]) -> None:
    for role in ("item", "user"):
        for table in tables.get(f"{role}s", []):
            write_nodes(connection.get_writable_store(), role, table)
    for table in tables.get("links", []):
        write_links(connection.get_writable_store(), table)
    if "items" in tables or "links" in tables:
        embed_new_items(connection)


def _read_attribute_kinds(connection: Connection, role: str) -> list[str]:
    return read_attribute_kinds(connection.store, role) if connection.has_graph() else []


def _get_numeric_fraction(connection: Connection, role: str, name: str) -> float:
    return get_numeric_fraction(connection.store, role, name) if connection.has_graph() else 0.0


def _read_stored_titles(connection: Connection, items: list[str]) -> dict[str, str | None]:
    return read_titles(connection.store, items) if connection.has_graph() else {}


def _log_notes(all_notes: Iterable[str]) -> list[str]:
    """Log the distinct notes, and return them."""
    notes = list(dict.fromkeys(all_notes))
    for note in notes:
        logger.info("%s", note)
    return notes


def _claim_graph(connection: Connection, demo: bool) -> None:
    """Mark the graph as demo or real data. Raise if it already contains the other kind."""
    store = connection.get_writable_store(recheck=True)
    marker = schema.read_marker(store) or {}
    if marker.get("demo", False) == demo:
        return
    if schema.has_data(store):
        stored_data, new_data = (
            ("your own data", "the demo") if demo else ("the demo's simulated shop", "real data")
        )
        raise GraphRecError(
            f"This workspace contains {stored_data}.",
            hint=f"Run `graphrec db reset` to delete it, or use another directory for {new_data}.",
        )
    schema.set_demo(store, demo)
