"""SplitMix64 random numbers from an explicit state, and alias tables for weighted sampling in constant time."""

from itertools import pairwise

import numpy as np
from numba import njit

from graphrec.kernels.caching import inline_kernel
from graphrec.parallel import run_chunks

ALIAS_CHUNK_SLOTS = 1 << 18  # per task of `build_alias_table`; a row is never split
SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_HALF_BIT_COUNT = np.uint64(32)
_LOW_HALF_MASK = np.uint64(0xFFFFFFFF)


@inline_kernel
def splitmix64(state: np.uint64) -> np.uint64:
    """Return 64 random bits for `state`, which the caller advances by SPLITMIX_INCREMENT."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline_kernel
def random_below(bits: np.uint64, count: int) -> np.int64:
    """Map the high 32 of `bits` to an integer in [0, count)."""
    return np.int64(((bits >> _HALF_BIT_COUNT) * np.uint64(count)) >> _HALF_BIT_COUNT)


@inline_kernel
def random_fraction(bits: np.uint64) -> np.float64:
    """Map the low 32 of `bits` to a float in [0, 1)."""
    return np.int64(bits & _LOW_HALF_MASK) * 2.0**-32


@inline_kernel
def sample_alias(alias_table: np.ndarray, start: int, count: int, bits: np.uint64) -> np.int32:
    """Sample a value from the `count` slots of `alias_table` that begin at `start`."""
    slot = np.uint64(start + random_below(bits, count))
    return alias_table[slot, np.uint64(random_fraction(bits) * 2.0**31 >= alias_table[slot, 2])]


def build_alias_table(
    indptr: np.ndarray, values: np.ndarray, weights: np.ndarray, threads: int = 1
) -> np.ndarray:
    """Return an int32 (len(values), 3) alias table for each row of `indptr`.

    Its columns are the value, its alias, and the probability of the value times 2**31.
    """
    alias_table = np.empty((len(values), 3), np.int32)

    def build_rows(row_range: tuple[int, int]) -> None:
        row_indptr = indptr[row_range[0] : row_range[1] + 1]
        slots = slice(row_indptr[0], row_indptr[-1])
        alias_table[slots, 0] = alias_table[slots, 1] = values[slots]
        alias_table[slots, 2] = 0
        relative_indptr = (row_indptr - row_indptr[0]).astype(np.int64)
        _assign_aliases(relative_indptr, weights[slots].astype(np.float64), alias_table[slots])

    starts = np.unique(indptr.searchsorted(np.arange(ALIAS_CHUNK_SLOTS, len(values), ALIAS_CHUNK_SLOTS)))
    row_ranges = list(pairwise([0, *starts.tolist(), len(indptr) - 1]))
    list(run_chunks(build_rows, row_ranges, min(threads, len(row_ranges))))
    return alias_table


@njit(cache=True, nogil=True, error_model="numpy")
def _assign_aliases(indptr: np.ndarray, weights: np.ndarray, alias_table: np.ndarray) -> None:
    """Fill each below-mean slot from an above-mean slot (Vose's method, with two cursors instead of two stacks)."""
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        mean_weight = 0.0
        for slot in range(start, stop):
            mean_weight += weights[slot] / (stop - start)
        large_slot = start
        for cursor in range(start, stop):
            small_slot = cursor
            while small_slot <= cursor and weights[small_slot] < mean_weight:
                while large_slot < stop and weights[large_slot] < mean_weight:
                    large_slot += 1
                if large_slot == stop:
                    break
                alias_table[small_slot, 1] = alias_table[large_slot, 0]
                alias_table[small_slot, 2] = min(int(weights[small_slot] / mean_weight * 2.0**31), 2**31 - 1)
                weights[large_slot] -= mean_weight - weights[small_slot]
                small_slot = large_slot
