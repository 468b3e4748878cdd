"""A batch of source rows during validation."""

import polars as pl

from graphrec.readers.batches import (
    ERROR_COLUMN,
    ERROR_FIELD_COLUMN,
    convert_to_lists,
)
from graphrec.readers.expressions import ColumnExpression
from graphrec.readers.parsers.number_rules import OVERFLOW_REASON, is_overflow
from graphrec.readers.parsers.time_rules import FUTURE_REASON, is_future


class RowBatch:
    """A batch of source rows, with the first validation error of each row."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows

    def reject_rows(
        self, mask: pl.Series, reason: str, cells: pl.Series | None = None, *, field: str | None = None
    ) -> None:
        """Mark the rows in `mask` as rejected. Each row's value in `cells` replaces `{}` in `reason`."""
        if not mask.any():
            return
        reason_expression = pl.lit(reason)
        if cells is not None:
            before, _, after = reason.rpartition("{}")
            reason_expression = pl.concat_str(
                pl.lit(f"{before}'"), format_cells(cells).str.head(60), pl.lit(f"'{after}")
            )
        is_first_error = pl.col(ERROR_COLUMN).is_null() & mask
        earlier_field = pl.col(ERROR_FIELD_COLUMN) if ERROR_FIELD_COLUMN in self.rows.columns else None
        self.rows = self.rows.with_columns(
            pl.col(ERROR_COLUMN).fill_null(pl.when(mask).then(reason_expression)),
            pl.when(is_first_error)
            .then(pl.lit(field, pl.String))
            .otherwise(earlier_field)
            .alias(ERROR_FIELD_COLUMN),
        )

    def reject_overflows(self, field: str, numbers: pl.Series) -> None:
        """Reject the rows where `numbers`, the values of `field`, overflow float32."""
        self.reject_rows(is_overflow(numbers), f"{field} {{}} {OVERFLOW_REASON}", numbers, field=field)

    def reject_future_times(self, times: pl.Series) -> None:
        """Reject the rows where `times`, in UTC milliseconds, are in the future."""
        if (future_mask := is_future(times)).any():
            iso_times = times.cast(pl.Datetime("ms")).dt.to_string("%FT%TZ")
            self.reject_rows(future_mask, f"time {{}} {FUTURE_REASON}", iso_times, field="time")

    def filter_valid_rows(self, mask: pl.Series | pl.Expr) -> None:
        """Keep the rows in `mask`, and those that are already rejected."""
        self.rows = self.rows.filter(pl.col(ERROR_COLUMN).is_not_null() | mask)

    def evaluate_expression(self, expression: ColumnExpression) -> pl.Series:
        values, invalid_cells = expression(self.rows)
        if invalid_cells is not None:
            self.reject_rows(invalid_cells.is_not_null(), "{} is not a number or a date", invalid_cells)
        return values


def format_cells(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return convert_to_lists(cells).list.join("|")
    if cells.dtype == pl.Duration:
        return cells.dt.to_string()
    return cells.cast(pl.String).str.strip_suffix(".0") if cells.dtype.is_float() else cells.cast(pl.String)
