"""The server's data directory. Every change is an atomic rename, so the next command can complete an interrupted
one.
"""

import shutil
from pathlib import Path

DATABASES = ("system", "neo4j")


class StoreFiles:
    """Manages the data directory. The caller must hold the workspace lock and have stopped the server."""

    def __init__(self, directory: Path) -> None:
        self.data_directory = directory / "data"
        self._incoming_directory = directory / "incoming"
        self._trash_directory = directory / "trash"

    def has_data(self) -> bool:
        return self._incoming_directory.exists() or self.data_directory.exists()

    def replace_data(self, data_directory: Path) -> None:
        """Replace the data directory with `data_directory`. An interruption leaves either the old data or the new."""
        data_directory.rename(self._incoming_directory)
        self.complete_pending_changes()

    def complete_pending_changes(self) -> None:
        """Complete an interrupted deletion or replacement."""
        shutil.rmtree(self._trash_directory, ignore_errors=True)
        if self._incoming_directory.exists():
            self.delete_directory(self.data_directory)
            self._incoming_directory.rename(self.data_directory)

    def delete_directory(self, directory: Path) -> None:
        """Delete `directory` atomically, by renaming it first."""
        shutil.rmtree(self._trash_directory, ignore_errors=True)
        if directory.exists():
            directory.rename(self._trash_directory)
            shutil.rmtree(self._trash_directory)

    def reset_credentials(self) -> None:
        """Delete the system database, which holds only credentials. The next start recreates it from the password
        file.
        """
        self._delete_database("system")

    def mark_new_databases(self, *, last_start_succeeded: bool) -> None:
        """Mark the databases that this start will create, and delete any that a failed start left marked.

        Neo4j cannot open a database whose creation was interrupted.
        """
        self.data_directory.mkdir(exist_ok=True)
        for name in DATABASES:
            marker_path = self._get_marker_path(name)
            if marker_path.exists() and not last_start_succeeded:
                self._delete_database(name)
            if (self.data_directory / "databases" / name).exists():
                marker_path.unlink(missing_ok=True)
            else:
                marker_path.touch()

    def clear_creation_markers(self) -> None:
        for name in DATABASES:
            self._get_marker_path(name).unlink(missing_ok=True)

    def _get_marker_path(self, database: str) -> Path:
        return self.data_directory / f"{database}.unfinished"

    def _delete_database(self, name: str) -> None:
        self.delete_directory(self.data_directory / "databases" / name)
        self.delete_directory(self.data_directory / "transactions" / name)
