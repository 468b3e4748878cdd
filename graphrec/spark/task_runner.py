"""The two Spark job primitives: a map over task indices, and a shuffle.

Spark schedules and retries the tasks, and shuffles Arrow batches between them. Task results go through the shared
directory, so their size does not affect the driver's JVM, and the driver loads one at a time.
"""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from graphrec.progress import ProgressCallback
from graphrec.spark.session import SPARK_ERRORS, translate_errors
from graphrec.spark.shared_directory import read_object, write_object

type RecordBatches = Iterable[pa.RecordBatch]

BLOCK_SCHEMA = pa.schema({"target": pa.int32(), "source": pa.int32(), "block": pa.binary()})
MAX_PARTITIONS_PER_TASK = 8  # limits the work lost when a task fails
POLL_SECONDS = 0.2

# PySpark checks for pandas before each Arrow job, though these use none.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


class SparkTaskRunner:
    """Runs functions as Spark tasks. Each must be deterministic, and is pickled with everything that it references."""

    def __init__(self, spark: SparkSession, directory: Path) -> None:
        self.spark, self.directory = spark, directory
        # Jobs block this thread, so the calling thread can report progress and handle interrupts.
        self._job_executor = ThreadPoolExecutor(1)
        self._broadcasts: list[Any] = []

    def close(self) -> None:
        self._job_executor.shutdown()
        with suppress(*SPARK_ERRORS):  # an externally owned session would otherwise retain the broadcasts
            for broadcast in self._broadcasts:
                broadcast.destroy()

    @property
    def core_count(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    def assign_partitions(self, partition_count: int) -> list[range]:
        """Split `partition_count` partitions into one contiguous range per task."""
        task_count = min(
            partition_count, max(self.core_count, -(-partition_count // MAX_PARTITIONS_PER_TASK))
        )
        return [
            range(partition_count * task // task_count, partition_count * (task + 1) // task_count)
            for task in range(task_count)
        ]

    def create_directory(self) -> Path:
        return Path(mkdtemp(dir=self.directory))

    def broadcast(self, value: object) -> Any:
        """Send a large `value` to each executor once. Tasks read it as `.value`."""
        self._broadcasts.append(self.spark.sparkContext.broadcast(value))
        return self._broadcasts[-1]

    def map_tasks[R](
        self, function: Callable[[int], R], task_count: int, update_progress: ProgressCallback | None = None
    ) -> Iterator[R]:
        """Run `function` for each index below `task_count`, then yield the results in index order."""
        result_directory = self.create_directory()

        def run_task(batches: RecordBatches) -> RecordBatches:
            for task_index in _get_task_indices(batches):
                write_object(result_directory / str(task_index), function(task_index))
            yield from ()

        self._run_job(
            self._create_index_frame(task_count).mapInArrow(run_task, "id long"),
            result_directory,
            update_progress,
        )
        return (result for _, result in _consume_results(result_directory))

    def shuffle_blocks[R](
        self,
        send: Callable[[int], Iterable[tuple[int, int, Any]]],
        sender_count: int,
        receive: Callable[[int, list[Any]], R],
        target_count: int,
        update_progress: ProgressCallback | None = None,
    ) -> Iterator[tuple[int, R]]:
        """Shuffle the (target, source, block) tuples from `send`. Yield (target, result) for each target with
        blocks.

        Each target runs `receive` in its own task, with its blocks sorted by source.
        """
        result_directory = self.create_directory()

        def send_batches(batches: RecordBatches) -> RecordBatches:
            for task_index in _get_task_indices(batches):
                for target, source, block in send(task_index):
                    yield pa.record_batch([[target], [source], [pickle.dumps(block)]], BLOCK_SCHEMA)

        def receive_batches(batches: RecordBatches) -> RecordBatches:
            blocks: dict[int, dict[int, Any]] = defaultdict(dict)
            for batch in batches:
                for row in batch.to_pylist():
                    blocks[row["target"]][row["source"]] = pickle.loads(row["block"])
            for target, blocks_by_source in blocks.items():
                write_object(
                    result_directory / str(target),
                    receive(target, [blocks_by_source.pop(source) for source in sorted(blocks_by_source)]),
                )
            yield from ()

        block_frame = self._create_index_frame(sender_count).mapInArrow(
            send_batches, "target int, source int, block binary"
        )
        self._run_job(
            block_frame.repartitionById(max(target_count, 1), "target").mapInArrow(
                receive_batches, "id long"
            ),
            result_directory,
            update_progress,
        )
        return _consume_results(result_directory)

    def _create_index_frame(self, task_count: int) -> DataFrame:
        return self.spark.range(task_count, numPartitions=max(task_count, 1))

    def _run_job(
        self, frame: DataFrame, result_directory: Path, update_progress: ProgressCallback | None
    ) -> None:
        context, reported_count = self.spark.sparkContext, 0

        def collect_frame() -> None:
            context.setJobGroup(result_directory.name, "graphrec", interruptOnCancel=True)
            frame.collect()

        future = self._job_executor.submit(collect_frame)
        try:
            while True:
                is_finished = wait([future], POLL_SECONDS).done
                completed_count = sum(file.name.isdecimal() for file in result_directory.iterdir())
                if update_progress:
                    update_progress(completed_count - reported_count)
                reported_count = completed_count
                if is_finished:
                    with translate_errors("A Spark job failed"):
                        return future.result()
        finally:
            while not future.done():
                with suppress(*SPARK_ERRORS):
                    context.cancelJobGroup(result_directory.name)
                wait([future], POLL_SECONDS)


def _get_task_indices(batches: RecordBatches) -> list[int]:
    return [task_index for batch in batches for task_index in batch["id"].to_pylist()]


def _consume_results(result_directory: Path) -> Iterator[tuple[int, Any]]:
    for task_index in sorted(int(file.name) for file in result_directory.iterdir() if file.name.isdecimal()):
        yield task_index, read_object(file := result_directory / str(task_index))
        file.unlink()
