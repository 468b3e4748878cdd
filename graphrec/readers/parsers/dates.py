"""Normalize dates to ISO 8601 text, which sorts chronologically, in catalogs and in SQL date comparisons."""

import re
from collections.abc import Sequence

import polars as pl

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.batches import CellParser
from graphrec.readers.column_names import split_words
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.numbers import is_missing_value
from graphrec.readers.parsers.times import EXCEL_UNIX_EPOCH_SERIAL, TimeParser, remove_zero_dates

ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
ANY_DATE_PATTERN = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[^\W\d]{3,9})[-/. ]\d{4}|[^\W\d]{3,9} \d\d?, \d{4})"
)
MIDNIGHT_PATTERN = r"[ T]00:00(:00(\.0+)?)?$"

# Names of date columns that do not contain the word "date".
DATE_COLUMN_WORDS = split_words(
    "added created updated modified release released launch launched published listed joined registered "
    "born birthday birthdate dob expires expiry"
)
SERIAL_DATE_RANGE = 3_000, 73_050  # 1908 to 2099; a smaller number may be a year


def parse_catalog_dates(
    cells: pl.Series, name_words: Sequence[str], options: SourceOptions
) -> pl.Series | None:
    """Return a date column as ISO text, or None if `cells` are not dates. Ambiguous dates are returned unchanged."""
    cells = remove_zero_dates(cells)
    if cells.dtype.is_temporal():
        return cells.dt.to_string("iso:strict").str.replace(MIDNIGHT_PATTERN, "")
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return None
    cells = cells.cast(pl.String)
    cells = cells.set(is_missing_value(cells), None)
    if not cells.count():
        return None
    if _is_serial_date_column(cells, name_words, options):
        options = options.model_copy(update={"time_format": "excel"})
    elif not cells.str.contains(f"^{ANY_DATE_PATTERN}($|[ T])").all():
        return None
    if not cells.str.contains(f"^{ISO_DATE_PATTERN}").all():
        try:
            times, invalid_mask = TimeParser(cells.name, options, lambda: iter([cells]), allow_future=True)(
                cells
            )
        except GraphRecError:
            return cells
        cells = (
            cells if invalid_mask.any() else _format_iso_times(times, options.timezone, "T").alias(cells.name)
        )
    return cells.str.replace(MIDNIGHT_PATTERN, "")


def _is_serial_date_column(cells: pl.Series, name_words: Sequence[str], options: SourceOptions) -> bool:
    """Return whether `cells` are spreadsheet serial dates. Only `name_words` can distinguish them from prices."""
    numbers = cells.drop_nulls().str.replace(",", ".").cast(pl.Float64, strict=False)
    if numbers.has_nulls() or not numbers.is_between(*SERIAL_DATE_RANGE).all():
        return False
    first_word, *other_words = name_words or [""]
    has_date_word = "date" in name_words and "to" not in name_words  # not `sales_to_date`
    has_date_name = has_date_word or (first_word in DATE_COLUMN_WORDS and other_words in ([], ["at"], ["on"]))
    return has_date_name and (options.time_format == "excel" or (numbers >= EXCEL_UNIX_EPOCH_SERIAL).any())


def is_compared_with_date(condition: str, name: str) -> bool:
    """Return whether the SQL `condition` compares the column `name` directly with a date literal.

    Such a column must be normalized: as text, 30/01/2022 would sort after 2023-11-15.
    """
    column_pattern, time_pattern = rf'(?<!\w)"?{re.escape(name)}"?(?!\w)', r"([ T][\d:.]+)?"
    non_iso_comparison_pattern = (
        rf"(?i){column_pattern}\s*([<>]=?|(NOT\s+)?BETWEEN)\s*"
        rf"'(?!{ISO_DATE_PATTERN})(?P<date>{ANY_DATE_PATTERN}{time_pattern})'"
    )
    if non_iso_match := re.search(non_iso_comparison_pattern, condition):
        raise UsageError(f"In a condition, write a date as '2024-01-31', not as {non_iso_match['date']!r}.")
    date_pattern = f"'{ISO_DATE_PATTERN}{time_pattern}'"
    comparison_pattern = (
        rf"(?i){column_pattern}\s*([<>=!]+|(NOT\s+)?(BETWEEN|IN\s*\())\s*{date_pattern}"
        rf"|{date_pattern}\s*[<>=!]+\s*{column_pattern}"
    )
    return re.search(comparison_pattern, condition) is not None


def create_condition_date_parser(condition: str, time_parser: TimeParser, timezone: str) -> CellParser:
    """Return a parser that formats times in the same way as the date literals in `condition`."""
    time_match = re.search(rf"'{ISO_DATE_PATTERN}([ T])", condition)

    def parse_cells(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        times, invalid_mask = time_parser(cells)
        text = _format_iso_times(times, timezone, time_match[1] if time_match else " ")
        return text if time_match else text.str.replace(MIDNIGHT_PATTERN, ""), invalid_mask

    return parse_cells


def _format_iso_times(times: pl.Series, timezone: str, separator: str) -> pl.Series:
    return times.cast(pl.Datetime("ms", timezone)).dt.to_string(f"%F{separator}%T%.f")
