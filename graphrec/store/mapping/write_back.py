"""Write lists as relationships between the nodes of a user's own graph. Nothing else there is changed."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.data.ids import normalize_id
from graphrec.store.driver import Store
from graphrec.store.mapping.discovery import RESULT_TYPE_PREFIX
from graphrec.store.mapping.pattern import NodePattern

RECOMMENDED_TYPE = f"{RESULT_TYPE_PREFIX}RECOMMENDED"
SIMILAR_TYPE = f"{RESULT_TYPE_PREFIX}SIMILAR"

# An element id and the node's key. Neo4j reuses the id of a deleted node, so a write checks the key too.
type NodeReference = tuple[str, Any]
type ListEntry = tuple[NodeReference, Mapping[str, Any]]  # the item, and the relationship's properties


def read_node_references(
    store: Store, node: NodePattern, id_substring: str = ""
) -> list[tuple[str, NodeReference]]:
    """Return graphrec's id and a reference for each node whose key contains `id_substring`, in one scan."""
    query = f"""
        MATCH {node.format_cypher("n")} WITH n, n[$key] AS key
        WHERE (key IS :: STRING OR toIntegerOrNull(key) = key) AND normalize(toStringOrNull(key)) CONTAINS $substring
        RETURN elementId(n), key"""
    records = store.stream(query, key=node.key, substring=id_substring)
    return [(normalize_id(key), (element_id, key)) for element_id, key in records]


def replace_lists(
    store: Store,
    relationship_type: str,
    source: NodePattern,
    item: NodePattern,
    lists: Sequence[tuple[NodeReference, Sequence[ListEntry]]],
) -> int:
    """Replace the outgoing `relationship_type` of each node in `lists`, atomically. Return the number created."""
    query = f"""
        UNWIND $lists AS list
        MATCH (a) WHERE elementId(a) = list[0][0] AND a[$source_key] = list[0][1]
        CALL (a) {{ MATCH (a)-[old:{relationship_type}]->() DELETE old }}
        UNWIND list[1] AS entry
        MATCH (b) WHERE elementId(b) = entry[0][0] AND b[$item_key] = entry[0][1]
        CREATE (a)-[r:{relationship_type}]->(b) SET r = entry[1]
        RETURN count(r)"""
    return store.write(query, lists=list(lists), source_key=source.key, item_key=item.key)[0][0]


def delete_results(store: Store) -> None:
    query = f"MATCH ()-[r:{RECOMMENDED_TYPE}|{SIMILAR_TYPE}]->() CALL (r) {{ DELETE r }} IN TRANSACTIONS"
    store.run(query)
