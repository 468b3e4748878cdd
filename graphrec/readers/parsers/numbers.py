"""Parse numbers in common locale formats: 1234.5, 1,234.5, 1.234,5, 1 234,5, $12 and (12)."""

import polars as pl

from graphrec.errors import GraphRecError
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT

# These mean a missing value in a number or time column. In an id column they are ordinary ids.
MISSING_VALUE_MARKERS = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-"]

# The default decimal mark of a semicolon-separated file, in which 1.234 may equally mean 1234.
AMBIGUOUS_DECIMAL_MARK = "?"

NUMBER_PATTERNS = {
    ".": r"^[+-]?(\d{1,3}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?$",
}
ACCOUNTING_NEGATIVE_PATTERN = r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$"  # (12.50) or 12.50-


def is_missing_value(cells: pl.Series) -> pl.Series:
    return cells.is_null() | cells.str.to_lowercase().is_in(MISSING_VALUE_MARKERS)


class NumberParser:
    """Parses one numeric column, one batch at a time. The first unambiguous cells determine the decimal mark."""

    def __init__(self, column: str, decimal: str | None = None, *, exact: bool = False) -> None:
        self.column = column
        self._is_mark_ambiguous = decimal == AMBIGUOUS_DECIMAL_MARK
        self.decimal = None if self._is_mark_ambiguous else decimal
        self._exact = exact  # preserve integers that float64 would round

    @staticmethod
    def is_mostly_numeric(cells: pl.Series, min_fraction: float = 0.5) -> bool:
        """Return whether at least `min_fraction` of the non-missing `cells` are numbers."""
        normalized_cells = _normalize_number_text(cells.filter(~is_missing_value(cells)))
        matches = normalized_cells.str.contains(
            "|".join(NUMBER_PATTERNS.values())
        ) & normalized_cells.str.contains(r"\d")
        return len(normalized_cells) > 0 and matches.sum() >= min_fraction * len(normalized_cells)

    def __call__(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the numbers and a mask of the invalid cells."""
        if cells.dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        if cells.dtype.is_nested() or cells.dtype.is_temporal():
            raise GraphRecError(f"Column {self.column!r} holds {cells.dtype} values, not numbers.")
        if cells.dtype == pl.Float32:
            cells = cells.cast(pl.String)  # so that 0.1 stays 0.1, as it is in a file
        numbers = cells.cast(pl.Float64, strict=False)
        if cells.dtype != pl.String:
            invalid_mask = numbers.is_infinite()
        elif self._can_cast_directly() and numbers.null_count() == cells.null_count():
            invalid_mask = numbers.is_infinite()
            if not self.decimal and cells.str.contains(".", literal=True).any():
                self.decimal = "."
        else:
            numbers = self._parse_localized(cells)
            invalid_mask = ~numbers.is_finite().fill_null(False) & ~is_missing_value(cells)
        if self._exact and (numbers.abs() >= FLOAT64_INTEGER_LIMIT).any():
            return cells.cast(pl.Int128, strict=False), invalid_mask.fill_null(False)
        if not numbers.is_finite().all():
            numbers = pl.select(pl.when(numbers.is_finite()).then(numbers)).to_series()
        return numbers, invalid_mask.fill_null(False)

    def _can_cast_directly(self) -> bool:
        return self.decimal == "." or not (self.decimal or self._is_mark_ambiguous)

    def _parse_localized(self, cells: pl.Series) -> pl.Series:
        normalized_cells = (
            _normalize_number_text(cells)
            .str.to_lowercase()
            .replace({"true": "1", "false": "0"})
            .str.replace(ACCOUNTING_NEGATIVE_PATTERN, "-${1}${2}")
        )
        # A number with thousands separators never starts with 0, so 0,125 is as unambiguous as 12,5.
        leading_zero = {".": r"^[+-]?0\d*,", ",": r"^[+-]?0\d*\."}
        matches = {
            mark: normalized_cells.str.contains(NUMBER_PATTERNS[mark])
            & ~normalized_cells.str.contains(leading_zero[mark])
            for mark in ".,"
        }
        if not self.decimal:
            point_count, comma_count = (
                (matches["."] & ~matches[","]).sum(),
                (matches[","] & ~matches["."]).sum(),
            )
            if point_count or comma_count:
                self.decimal = "," if comma_count > point_count else "."
            elif len(
                ambiguous_cells := cells.filter(
                    matches["."] & normalized_cells.str.contains("[.,]" if self._is_mark_ambiguous else ",")
                )
            ):
                raise GraphRecError(
                    f"In column {self.column!r}, {ambiguous_cells[0]!r} "
                    "may have a decimal mark or a thousands separator.",
                    code="ambiguous_decimal_mark",
                    field="decimal",
                    hint="Set the decimal mark with --decimal , or --decimal .",
                )
        mark = self.decimal or "."
        digits = normalized_cells.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(
            ",", "."
        )
        return pl.select(pl.when(matches[mark]).then(digits.cast(pl.Float64, strict=False))).to_series()


def _normalize_number_text(cells: pl.Series) -> pl.Series:
    """Remove currency signs and the spaces or apostrophes between digit groups, and convert full-width digits to
    ASCII.
    """
    normalized = cells.str.normalize("NFKC").str.replace("\u2212", "-").str.replace(r" ?\p{Sc} ?", "")
    has_group_separators = normalized.str.contains(r"^[+-]?\d{1,3}([ '\u2019]\d{3})+([.,]\d*)?$")
    return pl.select(
        pl.when(has_group_separators).then(normalized.str.replace_all("[ '\u2019]", "")).otherwise(normalized)
    ).to_series()
