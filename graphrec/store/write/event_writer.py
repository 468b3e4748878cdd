"""Store events through Bolt, skipping those that the graph already holds."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from operator import add
from typing import NamedTuple

import polars as pl

from graphrec.progress import track_progress
from graphrec.store import pair_encoding
from graphrec.store.driver import Store, Transaction
from graphrec.store.read.stored_events import read_stored_events
from graphrec.store.schema import reserve_event_orders, touch_marker
from graphrec.store.tombstones import guard_tombstones
from graphrec.store.write import batch_writer
from graphrec.store.write.batch_writer import merge_items, merge_nodes, write_batches_concurrently
from graphrec.store.write.event_log import EventLog, group_into_pairs
from graphrec.store.write.event_matching import IDENTITY_FIELDS, compare_events, count_possible_duplicates
from graphrec.store.write.file_loads import FileLoad
from graphrec.store.write.history_edits import (
    count_training_reads,
    invalidate_user_vectors,
    lock_and_invalidate_users,
)
from graphrec.store.write.user_resolution import resolve_events

_PAIR_KEY = ["user", "item", "passed"]

# A pair that is rewritten is emptied first, so that appending to it replaces its events.
_CLEAR_PAIRS = "UNWIND $pairs AS pair MATCH ()-[r]->() WHERE id(r) = pair SET r = {}"
_DELETE_PAIRS = "UNWIND $pairs AS pair MATCH ()-[r]->() WHERE id(r) = pair DELETE r"


class FileEventCounts(NamedTuple):
    """The effects of a file load. `live_events.EventCounts` is the result of tracking live events."""

    stored: int = 0
    new_pairs: int = 0
    reclassified: int = 0  # stored events that moved between INTERACTED and PASSED
    kept_passed: int = 0  # stored events that only an earlier load's rule marks as passed
    possible_duplicates: int = 0  # new events that nearly coincide with a stored one


def write_events(load: FileLoad, event_log: EventLog) -> FileEventCounts:
    """Store the new events of `event_log`, and correct the stored events that it repeats."""
    store = load.store
    totals = FileEventCounts()
    write_batch = partial(_write_batch, load=load, append=event_log.append)
    with track_progress("Storing events", event_log.event_count, "events") as update_progress:
        item_nodes = merge_items(store, event_log.items)
        training_read_count = count_training_reads(store)
        first_order = reserve_event_orders(store, event_log.event_count)
        remaining_count = event_log.event_count
        for partition in event_log.iterate_partitions():
            partition = partition.with_columns(
                pl.col("item").replace_strict(event_log.items, item_nodes), pl.col("order") + first_order
            )
            for batch, counts in write_batches_concurrently(store, write_batch, _split_batches(partition)):
                totals = FileEventCounts(*map(add, totals, counts))
                remaining_count -= batch.height
                update_progress(batch.height)
        update_progress(remaining_count)  # the events that an earlier file also has
    if count_training_reads(store) != training_read_count:
        _invalidate_loaded_users(store, event_log)
    return totals


def _invalidate_loaded_users(store: Store, event_log: EventLog) -> None:
    """A training that began during the load has a counter above the load's orders, but may lack its events."""
    for partition in event_log.raw_partitions:
        users = partition.select(pl.col("user").unique().sort()).collect()
        for batch in users.iter_slices(batch_writer.BATCH_ROWS):
            store.transact(
                partial(lock_and_invalidate_users, user_ids=batch["user"].to_list()),
                retry_on_deleted_node=True,
            )


