"""Read the graph into a `Dataset`."""

from collections.abc import Iterable
from itertools import batched, pairwise
from typing import Any

import numpy as np

from graphrec import progress
from graphrec.data.dataset import Attribute, Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import TEXT_VECTOR_PREFIX, ItemProperties, TextRow, VectorRow
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import NotFoundError
from graphrec.parallel import run_chunks
from graphrec.store.driver import Record, Store
from graphrec.store.read import histories

PAIRS_PER_QUERY = 40_000
VECTORS_PER_QUERY = 2_000
READER_THREAD_COUNT = 3

_LINKS_QUERY = """
MATCH (a)-[r:LINKED]->(b)
RETURN id(a) / 10000 AS part, r.kind AS kind, r.directed AS directed,
       collect(id(a)) AS a, collect(id(b)) AS b, collect(r.weight) AS weight
"""
_MATCH_LINKED_ATTRIBUTES = "MATCH (a:Attribute) WHERE EXISTS { (a)-[:LINKED]-() }"
# A string that is also stored as an attribute is not read again as text.
_MATCH_ITEM_PROPERTIES = """
MATCH (g:Graphrec) WITH coalesce(g.item_kinds, []) + 'id' AS kinds LIMIT 1
MATCH (a:Item) {id_filter}
UNWIND [name IN keys(a) WHERE NOT name STARTS WITH '_' OR name STARTS WITH $prefix] AS name
WITH a, name WHERE name = 'title' OR a[name] IS :: INTEGER | FLOAT | LIST<FLOAT NOT NULL>
    OR (a[name] IS :: STRING AND NOT name IN kinds)
"""
_VECTORS_QUERY = """
UNWIND $keys AS key MATCH (a:Item {id: key[0]}) WITH key, a[key[1]] AS vector
WHERE vector IS :: LIST<FLOAT NOT NULL> NOT NULL RETURN key[0], key[1], vector
"""


def require_data(store: Store) -> None:
    """Raise NotFoundError unless the database has the marker and an item. Without the marker, its nodes are foreign."""
    if not store.read("RETURN EXISTS { (:Graphrec) } AND EXISTS { (:Item) }")[0][0]:
        from graphrec.store.mapping.discovery import format_loading_hint

        raise NotFoundError("The graph has no items.", hint=format_loading_hint(store))


def read_dataset(store: Store) -> Dataset:
    """Read the whole graph. Concurrent writes may or may not be included, but never a partial event."""
    return _read_graph(store, with_users=True)[0]


def read_catalog(store: Store) -> tuple[Dataset, list[int]]:
    """Read the graph without users and events. Also return the internal node id of each item."""
    return _read_graph(store, with_users=False)


def _read_graph(store: Store, with_users: bool) -> tuple[Dataset, list[int]]:
    require_data(store)
    # On a cold server, planning a query takes longer than running it, so skip the relationship types that are
    # absent.
    relationship_types = {record[0] for record in store.read("CALL db.relationshipTypes()")}
    item_attributes = read_attributes(store, "Item") if "HAS" in relationship_types else []
    user_attributes = read_attributes(store, "User") if with_users and "HAS" in relationship_types else []
    follows = read_follows(store) if with_users and "FOLLOWS" in relationship_types else []
    links = store.read(_LINKS_QUERY) if "LINKED" in relationship_types else []
    attribute_rows = read_rows(store, _MATCH_LINKED_ATTRIBUTES, "id(a)", "a.kind", "a.value") if links else []
    linked_attributes = {node: (kind, value) for node, kind, value in attribute_rows}
    # Nodes are read after the relationships that refer to them, so every reference resolves. Only a user can be
    # deleted in between.
    pair_count_by_user = read_pair_counts(store) if with_users else {}
    users = Vocabulary.from_keys(pair_count_by_user)
    node_by_item = dict(read_rows(store, "MATCH (a:Item)", "a.id", "id(a)"))
    items = Vocabulary.from_keys(node_by_item)
    item_nodes = [node_by_item[item] for item in items]
    events = _read_events(store, users, pair_count_by_user, item_nodes)
    follows = [row for row in follows if row[0] in users and row[1] in users]
    data = Dataset.from_events(
        users, items, events, item_attributes, user_attributes, follows, linked_attributes.values()
    )
    data = _add_links(data, links, item_nodes, linked_attributes)
    properties = read_item_properties(store)
    data = data.with_numeric_columns(properties.number_rows).with_text(properties.text_rows)
    return data.with_vector_columns(properties.vector_rows), item_nodes


def read_item_properties(store: Store, ids: list[str] | None = None) -> ItemProperties:
    """Return the numbers, text and vectors of the items in `ids`, or of all items if `ids` is None."""
    properties = _read_scalar_properties(store, ids)
    vector_rows: list[VectorRow] = []
    for batch in batched(properties.vector_rows, VECTORS_PER_QUERY, strict=False):
        records = store.read(_VECTORS_QUERY, keys=[[item, name] for item, name, _ in batch])
        vector_rows += [(item, name, np.array(vector, np.float32)) for item, name, vector in records]
    return properties._replace(vector_rows=vector_rows)


