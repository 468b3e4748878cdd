"""Open sources that are already tabular: data frames, query records and Parquet files."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from graphrec.errors import GraphRecError
from graphrec.readers.batches import (
    BATCH_ROWS,
    METADATA_COLUMNS,
    RecordStream,
    RowSource,
    add_line_numbers,
    check_column_count,
    get_first_error_line,
)
from graphrec.readers.formats.objects import convert_records, has_variable_fields, normalize_frame


def open_frame(frame: pl.DataFrame | pl.LazyFrame, name: str, scratch_directory: Path) -> RowSource:
    """Open a data frame, or a lazy scan of a file that need not fit in memory."""
    check_column_count(name, len(frame.collect_schema()))

    def iter_batches() -> Iterator[pl.DataFrame]:
        first_line_number = 1
        try:
            for rows in _iter_slices(frame):
                yield add_line_numbers(normalize_frame(rows), first_line_number)
                first_line_number += len(rows)
        except pl.exceptions.PolarsError as error:
            raise GraphRecError(f"Cannot read {name}: {get_first_error_line(error)}") from error

    if any(map(has_variable_fields, frame.collect_schema().dtypes())):
        return open_variable_schema(iter_batches(), name, scratch_directory)
    return RowSource(name, normalize_frame(pl.DataFrame(schema=frame.collect_schema())).columns, iter_batches)


def _iter_slices(frame: pl.DataFrame | pl.LazyFrame) -> Iterable[pl.DataFrame]:
    if isinstance(frame, pl.LazyFrame):
        return frame.collect_batches(chunk_size=BATCH_ROWS, lazy=True)
    return frame.iter_slices(BATCH_ROWS)


def open_records(records: RecordStream, scratch_directory: Path) -> RowSource:
    def iter_batches() -> Iterator[pl.DataFrame]:
        rows = iter(records.rows)
        first_line_number = 1
        while chunk := list(islice(rows, BATCH_ROWS // 4)):
            yield add_line_numbers(normalize_frame(convert_records(chunk)), first_line_number)
            first_line_number += len(chunk)

    return open_variable_schema(iter_batches(), records.name, scratch_directory)


def open_variable_schema(
    input_batches: Iterable[pl.DataFrame], name: str, scratch_directory: Path
) -> RowSource:
    """Spill `input_batches` to scratch files to find the full schema, since a column may first appear in the last
    batch.
    """
    batch_paths: list[Path] = []
    columns: dict[str, None] = {}
    for batch in input_batches:
        columns |= dict.fromkeys(batch.drop(METADATA_COLUMNS).columns)
        check_column_count(name, len(columns))
        batch_paths.append(scratch_directory / f"batch-{len(batch_paths)}.arrow")
        batch.write_ipc(batch_paths[-1], compression="lz4")

    def iter_batches() -> Iterator[pl.DataFrame]:
        for batch_path in batch_paths:
            batch = pl.read_ipc(batch_path.read_bytes())
            missing_columns = [column for column in columns if column not in batch.columns]
            yield batch.with_columns(pl.lit(None, pl.String).alias(column) for column in missing_columns)

    return RowSource(name, list(columns), iter_batches)


def open_parquet(path: Path, name: str, scratch_directory: Path) -> RowSource:
    try:
        return open_frame(pl.scan_parquet(path, glob=False, hive_partitioning=False), name, scratch_directory)
    except pl.exceptions.PolarsError as error:
        raise GraphRecError(f"Cannot read {name} as Parquet: {get_first_error_line(error)}") from error
