"""Decide whether a file without times repeats an earlier file or continues the log with new events.

An *untimed* event has neither a time nor a session, so Tuesday's `u1,milk` equals Monday's. Each such event is
therefore stored with a `file` number, and matches only events with the same number. A file that repeats or
extends an earlier one takes that file's number. Number 0 is not stored and matches every event: it is for the
graph's first untimed file, and for a file that repeats several others.

The marker's `untimed_files` has a record for each file, which is written before its events.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple, Self, override

import polars as pl

from graphrec.readers.tables import EventTable
from graphrec.store.driver import Store
from graphrec.store.locking import format_lock
from graphrec.store.read.stored_events import read_stored_events
from graphrec.store.write import batch_writer
from graphrec.store.write.event_log import IS_UNTIMED, EventLog

MAX_FILE_RECORDS = 2_000

# Between files with different names, a smaller overlap can be chance, unless it is all of the earlier file.
MIN_SIGNIFICANT_OVERLAP = 20

_KEY = ["user", "item", "type", "value"]
_NO_NAME = -1


class FileRecord(NamedTuple):
    number: int
    name_digest: int
    prefix_digest: int  # of the file's first raw rows
    event_count: int  # 0 until the load has finished

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split()))

    @override
    def __str__(self) -> str:
        return " ".join(map(str, self))


class FileDecision(NamedTuple):
    record: FileRecord
    is_repeat: bool
    overlap_count: int  # the most events that it shares with the files of one number


def read_records(store: Store) -> list[FileRecord]:
    rows = store.read("MATCH (g:Graphrec) UNWIND g.untimed_files AS record RETURN record")
    return [FileRecord.parse(row[0]) for row in rows]


def count_unrecorded_events(store: Store) -> list[FileRecord]:
    """Return a record for the untimed events of a graph that has no records, as in stored format 1."""
    query = (
        "MATCH ()-[r:INTERACTED|PASSED]->() WHERE r.times IS NULL AND r.sessions IS NULL RETURN sum(r.count)"
    )
    event_count = store.read(query)[0][0]
    return [FileRecord(0, _NO_NAME, 0, event_count)] if event_count else []


def format_records(records: Sequence[FileRecord]) -> list[str]:
    """Return the marker's `untimed_files`: the latest distinct `records`."""
    return list(dict.fromkeys(map(str, reversed(records))))[:MAX_FILE_RECORDS][::-1]


def begin_files(store: Store, expected: Sequence[FileRecord], added: Sequence[FileRecord]) -> bool:
    """Store the `added` records as unfinished. Return False if a concurrent load changed the `expected` ones."""
    added = [record if record.name_digest == _NO_NAME else record._replace(event_count=0) for record in added]
    query = f"""
        MATCH (g:Graphrec) {format_lock("g")}
        WITH g WHERE coalesce(g.untimed_files, []) = $expected
        SET g.untimed_files = $records RETURN 1"""
    return bool(
        store.write(query, expected=list(map(str, expected)), records=format_records([*expected, *added]))
    )


def finish_files(store: Store, records: Sequence[FileRecord]) -> None:
    """Replace the unfinished form of each of `records`."""
    query = f"""
        MATCH (g:Graphrec) {format_lock("g")}
        SET g.untimed_files = [record IN g.untimed_files WHERE NOT record IN $unfinished + $finished] + $finished"""
    unfinished = format_records([record._replace(event_count=0) for record in records])
    store.write(query, unfinished=unfinished, finished=format_records(records))


def decide_files(
    store: Store | None, event_log: EventLog, records: Sequence[FileRecord]
) -> dict[int, FileDecision]:
    """Decide for each untimed table of `event_log`, by index, as if they were loaded in order after `records`."""
    known_numbers = {record[1:]: record.number for record in records}
    files = {
        index: FileRecord(
            0, _hash_text(PurePath(table.read_summary.source).name), table.prefix_digests[-1], event_count
        )
        for index, table in enumerate(event_log.tables)
        if table.prefix_digests is not None
        and (event_count := table.rows.select(IS_UNTIMED.sum()).collect(engine="streaming").item())
    }
    unknown_indices = [index for index, file in files.items() if file[1:] not in known_numbers]
    stored_overlaps, table_overlaps = _count_overlaps(
        store if records else None, event_log, unknown_indices, len(files)
    )
    decisions: dict[int, FileDecision] = {}
    records = list(records)
    for index, file in files.items():
        overlaps = stored_overlaps[index]
        for earlier_index, count in table_overlaps[index].items():
            overlaps |= Counter({decisions[earlier_index].record.number: count})
        if file[1:] in known_numbers:
            numbers = {known_numbers[file[1:]]}
        else:
            numbers = _find_repeated_numbers(file, event_log.tables[index], records, overlaps)
        if len(numbers) == 1:
            [number] = numbers
        elif numbers or not records:
            number = 0
        else:  # deterministic, so that the file is recognized after its record is evicted
            number = _hash_text(str(file))
        records.append(file._replace(number=number))
        decisions[index] = FileDecision(records[-1], bool(numbers), max(overlaps.values(), default=0))
    return decisions


