"""Open the database that holds a mapped graph."""

from contextlib import AbstractContextManager, closing, nullcontext

from graphrec.connection import Connection
from graphrec.jobs.ingest.query_source import connect_other_store
from graphrec.store.driver import Store


def open_source(connection: Connection, uri: str | None) -> AbstractContextManager[Store]:
    """Return the Neo4j at `uri`, or graphrec's own database if `uri` is None."""
    return nullcontext(connection.store) if uri is None else closing(connect_other_store(uri))
