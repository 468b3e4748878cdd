"""Queries for the web pages: event statistics, title search, and the details of one user or item."""

from typing import Any

from graphrec.data.ids import NO_TIME
from graphrec.store.driver import Store
from graphrec.store.json_values import convert_to_json_value
from graphrec.store.model_registry.versions import parse_version

_UNWIND_EVENTS = "MATCH ()-[r:INTERACTED|PASSED]->() UNWIND"
_TITLE = "coalesce(toStringOrNull(n.title), toStringOrNull(n.name))"
_DEGREE = "COUNT { (n)-[:INTERACTED]-() }"
_NON_GUEST_FILTER = {"Item": "true", "User": "n.guest IS NULL"}


def _read_dicts(store: Store, query: str, **params: Any) -> list[dict[str, Any]]:
    return [dict(record) for record in store.read(query, **params)]


def count_events_by_time(store: Store, start: int, step: int) -> dict[int, int]:
    """Return the event count by bucket index, for buckets of `step` milliseconds from `start`."""
    query = f"{_UNWIND_EVENTS} r.times AS time WITH time WHERE time >= $start RETURN (time - $start) / $step, count(*)"
    return dict(map(tuple, store.read(query, start=start, step=step)))


def count_events_by_type(store: Store, limit: int) -> list[tuple[str, int]]:
    query = f"""
    {_UNWIND_EVENTS} coalesce(r.types, ['']) AS type
    RETURN type, sum(CASE WHEN r.types IS NULL THEN r.count ELSE 1 END) AS events
    ORDER BY events DESC, type LIMIT $limit"""
    return [(type, events) for type, events in store.read(query, limit=limit)]


def count_users_by_degree(store: Store) -> dict[int, int]:
    """Return the user count for each number of distinct interacted items."""
    return dict(map(tuple, store.read(f"MATCH (n:User) RETURN {_DEGREE}, count(*)")))


def summarize_attribute_kinds(store: Store) -> list[dict[str, Any]]:
    query = """
    MATCH (a:Attribute) WITH a, COUNT { (a)<-[:HAS]-(:Item) } AS items WHERE items > 0
    WITH a ORDER BY items DESC, a.value
    RETURN a.kind AS kind, count(*) AS values, collect(a.value)[..3] AS commonest ORDER BY kind"""
    return _read_dicts(store, query)


def search_nodes(store: Store, label: str, text: str, limit: int) -> list[dict[str, Any]]:
    """Return the nodes whose id or title contains every word of `text`: exact matches first, then by degree."""
    query = f"""
    MATCH (n:{label}) WHERE {_NON_GUEST_FILTER[label]}
    WITH n, {_TITLE} AS title
    WHERE all(word IN $words WHERE toLower(n.id + ' ' + coalesce(title, '')) CONTAINS toLower(word))
    RETURN n.id AS id, title, {_DEGREE} AS degree
    ORDER BY id <> $text, coalesce(toLower(title) <> toLower($text), true), degree DESC, id LIMIT $limit"""
    return _read_dicts(store, query, text=text, words=text.split(), limit=limit)


def sample_typical_users(store: Store, count: int) -> list[dict[str, Any]]:
    """Return `count` users of typical activity, who are more representative of a model than the most active ones."""
    query = f"""
    MATCH (n:User) WHERE n.guest IS NULL AND EXISTS {{ (n)-[:INTERACTED]->() }} WITH n LIMIT 2000
    WITH n, {_DEGREE} AS degree ORDER BY degree DESC, n.id
    RETURN collect({{id: n.id, title: {_TITLE}, degree: degree}})"""
    users = store.read(query)[0][0]
    return users[max(0, min(len(users) // 3, len(users) - count)) :][:count]


def read_node_details(store: Store, label: str, id: str) -> dict[str, Any] | None:
    """Return a node's `title`, `degree` and `fields`, without the properties that models wrote."""
    query = f"""
    MATCH (n:{label} {{id: $id}})
    RETURN n.id AS id, {_TITLE} AS title, {_DEGREE} AS degree, coalesce(n.hidden, false) AS hidden,
        [key IN keys(n) WHERE NOT key STARTS WITH '_' AND NOT key IN $reserved_keys | [key, n[key]]] AS fields"""
    for row in _read_dicts(store, query, id=id, reserved_keys=["id", "title", "hidden", "guest", "sample"]):
        return row | {"fields": convert_to_json_value(dict(sorted(row["fields"])))}
    return None


def read_recent_history(store: Store, user: str, limit: int) -> list[dict[str, Any]]:
    """Return a row for each of the latest `limit` items of `user`, newest first."""
    query = """
    MATCH (:User {id: $user})-[r:INTERACTED|PASSED]->(i)
    WITH r, i ORDER BY r.last DESC, r.order[-1] DESC LIMIT $limit
    RETURN i.id AS item, i.title AS title, r:PASSED AS passed, r.count AS count, nullIf(r.last, $no_time) AS time,
        COLLECT { UNWIND r.types AS type WITH DISTINCT type WHERE type <> '' RETURN type LIMIT 4 } AS types"""
    return _read_dicts(store, query, user=user, limit=limit, no_time=NO_TIME)


def read_previous_versions(store: Store) -> dict[str, dict[str, Any]]:
    """Return the metadata of the previous version, which a rollback would restore, for each model that has one."""
    query = "MATCH (m:Model)-[:PREVIOUS]->(v) RETURN m.name, properties(v)"
    return {model: parse_version(properties) for model, properties in store.read(query)}


def compute_neighbor_overlap(
    store: Store, new_property: str, old_property: str, depth: int, sample_size: int
) -> dict[str, Any]:
    """Return the mean fraction of an item's top `depth` neighbors in `old_property` that are also in `new_property`."""
    query = """
    MATCH (i:Item) WHERE size(i[$new]) > 0 AND size(i[$old]) > 0
    WITH i[$new][..$depth] AS new_ids, i[$old][..$depth] AS old_ids LIMIT $sample
    RETURN count(*) AS items, avg(1.0 * size([id IN old_ids WHERE id IN new_ids]) / size(old_ids)) AS overlap"""
    return _read_dicts(store, query, new=new_property, old=old_property, depth=depth, sample=sample_size)[0]
