"""Top-k selection: filter, sort by score and then by id as text, truncate, and pad from the fallback ranking."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.top_k import get_kth_largest
from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Scores

# Parallel arrays: row, item and score. Approximate retrieval may add `is_tail`, a mask of the entries that rank
# after the rest of their row regardless of score.
type ScoredEntries = tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False)
class RankedLists:
    """A ranked list of up to n items for each query."""

    items: np.ndarray  # shape (queries, n); -1 pads a row with too few eligible items
    scores: np.ndarray
    scored_counts: (
        np.ndarray
    )  # Per row, the number of items that the model scored. Fallback items follow them.


def select_top_entries(scores: Scores, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
    """Return eligible entries that include the top `n` of each row, with all ties for rank `n`.

    To avoid sorting whole rows, each row is split into groups. The n-th largest group maximum is a threshold that
    the top `n` entries reach and few others do.
    """
    if not isinstance(scores, csr_array):
        return _select_dense(scores, allowed, blocked, n)
    if blocked.n_rows == 1:
        return select_single_row(scores.indices, scores.data, get_eligible_mask(allowed, blocked.item), n)
    return _select_sparse(scores, allowed, blocked, n)


def get_eligible_mask(allowed: np.ndarray, blocked: np.ndarray) -> np.ndarray:
    """Return the mask of the items that are `allowed` and not among the `blocked` indices of one query."""
    eligible = allowed.copy()
    eligible[blocked] = False
    return eligible


def select_single_row(item: np.ndarray, score: np.ndarray, eligible: np.ndarray, n: int) -> ScoredEntries:
    """Return `select_top_entries` for a single row, which needs no groups. Overwrites `score`."""
    score[~eligible.take(item)] = ABSENT
    threshold = get_kth_largest(score, n) if len(score) > n else ABSENT
    kept_indices = (score >= threshold if threshold > ABSENT else score > ABSENT).nonzero()[0]
    return np.zeros(len(kept_indices), np.int32), item[kept_indices], score[kept_indices]


def _select_dense(scores: np.ndarray, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
    row_count, item_count = scores.shape
    if not allowed.all():
        scores += np.where(allowed, 0, ABSENT).astype(scores.dtype)
    scores[blocked.row, blocked.item] = ABSENT
    group_count = max(4 * n, 256)
    group_size = item_count // group_count
    threshold = np.full(row_count, np.finfo(scores.dtype).min)
    if group_size:
        maxima = scores[:, : group_size * group_count].reshape(row_count, group_size, group_count).max(axis=1)
        threshold = np.maximum(threshold, get_kth_largest(maxima, n))
    row, item = np.divmod(np.flatnonzero(scores >= threshold[:, None]), item_count)
    return row, item, scores[row, item]


def _select_sparse(scores: csr_array, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
    row_count, item_count = scores.shape
    indptr, item, score = scores.indptr, scores.indices, scores.data
    lengths = indptr[1:] - indptr[:-1]
    blocked_mask = np.zeros((row_count, item_count), bool)
    blocked_mask[blocked.row, blocked.item] = True
    flat_indices = np.repeat(np.arange(row_count) * item_count, lengths)
    flat_indices += item
    score[blocked_mask.ravel().take(flat_indices)] = ABSENT
    if not allowed.all():
        score[~allowed.take(item)] = ABSENT
    group_count = 3 * n
    threshold = np.full(row_count, np.finfo(score.dtype).min)
    long_rows = np.flatnonzero(lengths > group_count)
    if len(long_rows):
        # Each row gets one extra span, never read, which covers any short rows that follow it.
        starts = (
            indptr[long_rows, None]
            + lengths[long_rows, None].astype(np.int64) * np.arange(group_count + 1) // group_count
        )
        maxima = np.maximum.reduceat(score[: starts[-1, -1]], starts.ravel()[:-1])
        maxima = np.append(maxima, maxima[:1]).reshape(len(long_rows), -1)[:, :group_count]
        threshold[long_rows] = np.maximum(threshold[long_rows], get_kth_largest(maxima, n))
    kept_indices = np.flatnonzero(score >= np.repeat(threshold, lengths))
    return flat_indices[kept_indices] // item_count, item[kept_indices], score[kept_indices]


def take_top(entries: ScoredEntries, row_count: int, n: int) -> RankedLists:
    """Keep the top `n` entries of each row. Ties break by item index, which must follow the order of the ids."""
    row, item, score, *is_tail = entries
    order = ragged.argsort_by_row_and_score(2 * row + is_tail[0] if is_tail else row, item, score)
    if row_count == 1 and len(order) >= n:
        return RankedLists(
            item[order[None, :n]].astype(np.int32), score[order[None, :n]].astype(float), np.array([n])
        )
    indptr = ragged.compute_indptr(row, row_count)
    position = np.arange(len(order)) - indptr[row[order]]
    order, position = order[position < n], position[position < n]
    items, scores = np.full((row_count, n), -1, np.int32), np.zeros((row_count, n))
    items[row[order], position] = item[order]
    scores[row[order], position] = score[order]
    return RankedLists(items, scores, np.minimum(indptr[1:] - indptr[:-1], n))


def fill_from_fallback(
    ranked_lists: RankedLists, ranking: np.ndarray, allowed: np.ndarray, blocked: Events
) -> None:
    """Pad short lists in place with the first eligible items of `ranking`, at a score of 0."""
    n = ranked_lists.items.shape[1]
    ranking = _get_allowed_prefix(ranking, allowed, 2 * n + np.diff(blocked.indptr).max(initial=0))
    excluded_mask = np.zeros(len(allowed), bool)
    for row in np.flatnonzero(ranked_lists.scored_counts < n).tolist():
        scored_count = ranked_lists.scored_counts[row]
        excluded_items = np.append(
            ranked_lists.items[row, :scored_count],
            blocked.item[blocked.indptr[row] : blocked.indptr[row + 1]],
        )
        excluded_mask[excluded_items] = True
        top_ranked = ranking[: n + len(excluded_items)]
        fallback_items = top_ranked[~excluded_mask[top_ranked]][: n - scored_count]
        excluded_mask[excluded_items] = False
        ranked_lists.items[row, scored_count : scored_count + len(fallback_items)] = fallback_items


def _get_allowed_prefix(ranking: np.ndarray, allowed: np.ndarray, min_count: int) -> np.ndarray:
    """Return a prefix of the allowed items of `ranking`, with at least `min_count` items if there are that many."""
    prefix_length = 2 * min_count
    while len(
        allowed_items := ranking[:prefix_length][allowed[ranking[:prefix_length]]]
    ) < min_count and prefix_length < len(ranking):
        prefix_length *= 8
    return allowed_items
