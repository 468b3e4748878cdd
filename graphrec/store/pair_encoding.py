"""The encoding of a (user, item) pair's events as parallel lists on one relationship.

The tables here define it. `build_lists` applies them to live events without polars, `event_log.group_into_pairs`
to a frame, and `format_append` to stored lists in Cypher.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.data.ids import NO_TIME
from graphrec.errors import GraphRecError

# Each new event rewrites its pair's lists, so their length is bounded.
MAX_PAIR_EVENTS = 100_000

RELATIONSHIP_TYPES = {False: "INTERACTED", True: "PASSED"}  # keyed by `passed`
# Answered from Neo4j's count store, without a scan.
COUNT_PAIRS = "COUNT { ()-[:INTERACTED]->() } + COUNT { ()-[:PASSED]->() }"

# Invalidates the fingerprints of `file_loads.py`, including those of loads in progress.
DROP_FINGERPRINTS = "MATCH (g:Graphrec) REMOVE g.pairs, g.loads, g.era"
# Keeps them valid after a deletion of `count` event relationships that a reload would not restore.
SUBTRACT_PAIRS = "MATCH (g:Graphrec) SET g.pairs = g.pairs - $count"

# The list property of each event field. PADDING has the value that represents a missing field.
LIST_PROPERTIES = {
    "time": "times",
    "type": "types",
    "value": "values",
    "session": "sessions",
    "dwell": "dwells",
}
# Only writers read the other two, to deduplicate events. `untimed_files.py` defines `file`.
STORED_LIST_PROPERTIES = LIST_PROPERTIES | {"event_id": "event_ids", "file": "files"}
PADDING: dict[str, float | str] = {
    "time": NO_TIME,
    "type": "",
    "value": float("nan"),
    "session": "",
    "dwell": float("nan"),
    "event_id": "",
    "file": 0,
}
PADDING_CYPHER = {
    field: "NaN" if isinstance(value, float) else repr(value) for field, value in PADDING.items()
}


def format_append(relationship: str, new_events: str) -> str:
    """Return clauses that append the events in the map `new_events` to `relationship`, which may have no properties."""

    def format_padded_list(variable: str, field: str) -> str:
        padding = f"[_ IN coalesce({variable}.order, []) | {PADDING_CYPHER[field]}]"
        return f"coalesce({variable}.{STORED_LIST_PROPERTIES[field]}, {padding})"

    def format_extremum(name: str, comparison: str) -> str:
        old, added = (f"coalesce({side}.{name}, {NO_TIME})" for side in ("old", new_events))
        return f"CASE WHEN old.order IS NOT NULL AND {old} {comparison} {added} THEN {old} ELSE {added} END"

    updates = {
        name: f"{format_padded_list('old', field)} + {format_padded_list(new_events, field)}"
        for field, name in STORED_LIST_PROPERTIES.items()
    }
    updates |= {"first": format_extremum("first", "<"), "last": format_extremum("last", ">")}
    assignments = ", ".join(
        f"{name}: CASE WHEN coalesce(old.{name}, {new_events}.{name}) IS NOT NULL THEN {expression} END"
        for name, expression in updates.items()
    )
    return f"""
        WITH *, properties({relationship}) AS old
        SET {relationship} += {{
            {assignments}, order: coalesce(old.order, []) + {new_events}.order,
            count: coalesce(old.count, 0) + size({new_events}.order)
        }}"""


def build_lists(events: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a pair's parallel lists, `first` and `last`. A list that would hold only padding is omitted."""
    properties: dict[str, Any] = {}
    for field, name in STORED_LIST_PROPERTIES.items():
        values = [event.get(field) for event in events]
        if any(value is not None for value in values):
            properties[name] = [PADDING[field] if value is None else value for value in values]
    times = properties.get("times")
    return properties | {"first": min(times), "last": max(times)} if times else properties


def split_lists(properties: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the `order` and the fields of each event in a pair's `properties`, without padding."""
    events = [{"order": order} for order in properties["order"]]
    for field, name in STORED_LIST_PROPERTIES.items():
        for event, value in zip(events, properties.get(name) or (), strict=False):
            if value != PADDING[field] and not (isinstance(value, float) and math.isnan(value)):
                event[field] = value
    return events


def create_pair_limit_error(user: str, item: str, count: int) -> GraphRecError:
    """Return the error for a pair whose event `count` would exceed MAX_PAIR_EVENTS."""
    return GraphRecError(
        f"User {user!r} would have {count:,} events on item {item!r}, and the limit is {MAX_PAIR_EVENTS:,}.",
        hint="Exclude that user with --keep, or delete the user with `graphrec forget`.",
    )
