"""An append-only table that spills to disk."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import polars as pl

MAX_IN_MEMORY_ROWS = 50_000


class SpillBuffer:
    """Holds up to `MAX_IN_MEMORY_ROWS` rows in memory, and writes the rest to Arrow files."""

    def __init__(self, directory: Path, name: str, schema: pl.Schema) -> None:
        self._directory = directory
        self._name = name
        self._buffered_rows = pl.DataFrame(schema=schema)
        self._paths: list[Path] = []
        self._pending_write: Future[None] | None = None
        self.row_count = 0

    def append_rows(self, rows: pl.DataFrame) -> None:
        self.row_count += len(rows)
        self._buffered_rows = pl.concat([self._buffered_rows, rows])
        if len(self._buffered_rows) > MAX_IN_MEMORY_ROWS:
            self._paths.append(self._directory / f"{self._name}-{len(self._paths)}.arrow")
            self._wait_for_write()
            # One file at a time is written on another thread, while the next batch is validated.
            writer = ThreadPoolExecutor(1)
            self._pending_write = writer.submit(_write_arrow_file, self._buffered_rows, self._paths[-1])
            writer.shutdown(wait=False)
            self._buffered_rows = self._buffered_rows.clear()

    def scan_rows(self) -> pl.LazyFrame:
        """Return all rows in insertion order."""
        self._wait_for_write()
        spilled_rows = [pl.scan_ipc(self._paths, glob=False, hive_partitioning=False)] if self._paths else []
        return pl.concat([*spilled_rows, self._buffered_rows.lazy()])

    def _wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()


def _write_arrow_file(rows: pl.DataFrame, path: Path) -> None:
    rows.write_ipc(path, compression="lz4")
