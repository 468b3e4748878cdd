"""Reads on the lookup path: histories with the graph's state, and the catalog."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from graphrec.data import times
from graphrec.data.ids import NO_TIME
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError, format_unknown_name_error
from graphrec.store.driver import Store
from graphrec.store.read import histories
from graphrec.store.read.dataset import read_rows, require_data
from graphrec.store.read.pagination import iterate_user_pages
from graphrec.store.schema import EDIT_ORDER

_GRAPH_STATE_CLAUSES = """
OPTIONAL MATCH (g:Graphrec)
RETURN [elementId(g), g.catalog] AS catalog, coalesce(g.order, 0) AS events,
    COLLECT {
        MATCH (m:Model) WHERE m.live IS NOT NULL AND ($model IS NULL OR m.name = $model OR $model IN m.auxiliary)
        RETURN m.live ORDER BY m.name <> $model, m.name <> $default_model, m.created LIMIT 1
    }[0] AS version
"""


_USER_VECTORS_COLUMN = f"""COLLECT {{
    MATCH (u:User) WHERE u.id IN $users AND u[$key] IS NOT NULL
    RETURN [u.id, u[$key], coalesce(u.{EDIT_ORDER}, -1)]
}} AS vectors"""

_NODE_PATTERNS = {
    "model": "(m:Model) WHERE m.live IS NOT NULL AND (m.name = $name OR $name IN m.auxiliary)",
    "item": "(:Item {id: $name})",
    "user": "(:User {id: $name})",
}

type VectorRows = list[tuple[str, list[float]]]  # ids and their vectors
type UserVectorRows = list[tuple[str, list[float], int]]  # id, vector, and the user's EDIT_ORDER or -1


class RequiredFields(NamedTuple):
    """The data to read for each user."""

    event_fields: frozenset[str] = histories.OPTIONAL_EVENT_FIELDS
    vector_property: str | None = None  # the node property of the user vector

    def covers(self, other: "RequiredFields") -> bool:
        return other.event_fields <= self.event_fields and other.vector_property in (
            None,
            self.vector_property,
        )


ALL_FIELDS = RequiredFields()


@dataclass(frozen=True)
class ServingSnapshot:
    """The result of one round trip: histories, and the graph state that validates a client's caches."""

    store: Store  # the store that it was read from
    # Lists from `histories.format_columns_subquery`. `item` holds internal node ids.
    columns: dict[str, Any]
    catalog_version: tuple[str | None, int | None]
    event_counter: int
    version_uuid: str | None
    user_vectors: UserVectorRows


@cache
def _build_snapshot_query(fields: frozenset[str], with_vectors: bool) -> str:
    columns = ", ".join(
        ("row", "item", "passed", "order", *sorted(fields), *[_USER_VECTORS_COLUMN] * with_vectors)
    )
    return f"{histories.format_columns_subquery('id(i)', fields)} {_GRAPH_STATE_CLAUSES}, {columns}"


def read_snapshot(
    store: Store,
    users: list[str],
    model: str | None,
    default_model: str,
    required_fields: RequiredFields = ALL_FIELDS,
) -> ServingSnapshot:
    """Read the histories of `users`, and the uuid of the live version of `model`.

    If `model` is None, use `default_model` if it is trained, and otherwise the oldest model. If no model has
    the name `model`, choose in the same way among those that have it as an auxiliary model.
    """
    query = _build_snapshot_query(required_fields.event_fields, required_fields.vector_property is not None)
    columns = histories.convert_record_to_dict(
        store.read(
            query, users=users, model=model, default_model=default_model, key=required_fields.vector_property
        )[0]
    )
    catalog_version, event_counter, version_uuid = map(columns.pop, ("catalog", "events", "version"))
    return ServingSnapshot(
        store, columns, tuple(catalog_version), event_counter, version_uuid, columns.pop("vectors", [])
    )


def read_vectors(store: Store, label: str, key: str, ids: list[str] | None = None) -> VectorRows:
    """Return (id, vector) for each `label` node with the property `key`, restricted to `ids` unless that is None."""
    match = f"MATCH (a:{label}) WHERE {'' if ids is None else 'a.id IN $ids AND'} a[$key] IS NOT NULL"
    return read_rows(store, match, "a.id", "a[$key]", ids=ids, key=key)


def read_user_vectors(store: Store, key: str, user_ids: list[str]) -> UserVectorRows:
    """Return a row for each of `user_ids` that has a vector in the property `key`."""
    return store.read(f"RETURN {_USER_VECTORS_COLUMN}", users=user_ids, key=key)[0][0]


def read_items(store: Store) -> tuple[Vocabulary[str], np.ndarray, histories.NodeIndex]:
    """Return the item vocabulary, a mask of the hidden items, and the index of their internal node ids."""
    require_data(store)
    rows = sorted(read_rows(store, "MATCH (a:Item)", "a.id", "coalesce(a.hidden, false)", "id(a)"))
    ids, hidden_flags, node_ids = zip(*rows, strict=True)
    return Vocabulary(list(ids)), np.array(hidden_flags, bool), histories.NodeIndex(node_ids)


