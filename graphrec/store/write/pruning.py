"""Delete the events before a cutoff time. Undated events are kept.

A saved model identifies its copy of a history by the `order` of one of its events. So that an erasure still finds
that copy, a user keeps the orders of pruned events in `_pruned_orders` until no retained version predates the
pruning. `_pruned_stamps` holds the event counter at which each was pruned.
"""

from functools import partial

from graphrec.data.ids import NO_TIME
from graphrec.store import pair_encoding
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_exists_check, format_lock
from graphrec.store.read.pagination import iterate_user_pages
from graphrec.store.schema import EDIT_ORDER, touch_marker
from graphrec.store.write import edits
from graphrec.store.write.history_edits import invalidate_user_vectors, replace_pair_events

USERS_PER_TRANSACTION = 500

_READ_PRUNABLE_PAIRS = f"""
    UNWIND $users AS id MATCH (u:User {{id: id}}) {format_lock("u")}
    WITH collect(u) AS users UNWIND users AS u WITH u WHERE {format_exists_check("u")}
    MATCH (u)-[r:INTERACTED|PASSED]->() WHERE r.first < $cutoff AND any(t IN r.times WHERE $no_time < t < $cutoff)
    RETURN u.id, elementId(r), properties(r) LIMIT $limit"""

_RECORD_PRUNED_ORDERS = f"""
    UNWIND $rows AS row MATCH (u:User {{id: row[0]}})
    SET u._pruned_orders = coalesce(u._pruned_orders, []) + row[1],
        u._pruned_stamps = coalesce(u._pruned_stamps, []) + [_ IN row[1] | u.{EDIT_ORDER}]"""

# A guest is a session, so one without events or pruned orders holds nothing.
_DROP_EXPIRED_ORDERS = f"""
    UNWIND $users AS id MATCH (u:User {{id: id}}) WHERE u._pruned_orders IS NOT NULL {format_lock("u")}
    WITH u, u._pruned_orders AS orders, u._pruned_stamps AS stamps
    WITH u, orders, stamps, [k IN range(0, size(orders) - 1) WHERE stamps[k] >= $min_stamp] AS kept
    WHERE size(kept) < size(orders)
    SET u._pruned_orders = nullIf([k IN kept | orders[k]], []), u._pruned_stamps = nullIf([k IN kept | stamps[k]], [])
    WITH u WHERE kept = [] AND u.guest AND NOT EXISTS {{ (u)--() }}
    DELETE u"""


def read_cutoff(store: Store) -> int | None:
    """Return the cutoff of the latest pruning, in UTC milliseconds."""
    records = store.read("MATCH (g:Graphrec) RETURN g.pruned_before")
    return records[0][0] if records else None


def count_prunable_events(store: Store, cutoff: int) -> tuple[int, int]:
    """Return the number of events before `cutoff`, and the number of all events."""
    query = """
        MATCH ()-[r:INTERACTED|PASSED]->()
        RETURN sum(CASE WHEN r.first < $cutoff THEN size([t IN r.times WHERE $no_time < t < $cutoff]) ELSE 0 END),
            sum(r.count)"""
    prunable_count, event_count = store.read(query, cutoff=cutoff, no_time=NO_TIME)[0]
    return prunable_count, event_count


def prune_events(store: Store, cutoff: int) -> int:
    """Store `cutoff`, delete the earlier events in batches, and return their number."""

    def store_cutoff(tx: Transaction) -> int:
        query = f"""
            MATCH (g:Graphrec) {format_lock("g")}
            WITH g, g.pruned_before > $cutoff AS is_earlier SET g.pruned_before = $cutoff
            WITH is_earlier, g.order AS counter OPTIONAL MATCH (v:Version)
            WITH is_earlier, counter, min(v.order) AS oldest
            RETURN is_earlier, coalesce(oldest, counter)"""
        is_earlier, min_stamp = tx.run(query, cutoff=cutoff).single(strict=True)
        if is_earlier:  # pruned events can be loaded again
            tx.run(pair_encoding.DROP_FINGERPRINTS).consume()
        return min_stamp

    min_stamp, pruned_count = store.transact(store_cutoff), 0
    for users in iterate_user_pages(store, USERS_PER_TRANSACTION, include_guests=True):
        pair_count = edits.MAX_PAIRS_PER_TRANSACTION
        while pair_count == edits.MAX_PAIRS_PER_TRANSACTION:
            prune_batch = partial(_prune_batch, users=users, cutoff=cutoff)
            pair_count, event_count = store.transact(prune_batch, retry_on_deleted_node=True)
            pruned_count += event_count
        store.write(_DROP_EXPIRED_ORDERS, users=users, min_stamp=min_stamp)
    return pruned_count


def _prune_batch(tx: Transaction, users: list[str], cutoff: int) -> tuple[int, int]:
    """Return the number of changed relationships and of deleted events."""
    kept_events: dict[str, list[dict]] = {}
    pruned_orders: dict[str, list[int]] = {}
    for user, element_id, properties in tx.run(
        _READ_PRUNABLE_PAIRS,
        users=users,
        cutoff=cutoff,
        no_time=NO_TIME,
        limit=edits.MAX_PAIRS_PER_TRANSACTION,
    ):
        kept_events[element_id] = []
        for event in pair_encoding.split_lists(properties):
            if event.get("time", cutoff) < cutoff:
                pruned_orders.setdefault(user, []).append(event["order"])
            else:
                kept_events[element_id].append(event)
    if kept_events:
        deleted_pair_count = replace_pair_events(tx, kept_events)
        invalidate_user_vectors(tx, pruned_orders)
        tx.run(_RECORD_PRUNED_ORDERS, rows=list(map(list, pruned_orders.items()))).consume()
        tx.run(pair_encoding.SUBTRACT_PAIRS, count=deleted_pair_count).consume()
        touch_marker(tx, catalog_changed=True)  # clients cache popularity
    return len(kept_events), sum(map(len, pruned_orders.values()))
