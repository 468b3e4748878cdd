"""Edit stored histories, and invalidate the user vectors that were trained on them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphrec.store import pair_encoding
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock
from graphrec.store.schema import EDIT_ORDER

_INVALIDATE_QUERY = f"""
MATCH (g:Graphrec) SET g.order = g.order + 1
WITH g.order - 1 AS edit_order
UNWIND $user_ids AS id MATCH (u:User {{id: id}}) SET u.{EDIT_ORDER} = edit_order
"""

_REPLACE_PAIRS = """
    UNWIND $pairs AS pair MATCH ()-[r]->() WHERE elementId(r) = pair.id
    SET r = pair.properties
    WITH r, pair WHERE pair.properties.count = 0 DELETE r"""


def replace_pair_events(tx: Transaction, events_by_pair: Mapping[str, Sequence[Mapping[str, Any]]]) -> int:
    """Replace the events of each relationship, by element id. Delete those with none, and return their number."""
    pairs = [
        {
            "id": element_id,
            "properties": pair_encoding.build_lists(events)
            | {"order": [event["order"] for event in events], "count": len(events)},
        }
        for element_id, events in events_by_pair.items()
    ]
    return tx.run(_REPLACE_PAIRS, pairs=pairs).consume().counters.relationships_deleted


def invalidate_user_vectors(tx: Transaction, user_ids: Iterable[str]) -> None:
    """Mark histories that changed without a new event, as by a merge or by a change of `passed`.

    The mark also covers a training that has read the history and not yet published. The caller must hold the
    users' locks, because this locks the marker node.
    """
    tx.run(_INVALIDATE_QUERY, user_ids=list(user_ids)).consume()


def lock_and_invalidate_users(tx: Transaction, user_ids: list[str]) -> None:
    tx.run(
        f"UNWIND $user_ids AS id MATCH (u:User {{id: id}}) {format_lock('u')}", user_ids=user_ids
    ).consume()
    invalidate_user_vectors(tx, user_ids)


def count_training_reads(store: Store) -> int:
    """Return how many trainings have begun to read the graph."""
    return store.read("OPTIONAL MATCH (g:Graphrec) RETURN coalesce(g.training_reads, 0)")[0][0]
