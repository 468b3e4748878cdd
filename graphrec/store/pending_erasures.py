"""Erasures that have not yet reached every saved model.

    (:PendingErasure {hash, orders})

`hash` is the user's tombstone hash. `orders` are the numbers of the user's events, by which a model marks its copy
of a history. The node outlives the user, so that an erasure that failed or was killed can be repeated.
"""

from collections.abc import Collection
from itertools import batched

from graphrec.store.driver import Store
from graphrec.store.tombstones import BATCH_SIZE, ensure_hash_keys, hash_user_id, read_hash_keys


def create_pending_erasure(store: Store, user: str) -> None:
    """Call this before deleting `user`."""
    query = """
    MATCH (u:User {id: $user})
    CREATE (:PendingErasure {
        hash: $hash,
        orders: COLLECT { MATCH (u)-[r:INTERACTED|PASSED]->() UNWIND r.order AS n RETURN n }
            + coalesce(u._pruned_orders, [])
    })"""
    store.write(query, user=user, hash=hash_user_id(ensure_hash_keys(store)[0], user))


def read_event_orders(store: Store, users: Collection[str]) -> set[int] | None:
    """Return the event orders of the pending erasures of `users`, or None if none is pending."""
    query = "MATCH (p:PendingErasure) WHERE p.hash IN $hashes RETURN p.orders"
    records = store.read(query, hashes=_hash_users(store, users))
    return {order for record in records for order in record[0]} if records else None


def delete_pending_erasures(store: Store, users: Collection[str]) -> None:
    store.write("MATCH (p:PendingErasure) WHERE p.hash IN $hashes DELETE p", hashes=_hash_users(store, users))


def find_unused_attributes(store: Store, attributes: Collection[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return those (kind, value) pairs that no user, item or link has."""
    query = """
    UNWIND $rows AS row WITH row WHERE NOT EXISTS { (:Attribute {kind: row[0], value: row[1]})--() } RETURN row"""
    return {
        (kind, value)
        for batch in batched(map(list, attributes), BATCH_SIZE, strict=False)
        for ((kind, value),) in store.read(query, rows=list(batch))
    }


def _hash_users(store: Store, users: Collection[str]) -> list[str]:
    return [hash_user_id(key, user) for key in read_hash_keys(store.read) for user in users]
