"""Read the graph for export, and write vectors onto nodes that graphrec does not own."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphrec import progress
from graphrec.data.ids import normalize_id
from graphrec.errors import GraphRecError
from graphrec.store.driver import Store
from graphrec.store.model_registry.slots import VALUES_PER_WRITE, iterate_slices
from graphrec.store.read import histories
from graphrec.store.read.dataset import read_pair_counts, read_rows, require_data, split_user_batches

_NODE_KEY = """CASE WHEN {0}:User THEN 'user:' + {0}.id WHEN {0}:Item THEN 'item:' + {0}.id
    ELSE 'attribute:' + {0}.kind + '=' + {0}.value END"""


def iterate_event_columns(store: Store) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield batches of user ids with their events as columns, including the stored padding values."""
    require_data(store)
    pair_count_by_user = read_pair_counts(store)
    users, user_pair_counts = list(pair_count_by_user), np.array(list(pair_count_by_user.values()))
    query = (
        histories.format_columns_subquery("i.id", [*histories.OPTIONAL_EVENT_FIELDS, "event_id"])
        + " RETURN *"
    )
    with progress.track_progress("Reading events", len(users), "users") as update_progress:
        for start, stop in split_user_batches(user_pair_counts):
            yield users[start:stop], dict(store.read(query, users=users[start:stop])[0])
            update_progress(stop - start)


def iterate_nodes(store: Store) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a key and the properties of each user, item and attribute, without those that models wrote."""
    require_data(store)
    for label in ("User", "Item", "Attribute"):
        properties_expression = "[name IN keys(a) WHERE NOT name STARTS WITH '_' | [name, a[name]]]"
        for key, properties in read_rows(
            store, f"MATCH (a:{label})", _NODE_KEY.format("a"), properties_expression
        ):
            yield key, {**dict(properties), "node": label}


def iterate_relationships(store: Store) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the source key, the target key and the scalar properties of each relationship."""
    match = "MATCH (a:User|Item|Attribute)-[r:INTERACTED|PASSED|HAS|FOLLOWS|LINKED]->(b)"
    properties_expression = "r {.count, .first, .last, .kind, .weight, .directed, type: type(r)}"
    for source, target, properties in read_rows(
        store, match, _NODE_KEY.format("a"), _NODE_KEY.format("b"), properties_expression
    ):
        yield source, target, {name: value for name, value in properties.items() if value is not None}


def write_vectors_to_nodes(
    store: Store, label: str, id_property: str, vector_property: str, ids: list[str], vectors: np.ndarray
) -> int:
    """Set `vector_property` on each `label` node whose `id_property` is in `ids`, and return the node count.

    No name is interpolated into the query. The nodes are found in one scan, so `id_property` needs no index.
    """
    query = """
    MATCH (n) WHERE $label IN labels(n) AND n[$key] IS NOT NULL
    RETURN elementId(n), n[$key], n[$name] IS :: LIST<FLOAT>
    """
    row_by_id = {item: row for row, item in enumerate(ids)}
    targets = []
    for element_id, value, is_replaceable in store.stream(
        query, label=label, key=id_property, name=vector_property
    ):
        is_valid_id = type(value) in (str, int) or (isinstance(value, float) and value.is_integer())
        if is_valid_id and (row := row_by_id.get(normalize_id(value))) is not None:
            if not is_replaceable:
                raise GraphRecError(
                    f"{label} {value!r} has a {vector_property} that is not a vector.",
                    hint="Choose another property.",
                )
            targets.append((element_id, value, row))
    if not targets:
        raise GraphRecError(
            f"No {label} node has a {id_property} that is one of the ids, such as {ids[0]!r}."
        )
    write_query = """
    UNWIND $targets AS target
    MATCH (n) WHERE elementId(n) = target[0] AND n[$key] = target[1]
    SET n += target[2] RETURN count(n)
    """
    written_count = 0
    with progress.track_progress(f"Writing to {label} nodes", len(targets), "vectors") as update_progress:
        for span in iterate_slices(len(targets), VALUES_PER_WRITE // vectors.shape[1]):
            batch = [
                [element_id, value, {vector_property: vectors[row].tolist()}]
                for element_id, value, row in targets[span]
            ]
            written_count += store.write(write_query, targets=batch, key=id_property)[0][0]
            update_progress(len(batch))
    return written_count
