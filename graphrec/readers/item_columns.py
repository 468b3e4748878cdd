"""Collect a catalog from the columns of an event log that describe the item, such as its title and price."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from graphrec.errors import UsageError, format_unknown_name_error
from graphrec.readers.batches import ERROR_COLUMN, concat_batches
from graphrec.readers.column_names import find_column, normalize_column_name, split_name, split_words
from graphrec.readers.formats.frames import open_frame
from graphrec.readers.layouts.nested_records import find_sibling_item_column
from graphrec.readers.options import SourceOptions
from graphrec.readers.role_names import ITEM_NOUNS, split_field_words
from graphrec.readers.row_batch import RowBatch
from graphrec.readers.source_reader import SourceReader
from graphrec.readers.tables import EventTable

AUTOMATIC = ("auto",)
TITLE_WORDS = ("title", "name", "description")
PRICE_NAMES = ("price", "unitprice", "listprice")
ATTRIBUTE_WORDS = frozenset(
    split_words(
        "brand category subcategory department aisle genre genres tags vendor manufacturer artist author album"
    )
)
ITEM_WORDS = frozenset(("lineitem", "line", *split_words(ITEM_NOUNS))) - {"title"}
# Words that may stand beside one of the above, as in `category_code` or `unit_price`.
QUALIFIER_WORDS = frozenset(split_words("id code name unit main sub type group variant color colour size"))
MIN_CONSISTENT_FRACTION = 0.8  # of the repeated items, those with a single value

ID_COLUMN, TIME_COLUMN = "item", " time"


class ItemColumnCollector:
    """Keeps the latest value of each of `--item-columns` for each item, in memory that grows with the items."""

    def __init__(self, reader: SourceReader) -> None:
        self._columns = _select_columns(reader)
        self._item_paths = _get_item_paths(reader)
        self._latest_values: dict[str, pl.DataFrame] = {}
        reader.used_columns.update(self._columns)

    def add_events(self, batch: RowBatch, events: pl.DataFrame) -> None:
        """Add the rows of `batch`, for which `events` has the parsed `item`, `time` and `passed`."""
        # A return or a write-off often has a remark in place of the title, so any other event is preferred.
        rank = pl.struct(~events["passed"], events["time"]).alias(TIME_COLUMN)
        for column in self._columns:
            values = (
                batch.rows.select(events["item"].alias(ID_COLUMN), rank, value=pl.col(column))
                .filter(batch.rows[ERROR_COLUMN].is_null())
                .drop_nulls([ID_COLUMN, "value"])
            )
            earlier_values = [self._latest_values[column]] if column in self._latest_values else []
            self._latest_values[column] = _keep_latest(concat_batches([*earlier_values, values]))

    def build_rows(self) -> pl.DataFrame | None:
        """Return one row per item, with a null where the log has no value, or None if it has none at all."""
        frames = [
            values.select(ID_COLUMN, pl.col("value").alias(name))
            for name, values in zip(self._get_property_names(), self._latest_values.values(), strict=False)
        ]
        rows = pl.concat(frames, how="align") if frames else pl.DataFrame()
        return rows if len(rows) else None

    def _get_property_names(self) -> list[str]:
        """Name the title column `title`, and a nested field beside the item's id by its last segment."""
        title_column = _find_title_column(self._columns)
        names: list[str] = []
        for column in self._columns:
            path, _, field = column.rpartition(".")
            name = "title" if column == title_column else field if path in self._item_paths else column
            names.append(f"source_{column}" if name in (ID_COLUMN, *names) else name)
        return names


def open_item_rows(
    tables: Sequence[EventTable], options: SourceOptions, scratch_directory: Path
) -> SourceReader | None:
    """Open the `item_rows` of `tables` as one catalog, in which a later table's value replaces an earlier one's."""
    if not (frames := [table.item_rows for table in tables if table.item_rows is not None]):
        return None
    rows = concat_batches(frames).group_by(ID_COLUMN, maintain_order=True).agg(pl.all().drop_nulls().last())
    column_mapping = {"item": ID_COLUMN, "title": "title" if "title" in rows.columns else ""}
    catalog_options = SourceOptions(column=column_mapping, decimal=options.decimal, continuation=False)
    source = open_frame(rows, f"{tables[0].read_summary.source} (item columns)", scratch_directory)
    return SourceReader(source, catalog_options, {"item": [], "title": []}, scratch_directory)


