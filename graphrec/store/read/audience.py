"""Lookalike audiences: users who interacted with items that are similar to a seed item."""

from typing import Any

from graphrec.data.event_types import is_undo_type
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.store.driver import Store


def _format_negative_predicate(item: str, ignored_types: str) -> str:
    """Return a Cypher predicate that the latest event of `u` on `item` is passed, as in `Events.active_negative`.

    `ignored_types` is an expression for the passed types that do not count.
    """
    return f"""EXISTS {{
        MATCH (u)-[:PASSED]->({item})
        MATCH (u)-[pair:INTERACTED|PASSED]->({item})
        UNWIND [k IN range(0, pair.count - 1)
                WHERE pair:INTERACTED OR NOT coalesce(pair.types[k], '') IN {ignored_types}] AS k
        WITH max([coalesce(pair.times[k], {NO_TIME}), pair.order[k], pair:PASSED]) AS signal
        WHERE signal[2]
        RETURN 1
    }}"""


_PASSED_TYPES_QUERY = (
    "MATCH (:Item {id: $item})<-[r:PASSED]-() UNWIND r.types AS type RETURN collect(DISTINCT type)"
)

_AUDIENCE_QUERY = f"""
MATCH (seed:Item {{id: $item}})
CALL () {{
    UNWIND $similar AS near
    MATCH (neighbor:Item {{id: near[0]}})<-[r:INTERACTED]-(u:User)
    WHERE NOT {_format_negative_predicate("neighbor", "[$impression]")}
    RETURN u, round(sum(near[1] * r.count), 9) AS score, count(*) AS items
}}
WITH seed, u, score, items
WHERE u.guest IS NULL
    AND ($repeats OR NOT EXISTS {{ (u)-[:INTERACTED]->(seed) }})
    AND NOT {_format_negative_predicate("seed", "$ignored_types")}
RETURN u.id AS user, score, items ORDER BY score DESC, user LIMIT $n
"""


def read_lookalike_users(
    store: Store, item: str, similar_items: list[tuple[str, float]], n: int, repeats: bool
) -> list[dict[str, Any]]:
    """Return the top `n` users by the sum of item similarity times event count.

    Guests are excluded, as are users whose own recommendations could not contain `item`.
    """
    ignored_types = [IMPRESSION]
    if repeats:
        ignored_types += filter(is_undo_type, store.read(_PASSED_TYPES_QUERY, item=item)[0][0])
    parameters = {"similar": similar_items, "n": n, "repeats": repeats, "ignored_types": ignored_types}
    return [
        dict(record) for record in store.read(_AUDIENCE_QUERY, item=item, impression=IMPRESSION, **parameters)
    ]
