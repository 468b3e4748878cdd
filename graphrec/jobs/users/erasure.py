"""Erase a user everywhere: in the graph, in saved models, in rejects files and in written-back results."""

from graphrec.connection import Connection
from graphrec.data.ids import GUEST_PREFIX
from graphrec.errors import DatabaseError
from graphrec.jobs.ingest import rejects
from graphrec.jobs.users.erasure_log import ErasureLog
from graphrec.jobs.users.model_erasure import delete_from_graph, erase_from_models
from graphrec.jobs.users.result_erasure import erase_user_results
from graphrec.store import schema
from graphrec.store.tombstones import read_tombstones
from graphrec.store.write import edits


def erase_user(connection: Connection, user: str) -> int | None:
    """Return the number of deleted events, or None if there is no data of `user`.

    A repeated call completes an interrupted one.
    """
    store, event_count = connection.store, None
    if edits.find_users(store, [user]):
        event_count = delete_from_graph(connection, user)
    elif tombstone := read_tombstones(store.read, [user]).get(user):
        if tombstone.merges:
            return None
    elif rejects.has_rejected_rows(connection, user.removeprefix(GUEST_PREFIX)):
        edits.create_users(connection.get_writable_store(), [user])
        event_count = delete_from_graph(connection, user)
    else:
        return None
    _update_erasure_log(connection, user)
    rejects.redact_rejects_files(connection)
    pending_count = erase_from_models(connection, [user])
    erase_user_results(connection, user)
    return pending_count if event_count is None else event_count


def _update_erasure_log(connection: Connection, user: str) -> None:
    if workspace := connection.workspace:
        with workspace.lock():  # waits for a concurrent restore, which may not have seen this erasure
            if not read_tombstones(connection.store.read, [user]):
                raise DatabaseError(schema.GRAPH_REPLACED_MESSAGE)
            erasure_log = ErasureLog.load(workspace)
            erasure_log.add_graph(connection.store)
            erasure_log.save(workspace)
