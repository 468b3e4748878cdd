"""Hide items, and delete or merge users. Each is one transaction, unless it exceeds MAX_PAIRS_PER_TRANSACTION."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

from graphrec.data.ids import GUEST_PREFIX, NO_TIME, compute_sample_key
from graphrec.data.times import get_current_time
from graphrec.errors import NotFoundError
from graphrec.store import pair_encoding, tombstones
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_exists_check, format_lock
from graphrec.store.schema import touch_marker
from graphrec.store.write.event_ids import delete_shared_events
from graphrec.store.write.history_edits import invalidate_user_vectors

# Neo4j does not count commit memory against its limits, so an oversized commit crashes the server.
MAX_PAIRS_PER_TRANSACTION = 5_000

# An erasure also covers the user's stored events up to this far in the future, as local times without a zone can
# be.
_MAX_CLOCK_OFFSET_MILLISECONDS = 2 * 86_400_000


def format_user_merge(properties: str) -> str:
    """Return the clauses that merge and lock the user `u`. `properties` names a map from `build_user_properties`."""
    return f"MERGE (u:User {{id: {properties}.id}}) ON CREATE SET u += {properties} {format_lock('u')}"


def format_item_merge(variable: str, item_id: str) -> str:
    """Return the clauses that merge an item. `_added` is set once a model exists, so not by the first load."""
    return f"""
        WITH *, CASE WHEN COUNT {{ (:Model) }} > 0 THEN timestamp() END AS added
        MERGE ({variable}:Item {{id: {item_id}}}) ON CREATE SET {variable}._added = added"""


_MERGE_AND_LOCK_USER = f"{format_user_merge('$new')} WITH u WHERE {format_exists_check('u')} RETURN 1"


def build_user_columns(ids: list[str]) -> dict[str, list]:
    """Return the initial properties of the users in `ids`, as columns."""
    return {
        "id": ids,
        "sample": [compute_sample_key(user) for user in ids],
        "guest": [user.startswith(GUEST_PREFIX) or None for user in ids],
    }


def build_user_properties(user: str) -> dict[str, Any]:
    return {name: column[0] for name, column in build_user_columns([user]).items()}


def set_hidden(store: Store, items: list[str], hidden: bool) -> None:
    """Set `hidden` on all `items`, or on none if an id is unknown."""

    def update_items(tx: Transaction) -> None:
        query = "UNWIND $items AS id MATCH (i:Item {id: id}) SET i.hidden = $hidden RETURN collect(id)"
        updated_ids = tx.run(query, items=sorted(items), hidden=hidden or None).single(strict=True)[0]
        if missing_ids := sorted(set(items) - set(updated_ids)):
            raise _create_missing_items_error(missing_ids)
        touch_marker(tx, catalog_changed=True)

    store.transact(update_items)


def clear_item(store: Store, item: str) -> None:
    """Hide `item`, and delete its fields, attributes and links. The node stays, as loads cache its internal id."""

    def clear_node(tx: Transaction) -> None:
        query = """
            MATCH (i:Item {id: $item}) SET i.hidden = true
            WITH i CALL (i) { MATCH (i)-[r:HAS|LINKED]-() DELETE r }
            RETURN [key IN keys(i) WHERE NOT key IN ['id', 'hidden'] AND NOT key STARTS WITH '_']"""
        if (record := tx.run(query, item=item).single()) is None:
            raise _create_missing_items_error([item])
        tx.run(
            "MATCH (i:Item {id: $item}) SET i += $nulls", item=item, nulls=dict.fromkeys(record[0])
        ).consume()
        touch_marker(tx, catalog_changed=True)

    store.transact(clear_node)


def check_items_exist(store: Store, items: list[str]) -> None:
    query = "UNWIND $items AS id WITH id WHERE NOT EXISTS { (:Item {id: id}) } RETURN collect(id)"
    if items and (missing_ids := store.read(query, items=items)[0][0]):
        raise _create_missing_items_error(missing_ids)


def _create_missing_items_error(ids: list[str]) -> NotFoundError:
    suffix = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
    return NotFoundError(
        f"The graph has no item {', '.join(map(repr, ids[:5]))}{suffix}.", hint="Check the id."
    )


def find_users(store: Store, ids: list[str]) -> list[str]:
    """Return those of `ids` that have a User node."""
    return store.read("UNWIND $ids AS id MATCH (:User {id: id}) RETURN collect(id)", ids=ids)[0][0]


def find_missing_users(store: Store, ids: list[str]) -> dict[str, str | None]:
    """Map each of `ids` that has no node to the user it was merged into, or to None."""
    query = """
        OPTIONAL MATCH (g:Graphrec)
        RETURN coalesce(g.hash_keys, []),
            COLLECT { UNWIND $ids AS id WITH id WHERE NOT EXISTS { (:User {id: id}) } RETURN id }"""
    hash_keys, missing = store.read(query, ids=ids)[0]
    stored = tombstones.read_tombstones(store.read, missing, hash_keys)
    return {user: stored[user].merged_into if user in stored else None for user in missing}


def create_users(store: Store, ids: Iterable[str]) -> None:
    """Create a User node for each of `ids` that has none."""
    for batch in batched(sorted(ids), MAX_PAIRS_PER_TRANSACTION, strict=False):
        store.write(
            f"UNWIND $users AS user {format_user_merge('user')}",
            users=list(map(build_user_properties, batch)),
        )


def read_first_event_time(store: Store, user: str) -> int:
    """Return the time of a user's earliest event, or NO_TIME if one is undated or there is none."""
    query = "MATCH (:User {id: $user})-[r:INTERACTED|PASSED]->() RETURN min(coalesce(r.first, $no_time))"
    return store.read(query, user=user, no_time=NO_TIME)[0][0] or NO_TIME


