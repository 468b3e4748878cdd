"""Swing scores by incremental posting lists, with no set intersections.

For one target item, visit its users in order, and keep for every other item a posting list of the earlier users who
have it. One pass over the posting lists of the next user's items counts that user's overlap with each earlier user,
which gives the pair weights. A second pass adds those weights to the item scores. Memory is linear in the log.
"""

import numpy as np
from numba import njit

ONE, TWO, THREE, FOUR = np.arange(1, 5, dtype=np.uint64)  # an unsigned index needs no sign check
# A user's history is binary-searched, not scanned, if it is this many times longer than those of the item's other
# users together.
DOMINANT_USER_RATIO = 32


@njit(cache=True, nogil=True)
def compute_item_costs(user_indptr: np.ndarray, sampled_user_csr: tuple) -> tuple:
    """Return, per item, an upper bound on the history entries that its scores read, and its dominant user or -1."""
    item_indptr, item_users = sampled_user_csr
    history_lengths = (user_indptr[1:] - user_indptr[:-1]).astype(np.int64)
    item_costs, dominant_users = np.zeros(len(item_indptr) - 1, np.int64), np.full(len(item_indptr) - 1, -1)
    for item in range(len(item_costs)):
        cost, max_length, dominant_user = 0, 0, np.int64(-1)
        for user in item_users[item_indptr[item] : item_indptr[item + 1]]:
            cost += history_lengths[user]
            if history_lengths[user] > max_length:
                max_length, dominant_user = history_lengths[user], np.int64(user)
        if max_length > DOMINANT_USER_RATIO * (cost - max_length):
            cost, dominant_users[item] = 2 * (cost - max_length), dominant_user
        item_costs[item] = cost
    return item_costs, dominant_users


@njit(cache=True, nogil=True)
def count_shared_items(
    user_item_csr: tuple, item_user_csr: tuple, row_range: tuple, shared_item_counts: np.ndarray
) -> None:
    """Set `shared_item_counts[u, v]` to the number of items of both users, for u in `row_range` and v < u."""
    user_indptr, user_items = user_item_csr
    item_indptr, item_users = item_user_csr
    for user in range(row_range[0], row_range[1]):
        row = shared_item_counts[user]
        for item in user_items[user_indptr[user] : user_indptr[user + 1]]:
            index = item_indptr[item]
            while item_users[index] != user:
                row[item_users[index]] += 1
                index += ONE


