"""Read the stored events of given pairs as a frame, to compare a file with them."""

from collections.abc import Collection

import polars as pl

from graphrec.readers.tables import EVENT_SCHEMA
from graphrec.store.pair_encoding import PADDING, STORED_LIST_PROPERTIES
from graphrec.store.tombstones import RunQuery

_DTYPES = {**EVENT_SCHEMA, "file": pl.Int64(), "order": pl.Int64(), "pair": pl.Int64()}

# Each user is expanded once, regardless of its event count. Items are never expanded.
_MATCH_BY_NODE = """
    MATCH (u) WHERE id(u) = user
    MATCH (u)-[r:INTERACTED|PASSED]->(i) WHERE id(i) IN items
    WITH user, r, id(i) AS item"""
_MATCH_BY_ID = """
    MATCH (u:User {id: user})-[r:INTERACTED|PASSED]->(i)
    WITH user, items, r, i.id AS item WHERE item IN items
    WITH user, r, item"""


def read_stored_events(run_query: RunQuery, endpoints: pl.DataFrame, fields: Collection[str]) -> pl.DataFrame:
    """Return the events on the `user` and `item` pairs of `endpoints`, which are ids or internal node ids.

    `pair` is the relationship's internal id, and `position` the index in its lists. Only `fields` are read, which
    may include `order`. The other fields are null.
    """
    list_properties = {
        field: name
        for field, name in (STORED_LIST_PROPERTIES | {"order": "order"}).items()
        if field in fields
    }
    schema = {**endpoints.select("user", "item").schema} | {
        name: _DTYPES[name] for name in ("pair", "passed", *list_properties)
    }
    columns = None
    if endpoints.height:
        collected_fields = "".join(
            f", collect(coalesce({field}_list[n], $padding.{field})) AS `{field}`"
            for field in list_properties
        )
        query = f"""
            UNWIND range(0, size($users) - 1) AS k
            WITH $users[k] AS user, $items[k] AS items
            {_MATCH_BY_ID if schema["user"] == pl.String else _MATCH_BY_NODE}
                {"".join(f", r.{name} AS {field}_list" for field, name in list_properties.items())}
            UNWIND range(0, r.count - 1) AS n
            RETURN collect(user) AS user, collect(item) AS item, collect(id(r)) AS pair,
                collect(type(r) = 'PASSED') AS passed
                {collected_fields}"""
        groups = endpoints.group_by("user", maintain_order=True).agg(pl.col("item").unique())
        [record] = run_query(
            query, users=groups["user"].to_list(), items=groups["item"].to_list(), padding=PADDING
        )
        columns = dict(record)
    return pl.DataFrame(columns, schema=schema).with_columns(
        *(
            pl.col(field).replace(PADDING[field], None)
            if field in list_properties
            else pl.lit(None, _DTYPES[field]).alias(field)
            for field in STORED_LIST_PROPERTIES
        ),
        position=pl.int_range(pl.len()).over("pair"),
    )
