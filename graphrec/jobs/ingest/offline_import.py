"""Load a large event log into an empty graph with Neo4j's offline importer: the same graph as Bolt, much faster."""

from typing import Any

from graphrec.connection import Connection
from graphrec.neo4j_server import offline
from graphrec.progress import track_progress
from graphrec.store import schema
from graphrec.store.write.event_log import EventLog
from graphrec.store.write.import_files import CsvEncodingError, ImportFileWriter

# The event counts from which the importer saves more time than its startup, and any server restart, cost.
MIN_EVENTS_IF_STOPPED = 50_000
MIN_EVENTS_IF_RUNNING = 200_000


def import_events(
    connection: Connection, event_log: EventLog, marker: dict[str, Any], demo: bool
) -> int | None:
    """Import `event_log`, with the `marker` properties. Return the number of stored events, or None to use Bolt."""
    workspace = connection.workspace
    if workspace is None or event_log.event_count < (
        MIN_EVENTS_IF_RUNNING if workspace.data_directory.exists() else MIN_EVENTS_IF_STOPPED
    ):
        return None
    with workspace.lock():
        # Without the marker, other writers wait for the lock, and then find the new graph.
        catalog_stamp = (
            schema.delete_marker_if_empty(connection.get_writable_store(recheck=True))
            if workspace.data_directory.exists()
            else 0
        )
        if catalog_stamp is None:
            return None
        with offline.create_staging_directory(workspace) as directory:
            files = ImportFileWriter(directory)
            try:
                files.write_log(event_log, {"catalog": catalog_stamp + 1, "demo": demo, **marker})
            except CsvEncodingError:
                return None
            with track_progress("Importing events"):
                offline.run_importer(directory, files.get_importer_arguments())
            workspace.replace_data(directory / "data")
        connection.get_writable_store(recheck=True)
    return files.event_count
