"""Single-row operations on a parameter table trained by row-wise Adagrad.

A work vector, such as a query or a gradient, is a flat array padded to whole cache lines, like a table row.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from graphrec.kernels.caching import inline_kernel
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, store, store_sums

DIVERGED_NORM = 1e3  # A row with this norm has diverged. It is not clipped, which would hide the divergence.


class AdagradTable(NamedTuple):
    vectors: np.ndarray  # (rows, width), from `sgns.allocate_table`
    bias: np.ndarray
    squared_gradient_sums: np.ndarray  # (rows,), initialized to 1
    max_norm: float  # 0 disables norm clipping


class WeightedRows(NamedTuple):
    """A CSR matrix: owner o has the table rows `indices[indptr[o]:indptr[o + 1]]`, with those `weights`."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray


@inline_kernel
def sum_lanes(register: object, sums: np.ndarray) -> float32:
    store_sums(sums, 0, (register, register, register, register))
    return sums[0]


@inline_kernel
def add_scaled_row(out: np.ndarray, start: int, table: AdagradTable, row: int, scale: float32) -> None:
    """Add `scale` times a row of `table` to `out`, starting at offset `start`."""
    width = table.vectors.shape[1]
    for lane in range(0, width, LANE_COUNT):
        updated = fma(broadcast(scale), load(table.vectors, row * width + lane), load(out, start + lane))
        store(out, start + lane, updated)


@inline_kernel
def sum_weighted_rows(
    out: np.ndarray, start: int, table: AdagradTable, weighted_rows: WeightedRows, owner: int
) -> None:
    """Write the weighted sum of the rows of `owner` to `out`, starting at offset `start`."""
    width = table.vectors.shape[1]
    for lane in range(0, width, LANE_COUNT):
        weighted_sum = broadcast(0)
        for k in range(uint64(weighted_rows.indptr[owner]), uint64(weighted_rows.indptr[owner + 1])):
            weighted_sum = fma(
                broadcast(weighted_rows.weights[k]),
                load(table.vectors, weighted_rows.indices[k] * width + lane),
                weighted_sum,
            )
        store(out, start + lane, weighted_sum)


@inline_kernel
def compute_squared_norm(vector: np.ndarray, start: int, width: int, sums: np.ndarray) -> float32:
    squares = broadcast(0)
    for lane in range(start, start + width, LANE_COUNT):
        squares = fma(load(vector, lane), load(vector, lane), squares)
    return sum_lanes(squares, sums)


@inline_kernel
def apply_adagrad_update(
    table: AdagradTable,
    row: int,
    direction: np.ndarray,
    start: int,
    squared_norm: float32,
    step: float32,
    bias_step: float32,
    learning_rate: float32,
    weight_decay: float32,
    sums: np.ndarray,
) -> None:
    """Take an Adagrad step on `row` along `step * direction[start:]`. `squared_norm` is that of the direction."""
    row_index, width = uint64(row), table.vectors.shape[1]
    table.squared_gradient_sums[row_index] = squared_gradient_sum = (
        table.squared_gradient_sums[row_index] + step * step * squared_norm + bias_step * bias_step
    )
    learning_rate /= np.sqrt(squared_gradient_sum)
    # the bound stops a large event weight from flipping the row's sign
    retention = max(float32(1) - learning_rate * weight_decay, float32(0.5))
    table.bias[row_index] = retention * table.bias[row_index] + learning_rate * bias_step
    for lane in range(0, width, LANE_COUNT):
        decayed = fma(broadcast(retention), load(table.vectors, row * width + lane), broadcast(0))
        store(
            table.vectors,
            row * width + lane,
            fma(broadcast(learning_rate * step), load(direction, start + lane), decayed),
        )
    if table.max_norm:
        norm = np.sqrt(compute_squared_norm(table.vectors, row * width, width, sums))
        if table.max_norm < norm < DIVERGED_NORM:
            add_scaled_row(
                table.vectors, row * width, table, row, float32(table.max_norm) / norm - float32(1)
            )
