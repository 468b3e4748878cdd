"""Turn the items that were shown but not selected into impression events, from a list of ids or a 0/1 label."""

import polars as pl

from graphrec.data.event_types import BOUGHT_TYPES, is_passed_type
from graphrec.data.ids import IMPRESSION
from graphrec.readers.batches import trim_text
from graphrec.readers.parsers import event_rules
from graphrec.readers.parsers.ids import IdParser
from graphrec.readers.parsers.numbers import NumberParser
from graphrec.readers.tables import EVENT_SCHEMA

CLICK = "click"
LABEL_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "1"),
    **dict.fromkeys(("false", "f", "no", "n"), "0"),
}


def parse_label_numbers(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the labels as numbers, with 1 for yes and 0 for no, and a mask of the invalid cells."""
    text = cells.cast(pl.String).str.to_lowercase().replace(LABEL_WORDS)
    return NumberParser(cells.name, ".")(text.str.replace(",", ".", literal=True))


def parse_labels(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return whether each row's item was selected, and a mask of the invalid cells."""
    numbers, invalid_mask = parse_label_numbers(cells)
    return numbers > 0, invalid_mask


def has_labeled_impressions(cells: pl.Series) -> bool:
    """Return whether `cells` list the items shown, each with a 0/1 label, as in `N3-1 N4-0`."""
    if cells.dtype not in (pl.String, pl.List):
        return False
    text = cells.list.join(" ") if cells.dtype == pl.List else cells
    return text.str.contains(r"^\S+-[01]( +\S+-[01])*$").all() and text.str.contains(r"-0 | \S+-0$").any()


def parse_labeled_ids(labels: str, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the ids in cells such as `N3-1 N4-0` whose label is one of the characters `labels`."""
    entries = cells if cells.dtype == pl.List else cells.str.extract_all(r"\S+")
    entry = pl.element()
    ids, invalid_mask = IdParser()(
        entries.list.eval(entry.filter(entry.str.contains(f".-[{labels}]$")).str.head(-len("-1")))
    )
    return ids, invalid_mask | entries.list.eval(~entry.str.contains(".-[01]$")).list.any()


def apply_labels(events: pl.DataFrame, *, names_clicks: bool) -> pl.DataFrame:
    """Make each event with a false `label` an impression, unless it is a purchase or has a negative type.

    An impression with a true label becomes a click, as does an event with no type if `names_clicks`.
    """
    label, event_type = pl.col("label"), pl.col("type")
    passed_types = [name for name in events["type"].unique().drop_nulls() if is_passed_type(name)]
    is_impression = ~label & ~event_type.is_in([*BOUGHT_TYPES, *passed_types]).fill_null(False)
    is_click = label & (event_type == IMPRESSION).fill_null(names_clicks)
    return events.with_columns(
        type=pl.when(is_impression)
        .then(pl.lit(IMPRESSION))
        .when(is_click)
        .then(pl.lit(CLICK))
        .otherwise("type"),
        # An impression's value is its position, which a label does not give.
        value=pl.when(is_impression).then(None).otherwise("value"),
    )


def parse_impressions(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    if cells.dtype != pl.List:
        id_lists = IdParser()(cells)[0].str.split(event_rules.IMPRESSION_SEPARATOR)
        cells = id_lists.list.eval(trim_text(pl.element())).list.drop_nulls()
    return IdParser()(cells)


def explode_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one event per item, preceded by one impression event for each other item in the row's `impressions`.

    An impression's `value` is its 1-based position, so the missing position is that of the selected item.
    """
    has_item_lists = rows["item"].dtype == pl.List
    if "impressions" not in rows.columns:
        return (rows.explode("item") if has_item_lists else rows).select(EVENT_SCHEMA.names())
    rows = rows.with_row_index("row")
    item_events = (rows.explode("item") if has_item_lists else rows).drop_nulls("item")
    position = pl.int_range(pl.len()).over("row") + event_rules.FIRST_IMPRESSION_POSITION
    impressions = (
        rows.with_columns(item="impressions")
        .drop("impressions")
        .explode("item")
        .drop_nulls("item")
        .with_columns(value=position.cast(pl.Float64))
        .join(item_events, on=["row", "item"], how="anti", maintain_order="left")
        .with_columns(
            type=pl.lit(IMPRESSION),
            passed=True,
            dwell=pl.lit(None, pl.Float64),
        )
    )
    events = pl.concat([impressions, item_events.select(impressions.columns)])
    return events.sort("row", maintain_order=True).select(EVENT_SCHEMA.names())
