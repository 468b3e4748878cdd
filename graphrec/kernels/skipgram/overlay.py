"""Copy-on-write overlays of an embedding table, and their merge.

Each shard of a training round copies the rows that it touches, so shards never write to shared memory and the
result does not depend on thread scheduling. Where a function takes `None` for an overlay, the table is used in
place; numba removes the unused branch at compile time.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import float32, uint32, uint64

from graphrec.kernels import simd
from graphrec.kernels.caching import inline_kernel, kernel
from graphrec.kernels.simd import LANE_COUNT, broadcast, fma, load, prefetch, store, store_sums
from graphrec.kernels.skipgram import tiles
from graphrec.kernels.skipgram.tiles import prefetch_row

ASSIGNED, COPIED = 0, 1  # indices into `Overlay.counters`
MERGE_BLOCK = 512  # rows whose copies are listed together
PREFETCH_DISTANCE = 6  # copies


class Overlay(NamedTuple):
    """One shard's index of copied rows. The copies are in a separate table with `len(rows)` slots.

    If `counters[ASSIGNED]` exceeds `len(rows)`, the overlay has overflowed and its copies are invalid.
    """

    base: np.ndarray  # read-only until the merge
    slots: np.ndarray  # int32: 1 + the slot of each row of `base`, or 0
    rows: np.ndarray  # int32: the row of `base` in each slot
    counters: np.ndarray  # int64


@inline_kernel
def prefetch_slot(overlay: Overlay | None, row: int) -> None:
    if overlay is not None:
        prefetch(overlay.slots, row)


@inline_kernel
def locate_row(overlay: Overlay | None, table: np.ndarray, row: int) -> tuple[int, int]:
    """Return the offset of `row` in `table`, assigning a slot if needed, and the offset to prefetch for it.

    A new slot is valid after `copy_pending_rows`. Its prefetch offset addresses `base`, relative to `table`.
    """
    width = table.shape[1]
    if overlay is None:
        return row * width, row * width
    slot, assigned = overlay.slots[uint64(row)], overlay.counters[ASSIGNED]
    is_new, free_slot = slot == 0, min(assigned, len(overlay.rows) - 1)
    overlay.rows[uint64(free_slot)], overlay.counters[ASSIGNED] = row, assigned + is_new
    overlay.slots[uint64(row)] = slot = free_slot + 1 if is_new else slot
    offset = (slot - 1) * width
    base_offset = (np.int64(overlay.base.ctypes.data) - np.int64(table.ctypes.data)) >> 2
    return offset, base_offset + row * width if is_new else offset


@inline_kernel
def copy_pending_rows(overlay: Overlay | None, table: np.ndarray) -> None:
    if overlay is not None:
        width, end = table.shape[1], min(overlay.counters[ASSIGNED], len(overlay.rows))
        for slot in range(overlay.counters[COPIED], end):
            source = overlay.rows[uint64(slot)] * width
            for lane in range(0, width, LANE_COUNT):
                store(table, slot * width + lane, load(overlay.base, source + lane))
        overlay.counters[COPIED] = end


@inline_kernel
def get_merge_scale(square_sum: float32, sum_square: float32, trust_radius: float) -> float32:
    """Return the factor on a sum of n updates, from the sum of their squared norms and the sum's squared norm.

    It is 1 if the updates are orthogonal or their sum is within `trust_radius`, and tends to 1 / n for large
    equal updates, whose sum would overshoot.
    """
    sum_square += float32(1e-30)
    return float32(min(1, max(square_sum / sum_square, trust_radius / np.sqrt(sum_square))))


def merge_overlays(
    base: np.ndarray, copies: np.ndarray, slots: np.ndarray, start: int, stop: int, trust_radius: float
) -> None:
    """Apply all shards' updates to rows `start` to `stop` of `base`, and clear those rows' `slots`.

    `copies` is shards by capacity by width, and `slots` is shards by rows. There are at most 32 shards.
    """
    masks, ends = np.empty(MERGE_BLOCK, uint32), np.empty(MERGE_BLOCK, np.int64)
    offsets = np.zeros(MERGE_BLOCK * len(slots) + PREFETCH_DISTANCE, np.int64)
    total = np.empty(base.shape[1] + 4, float32)
    _merge_overlays(base, copies, slots, start, stop, masks, offsets, ends, total, float(trust_radius))


@kernel(simd, tiles)
def _merge_overlays(
    base: np.ndarray,
    copies: np.ndarray,
    slots: np.ndarray,
    start: int,
    stop: int,
    masks: np.ndarray,
    offsets: np.ndarray,
    ends: np.ndarray,
    total: np.ndarray,
    trust_radius: float,
) -> None:
    shard_count, capacity, width = copies.shape
    for first in range(start, stop, MERGE_BLOCK):
        row_count = min(MERGE_BLOCK, stop - first)
        for index in range(uint64(row_count)):
            masks[index] = 0
        for shard in range(shard_count):
            shard_slots, bit = slots[shard, first:], uint32(1 << shard)
            for index in range(uint64(row_count)):
                masks[index] |= bit if shard_slots[index] else uint32(0)
        count = 0
        for index in range(row_count):
            mask = np.int64(masks[index])
            while mask:
                shard = trailing_zeros(mask)
                offsets[uint64(count)] = (shard * capacity + slots[shard, first + index] - 1) * width
                slots[shard, first + index] = 0
                count, mask = count + 1, mask & (mask - 1)
            ends[index] = count
        end = 0
        for index in range(row_count):
            begin, end, target = end, ends[index], (first + index) * width
            for entry in range(begin, end):
                prefetch_row(copies, offsets[uint64(entry + PREFETCH_DISTANCE)], width)
            if end - begin == 1:
                for lane in range(0, width, LANE_COUNT):
                    store(base, target + lane, load(copies, offsets[uint64(begin)] + lane))
            elif end > begin:
                square_sum = sum_square = broadcast(0)
                for lane in range(0, width, LANE_COUNT):
                    old, summed = load(base, target + lane), broadcast(0)
                    for entry in range(begin, end):
                        update = fma(broadcast(-1), old, load(copies, offsets[uint64(entry)] + lane))
                        summed, square_sum = (
                            fma(broadcast(1), update, summed),
                            fma(update, update, square_sum),
                        )
                    sum_square = fma(summed, summed, sum_square)
                    store(total, lane, summed)
                store_sums(total, width, (square_sum, sum_square, square_sum, sum_square))
                scale = broadcast(get_merge_scale(total[width], total[width + 1], trust_radius))
                for lane in range(0, width, LANE_COUNT):
                    store(base, target + lane, fma(scale, load(total, lane), load(base, target + lane)))
