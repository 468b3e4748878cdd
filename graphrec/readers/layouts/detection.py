"""Detect the layout of an opened source, and return it as flat rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.readers.batches import SAMPLE_ROWS, RowSource, convert_to_lists
from graphrec.readers.column_names import (
    EVENT_COLUMN_ALIASES,
    ITEM_ALIASES,
    USER_ALIASES,
    find_column,
    normalize_column_name,
)
from graphrec.readers.layouts.case_variants import merge_case_variants
from graphrec.readers.layouts.json_cells import expand_json_columns, holds_objects, is_json_column
from graphrec.readers.layouts.list_cells import detect_id_separator, split_cells
from graphrec.readers.layouts.nested_records import (
    find_basket_column,
    find_item_field,
    find_outer_list,
    flatten_record_lists,
    get_record_lists,
    get_row_columns,
    is_item_list_name,
    merge_sibling_fields,
    resolve_object_columns,
    select_event_list,
)
from graphrec.readers.options import SourceOptions
from graphrec.readers.role_names import is_free_text_column

COUNT_PATTERN = r"^\d{1,3}([, ]?\d{3})*$"


@dataclass(frozen=True)
class FlatSource:
    source: RowSource
    first_batch: pl.DataFrame
    options: SourceOptions  # its `column` names an id field where the user named an object
    role_columns: dict[str, str] = field(default_factory=dict)  # the roles that the layout implies
    merged_columns: list[str] = field(default_factory=list)  # their values are also in a role's column

    def replace_source(self, source: RowSource, **changes: Any) -> "FlatSource":
        first_batch = self.first_batch if source is self.source else next(source.iter_batches())
        return replace(self, source=source, first_batch=first_batch, **changes)


def flatten_source(
    source: RowSource, options: SourceOptions, scratch_directory: Path, *, is_event_log: bool
) -> FlatSource:
    """Expand JSON cells, flatten lists of objects, merge case variants and split lists in cells."""
    if not source.columns or (first_batch := next(source.iter_batches(), None)) is None:
        raise GraphRecError(f"{source.name} has no rows.")
    flat = _expand_json_cells(FlatSource(source, first_batch, options), scratch_directory, is_event_log)
    if is_event_log:
        flat = _flatten_event_records(_explode_outer_list(flat, scratch_directory))
    else:
        flat = flat.replace_source(flatten_record_lists(flat.source, flat.first_batch, None))
    option_names = {*options.column.values(), *options.text, *options.plain, *options.drop, *options.split}
    flat = flat.replace_source(merge_case_variants(flat.source, option_names))
    if unknown_columns := options.split.keys() - set(flat.source.columns):
        message = format_unknown_name_error("column", min(unknown_columns), flat.source.columns)
        raise UsageError(message, field="split")
    separators = options.split
    if is_event_log:
        flat = _assign_item_list(flat)
        separators = _detect_id_lists(flat) | separators
    return flat.replace_source(_split_columns(flat.source, separators))


def _expand_json_cells(flat: FlatSource, scratch_directory: Path, is_event_log: bool) -> FlatSource:
    source, options = flat.source, flat.options
    is_candidate = _create_event_json_filter(flat) if is_event_log else _is_catalog_json_candidate
    json_columns = [
        name
        for name in source.columns
        if name not in options.split and is_candidate(name) and is_json_column(flat.first_batch[name])
    ]
    if not json_columns:
        return flat
    # Every column of a catalog is a property, so objects are also kept as text.
    text_columns = [
        name
        for name in json_columns
        if _is_in_expression(name, options) or (not is_event_log and holds_objects(flat.first_batch[name]))
    ]
    return flat.replace_source(expand_json_columns(source, json_columns, text_columns, scratch_directory))


def _explode_outer_list(flat: FlatSource, scratch_directory: Path) -> FlatSource:
    """Give a row to each element of a list whose elements hold the lists of items, such as a user's orders."""
    source, item_text = flat.source, flat.options.column.get("item")
    if not (outer_list := find_outer_list(source, flat.first_batch)):
        return flat
    list_name, field = outer_list
    if item_text is None:
        item_fields = {
            (name, find_item_field(name, fields)) for name, fields in get_record_lists(source.columns).items()
        }
        if _find_role_column(flat, "item") or any(
            other_field for _, other_field in item_fields - {outer_list}
        ):
            return flat
    elif field not in re.findall(r"\w+", item_text):
        return flat
    source = flatten_record_lists(source, flat.first_batch, list_name)
    return flat.replace_source(expand_json_columns(source, [f"{list_name}.{field}"], (), scratch_directory))


