"""Deliveries: the items that were sent to each user. They are SENT relationships, so nothing reads them as events."""

from collections.abc import Sequence
from typing import Any

from graphrec.store.driver import Store, Transaction
from graphrec.store.tombstones import guard_tombstones, resolve_undated_ids
from graphrec.store.write.edits import build_user_properties, format_user_merge

_CREATE_DELIVERIES = """
MATCH (:Graphrec)
UNWIND range(0, size($users) - 1) AS k
MATCH (u:User {id: $users[k]})
UNWIND $items[k] AS id
MATCH (i:Item {id: id})
CREATE (u)-[:SENT {type: $type, time: $time}]->(i)
RETURN count(*)
"""

_READ_DELIVERIES = """
UNWIND range(0, size($users) - 1) AS user_index
MATCH (:User {id: $users[user_index]})-[r:SENT]->(i) WHERE r.time >= $since[r.type]
RETURN collect(user_index) AS row, collect(id(i)) AS item, collect(r.type) AS type, collect(r.time) AS time
"""


def ensure_recipient(store: Store, user: str) -> str | None:
    """Return the id to record the deliveries of `user` on, creating the user if needed, or None if it was erased."""

    def ensure_user(tx: Transaction) -> str | None:
        with guard_tombstones(tx, [user]) as tombstones:
            if recipient := resolve_undated_ids(tx.run, tombstones).get(user, user):
                tx.run(
                    f"MATCH (:Graphrec) {format_user_merge('$user')}", user=build_user_properties(recipient)
                ).consume()
        return recipient

    return store.transact(ensure_user, retry_on_deleted_node=True)


def add_deliveries(
    store: Store, users: list[str], items: Sequence[Sequence[str]], type: str, time: int
) -> int:
    """Record that `users[k]` was sent `items[k]`, and return the delivery count. A deleted user is not recreated."""
    parameters = {"users": users, "items": items, "type": type, "time": time}
    return store.transact(
        lambda tx: tx.run(_CREATE_DELIVERIES, parameters).single(strict=True)[0], retry_on_deleted_node=True
    )


def read_deliveries(store: Store, users: Sequence[str], since: dict[str, int]) -> dict[str, Any]:
    """Return as columns the deliveries of each type in `since`, from that type's time on. Items are internal node
    ids.
    """
    return dict(store.read(_READ_DELIVERIES, users=list(users), since=since)[0])
