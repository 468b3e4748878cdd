"""Delete an erased user's recommendations from a mapped graph."""

from graphrec.connection import Connection
from graphrec.jobs.ingest.source_connection import open_source
from graphrec.store.mapping import state, write_back


def erase_user_results(connection: Connection, user: str) -> None:
    if mapping := next(
        (mapping for mapping in state.read_mappings(connection.store) if mapping.has_results), None
    ):
        pattern = mapping.pattern
        with open_source(connection, mapping.uri) as source:
            references = write_back.read_node_references(source, pattern.user, user)
            empty_lists = [(reference, ()) for user_id, reference in references if user_id == user]
            write_back.replace_lists(
                source, write_back.RECOMMENDED_TYPE, pattern.user, pattern.item, empty_lists
            )
