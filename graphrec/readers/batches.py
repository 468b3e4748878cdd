"""The representation that every format is read into: batches of rows with line numbers, and their size limits."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from graphrec.data.ids import TRIMMED_CHARACTERS
from graphrec.errors import GraphRecError

# Metadata columns of a batch. They cannot collide with source columns, whose names are trimmed.
LINE_COLUMN = " line"
ERROR_COLUMN = " error"  # the reason for rejection; null for a valid row
ERROR_FIELD_COLUMN = " field"  # the invalid role or column; added by `RowBatch.reject_rows`
RAW_TEXT_COLUMN = " text"  # the raw line, if it could not be split into cells
METADATA_COLUMNS = (LINE_COLUMN, ERROR_COLUMN, RAW_TEXT_COLUMN)  # those that every batch has
CONTINUATION_COLUMN = " continuation"  # true for a row that shares fields with an earlier one

# A field of a list of objects is first read as the column `items[].price`, with one element per object.
RECORD_FIELD_MARKER = "[]."

BATCH_ROWS = 200_000
SAMPLE_ROWS = 2_000  # the first rows of a source, from which its layout and roles are inferred
MAX_COLUMNS = 2_000
MAX_FIELD_LENGTH = 1_000_000  # characters
MAX_LINE_LENGTH = 32_000_000  # characters
MAX_COMPRESSION_RATIO = 200
MIN_EXPANDED_SIZE_LIMIT = 35_000_000  # a file may expand to this size at any ratio

# Returns the parsed values of a column and a mask of its invalid cells.
type CellParser = Callable[[pl.Series], tuple[pl.Series, pl.Series]]


@dataclass(frozen=True)
class RowSource:
    """An opened source. Strings in its batches are trimmed and never empty."""

    name: str
    columns: list[str]
    iter_batches: Callable[[], Iterator[pl.DataFrame]]  # each call restarts at the first row
    separator: str = ","
    notes: list[str] = field(default_factory=list)
    token_list_columns: frozenset[str] = frozenset()  # declared as space-separated lists
    record_prefix: str | None = None  # such as "items.", if each row is one element of that list of objects

    def map_batches(
        self, transform: Callable[[pl.DataFrame], pl.DataFrame], columns: list[str]
    ) -> "RowSource":
        """Return a source whose batches are transformed, and then have `columns`."""
        return replace(self, columns=columns, iter_batches=lambda: map(transform, self.iter_batches()))


@dataclass(frozen=True)
class RecordStream:
    """Rows that can be iterated only once, such as a query's results."""

    name: str
    rows: Iterable[Mapping[str, Any]]


def add_line_numbers(rows: pl.DataFrame, lines: pl.Series | int) -> pl.DataFrame:
    """Build a batch of valid rows. `lines` is either the line number of each row or that of the first row."""
    line_numbers = pl.int_range(lines, lines + len(rows), eager=True) if isinstance(lines, int) else lines
    null_text = pl.lit(None, pl.String)
    return rows.with_columns(
        line_numbers.cast(pl.Int64).alias(LINE_COLUMN),
        null_text.alias(ERROR_COLUMN),
        null_text.alias(RAW_TEXT_COLUMN),
    )


def add_error_rows(batch: pl.DataFrame, errors: list[tuple[int, str, str]]) -> pl.DataFrame:
    """Add the unparsable lines in `errors`, each a tuple of line number, reason and raw text, to `batch`."""
    if not errors:
        return batch
    error_rows = pl.DataFrame(
        errors, {LINE_COLUMN: pl.Int64, ERROR_COLUMN: pl.String, RAW_TEXT_COLUMN: pl.String}, orient="row"
    )
    return pl.concat([batch, error_rows], how="diagonal").sort(LINE_COLUMN)


def concat_batches(batches: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `batches`. In JSON Lines, a key may hold lists in one batch and single values in the next."""
    list_columns = {name for batch in batches for name, dtype in batch.schema.items() if dtype == pl.List}
    as_lists = [pl.when(pl.col(name).is_not_null()).then(pl.concat_list(name)) for name in list_columns]
    return pl.concat([batch.with_columns(as_lists) for batch in batches], how="diagonal_relaxed")


def convert_to_lists(cells: pl.Series) -> pl.Series:
    """Return `cells` as lists of text. A single value becomes a list of one element, and a null stays null."""
    if cells.dtype != pl.List:
        cells = (
            pl.select(pl.when(cells.is_not_null()).then(pl.concat_list(pl.lit(cells))))
            .to_series()
            .alias(cells.name)
        )
    return cells.cast(pl.List(pl.String))


def trim_text(text: pl.Expr) -> pl.Expr:
    """Strip padding from `text`, and replace empty strings with null."""
    return text.str.strip_chars(TRIMMED_CHARACTERS).replace("", None)


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise GraphRecError(
            f"{name} has at least {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.",
            code="too_many_columns",
            field="names",
            hint="Export fewer columns, or use --names user,item* if a line lists one user's items.",
        )


def get_first_error_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
