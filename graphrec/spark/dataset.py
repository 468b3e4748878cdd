"""A `Dataset` whose catalog is on the driver and whose events stay in Parquet files that the executors read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast, override

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data.dataset import Dataset, build_follow_matrix
from graphrec.data.events import Events
from graphrec.data.vocabulary import Vocabulary
from graphrec.models import checks
from graphrec.progress import track_progress
from graphrec.spark.partitions import ParquetPartitions, UserPage
from graphrec.spark.task_runner import SparkTaskRunner

MAX_TIMESTAMP_SAMPLE_SIZE = 1_000_000
BYTES_PER_PAIR = 64  # memory for random walks on a user-item graph


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """Loads one partition as a `Dataset` within a task."""

    partitions: ParquetPartitions
    items: Any  # a broadcast of the item vocabulary
    transforms: tuple[Callable[[Dataset], Dataset], ...] = ()

    def __call__(self, partition_index: int) -> Dataset:
        users, events = self.partitions.read_partition(partition_index)
        data = Dataset.from_events(Vocabulary(users), self.items.value, events, (), (), (), ())
        for transform in self.transforms:
            data = transform(data)
        return data


class _LazyUserVocabulary(Vocabulary[str]):
    """User ids, which are loaded only if a model produces user vectors."""

    def __init__(self, partitions: ParquetPartitions) -> None:
        self._partitions = partitions

    @cached_property
    @override
    def keys(self) -> list[str]:  # type: ignore[override]
        return self._partitions.read_user_ids()

    @override
    def __len__(self) -> int:
        return self._partitions.user_count


class _RemoteEvents:
    """A placeholder for `Events` without columns, so that reading one raises instead of yielding an empty log."""

    def __init__(self, partitions: ParquetPartitions, get_last_time: Callable[[], int]) -> None:
        self.types, self._event_count, self._get_last_time = (
            tuple(partitions.type_indices),
            partitions.event_count,
            get_last_time,
        )

    @cached_property
    def last_time(self) -> int:
        return self._get_last_time()

    def __len__(self) -> int:
        return self._event_count


@dataclass(frozen=True, eq=False, kw_only=True)
class DistributedDataset(Dataset):
    """Models access the events through `sum_partitions`, `map_partitions` and `transform_events`."""

    task_runner: SparkTaskRunner
    reader: PartitionReader

    @classmethod
    def from_pages(
        cls,
        task_runner: SparkTaskRunner,
        catalog: Dataset,
        pages: Iterable[UserPage],
        follows: Sequence[tuple[str, str, float]] = (),
    ) -> "DistributedDataset":
        """Write `pages`, which hold all users in id order, and combine them with `catalog`, which has no users."""
        partitions = ParquetPartitions(task_runner.create_directory(), len(catalog.items))
        partitions.write_pages(pages)
        if not partitions.partition_count:  # the data has only links
            partitions.write_partition([([], Events.from_columns([], [], (0, partitions.n_items)))])
        users, events = (
            _LazyUserVocabulary(partitions),
            cast(Events, _RemoteEvents(partitions, lambda: partitions.last_time)),
        )
        follows = [row for row in follows if row[0] in users and row[1] in users]
        overrides = {
            "users": users,
            "events": events,
            "follows": build_follow_matrix(users, follows),
            "user_attributes": csr_array((len(users), len(catalog.attributes)), dtype=np.float32),
        }
        reader = PartitionReader(partitions, task_runner.broadcast(Vocabulary(catalog.items.keys)))
        return cls(**_get_dataset_fields(catalog) | overrides, task_runner=task_runner, reader=reader)

    @property
    def partition_ranges(self) -> list[range]:
        """The partition indices that each task reads in a pass over the log."""
        return self.task_runner.assign_partitions(self.reader.partitions.partition_count)

    def _run_pass[T](self, process_range: Callable[[range], T]) -> Iterator[T]:
        partition_ranges = self.partition_ranges
        with track_progress("Reading the log on Spark", len(partition_ranges), "tasks") as update_progress:
            return self.task_runner.map_tasks(
                lambda task: process_range(partition_ranges[task]), len(partition_ranges), update_progress
            )

    @override
    def map_partitions[T](self, look: Callable[[Dataset], T]) -> list[T]:
        reader = self.reader
        return [
            result
            for task_results in self._run_pass(
                lambda partition_range: [look(reader(partition)) for partition in partition_range]
            )
            for result in task_results
        ]

    @override
    def sum_partitions[T](self, count: Callable[[Dataset], T]) -> T:
        reader, task_count = self.reader, len(self.partition_ranges)
        return _sum_pairwise(
            self._run_pass(
                lambda partition_range: _sum_pairwise(
                    (count(reader(partition)) for partition in partition_range), len(partition_range)
                )
            ),
            task_count,
        )

    @override
    def transform_events(self, change: Callable[[Dataset], Dataset]) -> "DistributedDataset":
        def get_last_time() -> int:
            return max(data.map_partitions(lambda partition: partition.events.last_time))

        reader = replace(self.reader, transforms=(*self.reader.transforms, change))
        data = replace(
            self, reader=reader, events=cast(Events, _RemoteEvents(reader.partitions, get_last_time))
        )
        return data

    @override
    def group_by_session(self, gap: int) -> "DistributedDataset":
        empty_follows = csr_array((0, 0), dtype=np.float32)
        return replace(
            self.transform_events(lambda partition: partition.group_by_session(gap)),
            users=Vocabulary([]),
            follows=empty_follows,
        )

    @cached_property
    @override
    def positive_event_count(self) -> int:
        return (
            super().positive_event_count
            if self.reader.transforms
            else self.reader.partitions.positive_event_count
        )

    @cached_property
    @override
    def matrix(self) -> csr_array:
        """The user-item matrix, collected on the driver. Only random walks on the user-item graph need it."""
        pair_count = int(self.item_degrees.sum())
        checks.check_memory(
            BYTES_PER_PAIR * pair_count, f"A user-item graph of {pair_count:,} pairs", "Set graph=sessions."
        )
        return vstack(self.map_partitions(lambda partition: partition.matrix), format="csr")

    @override
    def get_pair_timestamps(self) -> np.ndarray:
        step = len(self.events) // MAX_TIMESTAMP_SAMPLE_SIZE + 1
        return np.sort(
            np.concatenate(
                self.map_partitions(lambda partition: partition.get_pair_timestamps()[step // 2 :: step])
            )
        )

    def sample_histories(self, event_count: int) -> Dataset:
        """Return an in-memory `Dataset` of about `event_count` events at most: the complete histories of sampled
        users.
        """
        step = max(1, -(-len(self.events) // event_count))

        def sample_partition(partition: Dataset) -> UserPage:
            rows = np.flatnonzero(partition.sample_keys % step == 0)
            return [partition.users[row] for row in rows], partition.events.select_rows(rows)

        partition_user_ids, partition_events = zip(*self.map_partitions(sample_partition), strict=True)
        users = [user for user_ids in partition_user_ids for user in user_ids]
        overrides = {
            "users": Vocabulary(users),
            "events": Events.concatenate(partition_events, len(self.items)),
            "follows": self.follows if step == 1 else csr_array((len(users), len(users)), dtype=np.float32),
            "user_attributes": self.user_attributes[: len(users)],
        }
        return Dataset(**_get_dataset_fields(self) | overrides)


def _get_dataset_fields(data: Dataset) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(Dataset)}


def _sum_pairwise(terms: Iterator[Any], term_count: int) -> Any:
    """Sum numbers, arrays or tuples of them in a binary tree, so that a sparse sum is not copied once per term."""
    if term_count == 1:
        return next(terms)
    left, right = _sum_pairwise(terms, term_count // 2), _sum_pairwise(terms, term_count - term_count // 2)
    return tuple(a + b for a, b in zip(left, right, strict=True)) if isinstance(left, tuple) else left + right
