"""Histories stored as Parquet. Each row holds one user's events as lists, so no history spans partitions."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphrec.data.events import EVENT_COLUMNS, Events
from graphrec.data.ids import NO_TIME

EVENTS_PER_PARTITION = 250_000

UserPage = tuple[list[str], Events]  # user ids, and one event row per user

_STORED_COLUMNS = [name for name in EVENT_COLUMNS if name != "weight"]
_DELTA_ENCODED_COLUMNS = {
    f"{name}.list.element": "DELTA_BINARY_PACKED" for name in ("time", "order", "session")
}
_DICTIONARY_COLUMNS = [f"{name}.list.element" for name in ("type", "value", "dwell")]


class ParquetPartitions:
    """A directory of numbered Parquet files, with the statistics collected while writing them."""

    def __init__(self, directory: Path, n_items: int) -> None:
        self.directory, self.n_items = directory, n_items
        self.partition_count = self.user_count = self.event_count = self.positive_event_count = 0
        self.last_time = NO_TIME
        self.type_indices = {"": 0}  # indexed in order of first occurrence

    def write_pages(self, pages: Iterable[UserPage]) -> None:
        """Stream `pages` into partitions of about EVENTS_PER_PARTITION events."""
        buffered_pages: list[UserPage] = []
        for page in pages:
            buffered_pages.append(page)
            if sum(len(users) + len(events) for users, events in buffered_pages) >= EVENTS_PER_PARTITION:
                self.write_partition(buffered_pages)
                buffered_pages = []
        if buffered_pages:
            self.write_partition(buffered_pages)

    def write_partition(self, pages: list[UserPage]) -> None:
        """Write `pages` as one partition."""
        table = pa.concat_tables(self._convert_page(*page) for page in pages)
        with self._get_path(self.partition_count).open("wb") as file:
            pq.write_table(
                table,
                file,
                compression="zstd",
                use_dictionary=_DICTIONARY_COLUMNS,
                column_encoding=_DELTA_ENCODED_COLUMNS,
            )
        self.partition_count += 1

    def _convert_page(self, users: list[str], events: Events) -> pa.Table:
        self.user_count, self.event_count = self.user_count + len(users), self.event_count + len(events)
        self.positive_event_count += len(events) - int(events.passed.sum())
        self.last_time = max(self.last_time, events.last_time)
        types = np.array(
            [self.type_indices.setdefault(name, len(self.type_indices)) for name in events.types], np.int32
        )
        columns = {name: getattr(events, name) for name in _STORED_COLUMNS} | {"type": types[events.type]}
        offsets = pa.array(events.indptr, pa.int32())
        list_columns = {name: pa.ListArray.from_arrays(offsets, column) for name, column in columns.items()}
        return pa.table({"user": pa.array(users, pa.string()), **list_columns})

    def read_partition(self, partition_index: int) -> UserPage:
        table = self._read_columns(partition_index, ["user", *_STORED_COLUMNS])
        list_columns = {name: table[name].combine_chunks() for name in _STORED_COLUMNS}
        # Arrow's arrays are read-only, which would make numba compile each kernel a second time.
        columns = {
            name: column.flatten().to_numpy(zero_copy_only=False, writable=True)
            for name, column in list_columns.items()
        }
        indptr = list_columns["item"].offsets.to_numpy().astype(np.int64)
        weight = np.ones(indptr[-1], np.float32)
        events = Events(
            indptr, **columns, weight=weight, types=tuple(self.type_indices), n_items=self.n_items
        )
        return table["user"].to_pylist(), events

    def read_user_ids(self) -> list[str]:
        return [
            user
            for partition_index in range(self.partition_count)
            for user in self._read_columns(partition_index, ["user"])["user"].to_pylist()
        ]

    def _read_columns(self, partition_index: int, columns: list[str]) -> pa.Table:
        with self._get_path(partition_index).open("rb") as file:
            return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)

    def _get_path(self, partition_index: int) -> Path:
        return self.directory / f"part-{partition_index:06}.parquet"
