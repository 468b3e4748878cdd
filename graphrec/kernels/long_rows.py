"""Top-k of a sparse product whose right operand has a few very long rows, such as a crawler's history.

A long row costs the square of its length. But among columns with identical values in all long rows, those rows
alone can put only the first k in a result. The entries of the other columns are deferred, and are added only where
another row has produced that column.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array

from graphrec.errors import GraphRecError

LONG_ROW_PAIR_RATIO = (
    100  # a row is long if its squared length exceeds this multiple of the matrix's entry count
)
# A product that exceeds both limits is rejected. The first is the square of 100,000 items.
MAX_PAIR_COUNT = 10**10
MAX_PAIRS_PER_ENTRY = 20_000


class LongRowSplit(NamedTuple):
    long_row_indices: np.ndarray
    retained: csr_array
    deferred: csr_array  # (columns, long rows)


def check_pair_count(row_costs: np.ndarray, entry_count: int) -> None:
    """Raise an error if the sum of `row_costs` exceeds both MAX_PAIR_COUNT and MAX_PAIRS_PER_ENTRY * `entry_count`."""
    if row_costs.sum() > max(MAX_PAIR_COUNT, MAX_PAIRS_PER_ENTRY * entry_count):
        raise GraphRecError(
            f"Very long histories would make this model compare {row_costs.sum():,.0f} pairs of items.",
            hint="Remove those users with `graphrec forget USER`, set events.group=session, or try als.",
        )


def split_long_rows(
    right: csr_array, k: int, column_scale: np.ndarray, column_offset: np.ndarray
) -> LongRowSplit | None:
    """Defer the long-row entries of all but `k` columns in each group of equivalent columns.

    A column's denominator increases with `column_scale` and `column_offset`. Return None if no row is long or an
    entry is not positive.
    """
    long_row_indices = np.flatnonzero(
        np.diff(right.indptr) > max(np.sqrt(LONG_ROW_PAIR_RATIO * right.nnz), k)
    )
    if not len(long_row_indices) or right.data.min() <= 0:
        return None
    deferred = right[long_row_indices].T.tocsr()
    # Two denominators have the same order in every row only if their scales or their offsets are equal.
    group_keys = (
        deferred @ np.random.default_rng(0).random(len(long_row_indices)),
        column_offset * (column_scale.min() < column_scale.max()),
    )
    order = np.lexsort((column_offset, column_scale, *group_keys))
    is_deferred = np.zeros(len(order), bool)
    is_deferred[order[k:]] = np.all(
        [group_key[order[k:]] == group_key[order[:-k]] for group_key in group_keys], axis=0
    )
    deferred.data *= np.repeat(is_deferred, np.diff(deferred.indptr))
    deferred.eliminate_zeros()
    retained = right.copy()
    for row in long_row_indices:
        row_span = slice(retained.indptr[row], retained.indptr[row + 1])
        retained.data[row_span] *= ~is_deferred[retained.indices[row_span]]
    retained.eliminate_zeros()
    return LongRowSplit(long_row_indices, retained, deferred)


@njit(cache=True, nogil=True)
def add_deferred_entries(sparse_rows: tuple, weights: np.ndarray, deferred: tuple) -> None:
    """Add the `deferred` CSR terms to `sparse_rows`, which is (counts, columns, values).

    `weights` is the left operand as a dense (rows, long rows) array.
    """
    counts, columns, values = sparse_rows
    indptr, long_rows, data = deferred
    start = 0
    for row, count in enumerate(counts):
        for index in range(start, start + count):
            for entry in range(indptr[columns[index]], indptr[columns[index] + 1]):
                values[index] += weights[row, long_rows[entry]] * data[entry]
        start += count
