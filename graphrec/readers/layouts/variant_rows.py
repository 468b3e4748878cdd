"""Reduce a catalog's rows to one per id. A later row replaces an earlier one, unless it describes a variant."""

from collections.abc import Collection

import polars as pl

from graphrec.readers.batches import CONTINUATION_COLUMN, convert_to_lists


def merge_duplicate_ids(
    frame: pl.DataFrame, attribute_columns: Collection[str], *, has_variants: bool
) -> tuple[pl.DataFrame, int]:
    """Return one row per `id`, and the number of variant rows that were merged into an earlier row.

    A variant row is flagged in `CONTINUATION_COLUMN`, or lacks the `title` that an earlier row of its id has. It
    fills that row's blank properties, and adds its values to the `attribute_columns`.
    """
    if not frame["id"].is_duplicated().any():
        return frame.drop(CONTINUATION_COLUMN), 0
    is_variant = pl.col(CONTINUATION_COLUMN)
    if has_variants and "title" in frame.columns:
        is_variant |= pl.col("title").is_null() & pl.col("title").forward_fill().over("id").is_not_null()
    frame = frame.with_columns((is_variant & ~pl.col("id").is_first_distinct()).alias(CONTINUATION_COLUMN))
    if not frame[CONTINUATION_COLUMN].any():
        return frame.unique("id", keep="last", maintain_order=True).drop(CONTINUATION_COLUMN), 0

    version = (~pl.col(CONTINUATION_COLUMN)).cum_sum()
    rows = frame.filter((version == version.max()).over("id")).drop(CONTINUATION_COLUMN)
    list_columns = [name for name in attribute_columns if _differs_between_variants(rows, name)]
    merged_rows = (
        rows.with_columns(convert_to_lists(rows[name]) for name in list_columns)
        .group_by("id", maintain_order=True)
        .agg(
            pl.col(name).explode().drop_nulls().unique(maintain_order=True)
            if name in list_columns
            else pl.col(name).drop_nulls().first()
            for name in rows.drop("id").columns
        )
        .with_columns(pl.when(pl.col(name).list.len() > 0).then(name) for name in list_columns)
    )
    return merged_rows, len(rows) - len(merged_rows)


def _differs_between_variants(rows: pl.DataFrame, column: str) -> bool:
    if rows[column].dtype not in (pl.String, pl.List):
        return False
    return rows.select("id", column).drop_nulls().unique()["id"].is_duplicated().any()