def delete_user(store: Store, user: str) -> int:
    """Delete a user with all their data, leave a tombstone, and return the number of deleted events."""
    hash_key = tombstones.ensure_hash_keys(store)[0]

    def delete_batch(tx: Transaction) -> list[int]:
        _lock_user(tx, user)
        with _record_pair_deletions(tx, [user]):
            return delete_relationships(tx)

    def delete_relationships(tx: Transaction) -> list[int]:
        query = """
            MATCH (:User {id: $user})-[r:INTERACTED|PASSED|SENT|FOLLOWS]-() WITH r LIMIT $limit
            WITH r, coalesce(r.count, 0) AS events, coalesce(r.last, 0) AS last DELETE r
            RETURN collect(events), max(CASE WHEN $now < last <= $now + $max_offset THEN last ELSE $now END)"""
        time = get_current_time()
        event_counts, erasure_time = tx.run(
            query,
            user=user,
            limit=MAX_PAIRS_PER_TRANSACTION,
            now=time,
            max_offset=_MAX_CLOCK_OFFSET_MILLISECONDS,
        ).single(strict=True)
        tombstones.record_erasure(tx, hash_key, user, erasure_time or time)
        if len(event_counts) < MAX_PAIRS_PER_TRANSACTION:
            _delete_user_node(tx, user)
        return event_counts

    return _remove_in_batches(store, delete_batch)


def merge_user(store: Store, source: str, target: str, *, require_source: bool = True) -> int:
    """Move the events and links of `source` to `target`, replace `source` with an alias, and return the event
    count.

    A `target` that was itself merged resolves to its own target, unless that is `source`.
    """
    hash_keys = tombstones.ensure_hash_keys(store)

    def merge_batch(tx: Transaction) -> list[int]:
        with tombstones.guard_tombstones(tx, [target]) as stored:
            merged_into = stored[target].merged_into if stored else None
            current_target = merged_into if merged_into and merged_into != source else target
            for user in sorted((source, current_target)):
                if user == source and require_source:
                    _lock_user(tx, source)
                elif not tx.run(_MERGE_AND_LOCK_USER, new=build_user_properties(user)).single():
                    raise tombstones.create_conflict_error()
        tombstones.record_merge(tx, hash_keys, source, current_target, get_current_time())
        with _record_pair_deletions(tx, [source, current_target]):
            delete_shared_events(tx, source, current_target)
            return move_batch(tx, current_target)

    def move_batch(tx: Transaction, target: str) -> list[int]:
        match_users = "MATCH (s:User {id: $source}), (t:User {id: $target})"
        event_counts: list[int] = []
        for relationship in pair_encoding.RELATIONSHIP_TYPES.values():
            query = f"""
                {match_users} MATCH (s)-[source_pair:{relationship}]->(i) WITH t, source_pair, i LIMIT $limit
                WITH t, source_pair, properties(source_pair) AS new, i ORDER BY i.id
                MERGE (t)-[r:{relationship}]->(i)
                {pair_encoding.format_append("r", "new")}
                DELETE source_pair RETURN i.id, r.count, new.count"""
            for item, total_count, count in tx.run(
                query, source=source, target=target, limit=MAX_PAIRS_PER_TRANSACTION - len(event_counts)
            ):
                if total_count > pair_encoding.MAX_PAIR_EVENTS:
                    raise pair_encoding.create_pair_limit_error(target, item, total_count)
                event_counts.append(count)
        if len(event_counts) < MAX_PAIRS_PER_TRANSACTION:
            for move_query in _MOVE_LINK_QUERIES:
                tx.run(f"{match_users} {move_query}", source=source, target=target).consume()
            _delete_user_node(tx, source)
        invalidate_user_vectors(tx, [target])
        return event_counts

    return _remove_in_batches(store, merge_batch)


