"""Shared by the batch writers: merging nodes, and running batches concurrently.

Between the queries of one load, a node or relationship is identified by its internal id, `id(x)`. Integers are
transferred and compared much faster than strings, and none is kept beyond the load. Neo4j reuses the id of a
deleted node, so only the ids of items, which are never deleted, are kept across transactions.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import polars as pl

from graphrec.store.driver import Store, Transaction
from graphrec.store.error_mapping import RetryTransactionError
from graphrec.store.locking import format_exists_check, format_lock
from graphrec.store.schema import touch_marker
from graphrec.store.write.edits import build_user_columns, format_item_merge

BATCH_ROWS = 15_000
WRITER_THREAD_COUNT = 2  # one prepares a batch while the server commits another
COMMIT_LOCK_TIMEOUT_SECONDS = 5

_MERGE_CLAUSES = {
    "item": format_item_merge("n", "$id[k]"),
    "user": "MERGE (n:User {id: $id[k]}) ON CREATE SET n.sample = $sample[k], n.guest = $guest[k]",
    "attribute": "MERGE (n:Attribute {kind: $kind[k], value: $value[k]})",
}


def merge_nodes(
    tx: Transaction, role: str, keys: pl.DataFrame, *, locked: bool = False
) -> tuple[pl.Series, int]:
    """Merge a node for each row of `keys`: an `id`, or an attribute's `kind` and `value`.

    Return the internal node ids and the number of created nodes. With `locked`, sort `keys` to avoid deadlocks.
    """
    columns = build_user_columns(keys["id"].to_list()) if role == "user" else keys.to_dict(as_series=False)
    lock_clauses = f"{format_lock('n')} WITH n WHERE {format_exists_check('n')}" if locked else ""
    query = f"UNWIND range(0, $size - 1) AS k {_MERGE_CLAUSES[role]} {lock_clauses} RETURN collect(id(n))"
    result = tx.run(query, columns, size=keys.height)
    node_ids = result.single(strict=True)[0]
    if len(node_ids) < keys.height:
        raise RetryTransactionError(
            f"Another command repeatedly deleted a {role} of this load.", hint="Run it again."
        )
    return pl.Series("node", node_ids, pl.Int64), result.consume().counters.nodes_created


def merge_items(store: Store, ids: pl.Series) -> pl.Series:
    """Merge the items in `ids`, one transaction per batch, and return their internal node ids."""

    def merge_batch(tx: Transaction, batch: pl.DataFrame) -> pl.Series:
        node_ids, created_count = merge_nodes(tx, "item", batch)
        if created_count:
            touch_marker(tx, catalog_changed=True)
        return node_ids

    batches = ids.to_frame("id").iter_slices(BATCH_ROWS)
    node_id_batches = [store.transact(partial(merge_batch, batch=batch)) for batch in batches]
    return pl.concat([pl.Series("node", [], pl.Int64), *node_id_batches])


def write_batches_concurrently[T](
    store: Store,
    write_batch: Callable[[Transaction, pl.DataFrame, Callable[[], None]], T],
    batches: Iterable[pl.DataFrame],
) -> Iterator[tuple[pl.DataFrame, T]]:
    """Call `write_batch(tx, batch, acquire_commit_lock)` in a transaction for each batch, and yield (batch,
    result).

    A commit locks the relationships adjacent to its new ones, so two commits on the same items would deadlock.
    `write_batch` therefore acquires the commit lock before it changes a stored relationship, and holds it through
    the commit.
    """
    commit_lock = threading.Lock()

    def run_batch(batch: pl.DataFrame) -> tuple[pl.DataFrame, T]:
        with ExitStack() as lock_stack:

            def acquire_commit_lock() -> None:
                # The timeout is needed because the holder may be waiting for one of this transaction's locks, a
                # deadlock that Neo4j cannot detect.
                if commit_lock.acquire(timeout=COMMIT_LOCK_TIMEOUT_SECONDS):
                    lock_stack.callback(commit_lock.release)

            def run_attempt(tx: Transaction) -> T:
                lock_stack.close()
                return write_batch(tx, batch, acquire_commit_lock)

            return batch, store.transact(run_attempt, retry_on_deleted_node=True)

    with ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
        yield from executor.map(run_batch, batches)
