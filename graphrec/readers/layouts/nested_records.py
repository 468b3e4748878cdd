"""Lists of objects: explode the one that holds the events' items, and keep the others as list columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from graphrec.errors import UsageError
from graphrec.readers.batches import RECORD_FIELD_MARKER, RowSource, convert_to_lists
from graphrec.readers.column_names import (
    ITEM_ALIASES,
    USER_ALIASES,
    find_column,
    normalize_column_name,
    split_name,
    split_words,
)
from graphrec.readers.layouts.json_cells import SAMPLE_CELL_COUNT, is_json_column, parse_json_cells
from graphrec.readers.options import SourceOptions
from graphrec.readers.role_names import match_names

ORDER_LIST_NAMES = split_words("lineitems lines orderlines orderitems cartitems cart basket")
TENANT_NAMES = ("app", "appid", "businessid")  # aliases of the item that, if constant, name the shop
GENERIC_ID_FIELDS = ("id", "key", "code", "uuid")

type RecordLists = Mapping[str, Sequence[str]]  # the name of a list of objects -> the fields of its elements


def get_record_lists(columns: Sequence[str]) -> RecordLists:
    record_lists: dict[str, list[str]] = {}
    for column in columns:
        name, marker, field = column.partition(RECORD_FIELD_MARKER)
        if marker:
            record_lists.setdefault(name, []).append(field)
    return record_lists


def is_item_list_name(name: str) -> bool:
    """Return whether `name`, such as `ecommerce.items` or `product_ids`, denotes several items."""
    key = normalize_column_name(name.rpartition(".")[2])
    return key in ORDER_LIST_NAMES or (key.endswith("s") and key[:-1] in ITEM_ALIASES)


def find_id_field(role: str, fields: Sequence[str]) -> str | None:
    """Return the field whose name best matches `role`, or None."""
    return next((match.column for match in match_names(role, fields)), None)


def find_item_field(list_name: str, fields: Sequence[str]) -> str | None:
    """Return the field that identifies an item. A bare `id` does so only in a list of items."""
    exact_fields = [match.column for match in match_names("item", fields) if match.tier == 0]
    generic_field = find_column(GENERIC_ID_FIELDS, fields) if is_item_list_name(list_name) else None
    # In an order's lines, `id` is that of the line.
    if exact_fields or not generic_field or _is_order_list_name(list_name):
        return find_id_field("item", fields) or generic_field
    return generic_field


def find_basket_column(list_name: str, columns: Sequence[str]) -> str | None:
    """Return the column that identifies the order or the playlist whose items are in `list_name`, or None."""
    if match_names("session", columns):
        return None
    keys = ("id", "number") if _is_order_list_name(list_name) else ("playlistid", "pid")
    return find_column(keys, columns)


def find_outer_list(source: RowSource, first_batch: pl.DataFrame) -> tuple[str, str] | None:
    """Return the list and its field that holds a list of items, as `orders` and `items` in `orders[].items[]`."""
    for name, fields in get_record_lists(source.columns).items():
        for field in fields:
            cells = convert_to_lists(first_batch[f"{name}{RECORD_FIELD_MARKER}{field}"]).explode()
            if not is_json_column(cells):
                continue
            inner_lists = get_record_lists(
                parse_json_cells(field, cells.drop_nulls().head(SAMPLE_CELL_COUNT)).columns
            )
            if is_item_list_name(field) or find_id_field("item", inner_lists.get(field, ())):
                return name, field
    return None


def _is_order_list_name(name: str) -> bool:
    return normalize_column_name(name.rpartition(".")[2]) in ORDER_LIST_NAMES


def resolve_object_columns(options: SourceOptions, columns: Sequence[str]) -> SourceOptions:
    """Replace each `--column` that names an object or a list of objects with the path of its id field."""
    paths = [column.replace(RECORD_FIELD_MARKER, ".") for column in columns]
    column_mapping = dict(options.column)
    for role, text in options.column.items():
        pattern = re.compile(rf"((?:.*\.)?{re.escape(text)})\.(.+)", re.IGNORECASE)
        matches = [match for path in paths if (match := pattern.fullmatch(path))]
        if role not in ("item", "impressions", "user") or not matches:
            continue
        parent = min((match[1] for match in matches), key=len)
        if parent not in get_record_lists(columns) and find_column([normalize_column_name(text)], paths):
            continue
        fields = [match[2] for match in matches if match[1] == parent]
        id_field = (
            find_id_field("user", fields) or find_column(GENERIC_ID_FIELDS, fields)
            if role == "user"
            else find_item_field(parent, fields) or find_column(GENERIC_ID_FIELDS, fields)
        )
        if id_field is None:
            raise UsageError(
                f"{parent!r} holds objects, and none of their fields is named like an id: {', '.join(fields[:20])}.",
                field="column",
                hint=f"Select one, for example with --column {role}={parent}.{fields[0]}.",
            )
        column_mapping[role] = f"{parent}.{id_field}"
    return options.model_copy(update={"column": column_mapping})


def get_row_columns(source: RowSource, first_batch: pl.DataFrame) -> list[str]:
    """Return the columns outside lists of objects, except a constant such as `app_id`."""
    record_lists = get_record_lists(source.columns)
    return [
        column
        for column in source.columns
        if RECORD_FIELD_MARKER not in column
        and column not in record_lists
        and not (normalize_column_name(column) in TENANT_NAMES and first_batch[column].n_unique() == 1)
    ]


def select_event_list(source: RowSource, first_batch: pl.DataFrame, options: SourceOptions) -> str | None:
    """Return the list of objects whose elements are the events of `source`, or None if its rows are."""
    record_lists = get_record_lists(source.columns)
    expressions = [text for role, text in options.column.items() if role != "impressions"]
    for text in (options.column.get("item", ""), *expressions):
        if names := [name for name in record_lists if f"{name}.".casefold() in text.casefold()]:
            return max(names, key=len)
    row_columns = get_row_columns(source, first_batch)
    row_item_column = find_id_field("item", row_columns)
    item_columns = {}
    for name, fields in record_lists.items():
        if not (field := find_item_field(name, fields)) or "impressions" in split_name(name):
            continue
        # A list beside the row's own item is context, such as the cart at the time of a view.
        other_column = find_sibling_item_column(name, row_columns) or (
            None if is_item_list_name(name) and "." in (row_item_column or "") else row_item_column
        )
        has_elements = first_batch[f"{name}{RECORD_FIELD_MARKER}{field}"].is_not_null()
        if other_column is None or (
            is_item_list_name(name) and not first_batch[other_column].filter(has_elements).count()
        ):
            item_columns[name] = f"{name}.{field}"
    if "item" in options.column or not item_columns:
        has_user = "user" in options.column or find_id_field("user", row_columns)
        names = [name for name, fields in record_lists.items() if find_column(USER_ALIASES, fields)]
        return names[0] if len(names) == 1 and not has_user else None  # such as an item with its reviews
    names = [name for name in item_columns if is_item_list_name(name)] or list(item_columns)
    if len(names) > 1:
        raise UsageError(
            f"{source.name} has several lists of items: {', '.join(names)}.",
            code="ambiguous_column",
            field="column",
            hint=f"Select one with {' or '.join(f'--column item={item_columns[name]}' for name in names)}.",
        )
    return names[0]


def find_sibling_item_column(list_name: str, columns: Sequence[str]) -> str | None:
    """Return the item column beside a list, as `properties.product_id` is beside `properties.products`."""
    parent = list_name[: list_name.rfind(".") + 1]
    fields = [
        column.removeprefix(parent)
        for column in columns
        if column.startswith(parent)
        and not column.startswith(f"{list_name}.")
        and normalize_column_name(column) not in TENANT_NAMES
    ]
    return parent + field if (field := find_column(ITEM_ALIASES, fields)) else None


def merge_sibling_fields(source: RowSource, list_name: str, item_column: str) -> tuple[RowSource, list[str]]:
    """Read a row that has one item beside the exploded list as if that item were in the list.

    Return the source and the columns whose values were copied to the list's fields.
    """
    prefix, parent = f"{list_name}.", list_name[: list_name.rfind(".") + 1]
    sibling_item_column = find_sibling_item_column(list_name, source.columns)
    if sibling_item_column is None:
        return source, []
    siblings = {
        column: sibling
        for column in source.columns
        if column.startswith(prefix) and (sibling := parent + column.removeprefix(prefix)) in source.columns
    } | {item_column: sibling_item_column}
    has_single_item = pl.col(item_column).is_null() & pl.col(sibling_item_column).is_not_null()

    def merge_batch(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(
            pl.when(has_single_item).then(pl.col(sibling).cast(pl.String)).otherwise(column).alias(column)
            for column, sibling in siblings.items()
            if rows[sibling].dtype != pl.List
        )

    return source.map_batches(merge_batch, source.columns), list(siblings.values())


def flatten_record_lists(
    source: RowSource, first_batch: pl.DataFrame, exploded_list: str | None
) -> RowSource:
    """Give each element of `exploded_list` a row. A field of any other list of objects becomes a list column."""
    record_lists = get_record_lists(source.columns)
    if not record_lists:
        return source
    # An empty list has no fields, so it appears under the name of the list itself. So does retained JSON text.
    empty_columns = [
        name
        for name in record_lists
        if name in source.columns and (first_batch[name].dtype == pl.List or not first_batch[name].count())
    ]
    paths = (name.replace(RECORD_FIELD_MARKER, ".") for name in source.columns if name not in empty_columns)
    flattened = source.map_batches(
        lambda rows: _flatten_batch(rows.drop(empty_columns), record_lists, exploded_list),
        list(dict.fromkeys(paths)),
    )
    return replace(flattened, record_prefix=exploded_list and f"{exploded_list}.")


def _flatten_batch(rows: pl.DataFrame, record_lists: RecordLists, exploded_list: str | None) -> pl.DataFrame:
    for name, fields in record_lists.items():
        columns = [f"{name}{RECORD_FIELD_MARKER}{field}" for field in fields]
        rows = rows.with_columns(convert_to_lists(rows[column]) for column in columns)
        if name == exploded_list:
            element_count = pl.max_horizontal(pl.col(columns).list.len()).fill_null(1)
            padding = pl.lit(None, pl.String).repeat_by(element_count)
            rows = rows.with_columns(pl.col(columns).fill_null(padding)).explode(columns)
        else:
            values = pl.col(columns).list.drop_nulls()
            rows = rows.with_columns(pl.when(values.list.len() > 0).then(values).name.keep())
        for column in columns:
            cells, path = rows[column], column.replace(RECORD_FIELD_MARKER, ".")
            if path in rows.columns:  # some rows have one object in place of the list
                cells = cells.fill_null(rows[path] if name == exploded_list else convert_to_lists(rows[path]))
            rows = rows.drop(column).with_columns(cells.alias(path))
    return rows