def suggest_item_columns(reader: SourceReader) -> list[str]:
    """Return the columns that `--item-columns auto` would store, if they include an unused title."""
    columns = _detect_columns(reader) if _find_title_column(reader.get_unused_columns()) else []
    return columns if _find_title_column(columns) else []


def _keep_latest(values: pl.DataFrame) -> pl.DataFrame:
    return values.sort(TIME_COLUMN, maintain_order=True).unique(ID_COLUMN, keep="last")


def _select_columns(reader: SourceReader) -> list[str]:
    if reader.roles["item"](reader.sample)[0].dtype == pl.List:
        raise UsageError(
            "--item-columns needs one item per row, and the item column holds lists.", field="item_columns"
        )
    source_columns = reader.source.columns
    if reader.options.item_columns == AUTOMATIC and "auto" not in source_columns:
        if columns := _detect_columns(reader):
            return columns
        raise UsageError(
            f"{reader.source.name} has no column that is named like an item's title, price or attribute.",
            field="item_columns",
            hint=f"Pass names to --item-columns. Unused columns: {', '.join(reader.get_unused_columns()[:20])}.",
        )
    columns = []
    for name in reader.options.item_columns:
        keys = [
            normalize_column_name((reader.source.record_prefix or "") + name),
            normalize_column_name(name),
        ]
        if not (column := name if name in source_columns else find_column(keys, source_columns)):
            raise UsageError(format_unknown_name_error("column", name, source_columns), field="item_columns")
        columns.append(column)
    return list(dict.fromkeys(columns))


def _get_item_paths(reader: SourceReader) -> set[str]:
    """Return the paths of the objects that hold the item's id, with "" for the row itself."""
    columns = list(reader.roles["item"].inputs.values())
    if prefix := reader.source.record_prefix:
        columns += filter(None, [find_sibling_item_column(prefix[:-1], reader.source.columns)])
    return {column.rpartition(".")[0] for column in columns}


def _detect_columns(reader: SourceReader) -> list[str]:
    """Return the unused columns whose names describe an item, and whose values do not contradict that."""
    items = reader.roles["item"](reader.sample)[0]
    if items.dtype == pl.List:
        return []
    item_paths = _get_item_paths(reader)
    return [
        column
        for column in reader.get_unused_columns()
        if column.rpartition(".")[0] in item_paths and _describes_item(items, reader.sample[column])
    ]


def _describes_item(items: pl.Series, cells: pl.Series) -> bool:
    words = split_field_words(cells.name)
    has_item_noun = not ITEM_WORDS.isdisjoint(words[:1])
    field_words = words[1:] if has_item_noun else words
    if not cells.count() or not field_words or field_words == ["id"]:
        return False
    if "".join(field_words) in PRICE_NAMES:  # a price changes over time, so it need not be consistent
        return True
    is_attribute = (has_item_noun or not ATTRIBUTE_WORDS.isdisjoint(field_words)) and (
        QUALIFIER_WORDS | ATTRIBUTE_WORDS
    ).issuperset(field_words)
    if not is_attribute and "".join(field_words) not in TITLE_WORDS:
        return False
    is_consistent = _is_consistent(items, cells)
    # A bare `name` may be the customer's, so it needs evidence.
    return normalize_column_name(cells.name) != "name" if is_consistent is None else is_consistent


def _is_consistent(items: pl.Series, cells: pl.Series) -> bool | None:
    """Return whether most items that recur have a single value in `cells`, or None if no item recurs."""
    pairs = pl.DataFrame({"item": items, "value": cells}).drop_nulls().filter(pl.col("item").is_duplicated())
    value_counts = pairs.unique().group_by("item").len()["len"]
    return (value_counts == 1).sum() >= MIN_CONSISTENT_FRACTION * len(value_counts) if len(pairs) else None


def _find_title_column(columns: Sequence[str]) -> str | None:
    """Return the column named `title`, `name` or `description`, after an optional noun such as `product`."""
    for title_word in TITLE_WORDS:
        for column in sorted(columns, key=lambda column: -len(split_name(column))):
            *nouns, last_word = ["", *split_field_words(column)]
            if last_word == title_word and ITEM_WORDS.issuperset(nouns[1:]):
                return column
    return None
