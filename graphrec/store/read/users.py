"""Reads about one user: their events, and the users who share their items."""

from typing import Any

from graphrec.data.ids import NO_TIME
from graphrec.data.times import format_timestamp
from graphrec.store import pair_encoding
from graphrec.store.driver import Store

MAX_SEED_ITEMS = 200
MAX_USERS_PER_ITEM = 500

_HISTORY_QUERY = f"""
MATCH (u:User)-[r:INTERACTED|PASSED]->(i) WHERE u.id IN $users
WITH r, i, r.order AS orders, r.times AS times
UNWIND range(0, size(orders) - 1) AS k
WITH r, i, k ORDER BY coalesce(times[k], {NO_TIME}) DESC, orders[k] DESC SKIP $offset LIMIT $n
RETURN i.id, r:PASSED, {{
    order: [r.order[k]], {", ".join(f"{name}: [r.{name}[k]]" for name in pair_encoding.STORED_LIST_PROPERTIES.values())}
}}"""

# The sum over shared items of 1 / log(1 + users of the item), divided by the geometric mean of the two history
# lengths.
_SIMILAR_USERS_QUERY = f"""
MATCH (u:User {{id: $user}})-[r:INTERACTED]->(i)
WITH u, i ORDER BY r.last DESC, i.id LIMIT {MAX_SEED_ITEMS}
WITH u, i, 1 / log(1 + COUNT {{ (i)<-[:INTERACTED]-() }}) AS weight
CALL (i) {{ MATCH (i)<-[:INTERACTED]-(other) RETURN other LIMIT {MAX_USERS_PER_ITEM} }}
WITH u, other, sum(weight) AS overlap, count(*) AS items
WHERE other <> u AND other.guest IS NULL
WITH other, items, overlap / sqrt(COUNT {{ (u)-[:INTERACTED]->() }} * COUNT {{ (other)-[:INTERACTED]->() }}) AS score
RETURN other.id AS user, round(score, 9) AS score, items ORDER BY score DESC, user LIMIT $n"""


def read_history(store: Store, users: list[str], n: int, offset: int) -> list[dict[str, Any]]:
    """Return the events of `users`, newest first, each with only the fields that it has."""
    events = []
    for item, passed, lists in store.read(_HISTORY_QUERY, users=users, n=n, offset=offset):
        [fields] = pair_encoding.split_lists(lists)
        event = {
            name: value
            for name, value in fields.items()
            if name not in ("order", "file") and value is not None
        }
        if "time" in event:
            event["time"] = format_timestamp(event["time"])
        events.append({"item": item, "passed": passed, **event})
    return events


def read_similar_users(store: Store, user: str, n: int) -> list[dict[str, Any]]:
    return [dict(record) for record in store.read(_SIMILAR_USERS_QUERY, user=user, n=n)]