def _flatten_event_records(flat: FlatSource) -> FlatSource:
    options = resolve_object_columns(flat.options, flat.source.columns)
    record_lists = get_record_lists(flat.source.columns)
    list_name = select_event_list(flat.source, flat.first_batch, options) if record_lists else None
    source = flatten_record_lists(flat.source, flat.first_batch, list_name)
    role_columns, merged_columns = {}, list[str]()
    if (
        list_name
        and "item" not in options.column
        and (field := find_item_field(list_name, record_lists[list_name]))
    ):
        role_columns["item"] = f"{list_name}.{field}"
        source, merged_columns = merge_sibling_fields(source, list_name, role_columns["item"])
    if list_name and (basket_column := find_basket_column(list_name, source.columns)):
        role_columns["session"] = basket_column
    if field := find_item_field("items", record_lists.get("impressions", ())):
        role_columns["impressions"] = f"impressions.{field}"
    return flat.replace_source(
        source, options=options, role_columns=role_columns, merged_columns=merged_columns
    )


def _find_role_column(flat: FlatSource, role: str) -> str | None:
    """Return the column that an option, the layout or an exact name gives to `role`."""
    text = flat.options.column.get(role, flat.role_columns.get(role))
    if text in flat.source.columns:
        return text
    return find_column(
        EVENT_COLUMN_ALIASES[role] if text is None else [normalize_column_name(text)], flat.source.columns
    )


def _assign_item_list(flat: FlatSource) -> FlatSource:
    """Give the item role to a list of ids such as `product_ids`, if no column is named for a single item."""
    if "item" in flat.options.column or _find_role_column(flat, "item"):
        return flat
    names = [
        name
        for name in flat.source.columns
        if is_item_list_name(name) and (name in flat.options.split or _has_id_lists(flat.first_batch[name]))
    ]
    return replace(flat, role_columns={**flat.role_columns, "item": names[0]}) if len(names) == 1 else flat


def _create_event_json_filter(flat: FlatSource) -> Callable[[str], bool]:
    """Select the columns whose JSON may hold a role. Parsing the others would only slow the load."""
    options = flat.options
    has_item_column = "item" in options.column or find_column(
        ITEM_ALIASES, get_row_columns(flat.source, flat.first_batch)
    )
    option_text = " ".join(_get_option_texts(options) + list(options.item_columns))
    id_names = {
        *ITEM_ALIASES,
        *USER_ALIASES,
        "impressions",
        *map(normalize_column_name, options.column.values()),
    }
    return lambda name: (
        not has_item_column or f"{name}." in option_text or normalize_column_name(name) in id_names
    )


def _is_catalog_json_candidate(name: str) -> bool:
    return not is_free_text_column(name)


def _get_option_texts(options: SourceOptions) -> list[str]:
    return [*options.column.values(), options.keep or "", options.passed or ""]


def _is_in_expression(column: str, options: SourceOptions) -> bool:
    """Return whether an SQL expression reads `column`, and so expects its cells as they are in the source."""
    pattern = re.compile(rf"(?<![\w.]){re.escape(column)}(?![\w.])", re.IGNORECASE)
    return any(pattern.search(text) and not pattern.fullmatch(text) for text in _get_option_texts(options))


def _has_id_lists(cells: pl.Series) -> bool:
    """Return whether a column such as `items` holds lists of ids, and not a count."""
    return cells.dtype == pl.List or (
        cells.dtype == pl.String
        and detect_id_separator(cells.head(SAMPLE_ROWS), is_list_name=True) is not None
    )


def _detect_id_lists(flat: FlatSource) -> dict[str, str]:
    """Return the separators of the item and impressions columns, where their cells are lists of ids."""
    separators = {}
    for role in ("item", "impressions"):
        name = _find_role_column(flat, role)
        if name is None or flat.first_batch[name].dtype != pl.String or _is_in_expression(name, flat.options):
            continue
        cells = flat.first_batch[name].head(SAMPLE_ROWS)
        # The event reader splits impressions at bars, and ignores a count of them.
        if role == "impressions" and (
            cells.str.contains(r"\|").any() or cells.str.contains(COUNT_PATTERN).all()
        ):
            continue
        if separator := detect_id_separator(
            cells, is_list_name=role == "impressions" or is_item_list_name(name)
        ):
            separators[name] = separator
    return separators


def _split_columns(source: RowSource, separators: Mapping[str, str]) -> RowSource:
    if not (separators := {name: separator for name, separator in separators.items() if separator}):
        return source
    notes = [
        f"Column {name!r} holds lists, split at {separator!r}." for name, separator in separators.items()
    ]
    split_source = source.map_batches(partial(_split_batch, separators=separators), source.columns)
    return replace(split_source, notes=[*source.notes, *notes])


def _split_batch(rows: pl.DataFrame, separators: Mapping[str, str]) -> pl.DataFrame:
    return rows.with_columns(
        split_cells(convert_to_lists(rows[name]).list.join(separator), separator)
        for name, separator in separators.items()
    )
