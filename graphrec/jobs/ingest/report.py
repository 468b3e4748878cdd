"""The row counts and notes of an ingest."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from graphrec.jobs.ingest.tombstone_filter import TombstoneCounts
from graphrec.readers.tables import CatalogTable, EventTable, LinkTable, ReadSummary

MAX_EVENT_TYPES = 20


@dataclass(frozen=True)
class IngestCounts:
    """The rows of one kind of source. `read` is the sum of the other counts, except for `redirected`."""

    read: int = 0
    stored: int = 0
    already_stored: int = 0
    filtered: int = 0
    rejected: int = 0
    erased: int = 0  # discarded, because `forget` erased their user
    redirected: int = 0  # of a merged user; also counted as stored or already stored

    @classmethod
    def from_summaries(
        cls,
        summaries: Sequence[ReadSummary],
        stored: int | None = None,
        tombstones: TombstoneCounts | None = None,
    ) -> Self:
        """Sum `summaries`. `stored` is the number of new rows, and defaults to all usable rows."""
        read = sum(summary.row_count for summary in summaries)
        filtered = sum(summary.filtered_count for summary in summaries)
        rejected = sum(summary.rejected_count for summary in summaries)
        tombstones = tombstones or TombstoneCounts()
        usable = read - filtered - rejected - tombstones.erased
        stored = usable if stored is None else stored
        return cls(
            read, stored, usable - stored, filtered, rejected, tombstones.erased, tombstones.redirected
        )


@dataclass(frozen=True)
class IngestReport(IngestCounts):
    """The inherited counts are those of the events, or, with no events, of the first of items, users and links.

    Item, user and link rows are always written, so each usable one counts as stored.
    """

    events: IngestCounts | None = None
    items: IngestCounts | None = None
    users: IngestCounts | None = None
    links: IngestCounts | None = None
    notes: list[str] = field(default_factory=list)  # choices made in reading, such as the time unit
    rejects_file: Path | None = None  # None when no row was rejected
    reclassified: int = 0  # already stored events that became passed, or stopped being so
    # Stored events that nearly coincide with an earlier one, such as a live event.
    possible_duplicates: int = 0
    # These two describe the first source. `sources` has them for each file, with its event types.
    roles: dict[str, str] = field(default_factory=dict)  # role -> the column or expression that fills it
    unused_columns: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # of all sources
    sources: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"rejects_file": self.rejects_file and str(self.rejects_file)}


def describe_reading(tables: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Return how `tables` were interpreted: the report's `roles`, `unused_columns`, `warnings` and `sources`."""
    sources = [_describe_source(kind, table) for kind, group in tables.items() for table in group]
    return {
        "roles": sources[0]["roles"],
        "unused_columns": sources[0]["unused_columns"],
        "warnings": list(dict.fromkeys(warning for source in sources for warning in source["warnings"])),
        "sources": sources,
    }


def _describe_source(source_kind: str, table: EventTable | CatalogTable | LinkTable) -> dict[str, Any]:
    summary = table.read_summary
    description: dict[str, Any] = {
        "holds": source_kind,
        "source": summary.source,
        "roles": summary.roles,
        "unused_columns": summary.unused_columns,
        "warnings": summary.warnings,
    }
    if isinstance(table, EventTable):
        types = table.rows.group_by("type", "passed").len("events").collect(engine="streaming")
        types = types.sort("events", "type", "passed", descending=[True, False, False])
        description["types"] = types.head(MAX_EVENT_TYPES).to_dicts()
    return description
