"""Quantile binning of numeric columns: a price becomes an attribute value such as "10 to 25" (a band)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

BIN_COUNT = 8
MAX_UNBINNED_VALUE_COUNT = 12


def compute_bin_edges(values: pl.Series | Sequence[float] | np.ndarray) -> list[float]:
    """Return rounded quantiles that split `values` into bins of similar size. An empty list means one bin per value."""
    numbers = pl.Series(values=values, dtype=pl.Float64, strict=False).drop_nulls().to_numpy()
    numbers = numbers[np.isfinite(numbers)]
    if len(np.unique(numbers)) <= MAX_UNBINNED_VALUE_COUNT:
        return []
    quantiles = np.arange(1, BIN_COUNT) / BIN_COUNT
    edges = np.quantile(numbers, quantiles, method="higher")
    # One value, often 0, dominates the column, so use the quantiles of the distinct values.
    if edges[0] == edges[-1]:
        edges = np.quantile(np.unique(numbers), quantiles, method="higher")
    edges = np.unique(edges)
    # Round each edge to the precision of the gap to its nearest edge, so that years stay distinct.
    gaps = np.diff(edges)
    nearest_gaps = np.minimum(np.append(gaps, np.inf), np.insert(gaps, 0, np.inf))
    decimal_places = -np.floor(np.log10(nearest_gaps))
    return sorted(
        {
            round(float(edge), int(place_count))
            for edge, place_count in zip(edges, decimal_places, strict=True)
        }
    )


def assign_bin_labels(values: pl.Series, edges: Sequence[float]) -> pl.Series:
    """Return the label of each value's bin. A bin includes its lower edge and excludes its upper edge. Nulls stay
    null.
    """
    numbers = values.cast(pl.Float64).fill_nan(None)
    if not len(edges):
        return numbers.cast(pl.String).str.strip_suffix(".0")
    formatted_edges = [np.format_float_positional(edge, trim="-") for edge in edges]
    interior_labels = [f"{low} to {high}" for low, high in pairwise(formatted_edges)]
    labels = pl.Series([f"under {formatted_edges[0]}", *interior_labels, f"{formatted_edges[-1]} and over"])
    value_labels = labels.gather(np.searchsorted(edges, numbers.to_numpy(), side="right"))
    return pl.select(pl.when(numbers.is_not_null()).then(value_labels)).to_series().alias(values.name)
