"""Continuation rows: the later lines of an order, or variants of a product, which leave its shared fields blank."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import polars as pl

from graphrec.readers.batches import CONTINUATION_COLUMN, ERROR_COLUMN, concat_batches
from graphrec.readers.column_names import split_name

MIN_MARKER_FRACTION = (
    0.9  # of the first rows that have a marker column's value, and of the later rows that lack it
)
MIN_EVIDENCE = 4  # groups of several rows times marker columns; the time or the title counts twice
MIN_BLANK_KEY_FRACTION = 0.05  # fewer rows without a key are errors
LINE_ROLES = ("item", "value", "dwell", "impressions", "event_id", "label")
# `Name` is a common name for a column of order numbers such as #1001.
ORDER_WORDS = frozenset(("order", "invoice", "receipt", "transaction", "basket", "sale", "bill", "name"))


@dataclass(frozen=True)
class ContinuationLayout:
    """Groups of adjacent rows, of which only the first has the `marker_columns`."""

    key_column: str
    is_key_repeated: bool  # false if the later rows leave the key blank too
    marker_columns: list[str]
    shared_columns: list[str]

    def format_note(self) -> str:
        examples = ", ".join(map(repr, self.marker_columns[:3]))
        return (
            f"Rows are grouped by {self.key_column!r}, and later rows take blank fields such as {examples} from "
            "their group's first row. --no-continuation reads each row alone."
        )

    def create_continuation_mask(self) -> pl.Expr:
        key = pl.col(self.key_column)
        is_later_row = key == key.forward_fill().shift() if self.is_key_repeated else key.is_null()
        is_blank = pl.all_horizontal(pl.col(*self.marker_columns, ERROR_COLUMN).is_null())
        return (is_later_row & is_blank).fill_null(False)

    def fill_batches(
        self, batches: Iterable[pl.DataFrame], skipped_columns: Collection[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """Copy the shared columns of each group's first row to its other rows, and add `CONTINUATION_COLUMN`."""
        is_continuation = pl.col(CONTINUATION_COLUMN)
        is_first_row = ~is_continuation
        if self.is_key_repeated:  # an unparsable line does not end a group, since the next key shows that
            is_first_row &= pl.col(ERROR_COLUMN).is_null()
        first_row_indices = pl.when(is_first_row).then(pl.int_range(pl.len())).forward_fill()
        filled_columns = [
            pl.coalesce(name, pl.when(is_continuation).then(pl.col(name).gather(first_row_indices)))
            for name in self.shared_columns
            if name not in skipped_columns
        ]
        open_group: list[pl.DataFrame] = []  # the first row of the previous batch's last group
        for batch in batches:
            rows = concat_batches([*open_group, batch])
            rows = rows.with_columns(self.create_continuation_mask().alias(CONTINUATION_COLUMN))
            yield rows.with_columns(filled_columns).tail(len(batch))
            open_group = [rows.filter(is_first_row).tail(1)]


def detect_continuation(
    rows: pl.DataFrame, role_columns: Mapping[str, str], *, is_catalog: bool
) -> ContinuationLayout | None:
    """Return the layout of `rows`, which has only source columns, if it has continuation rows.

    `role_columns` maps roles to columns. Rows are grouped by the session or the catalog's id, or by the first column.
    """
    if not any(cells.has_nulls() for cells in rows):
        return None
    id_column = (
        role_columns.get("item", role_columns.get("user")) if is_catalog else role_columns.get("session")
    )
    # A row of its own has a title or a time, so a blank one is the strongest sign of a continuation.
    required_column = role_columns.get("title" if is_catalog else "time")
    line_columns = {id_column} if is_catalog else _find_line_columns(rows.columns, role_columns)
    for key_column, is_key_repeated in product(dict.fromkeys([id_column, rows.columns[0]]), (True, False)):
        if (
            key_column is None
            or rows[key_column].dtype.is_nested()
            or (key_column in line_columns and not is_catalog)
        ):
            continue
        candidates = [name for name in rows.columns if name == key_column or name not in line_columns]
        layout, group_count = _measure_layout(rows.select(candidates), key_column, is_key_repeated)
        marker_count = len(layout.marker_columns)
        lacks_required_column = required_column in layout.marker_columns
        if group_count * (marker_count + lacks_required_column) < MIN_EVIDENCE:
            continue
        if is_catalog:
            is_layout = (key_column == id_column and is_key_repeated) or (
                lacks_required_column and marker_count > 1
            )
        elif is_key_repeated:
            # In a log of visits, a field such as the referrer belongs to the first event alone.
            is_layout = lacks_required_column or (
                key_column != role_columns.get("user") and not ORDER_WORDS.isdisjoint(split_name(key_column))
            )
        else:
            # Rows without a key may be those of strangers, so a blank key is not enough.
            is_layout = lacks_required_column or (required_column is None and key_column == id_column)
            # A row that names its user is an event of its own, with no session or time.
            if (user_column := role_columns.get("user", "")) in rows.columns:
                is_blank = pl.all_horizontal(pl.col(*{key_column, *layout.marker_columns}).is_null())
                is_layout &= not rows.filter(is_blank)[user_column].count()
        if is_layout and (is_key_repeated or group_count > 1):
            return layout
    return None


def _measure_layout(
    rows: pl.DataFrame, key_column: str, is_key_repeated: bool
) -> tuple[ContinuationLayout, int]:
    """Return the layout that `rows` have if `key_column` groups them, and the number of groups of several rows."""
    key = rows[key_column]
    is_later_row = (key == key.shift()).fill_null(False) if is_key_repeated else key.is_null()
    first_rows = rows.filter(~is_later_row & is_later_row.shift(-1, fill_value=False))
    later_rows = rows.filter(is_later_row)
    markers = [
        name
        for name in rows.columns
        if first_rows[name].count() >= MIN_MARKER_FRACTION * len(first_rows)
        and later_rows[name].null_count() >= MIN_MARKER_FRACTION * len(later_rows)
    ]
    if not is_key_repeated and len(later_rows) < MIN_BLANK_KEY_FRACTION * len(rows):
        markers = []
    blank_rows = later_rows.filter(True, *(pl.col(name).is_null() for name in markers))
    shared_columns = [name for name in rows.columns if not blank_rows[name].count()]
    return ContinuationLayout(key_column, is_key_repeated, markers, shared_columns), len(first_rows)


def _find_line_columns(columns: list[str], role_columns: Mapping[str, str]) -> set[str | None]:
    """Return the columns that describe one line: `Lineitem sku` and `Lineitem discount`, but not `Email`."""
    item_words = split_name(role_columns.get("item", ""))
    return {role_columns.get(role) for role in LINE_ROLES} | {
        name
        for name in columns
        if len(item_words) > 1
        and split_name(name)[:1] == item_words[:1]
        and name not in role_columns.values()
    }
