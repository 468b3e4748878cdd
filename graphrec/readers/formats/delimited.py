"""Read delimited text such as CSV. Polars parses well-formed lines, and the `csv` module parses the rest."""

import csv
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.data.ids import TRIMMED_CHARACTERS
from graphrec.errors import GraphRecError
from graphrec.readers.batches import (
    LINE_COLUMN,
    MAX_FIELD_LENGTH,
    RowSource,
    add_error_rows,
    add_line_numbers,
    trim_text,
)
from graphrec.readers.formats import text
from graphrec.readers.formats.header import (
    HEADER_SEARCH_ROWS,
    TableHeader,
    detect_header,
    detect_separator,
    split_line,
)
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.placeholders import unwrap_text_formulas

UNIT_SEPARATOR = "\x1f"  # replaces a multi-byte separator


def open_delimited(path: Path, name: str, options: SourceOptions, expected_keys: Set[str]) -> RowSource:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_LENGTH))
    with text.open_lines(path, name, options.encoding) as lines:
        head_text = lines.read_block(text.HEAD_SIZE).decode()
    head_lines = [
        line[:MAX_FIELD_LENGTH] for line in head_text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
    ]
    if not "".join(head_lines).strip():
        raise GraphRecError(f"{name} is empty.")
    separator = options.sep or detect_separator(head_lines, options, expected_keys)
    header = detect_header(
        name, [split_line(line, separator, options.quotes) for line in head_lines], options, expected_keys
    )
    has_list_column = bool(options.names and options.names[-1].endswith("*"))
    splitter = _BlockSplitter(header, separator, options.quotes)

    def iter_batches() -> Iterator[pl.DataFrame]:
        with text.open_lines(path, name, options.encoding) as lines:
            for _ in range(header.skip_row_count):
                lines.read_block()
            for first_line_number, raw_block in lines.iter_blocks(len(header.columns)):
                block = splitter.normalize_separators(raw_block)
                if has_list_column:
                    yield splitter.split_variable_width(block, first_line_number)
                    continue
                batch = splitter.split_fixed_width(block, first_line_number, lines)
                has_formulas = options.quotes and b'"' in block and b'="' in block
                yield (
                    batch.with_columns(unwrap_text_formulas(pl.col(header.columns)))
                    if has_formulas
                    else batch
                )

    return RowSource(name, header.columns, iter_batches, separator, header.notes, header.token_list_columns)


