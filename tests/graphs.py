"""Read the stored graph with simple Cypher queries, to verify the code that writes it."""

import math
from collections import Counter

import polars as pl

from graphrec.data.ids import NO_TIME, compute_sample_key

EVENT_COLUMNS = {
    "user": pl.String,
    "item": pl.String,
    "time": pl.Int64,
    "type": pl.String,
    "value": pl.Float64,
}
EVENT_COLUMNS |= {"session": pl.String, "dwell": pl.Float64}
EVENT_LIST_PROPERTIES = ("times", "types", "values", "sessions", "dwells")
DEDUPLICATION_LISTS = {"event_ids", "files"}
BASE_TIME = 1_700_000_000_000


def build_events(*rows):
    """Build events from (user, item, time, type, value, session, dwell) tuples. Trailing fields are optional."""
    return pl.DataFrame(
        [(*row, *[None] * (7 - len(row))) for row in rows], schema=EVENT_COLUMNS, orient="row"
    )


def _replace_padding(value):
    return None if value in ("", NO_TIME) or (isinstance(value, float) and math.isnan(value)) else value


def read_ordered_events(store):
    """Return each event as (user, item, passed, *fields), after asserting every invariant of the stored format."""
    pairs = store.read(
        "MATCH (u:User)-[r:INTERACTED|PASSED]->(i:Item) RETURN u.id, i.id, type(r) = 'PASSED', properties(r)"
    )
    assert len({tuple(pair[:3]) for pair in pairs}) == len(pairs)
    events = {}
    for user, item, passed, pair in pairs:
        assert set(pair) <= {*EVENT_LIST_PROPERTIES, *DEDUPLICATION_LISTS, "order", "count", "first", "last"}
        for name in pair.keys() & DEDUPLICATION_LISTS:
            assert len(pair[name]) == pair["count"]
            assert any(pair[name])
        assert len(pair["order"]) == pair["count"] > 0
        times = pair.get("times", [None])
        assert (pair.get("first"), pair.get("last")) == (min(times), max(times))
        field_lists = [
            [_replace_padding(value) for value in pair.get(name, [""] * pair["count"])]
            for name in EVENT_LIST_PROPERTIES
        ]
        for name, values in zip(EVENT_LIST_PROPERTIES, field_lists, strict=True):
            assert (name in pair) == any(value is not None for value in values)
        for order, *fields in zip(pair["order"], *field_lists, strict=True):
            assert order not in events
            events[order] = (user, item, passed, *fields)
    assert not events or max(events) < read_marker_properties(store)["order"]
    for user, sample, guest in store.read("MATCH (u:User) RETURN u.id, u.sample, u.guest"):
        assert (sample, guest) == (compute_sample_key(user), user.startswith(" guest:") or None)
    return [events[order] for order in sorted(events)]


def count_stored_events(store):
    return Counter(read_ordered_events(store))


def read_marker_properties(store):
    (record,) = store.read("MATCH (g:Graphrec) RETURN properties(g)")
    return record[0]


def read_node_properties(store, label):
    return {node["id"]: node for (node,) in store.read(f"MATCH (n:{label}) RETURN properties(n)")}


def read_node_attributes(store, node_id):
    query = "MATCH (n:Item|User {id: $id})-[:HAS]->(a) RETURN a.kind + '=' + a.value"
    return sorted(record[0] for record in store.read(query, id=node_id))


def read_relationships(store, relationship):
    query = f"""MATCH (a)-[r:{relationship}]->(b)
        RETURN coalesce(a.id, a.value), coalesce(b.id, b.value), r.weight"""
    return sorted(tuple(record) for record in store.read(query))


def count_nodes(store):
    return store.read("MATCH (n) RETURN count(n)")[0][0]
