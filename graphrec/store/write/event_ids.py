"""Deduplication by event id, for live events and merges. `event_matching.py` applies the same rule to frames.

An id is scoped to a user, an item and a type, so the lines of an order and the impressions of a row can share one.
"""

from collections import defaultdict
from collections.abc import Iterable

from graphrec.data.ids import IMPRESSION
from graphrec.store import pair_encoding
from graphrec.store.driver import Transaction
from graphrec.store.write.history_edits import replace_pair_events

_READ_PAIRS_WITH_SHARED_IDS = """
    MATCH (:User {id: $source})-[r:INTERACTED|PASSED]->(i) WHERE r.event_ids IS NOT NULL
    MATCH (:User {id: $target})-[other:INTERACTED|PASSED]->(i)
    WITH r, other, other.event_ids AS other_ids WHERE any(id IN r.event_ids WHERE id <> '' AND id IN other_ids)
    WITH r, collect(other {.order, .event_ids, .types}) AS others
    RETURN elementId(r), properties(r), others"""


def has_matching_type(event_type: str | None, stored_types: Iterable[str | None]) -> bool:
    """Return whether an event matches a stored one with its id. No type matches any but an impression."""
    return any(
        event_type == stored_type
        or (not (event_type and stored_type) and IMPRESSION not in (event_type, stored_type))
        for stored_type in stored_types
    )


def delete_shared_events(tx: Transaction, source: str, target: str) -> None:
    """Delete the events of user `source` whose id user `target` also has. Both users must be locked."""
    kept_events = {}
    for element_id, properties, target_pairs in tx.run(
        _READ_PAIRS_WITH_SHARED_IDS, source=source, target=target
    ):
        types_by_id = defaultdict(list)
        for event in (event for pair in target_pairs for event in pair_encoding.split_lists(pair)):
            if "event_id" in event:
                types_by_id[event["event_id"]].append(event.get("type"))
        kept_events[element_id] = [
            event
            for event in pair_encoding.split_lists(properties)
            if not has_matching_type(event.get("type"), types_by_id.get(event.get("event_id"), ()))
        ]
    if kept_events:
        replace_pair_events(tx, kept_events)
