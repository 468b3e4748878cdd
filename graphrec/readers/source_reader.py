"""Assign a source's columns to roles, apply `--keep`, and count every row as kept, filtered or rejected."""

import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.progress import track_progress
from graphrec.readers.batches import (
    ERROR_COLUMN,
    ERROR_FIELD_COLUMN,
    LINE_COLUMN,
    MAX_FIELD_LENGTH,
    RAW_TEXT_COLUMN,
    SAMPLE_ROWS,
    CellParser,
    concat_batches,
    convert_to_lists,
)
from graphrec.readers.column_names import ColumnAliases, find_column, normalize_column_name
from graphrec.readers.expressions import ColumnExpression, add_derived_columns, compile_expression
from graphrec.readers.formats.sources import open_source
from graphrec.readers.layouts.continuation import ContinuationLayout, detect_continuation
from graphrec.readers.layouts.detection import flatten_source
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.dates import create_condition_date_parser
from graphrec.readers.parsers.numbers import AMBIGUOUS_DECIMAL_MARK
from graphrec.readers.parsers.times import TimeParser
from graphrec.readers.row_batch import RowBatch, format_cells
from graphrec.readers.spill_buffer import SpillBuffer
from graphrec.readers.tables import REJECT_SCHEMA, NoUsableRowError, ReadSummary, RejectedRow

CONTINUATION_SAMPLE_ROWS = 50_000
MAX_REJECTED_ROW_LENGTH = 10_000  # characters


