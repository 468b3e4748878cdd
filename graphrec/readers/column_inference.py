"""Infer the type of a catalog column, and whether it yields attributes, numeric bins or only a property."""

from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from graphrec.readers.batches import convert_to_lists
from graphrec.readers.column_names import split_name, split_words
from graphrec.readers.layouts.json_cells import SAMPLE_CELL_COUNT, holds_objects, is_json_column
from graphrec.readers.layouts.list_cells import (
    detect_path_separator,
    detect_value_separator,
    expand_paths,
    split_cells,
)
from graphrec.readers.layouts.vector_cells import is_vector_column, parse_vectors
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.dates import parse_catalog_dates
from graphrec.readers.parsers.ids import IdParser
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.role_names import FREE_TEXT_SUFFIXES

type ColumnUsage = Literal["attribute", "bands", "plain", "vector"]

# The last word of a column's name determines its type, even when there are few rows to infer it from.
CATEGORY_SUFFIXES = split_words(
    "brand category categories subcategory genre genres tag tags label labels attribute attributes shop store "
    "seller vendor department class type group occupation gender city country region color colour author artist"
)
CODE_SUFFIXES = split_words("id ids code codes key zip zipcode postcode sku isbn ean upc gtin asin phone")
CATEGORY_WORDS = frozenset(split_words("category categories taxonomy breadcrumb breadcrumbs"))
MEASURE_SUFFIXES = split_words("price cost margin age year rating stock weight count quantity")

MIN_UNIQUENESS_SAMPLE_SIZE = 50  # with fewer values, a column is assumed to repeat
MAX_UNIQUE_FRACTION = 0.9
MIN_NUMERIC_FRACTION = 0.99
MIN_MEASURE_NUMERIC_FRACTION = 0.5
MAX_MEAN_ATTRIBUTE_LENGTH = 100  # characters


@dataclass(frozen=True)
class InferredColumn:
    values: pl.Series  # String, Int64, Float64, Boolean, List(String) or, for vectors, List(Float64)
    usage: ColumnUsage
    invalid_mask: pl.Series | None = None  # in a numeric column, the cells that are not numbers
    is_code: bool = False  # the values are ids, so they are case-sensitive
    invalid_reason: str = "is not a number (see --missing and --text)"


def infer_column(
    cells: pl.Series, options: SourceOptions, *, is_known_kind: bool, is_space_separated: bool
) -> InferredColumn:
    """Infer a column's type and usage from its name and `cells`.

    `is_known_kind` is true if the graph has attributes of this kind, and `is_space_separated` if each cell is a
    space-separated list.
    """
    column = _infer_column(cells, options, is_known_kind, is_space_separated)
    return replace(column, usage="plain") if cells.name in options.plain else column


def _infer_column(
    cells: pl.Series, options: SourceOptions, is_known_kind: bool, is_space_separated: bool
) -> InferredColumn:
    name_words = split_name(cells.name)
    if cells.name not in options.text and is_vector_column(cells, name_words):
        vectors, invalid_mask, length = parse_vectors(cells)
        reason = f"is not a vector of {length} finite numbers"
        return InferredColumn(vectors, "vector", invalid_mask, invalid_reason=reason)
    if cells.dtype == pl.List:
        cells = convert_to_lists(cells)
    *preceding_words, last_word = ["", *name_words]
    is_category = last_word in CATEGORY_SUFFIXES or (
        last_word in ("id", "name", "code") and preceding_words[-1] in CATEGORY_SUFFIXES
    )
    is_code = last_word in CODE_SUFFIXES
    if cells.name not in options.text and _is_structured_text(cells):
        return InferredColumn(cells, "plain")
    if is_category or cells.name in options.text:
        return InferredColumn(
            _parse_attribute_values(cells, options, is_space_separated), "attribute", is_code=is_code
        )
    if last_word in FREE_TEXT_SUFFIXES:
        return InferredColumn(
            _parse_text_column(cells, is_space_separated=False, allow_lists=False),
            "attribute" if is_known_kind else "plain",
        )
    if not is_code:
        if (dates := parse_catalog_dates(cells, name_words, options)) is not None:
            return InferredColumn(dates, "plain")
        if column := _parse_numeric_column(cells, options, last_word):
            return column
    values = _parse_attribute_values(cells, options, is_space_separated)
    return InferredColumn(
        values, "attribute" if is_known_kind or _has_repeated_values(values) else "plain", is_code=is_code
    )


