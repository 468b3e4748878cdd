"""Store the event files of one ingest, by offline import or through Bolt, and report how duplicates were handled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from graphrec.connection import Connection
from graphrec.jobs.ingest.offline_import import import_events
from graphrec.readers.tables import EventTable
from graphrec.store.write import file_loads, untimed_files
from graphrec.store.write.event_log import EventLog
from graphrec.store.write.event_matching import POSSIBLE_DUPLICATE_SECONDS
from graphrec.store.write.event_writer import FileEventCounts, write_events
from graphrec.store.write.untimed_files import FileDecision, FileRecord


class EventLoad:
    """The constructor validates the tables and writes nothing. It skips each day that is already fully stored.

    `fingerprints` are those of `tables` before tombstones were applied, so that an erasure does not change them.
    """

    def __init__(
        self,
        connection: Connection,
        tables: Sequence[EventTable],
        fingerprints: Sequence[Mapping[int, str]],
        temporary_directory: Path,
        *,
        append: bool,
    ) -> None:
        self._connection, self._append = connection, append
        stored_fingerprints = (
            file_loads.read_valid_fingerprints(connection.store)
            if tables and not append and connection.has_graph()
            else set()
        )
        self._tables: list[EventTable] = []
        self._already_loaded_tables: list[EventTable] = []
        self._fingerprints: list[str] = []
        for table, by_day in zip(tables, fingerprints, strict=True):
            new_days = [day for day, fingerprint in by_day.items() if fingerprint not in stored_fingerprints]
            self._fingerprints += [by_day[day] for day in new_days]
            if not new_days:
                self._already_loaded_tables.append(table)
            elif len(new_days) == len(by_day):
                self._tables.append(table)
            else:
                self._tables.append(
                    replace(table, rows=table.rows.filter(file_loads.EVENT_DAY.is_in(new_days)))
                )
        self._event_log = EventLog(self._tables, temporary_directory, append=append) if self._tables else None
        self._decisions: dict[int, FileDecision] = {}

    def store_events(self, claim_graph: Callable[[], None], *, demo: bool) -> FileEventCounts:
        """Store the new events. `claim_graph` is called before anything is written through Bolt."""
        if self._event_log is None:
            claim_graph()
            return FileEventCounts()
        stored_records, records = self._decide_files(self._event_log)
        marker = file_loads.build_initial_marker(self._fingerprints)
        if records:
            marker["untimed_files"] = untimed_files.format_records([*stored_records, *records])
        if (stored_count := import_events(self._connection, self._event_log, marker, demo)) is not None:
            return FileEventCounts(stored=stored_count)
        claim_graph()
        while records and not untimed_files.begin_files(
            self._connection.get_writable_store(), stored_records, records
        ):
            stored_records, records = self._decide_files(self._event_log)
        load = file_loads.FileLoad.begin(self._connection.get_writable_store())
        counts = write_events(load, self._event_log)
        if self._decisions:
            untimed_files.finish_files(load.store, [decision.record for decision in self._decisions.values()])
        load.finish(self._fingerprints, counts.new_pairs)
        return counts

    def _decide_files(self, event_log: EventLog) -> tuple[list[FileRecord], list[FileRecord]]:
        """Number the untimed files of `event_log`. Return the stored file records, and those to add."""
        if all(table.prefix_digests is None for table in event_log.tables):
            return [], []
        store = self._connection.store if self._connection.has_graph() else None
        stored_records = untimed_files.read_records(store) if store else []
        unrecorded = untimed_files.count_unrecorded_events(store) if store and not stored_records else []
        self._decisions = untimed_files.decide_files(store, event_log, stored_records + unrecorded)
        records = {index: decision.record for index, decision in self._decisions.items()}
        event_log.file_numbers = {index: record.number for index, record in records.items() if record.number}
        return stored_records, [*unrecorded, *records.values()]

    def get_notes(self, counts: FileEventCounts) -> list[str]:
        """Describe the corrections in `counts`, and each decision that the data left ambiguous."""
        repeated, overlapping = list(self._already_loaded_tables), []
        for index, decision in self._decisions.items():
            if decision.is_repeat:
                repeated.append(self._tables[index])
            elif decision.overlap_count:
                overlapping.append(self._tables[index])
        templates = (
            (
                counts.possible_duplicates,
                f"New events that look like stored ones, such as live events: {counts.possible_duplicates:,}. Each "
                f"has a stored event's user, item and type within {POSSIBLE_DUPLICATE_SECONDS} seconds, and both "
                "now count. Give both an event_id, or leave such rows out with --keep.",
            ),
            (
                counts.reclassified,
                f"Stored events that became passed, or stopped being so: {counts.reclassified:,}.",
            ),
            (
                counts.kept_passed,
                f"Stored events that an earlier --passed marked, and that stay passed: {counts.kept_passed:,}. "
                "To undo it, give --passed false.",
            ),
            (
                names := not self._append and _format_ambiguous_names(repeated),
                f"Without times or ids, {names} counts as a repeat or an extension of an earlier file, so rows "
                "that are already stored were skipped. If those rows are new events, load only them with --append.",
            ),
            (
                names := not self._append and _format_ambiguous_names(overlapping),
                f"Without times or ids, {names} counts as new events, including rows equal to those of an earlier "
                "file. If files overlap, add a time or an event_id column.",
            ),
        )
        return [note for condition, note in templates if condition]


def _format_ambiguous_names(tables: Sequence[EventTable]) -> str:
    """Name those of `tables` that have neither times nor event ids. Return "" if there are none."""
    names = [
        table.read_summary.source
        for table in tables
        if table.prefix_digests is not None and "event_id" not in table.read_summary.roles
    ]
    return f"each of {len(names):,} files from {names[0]} on" if len(names) > 1 else "".join(names)
