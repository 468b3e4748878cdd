"""Fingerprints of the events that are fully stored, so that reloading them needs no comparison.

A fingerprint covers one UTC day of a source, so a growing or rolling export costs by its new days. The undated
events of a source count as one day.

Fingerprints are valid only while the marker's `pairs`, the number of event relationships that graphrec's writers
have recorded, equals the actual count. Otherwise something was deleted by hand or a load was interrupted, and
every fingerprint is dropped. A load that changes `passed` drops them too.
"""

import hashlib
import uuid
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl

from graphrec.data.ids import NO_TIME
from graphrec.errors import DatabaseError
from graphrec.readers.tables import EventTable
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock
from graphrec.store.pair_encoding import COUNT_PAIRS
from graphrec.store.schema import GRAPH_REPLACED_MESSAGE
from graphrec.store.write.event_matching import CONTENT_KEY

MAX_FINGERPRINT_COUNT = 10_000

EVENT_DAY = (pl.col("time").fill_null(NO_TIME) // 86_400_000).alias("day")


def compute_fingerprints(table: EventTable) -> dict[int, str]:
    """Return a digest of the events of each EVENT_DAY in `table`, whatever their order.

    Digests may differ between polars versions, which only costs a comparison.
    """
    row_hash = pl.struct(*CONTENT_KEY, "passed", "event_id").hash().cast(pl.Int128)
    days = table.rows.group_by(EVENT_DAY).agg(row_hash.sum(), pl.len()).sort("day")
    # Equal untimed events from two files can be distinct: `untimed_files.py` decides, by name and first rows.
    untimed_identity = (
        None
        if table.prefix_digests is None
        else (PurePath(table.read_summary.source).name, table.prefix_digests.tail(1).to_list())
    )
    context = (table.has_passed_rule, table.has_reusable_ids, untimed_identity)
    return {
        row[0]: hashlib.blake2b(repr((context, row)).encode(), digest_size=10).hexdigest()
        for row in days.collect(engine="streaming").iter_rows()
    }


def read_valid_fingerprints(store: Store) -> set[str]:
    """Return the fingerprints that are still valid, without writing."""
    records = store.read(f"MATCH (g:Graphrec) WHERE g.pairs = {COUNT_PAIRS} RETURN g.loads")
    return set(records[0][0] or ()) if records else set()


def build_initial_marker(fingerprints: list[str]) -> dict[str, Any]:
    """Return the marker properties for a graph that is built from only the files with `fingerprints`."""
    return {"loads": fingerprints[-MAX_FINGERPRINT_COUNT:], "era": uuid.uuid4().hex}


@dataclass(frozen=True)
class FileLoad:
    """A load in progress."""

    store: Store
    fingerprint_epoch: str  # changes whenever the fingerprints are dropped
    graph_identity: str  # changes when the graph is replaced

    @staticmethod
    def begin(store: Store) -> "FileLoad":
        query = f"""
            MATCH (g:Graphrec) {format_lock("g")}
            WITH g, {COUNT_PAIRS} AS pairs
            SET g += CASE WHEN g.pairs = pairs THEN {{}} ELSE {{pairs: pairs, loads: [], era: $era}} END
            SET g.identity = coalesce(g.identity, $era)
            RETURN g.era, g.identity"""
        if not (records := store.write(query, era=uuid.uuid4().hex)):
            raise DatabaseError(GRAPH_REPLACED_MESSAGE)
        return FileLoad(store, *records[0])

    def check_graph_identity(self, tx: Transaction) -> None:
        """Raise DatabaseError if the graph was replaced, because the load's internal node ids are then invalid."""
        if not tx.run(
            "MATCH (g:Graphrec {identity: $identity}) RETURN 1", identity=self.graph_identity
        ).single():
            raise DatabaseError(GRAPH_REPLACED_MESSAGE)

    def finish(self, fingerprints: list[str], new_pair_count: int) -> None:
        """Record `fingerprints` as fully stored, unless events were deleted during the load."""
        query = f"""
            MATCH (g:Graphrec) {format_lock("g")}
            WITH g WHERE g.era = $era
            WITH g, [known IN g.loads WHERE NOT known IN $loads] + $loads AS loads
            SET g.pairs = g.pairs + $new_pairs, g.loads = loads[-$max_records..]"""
        self.store.write(
            query,
            era=self.fingerprint_epoch,
            loads=fingerprints[-MAX_FINGERPRINT_COUNT:],
            new_pairs=new_pair_count,
            max_records=MAX_FINGERPRINT_COUNT,
        )