@contextmanager
def _record_pair_deletions(tx: Transaction, users: list[str]) -> Iterator[None]:
    """Keep the file fingerprints valid across a block that deletes event relationships of the locked `users`.

    That is safe because their tombstones would discard or redirect the same rows in a reload.
    """
    query = "MATCH (u:User) WHERE u.id IN $users RETURN sum(COUNT { (u)-[:INTERACTED|PASSED]->() })"
    initial_count = tx.run(query, users=users).single(strict=True)[0]
    yield
    deleted_count = initial_count - tx.run(query, users=users).single(strict=True)[0]
    tx.run(pair_encoding.SUBTRACT_PAIRS, count=deleted_count).consume()


def _remove_in_batches(store: Store, remove_batch: Callable[[Transaction], list[int]]) -> int:
    """Call `remove_batch`, which returns each relationship's event count, until a batch is not full. Return the
    total.
    """

    def run_batch(tx: Transaction) -> list[int]:
        event_counts = remove_batch(tx)
        touch_marker(tx, catalog_changed=True)  # clients cache popularity
        return event_counts

    total_event_count = 0
    while True:
        event_counts = store.transact(run_batch, retry_on_deleted_node=True)
        total_event_count += sum(event_counts)
        if len(event_counts) < MAX_PAIRS_PER_TRANSACTION:
            return total_event_count


# The target's links and properties take precedence. Model properties, whose names start with _, are not moved.
_MOVE_LINK_QUERIES = [
    "MATCH (s)-[old:SENT]->(i) CREATE (t)-[:SENT {type: old.type, time: old.time}]->(i)",
    "MATCH (s)-[old:FOLLOWS]->(o) WHERE o <> t AND o <> s MERGE (t)-[r:FOLLOWS]->(o) ON CREATE SET r = old {.*}",
    "MATCH (s)<-[old:FOLLOWS]-(o) WHERE o <> t AND o <> s MERGE (t)<-[r:FOLLOWS]-(o) ON CREATE SET r = old {.*}",
    """WITH s, t, [(t)-[:HAS]->(a) | a.kind] + keys(t) AS target_kinds
       MATCH (s)-[:HAS]->(a) WHERE NOT a.kind IN target_kinds CREATE (t)-[:HAS]->(a)""",
    """UNWIND [key IN keys(s) WHERE t[key] IS NULL AND key <> 'guest' AND NOT key STARTS WITH '_'] AS key
       SET t[key] = s[key]""",
    """WHERE s._pruned_orders IS NOT NULL
       SET t._pruned_orders = coalesce(t._pruned_orders, []) + s._pruned_orders,
           t._pruned_stamps = coalesce(t._pruned_stamps, []) + s._pruned_stamps""",
]


def _lock_user(tx: Transaction, user: str) -> None:
    query = (
        f"MATCH (u:User {{id: $user}}) {format_lock('u')} WITH u WHERE {format_exists_check('u')} RETURN 1"
    )
    if tx.run(query, user=user).single() is None:
        raise NotFoundError(f"The graph has no user {user!r}.", hint="Check the id.")


def _delete_user_node(tx: Transaction, user: str) -> None:
    """Delete the User node and the attributes that no other node has, because one may identify the person."""
    query = f"""
        MATCH (u:User {{id: $user}})
        WITH u, [(u)-[:HAS]->(a) | a] AS attributes
        DETACH DELETE u
        WITH attributes UNWIND attributes AS a
        {format_lock("a")}
        WITH a WHERE NOT EXISTS {{ (a)--() }}
        DELETE a"""
    tx.run(query, user=user).consume()
