"""Cells that hold JSON text, Python literals, SQL arrays or `key=value` pairs become lists and `a.b` columns."""

import ast
import csv
import json
import re
import tempfile
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.readers.batches import METADATA_COLUMNS, RowSource
from graphrec.readers.formats.frames import open_variable_schema
from graphrec.readers.formats.objects import convert_records, normalize_frame

KEY_VALUE_PATTERN = r"^[A-Za-z][\w ]*=[^=]+[,;] ?[A-Za-z][\w ]*="  # such as `color=Red,size=M`
PAIR_KEY_PATTERN = r"([A-Za-z][\w ]{0,99})="
SQL_ARRAY_PATTERN = r"^\{([^{}:\r\n]+)\}$"  # such as `{red,"light blue"}`
OBJECT_PATTERN = r"""^\[?\s*\{\s*["'][^"']*["']\s*:"""
JSON_CELL_PATTERN = r"""(?s)^(\{\s*(["'].*)?\}|\[.*\])$"""
MIN_JSON_FRACTION = 0.9
SAMPLE_CELL_COUNT = 200


def is_json_column(cells: pl.Series) -> bool:
    """Return whether nearly all of `cells` are JSON objects or arrays, or `key=value` pairs."""
    if cells.dtype != pl.String:
        return False
    sample = cells.drop_nulls().head(SAMPLE_CELL_COUNT)
    sample = sample.filter(~sample.is_in(["null", "NULL"]))
    min_count = max(MIN_JSON_FRACTION * len(sample), 1)
    may_parse = (
        sample.str.contains(JSON_CELL_PATTERN).sum() >= min_count
        or sample.str.contains(KEY_VALUE_PATTERN).any()
        # Braces with no comma may belong to an id, as those of a GUID do.
        or (sample.str.contains(SQL_ARRAY_PATTERN) & sample.str.contains(",")).any()
    )
    return may_parse and (sum(isinstance(_parse_cell(text), dict | list) for text in sample) >= min_count)


def holds_objects(cells: pl.Series) -> bool:
    """Return whether the text `cells` spell objects, and not only lists of values."""
    return cells.str.contains(f"{OBJECT_PATTERN}|{KEY_VALUE_PATTERN}").any()


def parse_json_cells(name: str, cells: pl.Series) -> pl.DataFrame:
    """Return the columns that the parsed `cells` give as a field called `name`."""
    return normalize_frame(convert_records([{name: _parse_cell(text)} for text in cells]))


def expand_json_columns(
    source: RowSource, columns: Sequence[str], kept_columns: Collection[str], scratch_directory: Path
) -> RowSource:
    """Replace `columns` with their parsed values. Those in `kept_columns` stay as text beside their fields."""

    def expand_batch(rows: pl.DataFrame) -> pl.DataFrame:
        parsed_columns = []
        for name in rows.drop(METADATA_COLUMNS).columns:
            is_expanded = name in columns and rows[name].dtype == pl.String
            if not is_expanded or name in kept_columns:
                parsed_columns.append(rows[name])
            if is_expanded:
                fields = parse_json_cells(name, rows[name])
                parsed_columns += [
                    cells
                    for cells in fields
                    if cells.name not in rows.columns
                    or (cells.name == name and name not in kept_columns and cells.count())
                ]
        return pl.DataFrame([*parsed_columns, *rows.select(METADATA_COLUMNS)])

    directory = Path(tempfile.mkdtemp(dir=scratch_directory))
    expanded = open_variable_schema(map(expand_batch, source.iter_batches()), source.name, directory)
    return replace(source, columns=expanded.columns, iter_batches=expanded.iter_batches)


def _parse_cell(text: str | None) -> Any:
    """Return the value that `text` spells, or `text` itself if it spells none."""
    if text is None or text == "NULL":
        return None
    if re.match(PAIR_KEY_PATTERN, text):
        return _parse_pairs(text)
    if array := re.match(SQL_ARRAY_PATTERN, text):
        with suppress(csv.Error):
            return next(csv.reader([array[1]], escapechar="\\", skipinitialspace=True))
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _parse_pairs(text: str) -> dict[str, Any]:
    """Parse `color=Red,size=M`. A key that recurs has a list of values."""
    _, *parts = re.split(rf"(?:^|[,;|] ?){PAIR_KEY_PATTERN}", text)
    values: dict[str, list[str]] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        values.setdefault(key.strip(), []).append(value.strip('"'))
    return {key: key_values[0] if len(key_values) == 1 else key_values for key, key_values in values.items()}
