"""The candidates of `repeat-ranker` and their features. Training and lookups share this code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.events import Events
from graphrec.data.purchases import Purchases
from graphrec.models.ltr.repeats import history_features
from graphrec.models.ltr.repeats.history_features import Features

MAX_HISTORY_CANDIDATE_COUNT = 300
NEW_CANDIDATE_COUNT = 30
POPULAR_ITEM_COUNT = 100  # the items in most demand, which are considered even without a neighbor score
MAX_SEED_COUNT = 40  # the history items whose neighbor lists are summed
MIN_NEIGHBOR_SCORE = 0.05  # added to the normalized neighbor score in the prior of a new item
DEMAND_EXPONENT = 0.5


class RepeatCandidates(NamedTuple):
    """Candidates grouped by ascending `row`: first the history items, then the new ones, by descending prior."""

    row: np.ndarray
    item: np.ndarray
    is_repeat: np.ndarray
    prior_ranks: np.ndarray  # zero-based, among the row's history items or among its new items
    log_priors: np.ndarray
    feature_names: list[str]
    features: np.ndarray  # shape (features, candidates)


@dataclass(frozen=True, eq=False)
class CandidateBuilder:
    """The statistics of one training log, from which candidates are built for any history."""

    item_statistics: dict[str, np.ndarray]
    neighbors: csr_array
    repeat_fraction: float  # of the purchases or target events, those whose item was in the history
    has_times: bool
    target: Sequence[str] | None
    common_type: str | None  # the log's most frequent event type; None if it has only one
    gap_ms: int

    def build(self, events: Events, query_times: np.ndarray) -> RepeatCandidates:
        """Return the candidates of each row of `events`, which must all be positive."""
        purchases = Purchases.from_events(events, self.gap_ms)
        pair_features, row_features = self._compute_history_features(purchases, query_times)
        latest_positions = purchases.get_latest_positions()
        pair_rows, pair_items = events.row[latest_positions], events.item[latest_positions]
        pair_priors = pair_features["intensity"] + 0.01 * pair_features["long_frequency"] + 1e-9
        pair_order, pair_ranks = _rank_within_rows(pair_rows, pair_items, pair_priors, events.n_rows)
        seeds = pair_order[pair_ranks < MAX_SEED_COUNT]
        pair_priors = _normalize_rows(pair_rows, pair_priors)
        seed_weights = sparse.build_csr(
            np.sqrt(pair_priors[seeds], dtype=np.float32),
            pair_items[seeds],
            ragged.compute_indptr(pair_rows[seeds], events.n_rows),
            events.n_items,
        )
        is_kept = pair_ranks < MAX_HISTORY_CANDIDATE_COUNT
        kept_pairs = pair_order[is_kept]
        pair_neighbor_scores, new_rows, new_items, new_neighbor_scores, new_priors = self._select_new_items(
            seed_weights, pair_rows, pair_items
        )

        # `order` merges the history candidates and the new ones by row.
        row = np.concatenate((pair_rows[kept_pairs], new_rows))
        order = row.argsort(kind="stable")

        def merge(history_values: np.ndarray, new_values: np.ndarray) -> np.ndarray:
            return np.concatenate((history_values, new_values))[order]

        row, item = row[order], merge(pair_items[kept_pairs], new_items)
        is_repeat = order < len(kept_pairs)
        prior_ranks = merge(
            pair_ranks[is_kept], ragged.get_positions_in_row(ragged.compute_indptr(new_rows, events.n_rows))
        )
        log_priors = np.log(
            merge(
                self.repeat_fraction * pair_priors[kept_pairs],
                (1 - self.repeat_fraction) / 4 * _normalize_rows(new_rows, new_priors),
            )
        )
        candidate_features = {
            "log_prior": log_priors,
            "prior_rank": prior_ranks,
            "neighbor_score": merge(pair_neighbor_scores[kept_pairs], new_neighbor_scores),
        }
        pair_matrix = np.zeros((len(pair_features), len(row)), np.float32)
        pair_matrix[:, is_repeat] = np.array(list(pair_features.values()), np.float32).take(
            kept_pairs, axis=1
        )
        features = np.concatenate(
            (
                np.array(list(candidate_features.values()), np.float32),
                pair_matrix,
                np.array(list(row_features.values()), np.float32).take(row, axis=1),
                self._item_matrix.take(item, axis=0).T,
            )
        )
        names = [
            *candidate_features,
            *pair_features,
            *row_features,
            *(f"item.{name}" for name in self.item_statistics),
        ]
        return RepeatCandidates(row, item, is_repeat, prior_ranks, log_priors, names, features)

    def _compute_history_features(
        self, purchases: Purchases, query_times: np.ndarray
    ) -> tuple[Features, Features]:
        groups = [history_features.compute_basket_features(purchases)]
        if self.has_times:
            groups.append(history_features.compute_time_features(purchases, query_times))
        if self.common_type is not None:
            groups.append(
                history_features.compute_type_features(purchases, query_times, self.target, self.common_type)
            )
        pair_features, row_features = (
            {name: values for features in feature_groups for name, values in features.items()}
            for feature_groups in zip(*groups, strict=True)
        )
        return pair_features, row_features

    def _select_new_items(
        self, seed_weights: csr_array, pair_rows: np.ndarray, pair_items: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the neighbor score of each history pair, and then the row, item, neighbor score and prior of the
        top new items.
        """
        query_count, item_count = seed_weights.shape
        scores = sparse.multiply_matrices(seed_weights, self.neighbors)
        row, item = ragged.get_row_indices(scores.indptr), scores.indices
        neighbor_scores = np.sqrt(scores.data, dtype=np.float32)
        max_scores = np.zeros(query_count, np.float32)
        np.maximum.at(max_scores, row, neighbor_scores)
        neighbor_scores /= max_scores[row]
        lookup_entry = sparse.create_value_lookup(
            row * np.int64(item_count) + item, np.arange(1, len(row) + 1, dtype=np.int32), scores.shape
        )
        # Lay the entries out as a dense block, followed by the popular items that have no neighbor score.
        width = int(np.diff(scores.indptr).max())
        popular_keys = np.arange(query_count)[:, None] * item_count + self._popular_items
        pair_keys = pair_rows * np.int64(item_count) + pair_items
        items = np.zeros((query_count, width + len(self._popular_items)), np.int32)
        block_scores = np.full(items.shape, -MIN_NEIGHBOR_SCORE, np.float32)
        pair_entries = lookup_entry(pair_keys)
        pair_scores = np.append(np.float32(0), neighbor_scores)[pair_entries]
        neighbor_scores[pair_entries[pair_entries > 0] - 1] = -MIN_NEIGHBOR_SCORE
        columns = ragged.get_positions_in_row(scores.indptr)
        items[row, columns], block_scores[row, columns] = item, neighbor_scores
        is_in_history = np.append(pair_keys, -1)[pair_keys.searchsorted(popular_keys)] == popular_keys
        items[:, width:] = self._popular_items
        block_scores[:, width:] *= is_in_history | (lookup_entry(popular_keys) > 0)
        priors = (block_scores + np.float32(MIN_NEIGHBOR_SCORE)) * self._demand_factors[items]
        top_columns = select_top_k(priors, NEW_CANDIDATE_COUNT)
        new_rows, ranks = (np.take_along_axis(priors, top_columns, axis=1) > 0).nonzero()
        index = new_rows, top_columns[new_rows, ranks]
        return pair_scores, new_rows, items[index], block_scores[index], priors[index]

    @cached_property
    def _item_matrix(self) -> np.ndarray:
        return np.column_stack(list(self.item_statistics.values())).astype(np.float32, copy=False)

    @cached_property
    def _demand_factors(self) -> np.ndarray:
        return np.exp(DEMAND_EXPONENT * self.item_statistics["demand"], dtype=np.float32)

    @cached_property
    def _popular_items(self) -> np.ndarray:
        return select_top_k(self._demand_factors[None], POPULAR_ITEM_COUNT)[0]


def _rank_within_rows(
    row: np.ndarray, item: np.ndarray, scores: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the permutation that sorts by row and descending score, and the rank of each sorted entry in its row."""
    order = ragged.argsort_by_row_and_score(row, item, scores)
    return order, ragged.get_positions_in_row(ragged.compute_indptr(row, row_count))


def _normalize_rows(row: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values / np.bincount(row, values)[row]
