"""A directory with its own managed Neo4j server. Finding a running server imports no heavy module."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from graphrec.errors import DatabaseError
from graphrec.neo4j_server import process, settings
from graphrec.neo4j_server.java import build_server_command, extract_failure_reason, get_admin_marker
from graphrec.neo4j_server.process import (
    POLL_INTERVAL_SECONDS,
    RUNNING_RECORD_FILE,
    STOPPED_RECORD_FILE,
    ServerRecord,
    launch_process,
)
from graphrec.neo4j_server.store_files import StoreFiles
from graphrec.progress import track_progress

logger = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 600  # crash recovery can be slow; an exit is detected immediately
MAX_LAUNCH_ATTEMPTS = 3
READY_LOG_MESSAGE = "Bolt enabled on"
EXIT_CONFIRMATION_SECONDS = 0.2


class Workspace:
    """The workspace at `home`, or else `GRAPHREC_HOME`, or else `./.graphrec`. Its directories are created on
    demand.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Path(home or os.environ.get("GRAPHREC_HOME") or ".graphrec").expanduser().resolve()
        self.directory = (
            self.home / "neo4j-5"
        )  # for every Neo4j version: a newer one opens the store in place
        self.store_files = StoreFiles(self.directory)
        self.data_directory = self.store_files.data_directory
        self.staging_directory = self.directory / "staging"  # where the offline tools work
        self.password_file = self.directory / "password"
        self._console_log_path = self.directory / "console.log"

    @property
    def auth(self) -> tuple[str, str]:
        """The user name and password of a server that has been started."""
        try:
            return settings.USERNAME, self.password_file.read_text(encoding="utf-8").strip()
        except FileNotFoundError:
            raise DatabaseError(
                f"{self.password_file} is missing.",
                hint="Run `graphrec db stop`; the next start generates a new password.",
            ) from None

    def get_running_server(self) -> ServerRecord | None:
        """Return the server's record if it is running and ready, or else None."""
        server = ServerRecord.load(self.directory)
        if server and server.is_ready and server.directory == str(self.directory) and server.is_alive():
            return server
        return None

    def start(self) -> ServerRecord:
        """Return the running server, downloading and starting it first if necessary."""
        if server := self.get_running_server():
            return server
        with self.lock():
            if server := self.get_running_server():
                return server
            try:
                with track_progress("Starting Neo4j"):
                    server = replace(self._wait_until_ready(), is_ready=True)
                self.store_files.clear_creation_markers()
                server.save()
            except OSError as error:
                raise DatabaseError(f"Cannot start Neo4j in {self.directory}: {error}.") from error
        logger.info("Started Neo4j at %s. It stays up until `graphrec db stop`.", server.uri)
        return server

    def stop(self, *, graceful: bool = True) -> bool:
        """Stop the server, and return whether one was running. It works on a full disk."""
        if not self.directory.exists():
            return False
        with self.lock():
            if server := self._get_live_server():
                settings.rename_file(
                    self.directory / RUNNING_RECORD_FILE, self.directory / STOPPED_RECORD_FILE
                )
                server.terminate(graceful=graceful and server.directory == str(self.directory))
        return server is not None

    def kill_failed_server(self, server: ServerRecord) -> None:
        """Kill `server` after a fatal storage error, so that the next start recovers it, unless it is already
        stopping.
        """
        if self.get_running_server() == server:
            with self.lock():
                server.terminate(graceful=False)

    def reset(self) -> None:
        """Stop the server and delete its data. The ports and the password are kept."""
        if self.directory.exists():
            with self.lock():
                self.stop(graceful=False)
                self.store_files.delete_directory(self.data_directory)

    def replace_data(self, data_directory: Path) -> None:
        """Stop the server and replace its data with `data_directory`."""
        with self.lock():
            self.stop(graceful=False)
            self.store_files.replace_data(data_directory)

    def clear_staging(self) -> None:
        """Kill any admin tool or verification server that is using the staging directory, and delete the directory."""
        if self.staging_directory.exists():
            Workspace(self.staging_directory).stop(graceful=False)
            if tool_pid := process.find_process(get_admin_marker(self.staging_directory)):
                process.terminate_process(tool_pid, graceful=False)
            self.store_files.delete_directory(self.staging_directory)

    def create_directories(self) -> None:
        """Create the server directory with owner-only permissions, and exclude graphrec's directories from git."""
        self.home.mkdir(parents=True, exist_ok=True)
        owned_directories = [self.directory] if any(self.home.iterdir()) else [self.directory, self.home]
        self.directory.mkdir(mode=0o700, exist_ok=True)
        for directory in owned_directories:
            if not (directory / ".gitignore").exists():
                (directory / ".gitignore").write_text("*\n", encoding="utf-8")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the re-entrant lock that serializes starting, stopping and replacing the server across processes and
        threads.
        """
        from filelock import FileLock

        self.create_directories()
        with FileLock(self.directory / "workspace.lock", is_singleton=True) as file_lock:
            if file_lock.lock_counter == 1:  # outermost acquisition: clean up after any killed command
                self._kill_stopping_server()
                self.clear_staging()
                self.store_files.complete_pending_changes()
            yield

    def wait_for_log_message(self, server: ServerRecord, text: str) -> None:
        """Wait until the starting `server` has logged `text`. Raise if it exits or `START_TIMEOUT_SECONDS` elapse."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while text not in (output := self._read_console_log()):
            # A new process briefly has no command line, so one failed liveness check does not prove an exit.
            if (not server.is_alive() and _confirm_exit(server)) or time.monotonic() > deadline:
                server.terminate(graceful=False)
                raise DatabaseError(
                    f"Neo4j did not start: {extract_failure_reason(output)} See {self._console_log_path}."
                )
            time.sleep(POLL_INTERVAL_SECONDS)

    def _kill_stopping_server(self) -> None:
        """Kill the server of an interrupted `stop`, which would still hold the store's lock."""
        if server := ServerRecord.load(self.directory, STOPPED_RECORD_FILE):
            server.terminate(graceful=False)

    def _read_console_log(self) -> str:
        return (
            self._console_log_path.read_text(encoding="utf-8", errors="replace")
            if self._console_log_path.exists()
            else ""
        )

    def _wait_until_ready(self) -> ServerRecord:
        """Wait for a server that an interrupted command launched, or else launch one and wait for it."""
        if server := self._get_live_server():
            if server.directory == str(self.directory):
                with suppress(DatabaseError):
                    self.wait_for_log_message(server, READY_LOG_MESSAGE)
                    return server
            # The workspace may have been moved, so the server must stop writing to the old path.
            server.terminate(graceful=False)
        for attempt in count(1):
            try:
                self.wait_for_log_message(launched := self._launch_server(), READY_LOG_MESSAGE)
                break
            except DatabaseError:
                # Another process can take a port between the launch and the time when Neo4j binds it.
                if attempt == MAX_LAUNCH_ATTEMPTS or "already in use" not in self._read_console_log():
                    raise
        return launched

    def _get_live_server(self) -> ServerRecord | None:
        """Return the live server, unless this workspace is a copy and the server belongs to the original."""
        server = ServerRecord.load(self.directory)
        if server is None or not server.is_alive():
            return None
        original = ServerRecord.load(Path(server.directory))
        is_copy = (
            original and original.marker == server.marker and not self.directory.samefile(server.directory)
        )
        return None if is_copy else server

    def _launch_server(self) -> ServerRecord:
        self._kill_stopping_server()
        marker = f"-Dgraphrec.server={secrets.token_hex(8)}"
        arguments = [
            f"--home-dir={self.directory}",
            f"--config-dir={self.directory / 'conf'}",
            "--console-mode",
        ]
        command = [*build_server_command(marker), *arguments]
        if not self.password_file.exists():
            self.store_files.reset_credentials()
            settings.write_private_file(self.password_file, secrets.token_hex(16))
        self.store_files.mark_new_databases(
            last_start_succeeded=READY_LOG_MESSAGE in self._read_console_log()
        )
        settings.write_initial_password(self.directory, self.auth[1])
        previous_server = ServerRecord.load(self.directory) or ServerRecord.load(
            self.directory, STOPPED_RECORD_FILE
        )
        bolt_port, http_port = settings.find_free_ports(
            [previous_server.bolt_port, previous_server.http_port] if previous_server else [0, 0]
        )
        settings.write_settings(self.directory, bolt_port, http_port)
        server = ServerRecord(0, marker, str(self.directory), bolt_port, http_port)
        server.save()  # before the launch, so that the next command can always find the process
        server = replace(server, pid=launch_process(command, self.directory, self._console_log_path))
        server.save()
        return server


def _confirm_exit(server: ServerRecord) -> bool:
    time.sleep(EXIT_CONFIRMATION_SECONDS)
    return not server.is_alive()
