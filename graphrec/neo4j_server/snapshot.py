"""Copy the database of a running server, without stopping or blocking it.

Neo4j appends each commit to its transaction log, and changes the store files only when it flushes pages. If no store
file changes while the files and then the logs are copied, the copy equals what a kill would leave, and a server
recovers from it every commit that was acknowledged before the copy began.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

MAX_PASS_COUNT = 10
# A file is trusted only if it is older than this when it is examined, because a write that falls within the
# resolution of its modification time would go unnoticed.
MIN_FILE_AGE_SECONDS = 2

_DATABASE_DIRECTORIES = ("databases/neo4j", "transactions/neo4j")
_LOG_PREFIX = "neostore.transaction.db."
_TEMPORARY_PREFIX = "id-buffer.tmp"  # rebuilt at each start

type FileVersions = dict[Path, tuple[int, int]]  # relative path -> size and modification time in nanoseconds


def copy_live_database(source: Path, target: Path) -> bool:
    """Copy the data directory `source` to `target`. Return False if its store files never stayed unchanged.

    Each pass copies only the files that changed since the previous one.
    """
    if os.name == "nt":  # open files are locked there, and their modification times are not updated
        return False
    copied_versions: FileVersions = {}
    for _ in range(MAX_PASS_COUNT):
        with suppress(FileNotFoundError):  # a checkpoint deleted a log or an index segment
            versions = _read_store_versions(source)
            newest_time = max((modified for _, modified in versions.values()), default=0) / 1e9
            time.sleep(min(max(newest_time + MIN_FILE_AGE_SECONDS - time.time(), 0), MIN_FILE_AGE_SECONDS))
            for path in set(_list_files(target)) - versions.keys():
                (target / path).unlink()
                copied_versions.pop(path, None)
            for path, version in versions.items():
                if copied_versions.get(path) != version:
                    copied_versions.pop(path, None)
                    _copy_file(source, target, path)
                    copied_versions[path] = version
            # A log is complete if a later one exists, so only the last can end in a partial record.
            for path in [path for path in _list_files(source) if path.name.startswith(_LOG_PREFIX)]:
                _copy_file(source, target, path)
            if _read_store_versions(source) == versions:
                return True
    return False


def copy_stopped_database(source: Path, target: Path) -> None:
    for directory in _DATABASE_DIRECTORIES:
        shutil.rmtree(target / directory, ignore_errors=True)
        shutil.copytree(source / directory, target / directory)


def _list_files(data_directory: Path) -> list[Path]:
    return [
        path.relative_to(data_directory)
        for directory in _DATABASE_DIRECTORIES
        for path in (data_directory / directory).rglob("*")
        if path.is_file()
    ]


def _read_store_versions(data_directory: Path) -> FileVersions:
    """Return the version of each file except the transaction logs. The checkpoint logs are included."""
    statuses = {
        path: (data_directory / path).stat()
        for path in _list_files(data_directory)
        if not path.name.startswith((_LOG_PREFIX, _TEMPORARY_PREFIX))
    }
    return {path: (status.st_size, status.st_mtime_ns) for path, status in statuses.items()}


def _copy_file(source: Path, target: Path, path: Path) -> None:
    (target / path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / path, target / path)