def _find_repeated_numbers(
    file: FileRecord, table: EventTable, records: Sequence[FileRecord], overlaps: Mapping[int, int]
) -> set[int]:
    """Return the numbers of the earlier files that `file` repeats, extends or is an extract of."""
    assert table.prefix_digests is not None
    prefix_digests = set(table.prefix_digests)
    numbers, largest_counts, same_name_counts = set(), Counter[int](), {}
    for record in records:
        has_same_name = record.name_digest == file.name_digest
        # One row in common with a differently named file is no evidence.
        starts_alike = record.prefix_digest in prefix_digests and (has_same_name or record.event_count != 1)
        # Unrecorded events may come from several files of unknown sizes.
        is_mostly_unrecorded = record.name_digest == _NO_NAME and 2 * overlaps.get(0, 0) > file.event_count
        if starts_alike or is_mostly_unrecorded:
            numbers.add(record.number)
        largest_counts[record.number] = max(largest_counts[record.number], record.event_count)
        if has_same_name:
            same_name_counts[record.number] = record.event_count
    # The overlap with an unfinished load says nothing, so a file with its name continues it.
    numbers |= {number for number, event_count in same_name_counts.items() if not event_count}
    for number, overlap in overlaps.items():
        earlier_count = same_name_counts.get(number, largest_counts.get(number, math.inf))
        has_most = 2 * overlap > earlier_count
        if overlap >= MIN_SIGNIFICANT_OVERLAP:
            is_repeat = has_most or overlap == file.event_count
        else:
            is_repeat = has_most if number in same_name_counts else overlap >= earlier_count > 1
        if is_repeat:
            numbers.add(number)
    return numbers


def _count_overlaps(
    store: Store | None, event_log: EventLog, indices: list[int], file_count: int
) -> tuple[dict[int, Counter[int]], dict[int, Counter[int]]]:
    """Count the events that each table in `indices` shares with each stored file number, and each earlier table."""
    stored_overlaps: dict[int, Counter[int]] = defaultdict(Counter)
    table_overlaps: dict[int, Counter[int]] = defaultdict(Counter)
    if not indices or (store is None and file_count == 1):
        return stored_overlaps, table_overlaps
    untimed_indices = [
        index for index, table in enumerate(event_log.tables) if table.prefix_digests is not None
    ]
    for partition in event_log.raw_partitions:
        counts = (
            partition.filter(IS_UNTIMED, pl.col("table").is_in(untimed_indices))
            .group_by("table", *_KEY)
            .len()
            .collect()
        )
        incoming = counts.filter(pl.col("table").is_in(indices))
        earlier = _join_counts(incoming, counts.rename({"table": "other"})).filter(
            pl.col("other") < pl.col("table")
        )
        _add_overlaps(table_overlaps, earlier)
        if store is None:
            continue
        for endpoints in (
            incoming.select("user", "item").unique().sort("user").iter_slices(batch_writer.BATCH_ROWS)
        ):
            stored = read_stored_events(store.read, endpoints, ("time", "type", "value", "session", "file"))
            stored_counts = stored.filter(IS_UNTIMED).group_by(*_KEY, other=pl.col("file").fill_null(0)).len()
            _add_overlaps(stored_overlaps, _join_counts(incoming, stored_counts))
    return stored_overlaps, table_overlaps


def _join_counts(counts: pl.DataFrame, other_counts: pl.DataFrame) -> pl.LazyFrame:
    return counts.lazy().join(other_counts.lazy(), on=_KEY, nulls_equal=True)


def _add_overlaps(overlaps: dict[int, Counter[int]], joined_counts: pl.LazyFrame) -> None:
    totals = joined_counts.group_by("table", "other").agg(pl.min_horizontal("len", "len_right").sum())
    for index, other, count in totals.collect(engine="streaming").iter_rows():
        overlaps[index][other] += count


def _hash_text(text: str) -> int:
    """Return a positive 48-bit digest."""
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:6]) or 1