def iterate_non_guest_users(store: Store, page_size: int) -> Iterator[list[str]]:
    """Yield the ids of all non-guest users in id order, in batches of `page_size`, or fewer for long histories."""
    return iterate_user_pages(store, page_size, include_guests=False)


def has_node(store: Store, kind: str, name: str) -> bool:
    """Return whether the graph has the "user", the "item" or the trained "model" called `name`."""
    return bool(store.read(f"MATCH {_NODE_PATTERNS[kind]} RETURN 1", name=name))


def count_users(store: Store) -> int:
    return store.read("MATCH (u:User) RETURN count(u)")[0][0]


def read_added_times(store: Store) -> dict[str, int]:
    """Return the creation time of each item that was created after the first training."""
    return dict(read_rows(store, "MATCH (a:Item) WHERE a._added IS NOT NULL", "a.id", "a._added"))


def count_non_guest_users(store: Store) -> int:
    return store.read("MATCH (u:User) WHERE u.guest IS NULL RETURN count(u)")[0][0]


def read_popularity(store: Store, items: Vocabulary[str]) -> np.ndarray:
    """Return `Dataset.popularity`: each item's distinct user count, or its link count if the graph has no events."""
    # the extra element absorbs index -1, of items that are not in `items`
    counts = np.zeros(len(items) + 1, np.int64)
    for pattern in ("(a)<-[:INTERACTED]-()", "(a)-[:LINKED]-()"):
        rows = read_rows(store, "MATCH (a:Item)", "a.id", f"COUNT {{ {pattern} }}")
        counts[items.get_indices(row[0] for row in rows)] = [row[1] for row in rows]
        if counts.any():
            break
    return counts[:-1]


def read_field(store: Store, name: str) -> list[tuple[str, Any]]:
    """Return (item, value) for each value of the property `name`, or else of the attribute kind `name`."""
    match_properties = "MATCH (a:Item) WHERE NOT $name STARTS WITH '_' UNWIND a[$name] AS value"
    # If the property exists, the attribute only duplicates it or holds its bin.
    match_attributes = "MATCH (a:Item)-[:HAS]->(b:Attribute {kind: $name}) WHERE a[$name] IS NULL"
    rows = read_rows(store, match_properties, "a.id", "value", name=name)
    rows += read_rows(store, match_attributes, "a.id", "b.value", name=name)
    if not rows and (stored_name := resolve_field_name(store, name)) != name:
        return read_field(store, stored_name)
    return rows


def resolve_field_name(store: Store, name: str) -> str:
    """Return the stored field name that matches `name`, case-insensitively if there is no exact match."""
    names = read_field_names(store)
    matches = (
        [name]
        if name in names
        else [stored_name for stored_name in names if stored_name.casefold() == name.casefold()]
    )
    if len(matches) != 1:
        raise UsageError(format_unknown_name_error("field", name, names))
    return matches[0]


def read_field_names(store: Store) -> list[str]:
    query = """
    MATCH (i:Item) UNWIND keys(i) AS name WITH DISTINCT name WHERE NOT name STARTS WITH '_' RETURN name
    UNION MATCH (a:Attribute) WHERE EXISTS { (a)<-[:HAS]-(:Item) } RETURN DISTINCT a.kind AS name
    """
    return [record["name"] for record in store.read(query)]


def read_properties(store: Store, items: list[str], names: list[str]) -> dict[str, list[Any]]:
    """Return the values of the fields `names`, in that order, for each of `items`."""
    query = """
    MATCH (i:Item) WHERE i.id IN $items
    RETURN i.id, [name IN $names | CASE WHEN i[name] IS NOT NULL THEN i[name]
        ELSE nullIf(COLLECT { MATCH (i)-[:HAS]->(a {kind: name}) RETURN a.value ORDER BY a.value }, []) END]
    """
    return {record[0]: record[1] for record in store.read(query, items=items, names=names)}


def read_counts(store: Store) -> dict[str, Any]:
    query = """
    CALL () {
        MATCH ()-[r:INTERACTED|PASSED]->()
        RETURN sum(r.count) AS events, min(nullIf(r.first, $no_time)) AS first, max(nullIf(r.last, $no_time)) AS last
    }
    RETURN COUNT { (:User) } AS users, COUNT { (:User {guest: true}) } AS guests, COUNT { (:Item) } AS items,
        COUNT { (:Item {hidden: true}) } AS hidden, COUNT { (:Attribute) } AS attributes, events,
        COUNT { ()-[:INTERACTED]->() } AS pairs, COUNT { ()-[:PASSED]->() } AS passed,
        COUNT { ()-[:LINKED]->() } AS links, COUNT { ()-[:FOLLOWS]->() } AS follows, first, last
    """
    counts = dict(store.read(query, no_time=NO_TIME)[0])
    return counts | {
        bound: times.format_timestamp(counts[bound])
        for bound in ("first", "last")
        if counts[bound] is not None
    }
