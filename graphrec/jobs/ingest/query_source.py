"""Connect to a second Neo4j server, and use the rows of a query on it as a source."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from graphrec.errors import DatabaseError, UsageError
from graphrec.readers.batches import RecordStream
from graphrec.store.driver import Store
from graphrec.store.error_mapping import create_authentication_hint, create_database_name_hint
from graphrec.store.json_values import convert_to_json_value


def connect_other_store(uri: str) -> Store:
    """Connect to `uri` with the credentials in `OTHER_NEO4J_*`. Those in `NEO4J_*` are sent only to `NEO4J_URI`."""
    if "@" in uri:
        raise UsageError(
            "The URI must not contain credentials.", hint="Set OTHER_NEO4J_USERNAME and OTHER_NEO4J_PASSWORD."
        )
    is_primary_server = uri == os.environ.get("NEO4J_URI") and not os.environ.get("OTHER_NEO4J_PASSWORD")
    prefix = "NEO4J_" if is_primary_server else "OTHER_NEO4J_"
    password = os.environ.get(f"{prefix}PASSWORD")
    auth = (os.environ.get(f"{prefix}USERNAME") or "neo4j", password) if password else None
    try:
        return Store(
            uri, auth, os.environ.get("OTHER_NEO4J_DATABASE") or os.environ.get(f"{prefix}DATABASE") or None
        )
    except DatabaseError as error:
        if error.code == "authentication_failed":
            error.hint = create_authentication_hint(prefix)
        elif error.code == "database_not_found":
            error.hint = create_database_name_hint("OTHER_NEO4J_")
        raise


def create_query_source(query: str, uri: str) -> RecordStream:
    """Return a source of the rows of `query`, which runs read-only when the source is read."""

    def iter_rows() -> Iterator[dict[str, Any]]:
        with closing(connect_other_store(uri)) as store:
            try:
                for record in store.stream(query):
                    yield _unwrap_row(convert_to_json_value(dict(record.items())))
            except DatabaseError as error:
                if error.code == "query_writes":
                    error.hint = "A source query must be read-only."
                raise

    return RecordStream("the query", iter_rows())


def _unwrap_row(columns: dict[str, Any]) -> dict[str, Any]:
    """If the only column is a node or a map, return its properties as the row."""
    value, *other_values = columns.values()
    if other_values or not isinstance(value, dict):
        return columns
    return value["properties"] if value.keys() == {"labels", "properties"} else value