@dataclass(frozen=True)
class _BlockSplitter:
    header: TableHeader
    source_separator: str
    quotes: bool

    @property
    def separator(self) -> str:
        return self.source_separator if len(self.source_separator.encode()) == 1 else UNIT_SEPARATOR

    def normalize_separators(self, block: bytes) -> bytes:
        """Return `block` with a one-byte separator between adjacent cells."""
        if self.separator == " " and (
            b"  " in block or b" \n" in block or b"\n " in block or block[:1] == b" "
        ):
            return re.sub(rb'("[^"\n]*")|(?m:^ +| +$)|( ) +', rb"\1\2", block)
        return (
            block.replace(self.source_separator.encode(), UNIT_SEPARATOR.encode())
            if self.separator == UNIT_SEPARATOR
            else block
        )

    def split_variable_width(self, block: bytes, first_line_number: int) -> pl.DataFrame:
        """Split lines whose last column is a list of all remaining cells."""
        *leading_columns, list_column = self.header.columns
        cell = trim_text(pl.element())
        cell = trim_text(cell.str.strip_chars('"')) if self.quotes else cell
        cells = pl.col("cells")
        rows = pl.select(cells=_split_lines(block).str.split(self.separator).list.eval(cell)).select(
            *(
                cells.list.get(index, null_on_oob=True).alias(name)
                for index, name in enumerate(leading_columns)
            ),
            pl.when(
                (remaining_cells := cells.list.slice(len(leading_columns)).list.drop_nulls()).list.len() > 0
            )
            .then(remaining_cells)
            .alias(list_column),
        )
        return add_line_numbers(rows, first_line_number)

    def split_fixed_width(
        self, block: bytes, first_line_number: int, line_reader: text.LineReader
    ) -> pl.DataFrame:
        """Split `block` into cells. A quoted cell that continues past the block reads more lines from `line_reader`."""
        line_count = line_reader.line_count - first_line_number + 1
        separators_per_line = len(self.header.columns) - 1
        if (
            not (self.quotes and b'"' in block)
            and text.count_byte(block, self.separator) == separators_per_line * line_count
        ):
            # A parse error means that one line has too many fields and another too few, with the same total.
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                batch = add_line_numbers(self._parse_csv(block, quoted=False), first_line_number)
                return self._trim_cells(batch) if self._may_need_trimming(block) else batch
        batch = self._split_irregular_block(block, first_line_number, line_reader)
        if self.separator == UNIT_SEPARATOR:  # restore separators inside quoted cells
            restored = pl.col(self.header.columns).str.replace_all(
                UNIT_SEPARATOR, self.source_separator, literal=True
            )
            batch = batch.with_columns(restored)
        return self._trim_cells(batch)

    def _parse_csv(self, block: bytes, quoted: bool) -> pl.DataFrame:
        schema = dict.fromkeys(self.header.columns, pl.String)
        # The empty first line prevents polars from interpreting the first bytes as a compression signature.
        return pl.read_csv(
            b"\n" + block,
            skip_lines=1,
            has_header=False,
            schema=schema,
            separator=self.separator,
            quote_char='"' if quoted else None,
            raise_if_empty=False,
        )

    def _trim_cells(self, batch: pl.DataFrame) -> pl.DataFrame:
        return batch.with_columns(trim_text(pl.col(self.header.columns)))

    def _may_need_trimming(self, block: bytes) -> bool:
        """Return whether any cell may have surrounding whitespace. Trimming costs as much as splitting."""
        if not block.isascii():
            return True
        codes = np.frombuffer(block, np.uint8)
        is_boundary = (codes == ord(self.separator)) | (codes == ord("\n"))
        is_whitespace = (codes <= ord(" ")) & ~is_boundary
        return bool(
            is_whitespace[0]
            or (is_whitespace[1:] & is_boundary[:-1]).any()
            or (is_whitespace[:-1] & is_boundary[1:]).any()
        )

    def _split_irregular_block(
        self, block: bytes, first_line_number: int, line_reader: text.LineReader
    ) -> pl.DataFrame:
        """Split a block that contains quotes, or lines with the wrong number of fields."""
        lines = _split_lines(block)
        escaped_separator = f"\\x{ord(self.separator):02x}"
        width = len(self.header.columns)
        cell_pattern = (
            f'(?:[^"{escaped_separator}]*|"(?:[^"]|"")*")' if self.quotes else f"[^{escaped_separator}]*"
        )
        unquoted_lines = lines.str.replace_all('"[^"]*"', "") if self.quotes else lines
        is_well_formed = lines.str.contains(f"^{cell_pattern}(?:{escaped_separator}{cell_pattern})*$")
        is_well_formed &= unquoted_lines.str.count_matches(self.separator, literal=True) == width - 1
        if is_well_formed.all():
            return add_line_numbers(self._parse_csv(block, self.quotes), first_line_number)

        line_list = lines.to_list()
        regular_mask = is_well_formed.to_numpy().copy()
        rows, line_numbers, errors = [], [], []
        is_blank = lines.str.strip_chars(TRIMMED_CHARACTERS + self.separator) == ""
        for start, end, cells in self._iter_irregular_records(
            line_list, (~is_well_formed & ~is_blank).arg_true().to_list(), line_reader
        ):
            regular_mask[start:end] = False
            if error := cells if isinstance(cells, str) else self._get_width_error(cells):
                errors.append(
                    (
                        first_line_number + start,
                        error,
                        line_list[start].replace(UNIT_SEPARATOR, self.source_separator),
                    )
                )
            elif any(cells):
                rows.append([*cells[:width], *[""] * (width - len(cells))])
                line_numbers.append(first_line_number + start)
        regular_series = pl.Series(regular_mask)
        body = (lines.filter(regular_series) + "\n").str.join("").item().encode()
        irregular_rows = pl.DataFrame(rows, dict.fromkeys(self.header.columns, pl.String), orient="row")
        batches = [add_line_numbers(irregular_rows, pl.Series(line_numbers, dtype=pl.Int64))]
        if body:
            batches.append(
                add_line_numbers(
                    self._parse_csv(body, self.quotes), regular_series.arg_true() + first_line_number
                )
            )
        return add_error_rows(pl.concat(batches).sort(LINE_COLUMN), errors)

    def _iter_irregular_records(
        self, lines: list[str], start_indices: list[int], line_reader: text.LineReader
    ) -> Iterator[tuple[int, int, list[str] | str]]:
        """Yield the start index, the end index and either the cells or an error reason for each irregular record."""

        def iter_lines_from(index: int) -> Iterator[str]:
            # A record has at most this many lines on which a quoted cell opens or closes.
            remaining_quoted_lines = 2 * len(self.header.columns)
            while remaining_quoted_lines and (
                index < len(lines) or (next_line := self.normalize_separators(line_reader.read_block()))
            ):
                if index == len(lines):
                    start_indices.append(index)
                    lines.append(next_line.decode()[:-1])
                yield lines[index] + "\n"
                remaining_quoted_lines -= '"' in lines[index].replace('""', "")
                index += 1

        end = 0
        for start in start_indices:  # extended when `iter_lines_from` reads past the block
            if start < end:
                continue
            line = lines[start]
            end = start + 1
            if not (self.quotes and '"' in line):
                yield start, end, line.split(self.separator)
                continue
            reader = csv.reader(
                iter_lines_from(start), delimiter=self.separator, strict=True, skipinitialspace=True
            )
            try:
                cells = next(reader)
                if reader.line_num > 1 and self._get_width_error(cells):
                    raise csv.Error  # two unmatched quotes with valid lines between them
                end = start + reader.line_num
                yield start, end, cells
            except csv.Error:
                if len(line) > MAX_FIELD_LENGTH:
                    yield start, end, f"a field is over the limit of {MAX_FIELD_LENGTH:,} characters"
                elif escaped_cells := self._split_backslash_quotes(line):
                    yield start, end, escaped_cells
                elif line.count('"') % 2:
                    yield start, end, "a quote is not closed (use --no-quotes if quotes are plain text)"
                else:  # quotes inside text, as in `"Blue" Monday`
                    yield start, end, self._split_leniently(line)

    def _split_backslash_quotes(self, line: str) -> list[str] | None:
        """Split a `line` that escapes its quotes with a backslash, as MySQL does. Return None for any other."""
        doubled = re.sub(r'\\([\\"])', lambda match: '""' if match[1] == '"' else "\\", line)
        with suppress(csv.Error):
            return (
                next(csv.reader([doubled], delimiter=self.separator, strict=True)) if '\\"' in line else None
            )
        return None

    def _split_leniently(self, line: str) -> list[str]:
        cells = re.findall(
            f'(?:^|{re.escape(self.separator)})((?:"[^"]*"|[^"{re.escape(self.separator)}])*)', line
        )
        quoted_matches = [re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell) for cell in cells]
        return [
            match[1].replace('""', '"') if match else cell
            for cell, match in zip(cells, quoted_matches, strict=True)
        ]

    def _get_width_error(self, cells: list[str]) -> str | None:
        width = len(self.header.columns)
        is_blank = not "".join(cells).strip(TRIMMED_CHARACTERS)
        if is_blank or (
            len(cells) >= self.header.min_field_count and not "".join(cells[width:]).strip(TRIMMED_CHARACTERS)
        ):
            return None
        return f"it has {len(cells)} field{'s' * (len(cells) != 1)}, not {self.header.min_field_count}"


def _split_lines(block: bytes) -> pl.Series:
    return pl.Series([block[:-1].decode()]).str.split("\n").explode()
