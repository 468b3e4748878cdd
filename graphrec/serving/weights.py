"""Load a model version. A workspace caches large weights in files, which processes share through mmap.

The graph remains the only state: a cache file is an immutable copy of a version, is named by its uuid, and is used
only while the graph contains that version. The files are in the server's data directory, so they have the same
permissions as the graph and are deleted with it. Weights from an external server are never cached on disk.
"""

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from graphrec.connection import Connection
from graphrec.models.fitted import FittedModel
from graphrec.store.model_registry import versions

MIN_CACHED_BYTES = 8 * 2**20  # smaller weights load fast enough through Bolt


def load_version(connection: Connection, uuid: str) -> tuple[dict[str, Any], FittedModel] | None:
    """Return the metadata and the model of version `uuid`, or None if the version has been deleted."""
    store, directory = connection.store, _get_cache_directory(connection)
    path = directory and directory / UUID(uuid).hex
    if path and (fitted := _load_memory_mapped(path)):
        matches = [metadata for metadata in versions.list_models(store) if metadata["uuid"] == uuid]
        if matches:
            return matches[0], fitted
    if not (loaded := versions.load_version(store, uuid)):
        return None
    if path and len(loaded[1]) >= MIN_CACHED_BYTES:
        with suppress(OSError):  # the disk is full, or another process holds the file lock
            _write_cache_file(path, loaded[1])
        delete_stale_files(connection)
    return loaded[0], (path and _load_memory_mapped(path)) or FittedModel.from_bytes(loaded[1])


def delete_stale_files(connection: Connection) -> list[Path]:
    """Delete the cache files of versions that are not live. Return the paths that could not be deleted.

    Existing memory maps of a deleted file stay valid.
    """
    undeleted_files = []
    if (directory := _get_cache_directory(connection)) and (paths := list(directory.glob("*"))):
        live_uuids = {metadata["uuid"] for metadata in versions.list_models(connection.store)}
        for path in paths:
            if path.stem not in live_uuids:
                try:
                    path.unlink(missing_ok=True)
                except OSError:
                    undeleted_files.append(path)
    return undeleted_files


def _get_cache_directory(connection: Connection) -> Path | None:
    # Windows cannot rename a directory that contains a mapped file, which reset and restore must do.
    return (
        connection.workspace.data_directory / "weights" if connection.workspace and os.name != "nt" else None
    )


def _load_memory_mapped(path: Path) -> FittedModel | None:
    try:
        with path.open("rb") as source:
            return FittedModel.from_bytes(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_COPY))
    except (OSError, ValueError):  # missing or truncated
        return None


def _write_cache_file(path: Path, weights: bytes) -> None:
    from filelock import FileLock

    path.parent.mkdir(mode=0o700, exist_ok=True)
    # A fixed name, so that killed writers leave at most one temporary file.
    temporary_path = path.with_suffix(".draft")
    with FileLock(path.with_suffix(".lock"), blocking=False):
        try:
            with temporary_path.open("wb") as target:
                target.write(weights)
                target.flush()
                os.fsync(target.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