def get_min_numeric_fraction(word: str) -> float:
    """Return the fraction of values that must be numbers in a numeric column whose name ends in `word`."""
    return MIN_MEASURE_NUMERIC_FRACTION if word in MEASURE_SUFFIXES else MIN_NUMERIC_FRACTION


def _parse_numeric_column(cells: pl.Series, options: SourceOptions, last_word: str) -> InferredColumn | None:
    if cells.dtype == pl.String:
        # A leading zero, or more digits than a float64 represents, indicates a code.
        if cells.str.contains(r"^(0\d+|\d{16,})$").any():
            return None
        if not NumberParser.is_mostly_numeric(cells, get_min_numeric_fraction(last_word)):
            return None
    elif not cells.dtype.is_numeric():
        return None
    numbers, invalid_mask = NumberParser(cells.name, options.decimal)(cells)
    if cells.dtype.is_integer() and (numbers.abs() >= FLOAT64_INTEGER_LIMIT).any():
        return None
    is_integral = ((numbers == numbers.floor()) & (numbers.abs() < FLOAT64_INTEGER_LIMIT)).all()
    return InferredColumn(
        (numbers.cast(pl.Int64) if is_integral else numbers).alias(cells.name), "bands", invalid_mask
    )


def _parse_text_column(cells: pl.Series, is_space_separated: bool, allow_lists: bool = True) -> pl.Series:
    if cells.dtype == pl.Boolean:
        return cells
    if cells.dtype != pl.List:
        name = cells.name
        text = cells.cast(pl.String)
        cells = (text.str.strip_suffix(".0") if cells.dtype.is_float() else IdParser()(text)[0]).alias(name)
        if cells.count() and cells.str.to_lowercase().is_in(["true", "false"]).all():
            return cells.str.to_lowercase() == "true"
        separator = " " if is_space_separated else _detect_separator(cells) if allow_lists else None
        if separator is None:
            return cells
        cells = split_cells(cells, separator)
    return cells.list.unique(maintain_order=True)


def _detect_separator(cells: pl.Series) -> str | None:
    if cells.str.contains("|", literal=True).any() and not _is_long_text(cells, "|"):
        return "|"
    return detect_value_separator(cells)


def _parse_attribute_values(cells: pl.Series, options: SourceOptions, is_space_separated: bool) -> pl.Series:
    """Split lists and expand category paths. The reader has already split the columns in `options.split`."""
    values = _parse_text_column(cells, is_space_separated, allow_lists=cells.name not in options.split)
    if values.dtype == pl.Boolean or options.split.get(cells.name) == "":
        return values
    separator = detect_path_separator(
        values, is_category=not CATEGORY_WORDS.isdisjoint(split_name(cells.name))
    )
    return expand_paths(convert_to_lists(values), separator) if separator else values


def _is_structured_text(cells: pl.Series) -> bool:
    """Return whether `cells` are JSON text that is stored whole, beside its fields or inside a list of objects."""
    if cells.dtype == pl.List:
        return is_json_column(cells.drop_nulls().head(SAMPLE_CELL_COUNT).explode())
    return is_json_column(cells) and holds_objects(cells)


def _is_long_text(cells: pl.Series, separator: str | None = None) -> bool:
    values = (cells.str.split(separator).explode() if separator else cells).drop_nulls()
    return values.str.len_chars().sum() > MAX_MEAN_ATTRIBUTE_LENGTH * len(values)


def _has_repeated_values(values: pl.Series) -> bool:
    """Return whether `values` repeat across rows, or are too few to show that they do not."""
    flat_values = (values.explode() if values.dtype == pl.List else values).drop_nulls().cast(pl.String)
    if _is_long_text(flat_values) or flat_values.str.contains("^https?://").sum() > len(flat_values) / 2:
        return False
    return len(
        flat_values
    ) < MIN_UNIQUENESS_SAMPLE_SIZE or flat_values.n_unique() < MAX_UNIQUE_FRACTION * len(flat_values)
