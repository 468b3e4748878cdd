"""The client methods that manage the database server. Most require the workspace's server, not an external one."""

from pathlib import Path
from typing import TYPE_CHECKING

from graphrec.client.base import BaseClient, FilePath
from graphrec.jobs.admin import db

if TYPE_CHECKING:
    from graphrec.jobs.users.restore_tombstones import RestoreCounts


class DatabaseMethods(BaseClient):
    @property
    def home(self) -> Path | None:
        """The workspace's directory, or None if the server is external."""
        return self.connection.workspace.home if self.connection.workspace else None

    def has_workspace_data(self) -> bool:
        """Return whether the workspace has a database on disk, without starting it. False for an external server."""
        return self.connection.workspace is not None and self.connection.has_graph()

    def check_health(self) -> None:
        """Run a trivial query. Raise `DatabaseError` if Neo4j does not respond."""
        self.connection.check_health()

    def get_database_status(self) -> db.ServerStatus:
        """Return whether the server is running, and its address, without starting it."""
        return db.get_server_status(self.connection)

    def start_database(self, *, wait_for_browser: bool = False) -> db.ServerStatus:
        """Start the workspace's server. Wait until it accepts queries and, optionally, serves Neo4j Browser."""
        return db.start_server(self.connection, wait_for_browser=wait_for_browser)

    def start_browser(self) -> db.ServerStatus:
        """Make Neo4j Browser available at the `browser` URL of the returned status."""
        db.require_workspace(self.connection, "browser")
        return self.start_database(wait_for_browser=True)

    def stop_database(self) -> bool:
        """Stop the workspace's server. Return False if it was not running."""
        return db.require_workspace(self.connection, "stop").stop()

    def initialize_database(self) -> bool:
        """Allow graphrec to write to a database that contains other data. Return False if it was initialized."""
        return db.initialize_database(self.connection)

    def reset_database(self) -> bool:
        """Delete the workspace's graph, models and rejects files. Return False if there was no graph."""
        from graphrec.jobs.ingest.rejects import delete_rejects_files

        workspace = db.require_workspace(self.connection, "reset")
        had_data = self.has_workspace_data()
        workspace.reset()
        delete_rejects_files(workspace)
        return had_data

    def create_backup(self, file: FilePath, *, overwrite: bool = False) -> int:
        """Write the workspace's graph and models to `file`, and return its size in bytes."""
        from graphrec.jobs.admin.backup import create_backup

        return create_backup(db.require_workspace(self.connection, "backup"), Path(file), overwrite)

    def restore_backup(self, file: FilePath) -> "RestoreCounts":
        """Replace the workspace's graph with the backup in `file`. Later erasures and merges are applied again."""
        from graphrec.jobs.admin.backup import restore_backup

        return restore_backup(db.require_workspace(self.connection, "restore"), Path(file))
