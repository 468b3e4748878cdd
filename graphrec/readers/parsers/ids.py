"""Parse ids. An id is always text, exactly as in the source, except that a float's `.0` suffix is removed."""

import polars as pl

from graphrec.data.ids import MAX_ID_LENGTH, ROUNDED_ID_PATTERN
from graphrec.readers.parsers.number_rules import FLOAT64_INTEGER_LIMIT
from graphrec.readers.parsers.placeholders import unwrap_text_formulas

JSON_TEXT_PATTERN = r"""^(\{\s*["']|\[\s*[{"'])"""


class IdParser:
    """Parses one column of ids, or of id lists, one batch at a time."""

    def __init__(self) -> None:
        self._has_float_suffix: bool | None = None

    def __call__(self, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the ids and a mask of the invalid cells."""
        if cells.dtype == pl.List:
            text = pl.element().str
            is_invalid = (text.len_chars() > MAX_ID_LENGTH) | text.contains(JSON_TEXT_PATTERN)
            invalid_mask = cells.list.eval(is_invalid).list.any()
            return pl.select(pl.when(cells.list.len() > 0).then(cells)).to_series(), invalid_mask
        if cells.dtype.is_float():
            max_exact_integer = 2**24 if cells.dtype == pl.Float32 else FLOAT64_INTEGER_LIMIT
            invalid_mask = (cells != cells.floor()) | (cells.abs() >= max_exact_integer)
            return cells.cast(pl.Int64, strict=False).cast(pl.String), invalid_mask
        ids = cells.cast(pl.String)
        if cells.dtype == pl.Decimal:  # data warehouses export keys as decimals
            return ids.str.replace(r"\.0*$", ""), ids.str.contains(r"\.\d*[1-9]")
        if ids.str.starts_with('="').any():
            ids = pl.select(unwrap_text_formulas(pl.lit(ids))).to_series()
        if self._has_float_suffix is None and ids.null_count() < len(ids):
            # Pandas writes an integer column as floats if it has a missing value.
            non_null_ids = ids.drop_nulls()
            self._has_float_suffix = (
                non_null_ids.str.ends_with(".0").any()
                and non_null_ids.str.contains(r"^-?(0|[1-9]\d*)(\.0)?$").all()
            )
        if self._has_float_suffix:
            ids = ids.str.replace(r"^(-?\d+)\.0$", "${1}")
        lengths = ids.str.len_bytes()  # a cheap test that lets most columns skip the regex
        if not (lengths >= len("1.234E+15")).any():
            return ids, lengths > MAX_ID_LENGTH
        invalid_mask = ids.str.contains(f"{ROUNDED_ID_PATTERN}|{JSON_TEXT_PATTERN}")
        return ids, invalid_mask | (ids.str.len_chars() > MAX_ID_LENGTH) if (
            lengths > MAX_ID_LENGTH
        ).any() else invalid_mask


def unify_label_variants(labels: pl.Series, column_name: str, notes: list[str]) -> pl.Series:
    """Replace variants such as `ACME` and `Acme.` with the most frequent one, and append a note to `notes`."""
    normalized_label = pl.col("label").str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
    changes = (
        labels.alias("label")
        .value_counts()
        .sort("count", pl.col("label").str.len_bytes(), "label", descending=[True, False, True])
        .with_columns(canonical=pl.col("label").first().over(normalized_label))
        .filter(pl.col("label") != pl.col("canonical"))
    )
    if changes.is_empty():
        return labels
    label, _, canonical_label = changes.row(0)
    remainder_note = f"; {len(changes) - 1:,} more variants were merged" if len(changes) > 1 else ""
    notes.append(f"In {column_name}, {label!r} was merged into {canonical_label!r}{remainder_note}.")
    return labels.replace(changes["label"], changes["canonical"])