@njit(cache=True, nogil=True)
def _find_shared_items(
    user_item_csr: tuple, users: np.ndarray, dominant_user: int, seen: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Return the items of `dominant_user` that another of `users` has. `seen` is all zeros before and after."""
    user_indptr, user_items = user_item_csr
    dominant_history, shared_count = (
        user_items[user_indptr[dominant_user] : user_indptr[dominant_user + 1]],
        0,
    )
    for user in users:
        if user != dominant_user:
            for item in user_items[user_indptr[user] : user_indptr[user + 1]]:
                if (
                    not seen[item]
                    and dominant_history[
                        min(np.searchsorted(dominant_history, item), len(dominant_history) - 1)
                    ]
                    == item
                ):
                    seen[item], out[shared_count] = 1, item
                    shared_count += 1
    for item in out[:shared_count]:
        seen[item] = 0
    return out[:shared_count]


@njit(cache=True, nogil=True, inline="always")
def _find_candidates(
    user_item_csr: tuple,
    users: np.ndarray,
    dominant_user: int,
    dominant_user_items: np.ndarray,
    target: int,
    user_counts: np.ndarray,
    candidates: np.ndarray,
) -> np.uint64:
    """Count each item's `users` in `user_counts`. List the items with two or more in `candidates`; return how many."""
    user_indptr, user_items = user_item_csr
    candidate_count = np.uint64(0)
    user_counts[target] = 2  # an increment then never yields 2, so the target is not a candidate
    for user in users:
        for item in (
            dominant_user_items
            if user == dominant_user
            else user_items[user_indptr[user] : user_indptr[user + 1]]
        ):
            count = user_counts[item] + ONE
            user_counts[item], candidates[candidate_count] = count, item
            candidate_count += np.uint64(count == TWO)
    user_counts[target] = 0
    return candidate_count


# These two functions read four entries per iteration, and at least four, so a short list has no branch to
# mispredict.
@njit(cache=True, nogil=True)
def _increment_counts(posting_lists: np.ndarray, start: int, end: int, counts: np.ndarray) -> None:
    index = np.uint64(start)
    while True:
        counts[posting_lists[index]] += 1
        counts[posting_lists[index + ONE]] += 1
        counts[posting_lists[index + TWO]] += 1
        counts[posting_lists[index + THREE]] += 1
        index += FOUR
        if index >= end:
            return


@njit(cache=True, nogil=True)
def _sum_values(posting_lists: np.ndarray, start: int, end: int, values: np.ndarray) -> float:
    index, total = np.uint64(start), 0.0
    while True:
        partial_sum = values[posting_lists[index]] + values[posting_lists[index + ONE]]
        total += partial_sum + (values[posting_lists[index + TWO]] + values[posting_lists[index + THREE]])
        index += FOUR
        if index >= end:
            return total


@njit(cache=True, nogil=True, error_model="numpy")
def compute_swing_rows(
    user_item_csr: tuple,
    sampled_user_csr: tuple,
    dominant_users: np.ndarray,
    user_weights: np.ndarray,
    alpha: float,
    shared_item_counts: np.ndarray,
    row_range: tuple,
    pair_partition: tuple,
    posting_lists: np.ndarray,
    capacity: int,
) -> tuple:
    """Return all scores of the items in `row_range` as (indptr, columns, values), with fewer than `capacity`
    entries.

    `sampled_user_csr` holds each item's users in ascending order. `shared_item_counts` is from
    `count_shared_items`, or empty. `posting_lists` is scratch space: its dtype can index one item's users, and its
    length is 2.5 times that of their histories. A `pair_partition` of (k, n) counts only the pairs whose later user
    has position k modulo n.
    """
    user_indptr, user_items = user_item_csr
    item_indptr, item_users = sampled_user_csr
    item_count = len(item_indptr) - 1
    indptr = np.zeros(row_range[1] - row_range[0] + 1, np.int64)
    columns, values = np.empty(capacity, np.uint32), np.empty(capacity)
    user_counts = np.zeros(item_count, np.uint32)
    # of each candidate's posting list
    starts, ends = np.empty(item_count, np.uint32), np.empty(item_count, np.uint32)
    active_slots, item_buffer = np.empty(item_count + 1, np.uint32), np.empty(item_count, np.uint32)
    for target in range(row_range[0], row_range[1]):
        users = item_users[item_indptr[target] : item_indptr[target + 1]]
        output_start = indptr[target - row_range[0]]
        candidates, scores = columns[output_start:], values[output_start:]
        dominant_user = dominant_users[target]
        dominant_user_items = (
            _find_shared_items(user_item_csr, users, dominant_user, user_counts, item_buffer)
            if dominant_user >= 0
            else item_buffer[:0]
        )
        candidate_count = _find_candidates(
            user_item_csr, users, dominant_user, dominant_user_items, target, user_counts, candidates
        )
        posting_count = np.uint64(0)
        for slot in range(candidate_count):
            item = candidates[slot]
            starts[slot], ends[slot], scores[slot] = posting_count, posting_count, 0
            posting_count += user_counts[item] + THREE
            user_counts[item] = slot + TWO  # from here on, this holds the item's slot + 2
        posting_lists[:posting_count] = len(users)  # padding: a sentinel user with zero weight

        sample_weights = user_weights[users]
        pair_weights = np.zeros(len(users) + 1)
        overlap = np.zeros(len(users) + 1, np.int32)
        for user_position, user in enumerate(users):
            weight = sample_weights[user_position]
            active_count = np.uint64(0)  # this user's items that are candidates
            for item in (
                dominant_user_items
                if user == dominant_user
                else user_items[user_indptr[user] : user_indptr[user + 1]]
            ):
                encoded_slot = np.uint64(user_counts[item])
                is_active = np.uint64(encoded_slot > ONE)
                active_slots[active_count], user_counts[item] = encoded_slot - TWO, encoded_slot * is_active
                active_count += is_active
            if pair_partition[1] > 1 and user_position % pair_partition[1] != pair_partition[0]:
                for slot in active_slots[:active_count]:
                    posting_lists[ends[slot]] = user_position
                    ends[slot] += 1
                continue
            if len(shared_item_counts):
                user_overlaps = shared_item_counts[user]
                for earlier_position in range(user_position):
                    overlap[earlier_position] = user_overlaps[users[earlier_position]]
            else:
                overlap[:user_position] = 1
                for k in range(active_count):
                    _increment_counts(posting_lists, starts[active_slots[k]], ends[active_slots[k]], overlap)
            for earlier_position in range(user_position):
                pair_weights[earlier_position] = sample_weights[earlier_position] / (
                    alpha + overlap[earlier_position]
                )
            for k in range(active_count):
                slot = active_slots[k]
                end = ends[slot]
                scores[slot] += weight * _sum_values(posting_lists, starts[slot], end, pair_weights)
                posting_lists[end], ends[slot] = user_position, end + ONE
        for slot in range(candidate_count):
            user_counts[candidates[slot]] = 0
        indptr[target - row_range[0] + 1] = output_start + np.int64(candidate_count)
    return indptr, columns[: indptr[-1]], values[: indptr[-1]]
