"""Load the new events and the changed items of a user's own graph."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from graphrec.connection import Connection
from graphrec.errors import NotFoundError, UsageError
from graphrec.jobs.admin.db import initialize_database
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.rejects import get_rejects_path
from graphrec.jobs.ingest.report import IngestReport
from graphrec.jobs.ingest.source_connection import open_source
from graphrec.jobs.mapping.catalog_sync import sync_catalog
from graphrec.readers.batches import RecordStream
from graphrec.readers.column_names import EVENT_COLUMN_ALIASES, find_column
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions
from graphrec.store import schema
from graphrec.store.driver import Store
from graphrec.store.mapping import discovery, state
from graphrec.store.mapping.pattern import PathPattern, parse_patterns
from graphrec.store.mapping.source_reader import EventSource
from graphrec.store.mapping.state import GraphMapping

OCCURRENCE_COLUMN = "graphrec_occurrence"


@dataclass(frozen=True)
class SyncReport:
    """The result of `sync`."""

    events: dict[str, IngestReport]  # by pattern, with its keys resolved
    items: IngestReport | None  # of the new and changed items; None if there are none
    hidden: int  # items that were hidden, because the source no longer has them

    def to_json(self) -> dict[str, Any]:
        return {
            "events": {pattern: report.to_json() for pattern, report in self.events.items()},
            "items": self.items and self.items.to_json(),
            "hidden": self.hidden,
        }


def sync_graph(
    connection: Connection,
    patterns: Sequence[str] = (),
    *,
    uri: str | None = None,
    options: SourceOptions | None = None,
    full: bool = False,
) -> SyncReport:
    """Sync `patterns` from the Neo4j at `uri`, and remember them. With no `patterns`, sync the remembered ones."""
    parsed_patterns = [pattern for text in patterns for pattern in parse_patterns(text)]
    explicit_options = (options or SourceOptions()).model_dump(mode="json", exclude_defaults=True)
    stored = state.read_mappings(connection.store) if connection.has_graph() else []
    if not parsed_patterns:
        if not stored:
            raise create_unmapped_error(connection)
        if explicit_options:
            raise UsageError("Source options apply to a pattern.", hint="Repeat the pattern with them.")
    if uri is None and stored:
        uri = stored[0].uri
    with open_source(connection, uri) as source:
        resolved_patterns = [_resolve_pattern(source, pattern, stored) for pattern in parsed_patterns]
        mappings = [
            _select_mapping(pattern, explicit_options, stored) for pattern in resolved_patterns
        ] or stored
        _check_endpoints([mapping.pattern for mapping in [*stored, *mappings]])
        mappings = [_infer_roles(source, replace(mapping, uri=uri)) for mapping in mappings]
        if uri is None:
            _check_labels(mappings)
            initialize_database(connection)
        reports = {
            mapping.pattern.format(): _sync_events(
                connection, source, mapping, get_rejects_path(connection, f"sync-{number}"), full=full
            )
            for number, mapping in enumerate(mappings, 1)
        }
        state.update_mappings(connection.store, uri=uri)
        return SyncReport(reports, *sync_catalog(connection, source, full=full))


def unmap_patterns(connection: Connection, patterns: Sequence[str]) -> list[str]:
    """Stop syncing `patterns`, and return their stored forms. Their events stay."""
    stored = [mapping.pattern for mapping in state.read_mappings(connection.store)]
    removed = []
    for pattern in (pattern for text in patterns for pattern in parse_patterns(text)):
        if (match := _find_stored_pattern(pattern, stored)) is None:
            raise NotFoundError(f"The pattern {pattern.format()} is not mapped.", field="pattern")
        removed.append(match)
    for pattern in removed:
        state.delete_mapping(connection.get_writable_store(), pattern)
    return [pattern.format() for pattern in removed]


def create_unmapped_error(connection: Connection) -> NotFoundError:
    command = discovery.suggest_sync_command(connection.store) if connection.has_graph() else None
    example = "graphrec sync '(:Customer)-[:BOUGHT]->(:Product)' --from neo4j://host:7687"
    return NotFoundError("No graph is mapped.", code="no_mapping", hint=f"Map one with: {command or example}")


def _find_stored_pattern(pattern: PathPattern, stored: Iterable[PathPattern]) -> PathPattern | None:
    """Return the stored pattern that equals `pattern`, apart from the keys that `pattern` omits."""
    for candidate in stored:
        if candidate.hops == pattern.hops and all(
            node.label == stored_node.label and node.key in (None, stored_node.key)
            for node, stored_node in zip(pattern.nodes, candidate.nodes, strict=True)
        ):
            return candidate
    return None


def _resolve_pattern(source: Store, pattern: PathPattern, stored: Sequence[GraphMapping]) -> PathPattern:
    """Fill in the keys of `pattern`. A label that is already mapped keeps its key."""
    if match := _find_stored_pattern(pattern, (mapping.pattern for mapping in stored)):
        return match
    known_nodes = {node.label: node for mapping in stored for node in mapping.pattern.nodes}
    nodes = tuple(node if node.key else known_nodes.get(node.label, node) for node in pattern.nodes)
    return discovery.resolve_keys(source, replace(pattern, nodes=nodes))


def _select_mapping(
    pattern: PathPattern, options: dict[str, Any], stored: Sequence[GraphMapping]
) -> GraphMapping:
    """Return the stored mapping of `pattern`, unless there is none or `options` replace its own."""
    matches = (
        mapping for mapping in stored if mapping.pattern == pattern and options in ({}, mapping.options)
    )
    return next(matches, GraphMapping(pattern, None, options))


def _check_endpoints(patterns: Sequence[PathPattern]) -> None:
    """Raise unless all `patterns` share their endpoints. Otherwise equal ids of two labels would merge."""
    first = patterns[0]
    for pattern in patterns:
        if (pattern.user, pattern.item) != (first.user, first.item):
            raise UsageError(
                f"{pattern.format()} has other users or items than {first.format()}.",
                code="conflicting_patterns",
                field="pattern",
                hint="All patterns must start and end with the same labels and keys. `sync --remove` drops one.",
            )


def _check_labels(mappings: Sequence[GraphMapping]) -> None:
    labels = {node.label for mapping in mappings for node in mapping.pattern.nodes}
    if reserved_labels := sorted(labels.intersection(schema.RESERVED_LABELS)):
        raise UsageError(
            f"graphrec reserves the label {reserved_labels[0]}, so it cannot share a database with this graph.",
            field="pattern",
            hint="Unset NEO4J_URI, and name the graph's server with --from.",
        )


def _infer_roles(source: Store, mapping: GraphMapping) -> GraphMapping:
    """Return `mapping` with the roles that the readers infer from a sample of its rows."""
    if mapping.roles:
        return mapping
    name = mapping.pattern.format()
    rows = list(EventSource(source, mapping.pattern).iterate_rows(limit=discovery.SAMPLE_SIZE))
    if not rows:
        raise NotFoundError(f"No path matches {name}.", field="pattern", hint="Check its directions.")
    columns = {column for row in rows for column in row}
    roles: dict[str, str] = {role: role for role in ("user", "item", "session") if role in columns}
    roles["type"] = find_column(EVENT_COLUMN_ALIASES["type"], columns) or "relationship"
    options = SourceOptions.parse(**mapping.options | {"column": roles | mapping.options.get("column", {})})
    with TemporaryDirectory(prefix="graphrec-") as directory:
        [table] = read_events([RecordStream(name, rows)], options, Path(directory))
    inferred_roles = {role: column for role, column in table.read_summary.roles.items() if column in columns}
    return replace(mapping, roles=inferred_roles | roles)


def _sync_events(
    connection: Connection, source: Store, mapping: GraphMapping, rejects: Path, *, full: bool
) -> IngestReport:
    """Load the events from the stored watermark on, or all of them if the number of earlier ones has changed.

    The next watermark is taken before the read, so the next sync finds every event that this one misses.
    """
    events = EventSource(source, mapping.pattern)
    roles = mapping.roles | mapping.options.get("column", {})
    time_property = mapping.roles.get("time")
    next_watermark = since = None
    if time_property:
        next_watermark = events.find_watermark(time_property)
        if not full and (watermark := mapping.watermark):
            is_valid = events.count_earlier_events(time_property, watermark.time) == watermark.earlier_count
            since = watermark.time if is_valid else None
    empty_row = dict.fromkeys(mapping.roles.values())
    rows: Iterator[dict[str, Any]] = (
        empty_row | row for row in events.iterate_rows(time_property=time_property, since=since)
    )
    if not any(map(roles.get, ("time", "session", "event_id"))):
        rows, roles = _number_occurrences(rows), roles | {"event_id": OCCURRENCE_COLUMN}
    report = IngestReport()
    if (first_row := next(rows, None)) is not None:
        options = SourceOptions.parse(**mapping.options | {"column": roles})
        stream = RecordStream(mapping.pattern.format(), chain([first_row], rows))
        report = ingest_sources(connection, stream, options=options, rejects=rejects)
    state.save_mapping(connection.get_writable_store(), replace(mapping, watermark=next_watermark))
    return report


def _number_occurrences(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Number the rows of each user and item. As an event id, the number identifies an untimed event in every sync."""
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        counts[pair := (str(row["user"]), str(row["item"]))] += 1
        yield row | {OCCURRENCE_COLUMN: f"occurrence-{counts[pair]}"}
