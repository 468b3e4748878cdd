"""Launch a server process, record it so that later commands can find it, and terminate it."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path

import psutil

from graphrec.neo4j_server.settings import HOST, write_private_file

STOP_TIMEOUT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.02
RUNNING_RECORD_FILE = "server.json"
STOPPED_RECORD_FILE = "stopped.json"  # the record is renamed to this when a stop begins

# Keys of the record file are a stored format. These differ from the names of their `ServerRecord` fields.
_FIELD_BY_KEY = {"folder": "directory", "bolt": "bolt_port", "http": "http_port", "ready": "is_ready"}
_KEY_BY_FIELD = {field: key for key, field in _FIELD_BY_KEY.items()}

# Windows has no SIGTERM, and Java there stops cleanly only on a Ctrl-C in its own console.
_CTRL_C_SCRIPT = """
import ctypes, sys
k = ctypes.windll.kernel32
k.FreeConsole()
attached = k.AttachConsole(int(sys.argv[1])) and k.SetConsoleCtrlHandler(None, True)
sys.exit(not (attached and k.GenerateConsoleCtrlEvent(0, 0)))
"""


@dataclass(frozen=True)
class ServerRecord:
    """The persisted record of a workspace's most recent server process, which may have exited since."""

    pid: int  # 0 from just before the launch until just after
    marker: str  # a unique command-line argument, since pids are reused
    directory: str  # its working directory at launch
    bolt_port: int
    http_port: int
    is_ready: bool = False

    @property
    def uri(self) -> str:
        return f"bolt://{HOST}:{self.bolt_port}"

    @property
    def browser_url(self) -> str:
        return f"http://{HOST}:{self.http_port}/browser/?connectURL={self.uri}"

    @staticmethod
    def load(directory: Path, file_name: str = RUNNING_RECORD_FILE) -> "ServerRecord | None":
        try:
            stored = json.loads((directory / file_name).read_bytes())
            server = ServerRecord(**{_FIELD_BY_KEY.get(key, key): value for key, value in stored.items()})
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        return server if server.pid else replace(server, pid=find_process(server.marker))

    def save(self) -> None:
        stored = {_KEY_BY_FIELD.get(field, field): value for field, value in asdict(self).items()}
        write_private_file(Path(self.directory) / RUNNING_RECORD_FILE, json.dumps(stored))

    def is_alive(self) -> bool:
        try:
            return self.marker in psutil.Process(self.pid).cmdline()
        except psutil.Error:
            return False

    def is_current(self) -> bool:
        """Return whether this is still the workspace's running server. It takes microseconds."""
        try:
            file_stat = os.stat(f"{self.directory}/{RUNNING_RECORD_FILE}")  # noqa: PTH116 - pathlib would take longer than the rest
        except OSError:
            return False
        return _pid_exists(self.pid) and _matches_saved_record(self, file_stat.st_ino, file_stat.st_mtime_ns)

    def terminate(self, *, graceful: bool = True) -> None:
        """Terminate the process and wait for it to exit. Commits survive a kill too; it only slows the next start."""
        if self.is_alive():
            terminate_process(self.pid, graceful=graceful)


def find_process(marker: str) -> int:
    """Return the pid of the process whose command line contains `marker`, or 0."""
    for process in psutil.process_iter(["cmdline"]):
        if marker in (process.info["cmdline"] or ()):
            return process.pid
    return 0


def terminate_process(pid: int, *, graceful: bool) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if graceful and (
            not psutil.WINDOWS or subprocess.call([sys.executable, "-c", _CTRL_C_SCRIPT, str(pid)])
        ):
            process.terminate()
        deadline = time.monotonic() + (STOP_TIMEOUT_SECONDS if graceful else 0)
        # A process releases its files and ports only when its last thread exits.
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            if time.monotonic() >= deadline:
                process.kill()
            time.sleep(POLL_INTERVAL_SECONDS)


def _pid_exists(pid: int) -> bool:
    """Return whether `pid` exists. On Linux this avoids the file read by which psutil excludes threads, on every
    lookup.
    """
    return os.access(f"/proc/{pid}", os.F_OK) if psutil.LINUX else psutil.pid_exists(pid)


@lru_cache(maxsize=16)
def _matches_saved_record(server: ServerRecord, *file_version: int) -> bool:
    """Compare `server` with its record file. The result is cached by `file_version`, which every save changes."""
    return ServerRecord.load(Path(server.directory)) == server


def launch_process(command: list[str], directory: Path, log_path: Path) -> int:
    """Start a detached process that outlives this one and does not receive its Ctrl-C, and return its pid."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW  # a separate console
    with log_path.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=None if sys.platform == "win32" else 0,
            creationflags=flags,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # reaps the child when it exits
    return process.pid
