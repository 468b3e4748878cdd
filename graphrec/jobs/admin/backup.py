"""Back up and restore the workspace's graph, models included, as one file in Neo4j's dump format."""

import shutil
from pathlib import Path

from graphrec.connection import Connection
from graphrec.errors import GraphRecError
from graphrec.jobs.atomic_write import write_atomically
from graphrec.jobs.users.restore_tombstones import (
    RestoreCounts,
    apply_tombstone_snapshot,
    read_tombstone_snapshot,
)
from graphrec.neo4j_server import offline, snapshot
from graphrec.neo4j_server.workspace import Workspace
from graphrec.progress import track_progress
from graphrec.store import schema


def create_backup(workspace: Workspace, file: Path, overwrite: bool = False) -> int:
    """Write `file` and return its size in bytes. A running server keeps serving reads and writes."""
    if file.exists() and not overwrite:
        raise GraphRecError(f"{file} exists.", hint="Choose another name, or add --overwrite.")
    with (
        write_atomically(file) as temporary_path,
        workspace.lock(),
        offline.create_staging_directory(workspace) as directory,
    ):
        if not workspace.data_directory.exists():
            raise GraphRecError(f"There is no graph in {workspace.home} to back up.")
        staged_workspace = Workspace(directory)
        staged_workspace.create_directories()
        with track_progress("Copying the graph"):
            _copy_database(workspace, staged_workspace)
        # The copy has to be recovered before it can be dumped. That also verifies it.
        with Connection(home=staged_workspace.home) as connection:
            connection.check_health()
        staged_workspace.stop()
        with track_progress("Packing the graph"):
            shutil.move(offline.dump_database(staged_workspace, directory), temporary_path)
        temporary_path.chmod(0o600)
    return file.stat().st_size


def _copy_database(workspace: Workspace, staged_workspace: Workspace) -> None:
    """Copy the database. The server is stopped meanwhile only if a live copy is not possible."""
    directories = workspace.data_directory, staged_workspace.data_directory
    if snapshot.copy_live_database(*directories):
        return
    restore_server_state = workspace.start if workspace.get_running_server() else workspace.stop
    try:
        workspace.stop()
        snapshot.copy_stopped_database(*directories)
        restore_server_state()  # within `try`, so that an interrupted restart is completed too
    except BaseException:
        restore_server_state()
        raise


def restore_backup(workspace: Workspace, file: Path) -> RestoreCounts:
    """Replace the graph with the backup in `file`, after a staging server has opened it. A failure changes nothing.

    Erasures and merges that happened after the backup are applied before the graph is switched.
    """
    with workspace.lock(), offline.create_staging_directory(workspace) as directory:
        with track_progress("Unpacking the graph"):
            shutil.copyfile(file, directory / offline.DUMP_FILE_NAME)
            staged_workspace = offline.load_dump(directory)
        with Connection(home=staged_workspace.home) as connection:
            if schema.read_marker(connection.store) is None:
                raise GraphRecError(f"{file} holds a Neo4j database, but not one of graphrec's.")
            counts = apply_tombstone_snapshot(connection, read_tombstone_snapshot(workspace))
            schema.mark_restored(connection.store)
        staged_workspace.stop()
        staged_workspace.store_files.reset_credentials()
        workspace.replace_data(staged_workspace.data_directory)
        workspace.start()
    return counts
