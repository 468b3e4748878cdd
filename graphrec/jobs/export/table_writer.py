"""Write a table as CSV, TSV, Parquet or JSON Lines, in batches."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO

import polars as pl

from graphrec.jobs.atomic_write import write_atomically
from graphrec.readers.rejects import escape_formulas
from graphrec.recommend.options import OptionError

FORMATS = ("csv", "tsv", "jsonl", "parquet")


def write_table(rows: pl.LazyFrame, destination: Path | IO[bytes], format: str, header: bool = True) -> None:
    if format == "parquet":
        rows.sink_parquet(destination)
    elif format == "jsonl":
        rows.sink_ndjson(destination)
    else:
        _format_csv_cells(rows).sink_csv(
            destination, include_header=header, separator="," if format == "csv" else "\t"
        )


def write_table_file(rows: pl.LazyFrame, path: Path) -> int:
    """Write `rows` in the format of the suffix of `path`, and return the row count."""
    write_table(rows, path, path.suffix.removeprefix("."))
    return rows.select(pl.len()).collect().item()


@contextmanager
def open_table_writer(
    file: Path | IO[bytes], format: str | None, temporary_directory: Path
) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that writes one batch. If `file` is a path, it is replaced only when the table is complete."""
    format = format or (file.suffix.lower().removeprefix(".") if isinstance(file, Path) else "csv")
    if format not in FORMATS:
        raise OptionError(
            f"format: The format, or the file's suffix, must be one of {', '.join(FORMATS)}.", "format"
        )
    chunk_paths: list[Path] = []
    has_header = False

    def write_batch(rows: pl.DataFrame) -> None:
        nonlocal has_header
        if format == "parquet":
            chunk_paths.append(temporary_directory / f"{len(chunk_paths)}.parquet")
            rows.write_parquet(chunk_paths[-1], compression="lz4")
        else:
            write_table(rows.lazy(), buffer := BytesIO(), format, header=not has_header)
            stream.write(buffer.getbuffer())  # so that a closed pipe raises BrokenPipeError
        has_header = True

    with ExitStack() as stack:
        stream: IO[bytes]
        if isinstance(file, Path):
            stream = stack.enter_context(stack.enter_context(write_atomically(file)).open("wb"))
        else:
            stream = file
        yield write_batch
        if chunk_paths:
            write_table(pl.scan_parquet(chunk_paths, glob=False), stream, format)
        stream.flush()


def _format_csv_cells(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Join list values with "|", as in an item file, and escape spreadsheet formulas in all text and in the header."""
    rows = rows.with_columns(pl.col(pl.List(pl.String)).list.join("|"))
    names = pl.Series(rows.collect_schema().names())
    header = pl.select(escape_formulas(pl.lit(names))).to_series()
    return rows.with_columns(escape_formulas(pl.col(pl.String))).rename(dict(zip(names, header, strict=True)))
