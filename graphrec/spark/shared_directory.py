"""The private temporary directory that the driver and executors share for the duration of one command."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any
from uuid import uuid4

from filelock import FileLock

from graphrec.errors import GraphRecError

DIRECTORY_PREFIX = "graphrec-spark-"


@contextmanager
def create_private_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new directory that only this user can access. It is removed on exit, or by the next run after a crash."""
    parent = Path(parent or gettempdir()).resolve()
    _delete_stale_directories(parent)
    with (
        TemporaryDirectory(prefix=DIRECTORY_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name) / "lock"),
    ):
        (Path(name) / "locked").touch()
        yield Path(name)


def _delete_stale_directories(parent: Path) -> None:
    """Delete the directories of killed runs: those whose lock was once acquired and is now free."""
    for directory in parent.glob(f"{DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # the directory is in use or belongs to another user
            if not directory.is_symlink() and (directory / "locked").exists():
                with FileLock(directory / "lock", timeout=0):
                    shutil.rmtree(directory)


def write_object(path: Path, value: object) -> None:
    """Pickle `value` to `path` for another process. The write is atomic, even if a task runs twice."""
    if not path.parent.is_dir():
        raise GraphRecError(
            f"An executor cannot access {path.parent}. "
            "Set GRAPHREC_SPARK_FOLDER to a directory that all machines share."
        )
    temporary_path = path.with_name(f"{uuid4().hex}.tmp")
    with temporary_path.open("wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    temporary_path.replace(path)


def read_object(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
