"""Read users' events as flat columns, because the driver's cost is per record and per nested list, not per value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from graphrec.data.events import Events
from graphrec.store.driver import Record, Store
from graphrec.store.pair_encoding import LIST_PROPERTIES, PADDING_CYPHER, STORED_LIST_PROPERTIES

OPTIONAL_EVENT_FIELDS = frozenset(LIST_PROPERTIES)
_DTYPES = {"row": "i4", "passed": "?", "order": "i8", "time": "i8", "value": "f8", "dwell": "f4"}


class NodeIndex:
    """Maps internal node ids to indices. Unlike `i.id`, `id(i)` does not get slower to read as models add
    properties.
    """

    def __init__(self, node_ids: Sequence[int]) -> None:
        self._index_by_node_id = dict(zip(node_ids, range(len(node_ids)), strict=True))

    def get_indices(self, node_ids: Sequence[int]) -> np.ndarray:
        """Return the index of each of `node_ids` in the constructor's sequence, or -1 if it is absent."""
        return np.fromiter(map(self._index_by_node_id.get, node_ids, repeat(-1)), np.int32, len(node_ids))


def create_history_reader(
    store: Store, fields: Collection[str] = OPTIONAL_EVENT_FIELDS
) -> Callable[[list[str], NodeIndex], dict[str, Any]]:
    """Return a function that reads users' events as columns for `build_events`, in those `fields` that the graph
    has.
    """
    property_keys = {record["propertyKey"] for record in store.read("CALL db.propertyKeys()")}
    query = (
        format_columns_subquery(
            "id(i)", [field for field in fields if LIST_PROPERTIES[field] in property_keys]
        )
        + " RETURN *"
    )

    def read_columns(users: list[str], node_index: NodeIndex) -> dict[str, Any]:
        [record] = store.read(query, users=users)
        return convert_to_arrays(convert_record_to_dict(record)) | {
            "item": node_index.get_indices(record["item"])
        }

    return read_columns


def format_columns_subquery(item_expression: str, fields: Collection[str] = OPTIONAL_EVENT_FIELDS) -> str:
    """Return a subquery for the events of the users in `$users`, as columns. `row` is the index in `$users`.

    `item_expression` identifies the item `i`. `fields` are the optional columns to read.
    """
    list_properties = {field: name for field, name in STORED_LIST_PROPERTIES.items() if field in fields}
    # collect() drops nulls, which would misalign the columns.
    optional_columns = "".join(
        f", collect(coalesce({name}[k], {PADDING_CYPHER[field]})) AS {field}"
        for field, name in list_properties.items()
    )
    return f"""
    CALL () {{
        UNWIND range(0, size($users) - 1) AS user_index
        MATCH (:User {{id: $users[user_index]}})-[r:INTERACTED|PASSED]->(i)
        WITH user_index, {item_expression} AS key, r:PASSED AS is_passed, r.order AS orders
            {"".join(f", r.{name} AS {name}" for name in list_properties.values())}
        UNWIND range(0, size(orders) - 1) AS k
        RETURN collect(user_index) AS row, collect(key) AS item, collect(is_passed) AS passed,
               collect(orders[k]) AS order{optional_columns}
    }}"""


def convert_record_to_dict(record: Record) -> dict[str, Any]:
    """Return `dict(record)`, without a linear search for each key."""
    return dict(zip(record.keys(), record, strict=True))


def convert_to_arrays(record: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the numeric columns of a `format_columns_subquery` record to arrays. Text columns stay lists."""
    return {
        name: np.fromiter(values, _DTYPES[name], len(values)) if name in _DTYPES else values
        for name, values in record.items()
    }


def build_events(columns: dict[str, Any], shape: tuple[int, int]) -> Events:
    """Build sorted `Events` from `columns`, whose `item` holds item indices. Events with index -1 are dropped."""
    events = Events.from_columns(shape=shape, **columns)
    return events.filter_by_mask(events.item >= 0)