def read_item_text(store: Store, ids: list[str] | None = None) -> list[TextRow]:
    return _read_scalar_properties(store, ids).text_rows


def _read_scalar_properties(store: Store, ids: list[str] | None) -> ItemProperties:
    """Each vector is returned empty, because all of them as Python floats would take 8 times their size."""
    match = _MATCH_ITEM_PROPERTIES.format(id_filter="" if ids is None else "WHERE a.id IN $ids")
    value = "CASE WHEN name <> 'title' AND a[name] IS :: LIST<ANY> THEN [] ELSE a[name] END"
    rows = read_rows(store, match, "a.id", "name", value, ids=ids, prefix=TEXT_VECTOR_PREFIX)
    return ItemProperties.from_rows(rows)


def _read_events(
    store: Store, users: Vocabulary[str], pair_count_by_user: dict[str, int], item_nodes: list[int]
) -> Events:
    """Read users in storage order, which is that of `pair_count_by_user`, because the graph may exceed the page
    cache.
    """
    user_ids = list(pair_count_by_user)
    user_pair_counts = np.array(list(pair_count_by_user.values()))
    read_columns = histories.create_history_reader(store)
    node_index = histories.NodeIndex(item_nodes)

    def read_batch(span: tuple[int, int]) -> Events:
        batch_ids = user_ids[span[0] : span[1]]
        batch_events = histories.build_events(
            read_columns(batch_ids, node_index), (len(batch_ids), len(item_nodes))
        )
        update_progress(int(user_pair_counts[span[0] : span[1]].sum()))
        return batch_events

    with progress.track_progress(
        "Reading the graph", int(user_pair_counts.sum()), "pairs"
    ) as update_progress:
        batches = run_chunks(read_batch, split_user_batches(user_pair_counts), READER_THREAD_COUNT)
        return Events.concatenate(batches, len(item_nodes), users.get_indices(user_ids).argsort())


def read_pair_counts(store: Store) -> dict[str, int]:
    """Return each user's number of event relationships."""
    return dict(read_rows(store, "MATCH (a:User)", "a.id", "COUNT { (a)-[:INTERACTED|PASSED]->() }"))


def split_user_batches(user_pair_counts: np.ndarray) -> Iterable[tuple[int, int]]:
    """Return (start, stop) ranges of users, each with about PAIRS_PER_QUERY pairs."""
    batch_indices = np.cumsum(user_pair_counts + 1) // PAIRS_PER_QUERY
    return pairwise([*np.unique(batch_indices, return_index=True)[1].tolist(), len(user_pair_counts)])


def read_attributes(store: Store, label: str, ids: list[str] | None = None) -> list[tuple[str, str, str]]:
    """Return (id, kind, value) for each attribute of the `label` nodes in `ids`, or of all if `ids` is None."""
    id_filter = "" if ids is None else "WHERE a.id IN $ids"
    return read_rows(
        store, f"MATCH (a:{label})-[:HAS]->(b:Attribute) {id_filter}", "a.id", "b.kind", "b.value", ids=ids
    )


def read_follows(store: Store, ids: list[str] | None = None) -> list[tuple[str, str, float]]:
    """Return (follower, followed, weight) for the followers in `ids`, or for all users if `ids` is None."""
    id_filter = "" if ids is None else "WHERE a.id IN $ids"
    match = f"MATCH (a:User)-[r:FOLLOWS]->(b:User) {id_filter}"
    return read_rows(store, match, "a.id", "b.id", "coalesce(r.weight, 1.0)", ids=ids)


def _add_links(
    data: Dataset, groups: list[Record], item_nodes: list[int], linked_attributes: dict[int, Attribute]
) -> Dataset:
    """`item_nodes` has the internal node id of each item, by item index."""
    node_index = histories.NodeIndex([*item_nodes, *linked_attributes])
    dataset_indices = np.array(
        [*range(len(item_nodes)), *map(data.get_node_index, linked_attributes.values())]
    )
    source, target, weight = ([x for group in groups for x in group[name]] for name in ("a", "b", "weight"))
    sizes = [len(group["a"]) for group in groups]
    kind, directed = (
        np.repeat(np.array([g[name] for g in groups], object), sizes) for name in ("kind", "directed")
    )
    return data.with_links(
        dataset_indices[node_index.get_indices(source)],
        dataset_indices[node_index.get_indices(target)],
        kind,
        weight,
        directed,
    )


def read_rows(store: Store, match: str, *columns: str, **params: Any) -> list[Any]:
    """Return a tuple of the non-null `columns` for each row of `match`. They are transferred as a few long lists."""
    collected = ", ".join(f"collect({column})" for column in columns)
    records = store.read(f"{match} RETURN id(a) / 100000 AS part, {collected}", **params)
    return [row for record in records for row in zip(*record[1:], strict=True)]
