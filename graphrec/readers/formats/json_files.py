"""Read JSON Lines, a JSON array of rows, or a JSON object that maps each id to its attributes."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.errors import GraphRecError
from graphrec.readers.batches import RowSource, add_error_rows, add_line_numbers, check_column_count
from graphrec.readers.formats import text
from graphrec.readers.formats.frames import open_frame, open_variable_schema
from graphrec.readers.formats.objects import convert_records, normalize_frame
from graphrec.readers.options import SourceOptions
from graphrec.readers.role_names import match_names


def open_json(
    path: Path, name: str, options: SourceOptions, scratch_directory: Path, *, is_event_log: bool
) -> RowSource:
    with text.open_lines(path, name, options.encoding) as lines:
        head_bytes = lines.read_block(text.HEAD_SIZE, split_long_line=True)
    head_lines = [line for line in head_bytes.split(b"\n") if line.strip()][:20]
    # A multi-line document has no line that starts with `{` and is a complete object.
    rows = [_try_parse_json(line) for line in head_lines if line.startswith(b"{")]
    rows = [row for row in rows if isinstance(row, dict)]
    if head_lines and (
        head_lines[0].lstrip().startswith(b"[")
        or not rows
        or (len(head_lines) == 1 and _is_whole_document(rows[0]))
    ):
        return open_frame(_read_document(path, name, options, is_event_log), name, scratch_directory)
    return open_variable_schema(_iter_line_batches(path, name, options), name, scratch_directory)


def _try_parse_json(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _is_whole_document(document: dict[str, Any]) -> bool:
    return all(isinstance(value, list | dict) for value in document.values()) or bool(
        _get_wrapped_rows(document)
    )


def _is_event_record(document: dict[str, Any]) -> bool:
    """Return whether `document` is one record, such as an order with its lines, and not a wrapper of records."""
    [wrapped_row, *_] = _get_wrapped_rows(document) or [{}]
    wrapped_fields = convert_records([wrapped_row]).columns
    if match_names("user", wrapped_fields):
        return bool(match_names("item", document)) and not match_names("item", wrapped_fields)
    return any(match_names(role, document) for role in ("user", "guest", "session"))


def _get_wrapped_rows(document: dict[str, Any]) -> list[Any] | None:
    """Return the rows of a document such as `{"count": 2, "rows": [{...}, {...}]}`."""
    lists = [value for value in document.values() if isinstance(value, list)]
    return lists[0] if len(lists) == 1 and lists[0] and isinstance(lists[0][0], dict) else None


def _read_document(path: Path, name: str, options: SourceOptions, is_event_log: bool) -> pl.DataFrame:
    with text.open_lines(path, name, options.encoding) as lines:
        while lines.read_block(text.BLOCK_SIZE, split_long_line=True):
            pass  # check the expanded size before allocating it
    with text.open_lines(path, name, options.encoding) as lines:
        content = lines.read_block(-1)
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        raise GraphRecError(f"{name}, line {error.lineno}, is not JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise GraphRecError(f"{name} is JSON that is nested too deeply or has too long a number.") from None
    if is_event_log and isinstance(document, dict) and _is_event_record(document):
        return convert_records([document])
    rows = _get_wrapped_rows(document) or document if isinstance(document, dict) else document
    if isinstance(rows, dict):
        names = [column.rstrip("*") for column in options.names or ("id", "attribute")]
        rows = [
            {**(value if isinstance(value, dict) else {names[-1]: value}), names[0]: node_id}
            for node_id, value in rows.items()
        ]
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise GraphRecError(
            f"{name} must contain a JSON array of objects, one object per line, or a mapping of ids."
        )
    return convert_records(rows)


def _iter_line_batches(path: Path, name: str, options: SourceOptions) -> Iterator[pl.DataFrame]:
    with text.open_lines(path, name, options.encoding) as lines:
        for first_line_number, block in lines.iter_blocks():
            yield _parse_block(name, block, first_line_number, lines.line_count - first_line_number + 1)


def _parse_block(name: str, block: bytes, first_line_number: int, line_count: int) -> pl.DataFrame:
    try:
        schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        check_column_count(name, len(schema))
        # Reading every value as text preserves the digits of numbers in mixed-type columns.
        if block.startswith(b"{") and not any(dtype.is_nested() for dtype in schema.dtypes()):
            rows = pl.read_ndjson(block, schema=dict.fromkeys(schema, pl.String))
            if len(rows) == line_count:
                return add_line_numbers(normalize_frame(rows), first_line_number)
    except pl.exceptions.PolarsError:
        pass  # a line is invalid; the loop below finds it
    records, line_numbers, errors = [], [], []
    for line_number, line in enumerate(block.split(b"\n"), first_line_number):
        if not line.strip():
            continue
        if isinstance(record := _try_parse_json(line), dict):
            records.append(record)
            line_numbers.append(line_number)
        else:
            errors.append((line_number, "it is not a JSON object", line.decode()))
    rows = normalize_frame(convert_records(records))
    return add_error_rows(
        add_line_numbers(rows, pl.Series(line_numbers if rows.width else [], dtype=pl.Int64)), errors
    )
