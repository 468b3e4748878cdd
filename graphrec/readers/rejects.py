"""Read and write the rejects file, and escape formulas in files that may be opened in a spreadsheet."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import polars as pl

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.tables import REJECT_SCHEMA, ReadSummary

REJECT_COLUMNS = ("source", "line", "reason", "row")


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula. A number such as -5 is unchanged."""
    return text.str.replace(r"^([\t\r]|\s*[=@]|\s+[+\-]|[+\-]($|[0-9.]*[^0-9.]))", "'${1}")


def write_rejects(
    summaries: Sequence[ReadSummary],
    path: str | Path,
    redact: Callable[[pl.LazyFrame], pl.LazyFrame] | None = None,
) -> None:
    """Write the rejected rows as CSV: source, line, reason and row."""
    path = Path(path)
    sources = (Path(summary.source) for summary in summaries)
    if path.exists() and any(source.exists() and source.samefile(path) for source in sources):
        raise UsageError(
            f"{path} is being read.", field="rejects", hint="Pass a different file to --rejects."
        )
    rows = pl.concat([pl.LazyFrame(schema=REJECT_SCHEMA), *(summary.rejects for summary in summaries)])
    rows = rows.select(REJECT_COLUMNS).with_columns(escape_formulas(pl.col(pl.String)))
    save_rejects(redact(rows) if redact else rows, path)


def save_rejects(rows: pl.LazyFrame, path: Path) -> None:
    """Write escaped `rows` to a file that only its owner can read."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            if path.is_file():  # not a device such as /dev/null
                path.chmod(0o600)
            rows.sink_csv(file, quote_style="non_numeric")
    except OSError as error:
        raise GraphRecError(
            f"Cannot write the rejects file {path}: {error.strerror}.",
            code="rejects_not_writable",
            field="rejects",
        ) from error


def is_rejects_file(path: Path) -> bool:
    """Return whether `path` is a regular file with the header of a rejects file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).strip().replace(b'"', b"") == ",".join(REJECT_COLUMNS).encode()


def read_rejects(path: Path) -> pl.LazyFrame:
    """Load a rejects file into memory."""
    return pl.read_csv(
        path.read_bytes(), schema={name: REJECT_SCHEMA[name] for name in REJECT_COLUMNS}
    ).lazy()