def _split_batches(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Split `events` at user boundaries, so that batches share no user lock. Only a user with many items is split."""
    batch_size = batch_writer.BATCH_ROWS
    events = events.sort("user", "item", "order")
    group_index = pl.struct("user", pl.col("item").rle_id().over("user") // batch_size).rle_id()
    group_starts = events.select(group_index.is_first_distinct().arg_true()).to_series()
    batch_starts = group_starts.filter((group_starts // batch_size).is_first_distinct()).to_list()
    return (events[start:end] for start, end in pairwise([*batch_starts, events.height]))


def _write_batch(
    tx: Transaction,
    events: pl.DataFrame,
    acquire_commit_lock: Callable[[], None],
    *,
    load: FileLoad,
    append: bool,
) -> FileEventCounts:
    """Lock the users, read their events on these items, correct those, and add the rest."""
    load.check_graph_identity(tx)
    # The ingest has applied the tombstones that existed at its start. These cover the later ones.
    with guard_tombstones(tx, events["user"].unique().to_list()) as tombstones:
        events = resolve_events(events.lazy(), tombstones).collect()
        user_ids = events["user"].unique().sort()
        user_nodes, created_count = merge_nodes(tx, "user", user_ids.to_frame("id"), locked=True)
    events = events.with_columns(pl.col("user").replace_strict(user_ids, user_nodes))
    fields = [*IDENTITY_FIELDS, *(field for field in ("event_id", "file") if events[field].count())]
    stored = read_stored_events(tx.run, events if created_count < len(user_ids) else events.clear(), fields)
    comparison = compare_events(events, stored, append=append)
    rewritten = _read_corrected_pairs(tx, stored, comparison.corrections)
    new_pair_count = _write_pairs(tx, comparison.new_events, stored, rewritten, acquire_commit_lock)
    reclassified_indices = comparison.corrections.filter("is_reclassified")["stored_index"]
    if len(reclassified_indices):
        invalidate_user_vectors(
            tx, user_ids.filter(user_nodes.is_in(stored[reclassified_indices]["user"].implode()))
        )
        touch_marker(tx, catalog_changed=True)  # clients cache popularity
        tx.run(pair_encoding.DROP_FINGERPRINTS).consume()
    return FileEventCounts(
        stored=comparison.new_events.height,
        new_pairs=new_pair_count,
        reclassified=len(reclassified_indices),
        kept_passed=comparison.kept_passed_count,
        possible_duplicates=0 if append else count_possible_duplicates(comparison),
    )


def _read_corrected_pairs(tx: Transaction, stored: pl.DataFrame, corrections: pl.DataFrame) -> pl.DataFrame:
    """Return all events, with all fields and the corrections applied, of each pair that `corrections` affects."""
    targets = stored[corrections["stored_index"]]
    events = read_stored_events(tx.run, targets, [*pair_encoding.STORED_LIST_PROPERTIES, "order"])
    location = ["pair", "position"]
    return events.update(corrections.hstack(targets.select(location)), on=location)


def _write_pairs(
    tx: Transaction,
    new_events: pl.DataFrame,
    stored: pl.DataFrame,
    rewritten: pl.DataFrame,
    acquire_commit_lock: Callable[[], None],
) -> int:
    """Append `new_events`, and replace the pairs in `rewritten`. Return the number of new relationships."""
    columns = [*_PAIR_KEY, "order", *pair_encoding.STORED_LIST_PROPERTIES]
    events = pl.concat([rewritten.select(columns), new_events.select(columns)])
    if events.is_empty():
        return 0
    cleared_pairs = rewritten["pair"].unique()
    stored_pairs = stored.group_by(*_PAIR_KEY, "pair").agg(
        retained_count=(~pl.col("pair").is_in(cleared_pairs.implode())).sum()
    )
    rows = group_into_pairs(events).join(stored_pairs, on=_PAIR_KEY, how="left", maintain_order="left")
    total_count = pl.col("count") + pl.col("retained_count").fill_null(0)
    oversized_pairs = rows.filter(total_count > pair_encoding.MAX_PAIR_EVENTS).select(
        "user", "item", total_count
    )
    if oversized_pairs.height:
        user, item, count = oversized_pairs.row(0)
        query = "MATCH (u), (i) WHERE id(u) = $user AND id(i) = $item RETURN u.id, i.id"
        user_id, item_id = tx.run(query, user=user, item=item).single(strict=True)
        raise pair_encoding.create_pair_limit_error(user_id, item_id, count)
    existing_rows = rows.drop_nulls("pair").drop(*_PAIR_KEY, "retained_count")
    new_rows = rows.filter(pl.col("pair").is_null()).drop("pair", "retained_count")
    for (passed,), group in new_rows.group_by("passed"):
        _create_pairs(tx, pair_encoding.RELATIONSHIP_TYPES[passed], group.drop("passed"))
    acquire_commit_lock()
    if len(cleared_pairs):
        is_kept = cleared_pairs.is_in(existing_rows["pair"].implode())
        tx.run(_CLEAR_PAIRS, pairs=cleared_pairs.filter(is_kept).to_list()).consume()
        tx.run(_DELETE_PAIRS, pairs=cleared_pairs.filter(~is_kept).to_list()).consume()
    if existing_rows.height:
        _extend_pairs(tx, existing_rows)
    return new_rows.height


def _format_row_map(columns: list[str]) -> str:
    return "{" + ", ".join(f"{name}: ${name}[k]" for name in columns) + "}"


def _create_pairs(tx: Transaction, relationship: str, rows: pl.DataFrame) -> None:
    query = f"""
        UNWIND range(0, size($user) - 1) AS k
        MATCH (u) WHERE id(u) = $user[k]
        MATCH (i) WHERE id(i) = $item[k]
        CREATE (u)-[:{relationship} {_format_row_map(rows.drop("user", "item").columns)}]->(i)"""
    tx.run(query, rows.to_dict(as_series=False)).consume()


def _extend_pairs(tx: Transaction, rows: pl.DataFrame) -> None:
    query = f"""
        UNWIND range(0, size($pair) - 1) AS k
        MATCH ()-[r]->() WHERE id(r) = $pair[k]
        WITH r, {_format_row_map(rows.drop("pair", "count").columns)} AS new
        {pair_encoding.format_append("r", "new")}"""
    tx.run(query, rows.to_dict(as_series=False)).consume()
