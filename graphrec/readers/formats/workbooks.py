"""Read Excel workbooks."""

import zipfile
from collections import defaultdict
from collections.abc import Set
from pathlib import Path

import fastexcel
import polars as pl

from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.readers.batches import RowSource, add_line_numbers, get_first_error_line
from graphrec.readers.formats.header import HEADER_SEARCH_ROWS, count_expected_names, detect_header
from graphrec.readers.formats.objects import normalize_frame
from graphrec.readers.formats.text import check_expanded_size
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT

TIME_ONLY_DATE_PATTERN = r"^1899-12-3[01] "  # the date that Excel gives a time-only cell
LONG_INTEGER_PATTERN = r"^\d{16,}$"
DECIMAL_COMMA_PATTERN = r"^\W*[\d. ]*\d,\d\d?\W*$"
# By calamine's name for the error. `#N/A` is omitted, because it means a missing value.
ERROR_TEXTS = {
    "Div0": "#DIV/0!",
    "Ref": "#REF!",
    "Value": "#VALUE!",
    "Name": "#NAME?",
    "Num": "#NUM!",
    "Null": "#NULL!",
}


def open_workbook(path: Path, name: str, options: SourceOptions, expected_keys: Set[str]) -> RowSource:
    """Open `options.sheet`, or else the sheet whose header has the most `expected_keys`."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                expanded_size = sum(member.file_size for member in archive.infolist())
            check_expanded_size(name, path.stat().st_size, expanded_size)
        workbook = fastexcel.read_excel(path.read_bytes())
        if options.sheet and options.sheet not in workbook.sheet_names:
            raise UsageError(
                format_unknown_name_error("sheet", options.sheet, workbook.sheet_names), field="sheet"
            )
        sheet = options.sheet or _select_sheet(workbook, name, expected_keys)
        cells = _read_sheet(workbook, sheet).with_columns(
            pl.col(pl.String).str.replace(TIME_ONLY_DATE_PATTERN, "")
        )
        cells = _reformat_number_cells(workbook, sheet, cells, options.decimal)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise GraphRecError(f"Cannot read {name} as a workbook: {get_first_error_line(error)}") from error
    header = detect_header(name, cells.head(HEADER_SEARCH_ROWS).fill_null("").rows(), options, expected_keys)
    if len(header.columns) != cells.width:
        message = f"{name} has {cells.width} columns, but --names gives {len(header.columns)}."
        raise UsageError(message, field="names")
    cells.columns = header.columns
    batch = add_line_numbers(normalize_frame(cells.slice(header.skip_row_count)), header.skip_row_count + 1)
    notes = [f"Read sheet {sheet!r}; --sheet selects another."] if len(workbook.sheet_names) > 1 else []
    return RowSource(
        name, header.columns, lambda: iter([batch]), ",", notes + header.notes, header.token_list_columns
    )


def _read_sheet(workbook: fastexcel.ExcelReader, sheet: str, row_count: int | None = None) -> pl.DataFrame:
    """Return the cells as text. An error cell has the text that a CSV export gives it, such as `#DIV/0!`."""
    record_batch, cell_errors = workbook.load_sheet(
        sheet, header_row=None, skip_rows=0, n_rows=row_count, dtypes="string"
    ).to_arrow_with_errors()
    columns = pl.DataFrame(record_batch).get_columns()
    texts_by_column: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for error in cell_errors.errors if cell_errors else ():
        row_index, column_index = error.offset_position
        if text := next(
            (text for code, text in ERROR_TEXTS.items() if f"Error({code})" in error.detail), None
        ):
            texts_by_column[column_index][row_index] = text
    for column_index, texts in texts_by_column.items():
        columns[column_index].scatter(list(texts), list(texts.values()))
    return pl.DataFrame(columns)


def _reformat_number_cells(
    workbook: fastexcel.ExcelReader, sheet: str, cells: pl.DataFrame, decimal: str | None
) -> pl.DataFrame:
    """Reformat the number cells whose text in `cells` would be misread.

    An integer from 2**53 has lost digits, so it gets the exponent form that an id column rejects. In a column
    that is read with a decimal comma, a number gets that mark.
    """
    comma_columns = [
        text.name
        for text in cells
        if decimal == "," or (decimal is None and text.str.contains(DECIMAL_COMMA_PATTERN).any())
    ]
    if not comma_columns and not any(text.str.contains(LONG_INTEGER_PATTERN).any() for text in cells):
        return cells
    # Read as Boolean, a text cell is null and a number cell is not. This parses the sheet a second time.
    flags = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    columns = []
    for text, flag in zip(cells, flags, strict=True):
        is_inexact = text.str.contains(LONG_INTEGER_PATTERN) & (
            text.cast(pl.Float64, strict=False) >= FLOAT64_INTEGER_LIMIT
        )
        exponent = (text.str.len_bytes() - 1).cast(pl.String)
        scientific = text.str.replace(r"^(\d)", "${1}.") + "E+" + exponent
        number = text.str.replace(".", ",", literal=True) if text.name in comma_columns else text
        number_text = pl.when(is_inexact).then(scientific).otherwise(number)
        columns.append(pl.when(flag.is_not_null()).then(number_text).otherwise(text).alias(text.name))
    return pl.select(columns)


def _select_sheet(workbook: fastexcel.ExcelReader, name: str, expected_keys: Set[str]) -> str:
    """Return the best-matching sheet. Raise on a tie, because one long table is often split across several sheets."""
    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    head_rows_by_sheet = {
        sheet: _read_sheet(workbook, sheet, HEADER_SEARCH_ROWS).fill_null("").rows()
        for sheet in workbook.sheet_names
    }
    match_counts = {
        sheet: max((count_expected_names(row, expected_keys) for row in head_rows), default=-1)
        for sheet, head_rows in head_rows_by_sheet.items()
    }
    best_sheets = [sheet for sheet in match_counts if match_counts[sheet] == max(match_counts.values())]
    if len(best_sheets) > 1 and match_counts[best_sheets[0]] > 1:
        raise UsageError(
            f"{name} has matching tables on the sheets {', '.join(map(repr, best_sheets))}.",
            field="sheet",
            hint="Load each with --sheet.",
        )
    # With no known names, a table has wider rows than a sheet of notes.
    return max(
        best_sheets,
        key=lambda sheet: max((sum(map(bool, row)) for row in head_rows_by_sheet[sheet]), default=0),
    )
