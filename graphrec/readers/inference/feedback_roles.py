"""Infer the columns that state what a user did: the type, the value and the label."""

import re

import polars as pl

from graphrec.data.event_types import is_passed_type
from graphrec.readers.column_names import (
    EVENT_COLUMN_ALIASES,
    normalize_column_name,
    split_name,
    split_words,
)
from graphrec.readers.impressions import parse_label_numbers
from graphrec.readers.inference.dependence import is_determined_by
from graphrec.readers.inference.id_columns import (
    assign_column,
    create_ambiguous_role_error,
    get_detected_cells,
    get_unassigned_columns,
)
from graphrec.readers.localized_names import LOCALIZED_QUANTITY_NAMES, LOCALIZED_RATING_NAMES, fold_name
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.role_names import split_field_words
from graphrec.readers.source_reader import SourceReader

TYPE_WORDS = frozenset(
    split_words("event action activity interaction behavior behaviour feedback verb operation")
)
ACTION_PATTERN = re.compile(
    r"\b(view|pv|click|buy|bought|purchas(e|ed)|order|transaction|cart|addtocart|checkout|add|lik(e|ed)|fav|"
    r"favou?rite|wishlist|rat(e|ed)|review|play|watch|listen|read|shar(e|ed)|sav(e|ed)|download|booked)(s|ed)?\b"
)
MAX_TYPE_COUNT = 100  # in the sample
MIN_ACTION_FRACTION = 0.5

VALUE_WORDS = (
    ("rating", "stars", *LOCALIZED_RATING_NAMES),
    ("quantity", "qty", *LOCALIZED_QUANTITY_NAMES),
    ("playcount", "plays", "listencount", "hoursplayed"),
)
# A column with one of these words is a statistic or a stock level, not the value of one event.
AGGREGATE_WORDS = frozenset(
    split_words(
        "avg average mean median total sum num number n count min max stock available inventory unit per "
        "seller content age id date time returned refunded shipped fulfillable"
    )
)
LABEL_NAMES = split_words("clicked click isclicked isclick wasclicked hasclicked clickbool clk label")


def infer_type(reader: SourceReader) -> None:
    """Keep a type column whose values are actions. Otherwise take one that has actions, or else one that varies."""
    cells = get_detected_cells(reader, "type")
    if cells is not None and (cells.dtype.is_nested() or _get_action_fraction(cells) > 0):
        return
    candidates = [
        other
        for column in get_unassigned_columns(reader)
        if _has_type_name(column)
        and (other := reader.sample[column]).dtype == pl.String
        and other.count()
        and other.n_unique() <= MAX_TYPE_COUNT
    ]
    for other in sorted(candidates, key=_get_action_fraction, reverse=True):
        has_type_name = normalize_column_name(other.name) in EVENT_COLUMN_ALIASES["type"]
        action_fraction = _get_action_fraction(other)
        if action_fraction >= MIN_ACTION_FRACTION or (has_type_name and action_fraction):
            assign_column(reader, "type", other.name, "its values are actions")
            return
        if has_type_name and cells is not None and cells.n_unique() == 1 < other.n_unique():
            assign_column(reader, "type", other.name, f"{cells.name!r} is constant")
            return


def _has_type_name(column: str) -> bool:
    """Return whether `column` may name the event's type, as `activity_kind` does and `page_type` does not."""
    words = split_field_words(column)
    return words in (["type"], ["kind"]) or not TYPE_WORDS.isdisjoint(words[-2:])


def _get_action_fraction(cells: pl.Series) -> float:
    """Return the fraction of the filled `cells` that name a user's action, such as `Product Viewed`."""
    counts = cells.cast(pl.String).drop_nulls().alias("type").value_counts(sort=True).head(MAX_TYPE_COUNT)
    action_count = sum(
        count
        for name, count in counts.rows()
        if ACTION_PATTERN.search(" ".join(split_name(name))) or is_passed_type(name)
    )
    return action_count / max(cells.count(), 1)


def infer_value(reader: SourceReader) -> None:
    """Take a numeric column with a name such as `Book-Rating` or `product_qty`. A rating precedes a quantity."""
    if "value" in reader.roles:
        return
    for value_words in VALUE_WORDS:
        columns = [
            column
            for column in get_unassigned_columns(reader)
            if _has_value_name(column, value_words)
            and _is_numeric(reader.sample[column])
            and not is_determined_by(reader, column, "item")
        ]
        # The fields of a line precede those of its order.
        record_prefix = reader.source.record_prefix or ""
        columns = [column for column in columns if column.startswith(record_prefix)] or columns
        if len(columns) > 1:
            raise create_ambiguous_role_error(reader, "value", columns)
        if columns:
            assign_column(reader, "value", columns[0])
            return


def _has_value_name(column: str, value_words: tuple[str, ...]) -> bool:
    words = split_field_words(column)
    return fold_name("".join(words)) in value_words or (
        not set(words).isdisjoint(value_words) and AGGREGATE_WORDS.isdisjoint(words)
    )


def _is_numeric(cells: pl.Series) -> bool:
    return cells.dtype.is_numeric() or (cells.dtype == pl.String and NumberParser.is_mostly_numeric(cells))


def infer_label(reader: SourceReader) -> None:
    """Take a 0/1 column with a name such as `clicked`, unless an option already interprets it."""
    options = reader.options
    option_text = " ".join(filter(None, [options.keep, options.passed, *options.column.values()]))
    option_names = {normalize_column_name(word) for word in re.findall(r"\w+", option_text)}
    columns = {normalize_column_name(column): column for column in get_unassigned_columns(reader)}
    for name in LABEL_NAMES:
        if name not in columns or name in option_names or reader.sample[columns[name]].dtype.is_nested():
            continue
        numbers, invalid_mask = parse_label_numbers(reader.sample[columns[name]])
        if numbers.count() <= invalid_mask.sum():
            continue
        # `clicked` may be a count, but a `label` with other numbers is a class or a grade.
        if name != "label" or (_is_binary(reader, numbers) and not _has_values(reader, numbers <= 0)):
            assign_column(reader, "label", columns[name])
            return


def _is_binary(reader: SourceReader, numbers: pl.Series) -> bool:
    """Return whether `numbers` are 1, 0 or -1 in every row that has an item, which a row of totals does not."""
    if "item" in reader.roles:
        numbers = numbers.filter(reader.roles["item"](reader.sample)[0].is_not_null())
    return numbers.is_in([-1.0, 0.0, 1.0]).all()


def _has_values(reader: SourceReader, mask: pl.Series) -> bool:
    """Return whether a row in `mask` has a non-zero value. A label is then a threshold on ratings, not a click."""
    if "value" not in reader.roles or (values := reader.roles["value"](reader.sample)[0]).dtype.is_nested():
        return False
    return (values.filter(mask).cast(pl.Float64, strict=False) != 0).any()
