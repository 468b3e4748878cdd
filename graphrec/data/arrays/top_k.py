"""Top-k selection on dense and sparse arrays, in numpy. Each function states how it resolves ties."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

COLUMN_GROUP_SIZE = 16  # columns per group in `_select_top_k_unordered`

type Coordinates = tuple[np.ndarray, np.ndarray]  # (row indices, column indices)


def get_kth_largest(values: np.ndarray, k: int) -> np.ndarray:
    """Return the k-th largest value along the last axis. As a threshold, it keeps all ties for rank `k`."""
    return np.partition(values, -k).take(-k, axis=-1)


def get_sparse_kth_largest(scores: csr_array, k: int) -> np.ndarray:
    """Return each row's k-th largest entry, or 0 for a row with fewer than `k` entries."""
    rows = (scores.data[start:stop] for start, stop in pairwise(scores.indptr.tolist()))
    return np.array([get_kth_largest(row, k) if len(row) >= k else 0 for row in rows], scores.dtype)


def partition_top_k(values: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` largest values along the last axis, unordered. Ties break arbitrarily."""
    return values.argpartition(-k)[..., -k:]


def select_top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns of each row's `k` highest scores, in descending order.

    Ties between positive scores go to the lower column index.
    """
    top_columns = np.sort(_select_top_k_unordered(scores, min(k + 1, scores.shape[1])), axis=1)
    sort_order = np.argsort(-np.take_along_axis(scores, top_columns, axis=1), axis=1, kind="stable")
    columns = np.take_along_axis(top_columns, sort_order, axis=1)
    if columns.shape[1] > k:
        top_scores = np.take_along_axis(scores, columns, axis=1)
        for row in np.flatnonzero(
            (top_scores[:, -1] == top_scores[:, -2]) & (top_scores[:, -1] > 0)
        ).tolist():
            is_tied = top_scores[row] == top_scores[row, -1]
            columns[row, is_tied] = np.flatnonzero(scores[row] == top_scores[row, -1])[
                : np.count_nonzero(is_tied)
            ]
    return columns[:, :k]


def select_sparse_top_k(scores: csr_array, k: int) -> Coordinates:
    """Return the coordinates of each row's `k` largest entries, unordered. Ties break arbitrarily."""
    entry_indices = [
        start + partition_top_k(scores.data[start:stop], k) if stop - start > k else np.arange(start, stop)
        for start, stop in pairwise(scores.indptr.tolist())
    ]
    return np.arange(len(entry_indices)).repeat(list(map(len, entry_indices))), scores.indices[
        np.concatenate(entry_indices)
    ]


def _select_top_k_unordered(scores: np.ndarray, k: int) -> np.ndarray:
    """Return each row's top `k` columns. In a wide row, search only the `k` column groups with the largest maxima."""
    row_count, column_count = scores.shape
    group_count = column_count // COLUMN_GROUP_SIZE
    if group_count < 2 * k:
        return partition_top_k(scores, k)
    group_maxima = (
        scores[:, : COLUMN_GROUP_SIZE * group_count]
        .reshape(row_count, COLUMN_GROUP_SIZE, group_count)
        .max(axis=1)
    )
    grouped_columns = (
        _select_top_k_unordered(group_maxima, k)[:, None]
        + group_count * np.arange(COLUMN_GROUP_SIZE)[:, None]
    )
    remainder_columns = np.tile(np.arange(COLUMN_GROUP_SIZE * group_count, column_count), (row_count, 1))
    columns = np.hstack((grouped_columns.reshape(row_count, -1), remainder_columns))
    return np.take_along_axis(columns, _select_top_k_unordered(np.take_along_axis(scores, columns, 1), k), 1)