class SourceReader:
    """Reads one source. Call `iter_batches`, pass each batch to `drop_rejects`, and then call `build_summary`."""

    def __init__(
        self,
        source: Any,
        options: SourceOptions,
        column_aliases: ColumnAliases,
        scratch_directory: Path,
        infer_roles: Callable[["SourceReader"], None] | None = None,
    ) -> None:
        """Open `source`. `infer_roles` may edit the `roles` that `options` and `column_aliases` assigned."""
        if unknown_roles := options.column.keys() - column_aliases.keys():
            raise UsageError(format_unknown_name_error("role", min(unknown_roles), column_aliases))
        self.scratch_directory = Path(tempfile.mkdtemp(dir=scratch_directory))
        mapped_names = [
            word for text in options.column.values() for word in (text, *re.findall(r"\w+", text))
        ]
        expected_keys = {name for names in column_aliases.values() for name in names} | {
            normalize_column_name(word) for word in mapped_names
        }
        is_event_log = "time" in column_aliases
        opened_source = open_source(
            source, options, expected_keys - {""}, self.scratch_directory, is_event_log=is_event_log
        )
        flat = flatten_source(opened_source, options, self.scratch_directory, is_event_log=is_event_log)
        self.source, self.options = flat.source, flat.options
        if self.source.separator == ";" and not options.decimal:
            self.options = self.options.model_copy(update={"decimal": AMBIGUOUS_DECIMAL_MARK})
        self.notes = list(self.source.notes)
        self.warnings: list[str] = []
        self.roles: dict[str, ColumnExpression] = {}
        self.used_columns = set(flat.merged_columns)  # read by an expression, or stored as a property
        self._window_columns: set[str] = set()  # the inputs of window and aggregate expressions
        self._needs_single_batch = False
        self._continuation: ContinuationLayout | None = None
        first_rows = self._read_first_rows(flat.first_batch)
        self.sample = first_rows.head(SAMPLE_ROWS)
        self._assign_roles(column_aliases, flat.role_columns)
        if infer_roles:
            infer_roles(self)
        if options.continuation and "from" not in column_aliases:
            self._detect_continuation(first_rows, is_catalog=not is_event_log)
        self._keep_condition = self.compile_condition(options.keep, "keep")
        self.filtered_count = 0
        self._empty_list_count = 0
        self._rejects = SpillBuffer(self.scratch_directory, "rejects", REJECT_SCHEMA)
        self._first_reject: RejectedRow | None = None

    def compile_sql(self, text: str, *, prefer_numeric: bool = False) -> ColumnExpression:
        """Bind the expression `text` to the source's columns. It may refer to a column by its role."""
        aliases = {role: role_expression.text for role, role_expression in self.roles.items()}
        derived_inputs = {
            role_expression.text: role_expression
            for role, role_expression in self.roles.items()
            if role_expression.expr is not None and role in text.lower()
        }

        def create_date_parser(column: str) -> CellParser:
            options = self.options
            if aliases.get("time", column) != column:  # --time-format applies to another column
                options = options.model_copy(update={"time_format": None})
            cells = derived_inputs.get(column) or ColumnExpression.from_column(column)
            time_parser = TimeParser(
                column, options, lambda: (cells(rows)[0] for rows in self.iter_rows()), allow_future=True
            )
            return create_condition_date_parser(text, time_parser, options.timezone)

        expression = compile_expression(
            text,
            add_derived_columns(self.sample, derived_inputs.values()),
            aliases,
            self.options.decimal,
            create_date_parser,
            prefer_numeric=prefer_numeric,
        )
        if expression.spans_rows:
            self._needs_single_batch = True
            self._window_columns.update(expression.inputs.values())
        self.used_columns.update(expression.inputs.values())
        return replace(expression, derived_inputs=derived_inputs)

    def get_unused_columns(self) -> list[str]:
        role_columns = {column for expression in self.roles.values() for column in expression.inputs.values()}
        return [name for name in self.source.columns if name not in self.used_columns | role_columns]

    def compile_condition(self, text: str | None, option: str) -> ColumnExpression | None:
        if not text:
            return None
        expression = self.compile_sql(text, prefer_numeric=True)
        if expression(self.sample)[0].dtype != pl.Boolean:
            message = f'--{option} needs a condition, such as "rating >= 4", not {text!r}.'
            raise UsageError(message, field=option)
        return expression

    def require_role(self, role: str) -> None:
        if role not in self.roles:
            column_list = ", ".join(repr(name[:40]) for name in self.source.columns[:20])
            raise GraphRecError(
                f"{self.source.name} has no {role} column among {column_list}.",
                code="missing_column",
                field="column",
                hint=f"Select it with --column {role}=COLUMN, or use --names if the file has no header.",
            )

    def iter_batches(self) -> Iterator[RowBatch]:
        """Yield batches of the rows that match `--keep` or are already rejected."""
        with track_progress(f"Reading {Path(self.source.name).name}", unit="rows") as update_progress:
            frames = (
                [concat_batches(list(self.iter_rows()))]
                if self._needs_single_batch
                else _prefetch_batches(self.iter_rows())
            )
            for rows in frames:
                batch = RowBatch(rows)
                self._reject_malformed_rows(batch)
                if self._keep_condition:
                    batch.filter_valid_rows(batch.evaluate_expression(self._keep_condition).fill_null(False))
                if self.source.record_prefix:
                    self._filter_empty_lists(batch, self.source.record_prefix)
                self.filtered_count += len(rows) - len(batch.rows)
                if len(batch.rows):
                    yield batch
                update_progress(len(rows))

    def iter_rows(self) -> Iterator[pl.DataFrame]:
        """Yield batches of all non-empty rows from the start of the source, with `--missing` values replaced by
        null and continuation rows filled.
        """
        batches = filter(len, map(self._clean_rows, self.source.iter_batches()))
        if self._continuation is None:
            return batches
        # A window such as `sum(Total) OVER (PARTITION BY Name)` must see an order's total once.
        role_columns = {expression.text for expression in self.roles.values()}
        skipped_columns = self._window_columns - role_columns - {self._continuation.key_column}
        return self._continuation.fill_batches(batches, skipped_columns)

    def parse_role(self, batch: RowBatch, role: str, parser: CellParser, reason: str) -> pl.Series:
        """Return the values of `role`, and reject each row that `parser` finds invalid, giving `reason`."""
        cells = batch.evaluate_expression(self.roles[role])
        values, invalid_mask = parser(cells)
        batch.reject_rows(invalid_mask, f"{role} {{}} {reason}", cells, field=role)
        return values

    def drop_rejects(self, batch: RowBatch, parsed_rows: pl.DataFrame) -> pl.DataFrame:
        """Record the rejected rows of `batch`, and return `parsed_rows` without them."""
        valid_mask = batch.rows[ERROR_COLUMN].is_null()
        if valid_mask.all():
            return parsed_rows
        rejected_rows = batch.rows.filter(~valid_mask)
        if self._first_reject is None:
            first_row = rejected_rows.row(0, named=True)
            self._first_reject = RejectedRow(
                first_row[LINE_COLUMN], first_row.get(ERROR_FIELD_COLUMN), first_row[ERROR_COLUMN]
            )
        cells = [
            _quote_cells(format_cells(rejected_rows[name]), self.source.separator)
            for name in self.source.columns
        ]
        row = (
            pl.col(RAW_TEXT_COLUMN)
            .fill_null(pl.concat_str(cells, separator=self.source.separator))
            .str.head(MAX_REJECTED_ROW_LENGTH)
        )
        self._rejects.append_rows(
            rejected_rows.select(
                source=pl.lit(self.source.name), line=LINE_COLUMN, reason=ERROR_COLUMN, row=row
            )
        )
        return parsed_rows.filter(valid_mask)

    def build_summary(self, kept_count: int) -> ReadSummary:
        """Return the row counts and notes. Raise if every row was rejected, but not if `--keep` filtered the rest."""
        name = self.source.name
        rejected_count = self._rejects.row_count
        rejects = self._rejects.scan_rows()
        first_reject = self._first_reject
        if first_reject and not kept_count and not self.filtered_count:
            message = f"{name} has no usable row. On line {first_reject.line}, {first_reject.reason}."
            raise NoUsableRowError(message, first_reject)
        if self._empty_list_count:
            list_name = (self.source.record_prefix or "").rstrip(".")
            self.notes.append(
                f"Rows with no element in {list_name!r} count as filtered: {self._empty_list_count:,}."
            )
        if not kept_count and self.options.keep:
            self.notes.append(f"No row matches --keep {self.options.keep!r}.")
        roles = {role: expression.text for role, expression in self.roles.items()}
        row_count = kept_count + self.filtered_count + rejected_count
        return ReadSummary(
            source=name,
            row_count=row_count,
            filtered_count=self.filtered_count,
            rejected_count=rejected_count,
            rejects=rejects,
            roles=roles,
            notes=self.notes,
            first_reject=first_reject,
            unused_columns=self.get_unused_columns(),
            warnings=self.warnings,
        )

    def _read_first_rows(self, first_batch: pl.DataFrame) -> pl.DataFrame:
        rows = self._clean_rows(first_batch.head(CONTINUATION_SAMPLE_ROWS))
        if rows.is_empty() and (rows := next(self.iter_rows(), rows)).is_empty():
            raise GraphRecError(f"{self.source.name} has no rows.")
        return rows.select(self.source.columns)

    def _clean_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns = self.source.columns
        if self.options.missing:
            rows = rows.with_columns(self._replace_missing_values(rows[name]) for name in columns)
        if all(rows[name].has_nulls() for name in columns):
            rows = rows.filter(pl.any_horizontal(pl.col(*columns, ERROR_COLUMN).is_not_null()))
        return rows

    def _detect_continuation(self, first_rows: pl.DataFrame, *, is_catalog: bool) -> None:
        role_columns = {
            role: column
            for role, expression in self.roles.items()
            for column in expression.inputs.values()
            if column in first_rows.columns
        }
        self._continuation = detect_continuation(first_rows, role_columns, is_catalog=is_catalog)
        if self._continuation:
            self.notes.append(self._continuation.format_note())
            self.sample = next(self.iter_rows()).head(SAMPLE_ROWS).select(self.source.columns)

    def _filter_empty_lists(self, batch: RowBatch, record_prefix: str) -> None:
        """Filter the rows that have no element in the exploded list, such as page views, and no impressions."""
        has_element = pl.any_horizontal(pl.selectors.starts_with(record_prefix).is_not_null())
        if "impressions" in self.roles:
            has_element |= self.roles["impressions"](batch.rows)[0].is_not_null()
        row_count = len(batch.rows)
        batch.filter_valid_rows(has_element)
        self._empty_list_count += row_count - len(batch.rows)

    def _assign_roles(self, column_aliases: ColumnAliases, layout_columns: dict[str, str]) -> None:
        column_mapping = layout_columns | self.options.column
        numeric_roles = ("value", "dwell", "weight", "time")
        explicit_roles = {
            role: self.compile_sql(text, prefer_numeric=role in numeric_roles)
            for role, text in column_mapping.items()
            if text
        }
        assigned_columns = {expression.text for expression in explicit_roles.values()}
        for role, names in column_aliases.items():
            unassigned_columns = [name for name in self.source.columns if name not in assigned_columns]
            if role in explicit_roles:
                self.roles[role] = explicit_roles[role]
            elif role not in column_mapping and (column := find_column(names, unassigned_columns)):
                self.roles[role] = ColumnExpression.from_column(column)
                assigned_columns.add(column)

    def _replace_missing_values(self, cells: pl.Series) -> pl.Expr:
        missing = list(self.options.missing)
        if cells.dtype == pl.List:
            return pl.lit(convert_to_lists(cells)).list.filter(~pl.element().is_in(missing))
        # `--missing 0` may mean "no brand", but must not remove item 0.
        if "item" in self.roles and self.roles["item"].text == cells.name:
            return pl.lit(cells)
        return pl.when(~format_cells(cells).is_in(missing)).then(cells).alias(cells.name)

    def _reject_malformed_rows(self, batch: RowBatch) -> None:
        text_columns = [
            batch.rows[name] for name in self.source.columns if batch.rows[name].dtype == pl.String
        ]
        for cells in text_columns:
            if (cells.str.len_bytes() > MAX_FIELD_LENGTH).any():
                reason = f"a field is over the limit of {MAX_FIELD_LENGTH:,} characters"
                batch.reject_rows(cells.str.len_chars() > MAX_FIELD_LENGTH, reason)
        if len(text_columns) > 1:  # concatenated files repeat their header
            first, second = text_columns[-2:]
            batch.reject_rows((first == first.name) & (second == second.name), "it repeats the header")


def _prefetch_batches(batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `batches`, reading the next one on another thread while the caller validates the current one."""
    with ThreadPoolExecutor(1) as pool:
        next_batch = pool.submit(next, batches, None)
        while (batch := next_batch.result()) is not None:
            next_batch = pool.submit(next, batches, None)
            yield batch


def _quote_cells(cells: pl.Series, separator: str) -> pl.Expr:
    quoted = '"' + cells.str.replace_all('"', '""') + '"'
    return pl.when(cells.str.contains_any([separator, '"', "\n"])).then(quoted).otherwise(cells).fill_null("")
