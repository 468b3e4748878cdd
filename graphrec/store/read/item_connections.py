"""The connections between history items and a target item: shared users, shared attributes and links."""

from collections.abc import Sequence
from typing import NamedTuple

from graphrec.store.driver import Store

MAX_SHARED_ATTRIBUTES = 3  # per history item; the rarest are the most informative

_CONNECTIONS_QUERY = """
MATCH (b:Item {id: $item})
UNWIND range(0, size($history) - 1) AS history_index
MATCH (a:Item {id: $history[history_index]})
WITH history_index, a, b, COUNT { (a)<-[:INTERACTED]-() } < COUNT { (b)<-[:INTERACTED]-() } AS is_a_rarer
WITH history_index, a, b, CASE WHEN is_a_rarer THEN a ELSE b END AS low_degree,
    CASE WHEN is_a_rarer THEN b ELSE a END AS high_degree
RETURN a.id,
    COUNT {
        MATCH (low_degree)<-[:INTERACTED]-(u) WITH u, high_degree
        WHERE EXISTS { (u)-[:INTERACTED]->(high_degree) } AND NOT u.id IN $users RETURN u
    },
    COLLECT {
        MATCH (a)-[:HAS]->(shared) WHERE EXISTS { (b)-[:HAS]->(shared) }
        RETURN [shared.kind, shared.value]
        ORDER BY COUNT { (shared)<-[:HAS]-() }, shared.kind, shared.value LIMIT $max_attributes
    },
    COLLECT { MATCH (a)-[r:LINKED]-(b) RETURN DISTINCT coalesce(nullIf(r.kind, ''), 'linked') AS kind ORDER BY kind }
ORDER BY history_index
"""


class ItemConnections(NamedTuple):
    item: str
    shared_user_count: int
    shared_attributes: list[list[str]]  # kind and value
    link_kinds: list[str]


def read_item_connections(
    store: Store, history: list[str], item: str, excluded_users: Sequence[str]
) -> list[ItemConnections]:
    """Return the connections of each item in `history` to `item`. Shared user counts omit `excluded_users`."""
    records = store.read(
        _CONNECTIONS_QUERY,
        history=history,
        item=item,
        users=list(excluded_users),
        max_attributes=MAX_SHARED_ATTRIBUTES,
    )
    return [ItemConnections(*record) for record in records]
