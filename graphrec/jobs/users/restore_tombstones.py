"""Apply to a restored backup the erasures and merges that happened after it was made."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphrec.connection import Connection
from graphrec.data.ids import NO_TIME
from graphrec.errors import DatabaseError
from graphrec.jobs.users.erasure_log import ErasureLog
from graphrec.jobs.users.model_erasure import delete_from_graph, erase_from_models
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store import schema, tombstones
from graphrec.store.read.pagination import USERS_PER_PAGE, iterate_user_pages
from graphrec.store.tombstones import Tombstone
from graphrec.store.write import edits

logger = logging.getLogger(__name__)


@dataclass
class TombstoneSnapshot:
    hash_keys: Sequence[str]
    tombstones: Mapping[str, Tombstone]  # by hash
    rejects_files: Sequence[str]


@dataclass(frozen=True)
class RestoreCounts:
    erased_users: int = 0
    merged_users: int = 0


def read_tombstone_snapshot(workspace: Workspace) -> TombstoneSnapshot:
    """Read the workspace's erasure log and, if its graph can be opened, that graph's tombstones."""
    erasure_log, merges, marker = ErasureLog.load(workspace), {}, None
    if workspace.store_files.has_data():
        try:
            with Connection(home=workspace.home) as connection:
                marker = schema.read_marker(connection.store)
                erasure_log.add_graph(connection.store)
                merges = tombstones.export_merges(connection.store)
        except DatabaseError as error:
            logger.warning(
                "The current graph is unreadable, so its merges are not repeated: %s", error.message
            )
    by_hash = {
        user_hash: Tombstone(erasure_log.erasures.get(user_hash), merges.get(user_hash, []))
        for user_hash in {*erasure_log.erasures, *merges}
    }
    return TombstoneSnapshot(erasure_log.hash_keys, by_hash, (marker or {}).get("rejects_files", []))


def apply_tombstone_snapshot(connection: Connection, snapshot: TombstoneSnapshot) -> RestoreCounts:
    """Erase and merge the backup's users as `snapshot` says, and store its tombstones."""
    store = connection.get_writable_store()
    schema.add_rejects_files(store, snapshot.rejects_files)
    if not (pending := _select_pending(snapshot.tombstones, tombstones.export_erasures(store))):
        return RestoreCounts()
    hash_keys = tombstones.add_hash_keys(store, snapshot.hash_keys)
    matches = [
        (user, pending[user_hash])
        for page in iterate_user_pages(store, USERS_PER_PAGE, include_guests=True)
        for user in page
        for key in hash_keys
        if (user_hash := tombstones.hash_user_id(key, user)) in pending
    ]
    erased_users = {
        user: tombstone
        for user, tombstone in matches
        if tombstone.erased is not None and edits.read_first_event_time(store, user) <= tombstone.erased
    }
    merges = {
        user: value.merges[0][1] for user, value in matches if value.merges and user not in erased_users
    }
    for user, tombstone in erased_users.items():
        delete_from_graph(connection, user)
        pending[tombstones.hash_user_id(hash_keys[0], user)] = tombstone  # restores the original time
    for source, target in merges.items():
        edits.merge_user(store, source, target)
    edits.create_users(store, {target for tombstone in pending.values() for _, target in tombstone.merges})
    tombstones.import_tombstones(store, pending)
    erase_from_models(connection, erased_users)
    return RestoreCounts(len(erased_users), len(merges))


def _select_pending(
    current: Mapping[str, Tombstone], stored_erasures: Mapping[str, int]
) -> dict[str, Tombstone]:
    """Return the tombstones with a merge or with an erasure that the backup lacks, without the other erasures."""
    pending = {}
    for user_hash, tombstone in current.items():
        is_new = tombstone.erased is not None and tombstone.erased > stored_erasures.get(user_hash, NO_TIME)
        if is_new or tombstone.merges:
            pending[user_hash] = Tombstone(tombstone.erased if is_new else None, tombstone.merges)
    return pending
