"""An ensemble's cold items: those with no training events, whether they were added before or after training.

As a result, a cold item is scored by a conditional logit model over its content similarity to the history and to the
blend's top candidates. As a history item, it is replaced by its proxy: the most similar item that has events.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import NewItems
from graphrec.models.base import Queries
from graphrec.models.baselines.content import Content
from graphrec.models.ensemble.normalized_scores import NormalizedScores, select_candidates

FEATURE_COUNT = 6
# The feature weights, then the log of the catalog's mean exp(logit). They apply if there was no fold to learn from.
DEFAULT_PARAMETERS = (4.0, 7.0, 6.0, 0.0, 0.0, 0.0, 2.0)
MAX_HISTORY_LENGTH = 30
RECENCY_DECAY = 0.6  # per later history item
SEED_CANDIDATE_COUNT = 20  # the blend's top candidates that cold items are compared with
SOFTMAX_CANDIDATE_COUNT = 100  # the top items whose scores normalize a softmax
# The typical probability that a target is among the top candidates, which a softmax over them omits.
CANDIDATE_RECALL = 0.4
# Each cold item has the prior of an average item, but together they have at most this probability.
MAX_COLD_PROBABILITY = 0.15
MAX_PROXY_BATCH_SIZE = 64
# A lookup scores every cold item. A larger backlog of items without events is left to the sources.
MAX_TRAINED_COLD_ITEM_COUNT = 20_000

type SubsetScorer = Callable[[csr_array], np.ndarray]


def find_cold_items(data: Dataset) -> np.ndarray:
    """Return the items with no events, or none if they are the majority or exceed MAX_TRAINED_COLD_ITEM_COUNT."""
    items = np.flatnonzero(np.bincount(data.events.item, minlength=len(data.items)) == 0).astype(np.int32)
    return items if len(items) <= min(len(data.items) / 2, MAX_TRAINED_COLD_ITEM_COUNT) else items[:0]


def build_seed_weights(events: Events, candidates: np.ndarray, probabilities: np.ndarray) -> csr_array:
    """Return three blocks of weights over items, each with a row per query: the mean of the history, its
    recency-weighted mean, and the `probabilities` of the top `candidates`. Both have shape (queries, candidates).
    """
    events = events.distinct.take_latest(MAX_HISTORY_LENGTH)
    history_weights = [
        weights / np.bincount(events.row, weights)[events.row]
        for weights in (events.weight, events.weight * RECENCY_DECAY**events.recency_rank)
    ]
    candidates, probabilities = candidates[:, :SEED_CANDIDATE_COUNT], probabilities[:, :SEED_CANDIDATE_COUNT]
    candidate_weights = probabilities / np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-30)
    candidate_offsets = 2 * len(events) + candidates.shape[1] * np.arange(len(candidates) + 1)
    return sparse.build_csr(
        np.concatenate((*history_weights, candidate_weights.ravel()), dtype=np.float32),
        np.concatenate((events.item, events.item, candidates.ravel())),
        np.concatenate((events.indptr[:-1], events.indptr[:-1] + len(events), candidate_offsets)),
        events.n_items,
    )


def compute_features(score_subset: SubsetScorer, seed_weights: csr_array) -> np.ndarray:
    """Return shape (FEATURE_COUNT, queries, items of the subset): three similarities, then their square roots."""
    similarities = np.maximum(score_subset(seed_weights), 0, dtype=np.float32)
    similarities = similarities.reshape(3, seed_weights.shape[0] // 3, -1)
    return np.concatenate((similarities, np.sqrt(similarities)))


@dataclass(frozen=True, eq=False)
class ColdStartScorer:
    content: Content  # covers all `item_count` items
    cold_items: np.ndarray
    parameters: Sequence[float]  # as DEFAULT_PARAMETERS
    item_count: int
    trained_item_count: int  # the items that the ensemble's members know
    _proxy_cache: dict[int, int] = field(default_factory=dict, init=False)

    @cached_property
    def cold_mask(self) -> np.ndarray:
        return np.bincount(self.cold_items, minlength=self.item_count) > 0

    def with_new_items(self, new_items: NewItems) -> "ColdStartScorer":
        added_items = np.arange(self.item_count, len(new_items.items), dtype=np.int32)
        return replace(
            self,
            content=self.content.with_new_items(new_items),
            cold_items=np.concatenate((self.cold_items, added_items)),
            item_count=len(new_items.items),
        )

    def score_cold_items(
        self,
        events: Events,
        source_scores: NormalizedScores,
        blend_scores: np.ndarray,
        total_scores: np.ndarray,
        logit_scales: np.ndarray,
    ) -> np.ndarray:
        """Return scores of shape (queries, cold items) on the scale of `total_scores`, with 0 for no evidence.

        `blend_scores` times `logit_scales` are logits, and `total_scores` are the blend's after reranking. A cold
        item gets the blend score of its probability, and the candidates' mean residual if it ranks among them.
        """
        columns = select_candidates(blend_scores, source_scores.events, SOFTMAX_CANDIDATE_COUNT)
        blend_logits, total_logits = (
            np.take_along_axis(scores, columns, axis=1) * logit_scales
            for scores in (blend_scores, total_scores)
        )
        blend_normalizers, total_normalizers = (
            np.logaddexp.reduce(logits, axis=1, keepdims=True) for logits in (blend_logits, total_logits)
        )
        probabilities = np.exp(blend_logits - blend_normalizers) * (blend_logits > 0)
        logits = blend_normalizers + self._compute_log_odds(
            events, source_scores.get_item_indices(columns), probabilities
        )
        logits += (logits >= blend_logits.min(axis=1, keepdims=True)) * (
            total_normalizers - blend_normalizers
        )
        return (np.logaddexp(logits, 0) / logit_scales).astype(np.float32)  # softplus keeps scores positive

    def _compute_log_odds(
        self, events: Events, candidates: np.ndarray, probabilities: np.ndarray
    ) -> np.ndarray:
        """Return log(P(cold item) / P(any of `candidates`)), shape (queries, cold items).

        It is -inf for an item with no similarity to the history or to the candidates.
        """
        features = compute_features(self._score_subset, build_seed_weights(events, candidates, probabilities))
        *weights, log_mean = self.parameters
        logits = np.tensordot(np.array(weights, np.float32), features, 1) - np.float32(log_mean)
        warm_count = max(self.item_count - len(self.cold_items), 1)
        odds = np.exp(logits, dtype=float)
        total_odds = odds.sum(axis=1, keepdims=True)
        odds /= CANDIDATE_RECALL * np.maximum(warm_count + total_odds, total_odds / MAX_COLD_PROBABILITY)
        return np.where(features.any(axis=0), np.log(odds), -np.inf)

    def replace_cold_items(self, queries: Queries) -> Queries:
        """Return `queries` over the trained items. A cold item is replaced by its proxy, or else dropped."""
        events, friend_queries = queries.events, queries.friend_queries
        if (is_cold := self.cold_mask[events.item]).any():
            items = self.map_to_proxies(events.item)
            # A negative signal on a cold item does not apply to its proxy.
            is_kept = ~is_cold | (items >= 0) & ~events.passed
            events = replace(events, item=items).filter_by_mask(is_kept)
        if events.n_items != self.trained_item_count:
            events = replace(events, n_items=self.trained_item_count)
        if friend_queries is not None:
            friend_queries = self.replace_cold_items(friend_queries)
        is_unchanged = events is queries.events and friend_queries is queries.friend_queries
        return queries if is_unchanged else replace(queries, events=events, friend_queries=friend_queries)

    def map_to_proxies(self, items: np.ndarray) -> np.ndarray:
        """Replace each cold item by its proxy, or by -1 if no item with events is similar to it."""
        cold_items = items[self.cold_mask[items]].tolist()
        missing_items = np.array(sorted(set(cold_items).difference(self._proxy_cache)), np.int32)
        for start in range(0, len(missing_items), MAX_PROXY_BATCH_SIZE):
            batch = missing_items[start : start + MAX_PROXY_BATCH_SIZE]
            similarities = np.where(self.cold_mask, 0, self.content.score_similar_items(batch))
            proxies = np.where(similarities.max(axis=1) > 0, similarities.argmax(axis=1), -1)
            self._proxy_cache.update(zip(batch.tolist(), proxies.tolist(), strict=True))
        mapped_items = items.copy()
        mapped_items[self.cold_mask[items]] = [self._proxy_cache[item] for item in cold_items]
        return mapped_items

    @cached_property
    def _score_subset(self) -> SubsetScorer:
        return self.content.create_subset_scorer(self.cold_items)
