"""Read a catalog: one row per item or user, and one column per property."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal

import polars as pl

from graphrec.data.ids import INVALID_ID_REASON, MAX_ID_LENGTH
from graphrec.errors import UsageError, format_unknown_name_error
from graphrec.readers.batches import CONTINUATION_COLUMN, ERROR_COLUMN, concat_batches, convert_to_lists
from graphrec.readers.column_inference import InferredColumn, get_min_numeric_fraction, infer_column
from graphrec.readers.column_names import (
    CATALOG_COLUMN_ALIASES,
    normalize_column_name,
    normalize_property_name,
)
from graphrec.readers.formats.sources import resolve_single_source
from graphrec.readers.impressions import parse_labels
from graphrec.readers.layouts.variant_rows import merge_duplicate_ids
from graphrec.readers.options import SourceOptions
from graphrec.readers.parsers.ids import IdParser, unify_label_variants
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.row_batch import RowBatch
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.tables import CatalogTable

# graphrec's own properties, and the two node types that `--ends` accepts.
RESERVED_PROPERTIES = {
    "item": {"id", "title", "hidden", "item", "user"},
    "user": {"id", "guest", "sample", "item", "user"},
}
RENAMED_PROPERTY_PREFIX = "source_"
MIN_UBIQUITOUS_FRACTION = 0.9
ATTRIBUTE_SCHEMA = {"id": pl.String, "kind": pl.String, "value": pl.String}
TITLE_SAMPLE_SIZE = 10_000
MIN_ROWS_FOR_UBIQUITY_NOTE = 20
MAX_UBIQUITY_NOTES = 5

type TitleLookup = Callable[[list[str]], Mapping[str, str | None]]  # item ids -> their stored titles


def open_catalog(
    source: Any, role: Literal["item", "user"], options: SourceOptions, scratch_directory: Path
) -> SourceReader:
    return SourceReader(
        resolve_single_source(source, f"{role}s"), options, CATALOG_COLUMN_ALIASES[role], scratch_directory
    )


def read_catalog(
    source: Any,
    role: Literal["item", "user"],
    options: SourceOptions,
    scratch_directory: Path,
    known_kinds: Collection[str] = (),
    get_stored_titles: TitleLookup = dict.fromkeys,
    get_numeric_fraction: Callable[[str], float] = lambda name: 0.0,
) -> CatalogTable:
    """Read items or users. A column in `known_kinds`, the graph's attribute kinds, always yields attributes.

    `source` may be the result of `open_catalog`. `get_numeric_fraction` returns the fraction of a property's stored
    values that are numbers.
    """
    source_reader = (
        source if isinstance(source, SourceReader) else open_catalog(source, role, options, scratch_directory)
    )
    source_reader.require_role(role)
    row_batches = [batch.rows for batch in source_reader.iter_batches()]
    batch = RowBatch(concat_batches(row_batches or [next(source_reader.iter_rows()).clear()]))

    ids = source_reader.parse_role(batch, role, IdParser(), INVALID_ID_REASON).alias("id")
    if ids.dtype == pl.List:
        hint = f"Select another column with --column {role}=COLUMN."
        raise UsageError(f"The {role} column contains lists.", field="column", hint=hint)
    batch.reject_rows(ids.is_null(), f"it has no {role}", field=role)
    is_last_row = pl.int_range(len(ids), eager=True) == len(ids) - 1
    batch.reject_rows(
        is_last_row & ids.str.contains("(?i)^(grand )?totals?:?$"), "it is a row of totals", field=role
    )
    properties = [ids]
    if (title := _read_titles(source_reader, batch, ids, get_stored_titles)) is not None:
        properties.append(title)
    if (hidden := _read_hidden_flags(source_reader, batch)) is not None:
        properties.append(hidden)

    property_names = _map_property_names(source_reader, role, known_kinds)
    source_reader.used_columns.update(property_names)
    usages: dict[str, str] = {}
    code_properties: set[str] = set()
    valid_rows = batch.rows.select(
        pl.when(pl.col(ERROR_COLUMN).is_null()).then(pl.col(column)).alias(column)
        for column in property_names
    )
    for cells in valid_rows.iter_columns():
        name = property_names[cells.name]
        is_space_separated = cells.name in source_reader.source.token_list_columns
        column = infer_column(
            cells,
            source_reader.options,
            is_known_kind=name in known_kinds,
            is_space_separated=is_space_separated,
        )
        may_be_numeric = (
            column.invalid_mask is None and cells.count() and cells.name not in source_reader.options.text
        )
        if may_be_numeric and _is_numeric_property(name, get_numeric_fraction(name)):
            column = _read_as_numbers(cells, source_reader.options)
        if column.invalid_mask is not None:
            reason = f"{cells.name} {{}} {column.invalid_reason}"
            batch.reject_rows(column.invalid_mask, reason, cells, field=cells.name)
            if column.values.dtype.is_numeric():
                batch.reject_overflows(cells.name, column.values)
        properties.append(column.values.alias(name))
        usages[name] = column.usage
        code_properties |= {name} if column.is_code else set()

    kinds = [name for name, usage in usages.items() if usage == "attribute"]
    is_continuation = batch.rows.get_column(CONTINUATION_COLUMN, default=None)
    frame = pl.DataFrame(properties).with_columns(
        pl.lit(False if is_continuation is None else is_continuation).alias(CONTINUATION_COLUMN)
    )
    frame = _drop_duplicate_ids(source_reader, source_reader.drop_rejects(batch, frame), kinds)
    vector_properties = [name for name, usage in usages.items() if usage == "vector"]
    numeric_properties = [name for name, usage in usages.items() if usage == "bands"]
    attribute_frames = (
        _extract_attributes(frame, kind, None if kind in code_properties else source_reader.notes)
        for kind in kinds
    )
    attributes = pl.concat([pl.DataFrame(schema=ATTRIBUTE_SCHEMA), *attribute_frames])
    source_reader.notes += _create_summary_notes(frame, attributes, usages, role)
    return CatalogTable(
        frame,
        attributes,
        # Listing a vector's name removes the attributes that it gave when it was read as text.
        kinds + numeric_properties + [name for name in vector_properties if name in known_kinds],
        numeric_properties,
        source_reader.build_summary(len(frame)),
    )


def _is_numeric_property(name: str, numeric_fraction: float) -> bool:
    return numeric_fraction >= get_min_numeric_fraction(normalize_column_name(name))


def _read_as_numbers(cells: pl.Series, options: SourceOptions) -> InferredColumn:
    """Read a column that is numeric in the graph, although its own cells would be typed as text."""
    text = convert_to_lists(cells).list.join("|") if cells.dtype == pl.List else cells.cast(pl.String)
    numbers, invalid_mask = NumberParser(cells.name, options.decimal)(text)
    invalid_mask |= text.str.to_lowercase().is_in(["true", "false"]).fill_null(False)
    if ((numbers == numbers.floor()) & (numbers.abs() < FLOAT64_INTEGER_LIMIT)).all():
        numbers = numbers.cast(pl.Int64)
    return InferredColumn(numbers, "plain" if cells.name in options.plain else "bands", invalid_mask)


def _read_titles(
    source_reader: SourceReader, batch: RowBatch, ids: pl.Series, get_stored_titles: TitleLookup
) -> pl.Series | None:
    """Return the titles, or None. A `description` column is used unless it matches none of the stored titles."""
    if not (expression := source_reader.roles.get("title")):
        return None
    cells = batch.evaluate_expression(expression)
    title = (cells.list.join(" ") if cells.dtype == pl.List else cells.cast(pl.String)).alias("title")
    if (
        normalize_column_name(expression.text) == "description"
        and "title" not in source_reader.options.column
    ):
        sample = pl.DataFrame([ids, title]).drop_nulls("id").gather_every(len(ids) // TITLE_SAMPLE_SIZE + 1)
        stored_titles = {
            item: stored_title
            for item, stored_title in get_stored_titles(sample["id"].to_list()).items()
            if stored_title
        }
        if stored_titles and not stored_titles.items() & sample.rows():
            del source_reader.roles["title"]
            return None
    return title


def _read_hidden_flags(source_reader: SourceReader, batch: RowBatch) -> pl.Series | None:
    """Return true for each hidden item and null for the others, or None if no column holds such a flag."""
    if not (expression := source_reader.roles.get("hidden")):
        return None
    flags, invalid_mask = parse_labels(convert_to_lists(expression(batch.rows)[0]).list.join("|"))
    if "hidden" not in source_reader.options.column and (
        invalid_mask.any() or expression.text in source_reader.options.drop
    ):
        del source_reader.roles["hidden"]
        return None
    batch.reject_rows(invalid_mask, "hidden is not true or false", field="hidden")
    if hidden_count := flags.sum():
        source_reader.notes.append(f"Items that {expression.text!r} hides from every list: {hidden_count:,}.")
    return pl.select(hidden=pl.when(flags).then(True)).to_series()


def _extract_attributes(frame: pl.DataFrame, kind: str, notes: list[str] | None) -> pl.DataFrame:
    """Return the attributes of the column `kind`. Unless `notes` is None, merge label variants and note it there."""
    pairs = frame.select("id", value=pl.col(kind))
    pairs = (pairs.explode("value") if frame[kind].dtype == pl.List else pairs).drop_nulls()
    values = pairs["value"].cast(pl.String).str.head(MAX_ID_LENGTH)
    values = values if notes is None else unify_label_variants(values, kind, notes)
    return pairs.select("id", kind=pl.lit(kind), value=values).unique(maintain_order=True)


def _map_property_names(
    source_reader: SourceReader, role: str, known_kinds: Collection[str]
) -> dict[str, str]:
    """Map each column that has no role and is not dropped to the name of its property."""
    options = source_reader.options
    columns = source_reader.source.columns
    if unknown_columns := {*options.text, *options.plain, *options.drop} - set(columns):
        raise UsageError(format_unknown_name_error("column", min(unknown_columns), columns), field="column")
    role_columns = {expression.text for name, expression in source_reader.roles.items() if name != "hidden"}
    excluded_columns = role_columns | set(options.drop)
    names: dict[str, str] = {}
    for position, column in enumerate(columns, 1):
        # An unnamed column is a data frame's index, or results from a trailing separator.
        is_unnamed = column == f"column_{position}" and not options.names
        if column in excluded_columns or (
            is_unnamed and (position == 1 or not source_reader.sample[column].count())
        ):
            continue
        name = column
        if column in RESERVED_PROPERTIES[role] or column.startswith("_"):
            name = RENAMED_PROPERTY_PREFIX + column.lstrip("_")
            while name in columns or name in names.values():
                name += "_"
            source_reader.notes.append(
                f"Column {column!r} is stored as {name!r}, because graphrec reserves that name."
            )
        elif column not in known_kinds:
            unused_kinds = [kind for kind in known_kinds if kind not in (*columns, *names.values())]
            name = _match_property(column, unused_kinds, source_reader.notes)
        names[column] = name
    return names


def _match_property(column: str, kinds: list[str], notes: list[str]) -> str:
    """Return the entry of `kinds` that differs from `column` only in case or word separators, or else `column`."""
    similar_kinds = [kind for kind in kinds if normalize_column_name(kind) == normalize_column_name(column)]
    for kind in similar_kinds:
        if normalize_property_name(kind) == normalize_property_name(column):
            notes.append(f"Column {column!r} updates the property {kind!r}.")
            return kind
    if similar_kinds:
        notes.append(f"Column {column!r} is a separate property, and does not update {similar_kinds[0]!r}.")
    return column


def _drop_duplicate_ids(source_reader: SourceReader, frame: pl.DataFrame, kinds: list[str]) -> pl.DataFrame:
    unique_rows, variant_count = merge_duplicate_ids(
        frame, kinds, has_variants=source_reader.options.continuation
    )
    source_reader.filtered_count += len(frame) - len(unique_rows)
    if variant_count:
        source_reader.notes.append(
            f"Variant rows merged into the first row with their id: {variant_count:,}."
        )
    if duplicate_count := len(frame) - len(unique_rows) - variant_count:
        source_reader.notes.append(
            f"{duplicate_count:,} rows were replaced by a later row with the same id. "
            "If each row adds a value, load the file with --links and --ends instead."
        )
    return unique_rows


def _create_summary_notes(
    frame: pl.DataFrame, attributes: pl.DataFrame, usages: dict[str, str], role: str
) -> list[str]:
    headings = {
        "attribute": "Attributes",
        "bands": "Numeric bands",
        "vector": "Vectors",
        "plain": "Plain properties",
    }
    notes = [
        f"{heading}: {', '.join(names)}."
        for usage, heading in headings.items()
        if (names := [name for name in usages if usages[name] == usage])
    ]
    if len(frame) >= MIN_ROWS_FOR_UBIQUITY_NOTE:
        ubiquitous_attributes = (
            attributes.group_by("kind", "value")
            .len()
            .filter(pl.col("len") >= MIN_UBIQUITOUS_FRACTION * len(frame))
        )
        notes += [
            f"{kind}={value} is on {count / len(frame):.0%} of these {role}s, so it does not distinguish them."
            for kind, value, count in ubiquitous_attributes.sort("kind", "value")
            .head(MAX_UBIQUITY_NOTES)
            .rows()
        ]
    return notes
