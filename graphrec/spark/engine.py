"""The interface between training and a Spark cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from scipy.sparse import csr_array

from graphrec.errors import UsageError
from graphrec.models.base import get_default_thread_count
from graphrec.progress import track_progress
from graphrec.spark import neighbor_search
from graphrec.spark.session import get_active_master, is_local_master, open_session
from graphrec.spark.shared_directory import create_private_directory
from graphrec.spark.skipgram import ShardedSkipGram
from graphrec.spark.task_runner import SparkTaskRunner


class SparkEngine(SparkTaskRunner):
    """The implementation of `Run.cluster`."""

    def compute_neighbors(self, search: Any, data: Any) -> csr_array:
        return neighbor_search.find_neighbors(search, data)

    def create_epoch_runner(self, trainer: Any, tables: Any) -> Callable[[int], Iterator[int]]:
        return ShardedSkipGram(self, trainer, tables).train_epoch


@contextmanager
def open_engine(
    master: str | None, thread_count: int | None, get_java_path: Callable[[], Path]
) -> Iterator[SparkEngine]:
    """Yield an engine on `master`, or on `thread_count` local cores, with a temporary shared directory."""
    master = master or get_active_master() or os.environ.get("GRAPHREC_SPARK_MASTER")
    if master and thread_count:
        raise UsageError(
            "--threads applies to Spark only when no master is set.", hint=f"Omit it to use {master}."
        )
    master = master or f"local[{thread_count or get_default_thread_count()}]"
    with (
        create_private_directory(_get_shared_directory(master)) as directory,
        open_session(master, get_java_path) as spark,
        closing(SparkEngine(spark, directory)) as spark_engine,
    ):
        if not is_local_master(master):
            # Fail before reading the log if an executor lacks graphrec or the shared directory.
            with track_progress("Waiting for an executor"):
                spark_engine.map_tasks(abs, 1)
        yield spark_engine


def _get_shared_directory(master: str) -> Path | None:
    configured_path = os.environ.get("GRAPHREC_SPARK_FOLDER")
    if not configured_path and not is_local_master(master):
        raise UsageError(
            f"Spark on {master} requires a directory that is mounted at the same path on every machine.",
            hint="Set GRAPHREC_SPARK_FOLDER.",
        )
    if configured_path and not Path(configured_path).is_dir():
        raise UsageError(
            f"GRAPHREC_SPARK_FOLDER={configured_path} is not a directory.",
            hint="Set it to a mounted directory.",
        )
    return Path(configured_path) if configured_path else None
