"""Merge the columns whose names differ only in case, such as `details.Brand` and `details.brand`."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from graphrec.readers.batches import RowSource, convert_to_lists

MAX_CONFLICT_FRACTION = 0.05  # of a variant's values; with more, the two columns mean different things


def merge_case_variants(source: RowSource, preferred_names: Collection[str]) -> RowSource:
    """Merge each variant into its spelling in `preferred_names`, or else into the commonest one."""
    key_counts = Counter(name.casefold() for name in source.columns)
    names = [name for name in source.columns if key_counts[name.casefold()] > 1]
    if not names:
        return source
    value_counts: Counter[str] = Counter()
    for rows in source.iter_batches():
        value_counts.update({name: rows[name].count() for name in names})
    names.sort(key=lambda name: (name not in preferred_names, -value_counts[name]))
    spellings = {name.casefold(): name for name in reversed(names)}
    targets = {name: target for name in names if (target := spellings[name.casefold()]) != name}

    conflict_counts: Counter[str] = Counter()
    for rows in source.iter_batches():
        for name, target in targets.items():
            variant_cells, target_cells = _align_types(rows[name], rows[target])
            conflict_counts[name] += int((variant_cells != target_cells).sum())
    targets = {
        name: target
        for name, target in targets.items()
        if name not in preferred_names and conflict_counts[name] <= MAX_CONFLICT_FRACTION * value_counts[name]
    }
    merged = source.map_batches(
        partial(_merge_columns, targets=targets), [name for name in source.columns if name not in targets]
    )
    notes = [f"Column {name!r} was merged into {target!r}." for name, target in targets.items()]
    return replace(merged, notes=[*source.notes, *notes])


def _merge_columns(rows: pl.DataFrame, targets: Mapping[str, str]) -> pl.DataFrame:
    for name, target in targets.items():
        variant_cells, target_cells = _align_types(rows[name], rows[target])
        rows = rows.with_columns(target_cells.fill_null(variant_cells)).drop(name)
    return rows


def _align_types(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    if first.dtype == second.dtype:
        return first, second
    if first.dtype == pl.List or second.dtype == pl.List:
        return convert_to_lists(first), convert_to_lists(second)
    return first.cast(pl.String), second.cast(pl.String)
