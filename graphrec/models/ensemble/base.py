"""The base class of `blend` and `ranker`. A score passes through four stages.

1. The blend: a weighted sum of the sources' normalized scores.
2. The reranker, which only `ranker` has, adds a residual to the top candidates.
3. Cold items get a score from their content.
4. If the list may have repeats, the scores become probabilities, and are mixed with those of `repeat-ranker`.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self, cast, override

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import ragged, sparse
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.item_content import NewItems
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.baselines.content import Content, has_content
from graphrec.models.ensemble import attribution, cold_start, related_items, repeat_mixture
from graphrec.models.ensemble.batching import select_batch, split_into_batches
from graphrec.models.ensemble.candidate_pool import NO_ITEMS, CandidatePool, should_use_pool
from graphrec.models.ensemble.cold_start import ColdStartScorer
from graphrec.models.ensemble.column_scores import ColumnScores
from graphrec.models.ensemble.members import CONTENT_MEMBER, REPEAT_MEMBER, EnsembleSettings, get_member_name
from graphrec.models.ensemble.normalized_scores import NormalizedScores
from graphrec.models.fitted import CompositeModel, FittedModel

# Learned weights make blend scores logits. Weights with a smaller sum than this are scaled up to it.
MIN_TOTAL_WEIGHT = 4


class Ensemble[S: EnsembleSettings](CompositeModel[S]):
    sources: list[str]
    # Shape (2, sources). Row 0 is for histories without new events, row 1 for those with new events.
    weights: np.ndarray
    neighbors: csr_array  # unset if no member has neighbor lists
    # Both are unset if the items have no content. The parameters are as `cold_start.DEFAULT_PARAMETERS`.
    cold_items: np.ndarray
    cold_start_parameters: list[float]

    def fit_members(
        self,
        sources: list[str],
        weights: np.ndarray,
        data: Dataset,
        run: Run,
        extra_members: Iterable[str] = (),
        cold_start_parameters: Sequence[float] = cold_start.DEFAULT_PARAMETERS,
    ) -> None:
        """Fit the members of `sources`, `extra_members` and those that `data` calls for, and merge their neighbor
        lists.
        """
        self.sources, self.weights = sources, weights.astype(np.float32)
        for cached_name in ("_pool", "_cold_start", "serves_repeats"):
            vars(self).pop(cached_name, None)
        member_names = [*sources, *self.settings.related, *extra_members]
        if has_content(data):
            member_names.append(CONTENT_MEMBER)
            self.cold_items = cold_start.find_cold_items(data)
            self.cold_start_parameters = list(cold_start_parameters)
        if self.settings.learn_repeats and repeat_mixture.has_repeats(data, self.settings.events):
            member_names.append(REPEAT_MEMBER)
        self.members = self.settings.fit_members(member_names, data, run)
        member_weights = dict.fromkeys(self.members, 0.0)
        for source, weight in zip(sources, weights.sum(axis=0).tolist(), strict=True):
            member_weights[get_member_name(source)] += weight
        if (
            neighbor_matrix := related_items.merge_neighbors(
                self.members, self.settings.related or member_weights, run
            )
        ) is not None:
            self.neighbors = neighbor_matrix

    @cached_property
    @override
    def serves_repeats(self) -> bool:  # type: ignore[override]  # a cached_property is writable
        return self.settings.learn_repeats and REPEAT_MEMBER in self.members

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        if queries.only_repeats and self.serves_repeats:
            return self._repeat_member.score(queries)
        scores = np.empty((len(queries), queries.events.n_items), np.float32)
        for rows in split_into_batches(*scores.shape):
            batch = select_batch(queries, rows)
            _, column_scores, repeat_scores = self._score_batch(batch, use_pool=False)
            total_scores = column_scores.scores
            if repeat_scores is not None:
                total_scores[ragged.get_row_indices(repeat_scores.indptr), repeat_scores.indices] += (
                    repeat_scores.data
                )
            total_scores[total_scores <= 0] = ABSENT
            scores[rows] = total_scores
        return scores

    def uses_candidate_pool(self) -> bool:
        return should_use_pool(self.members)

    def score_candidate_pool(self, queries: Queries) -> csr_array:
        """Score only the items in each query's candidate pool."""
        width = max(self._pool.width, len(self._cold_start.cold_items) if self._cold_start else 0)
        batch_scores = [
            _sum_to_csr(
                *self._score_batch(select_batch(queries, rows), use_pool=True)[1:], queries.events.n_items
            )
            for rows in split_into_batches(len(queries), width)
        ]
        return batch_scores[0] if len(batch_scores) == 1 else vstack(batch_scores, "csr")

    def _score_batch(
        self, queries: Queries, *, use_pool: bool, required_items: np.ndarray = NO_ITEMS
    ) -> tuple[NormalizedScores, ColumnScores, csr_array | None]:
        """Return the sources' scores, and the two terms of the final score. The second is None without repeats."""
        has_new_events = self.detect_new_events(queries)
        weights, member_queries = self.weights[has_new_events], self._get_member_queries(queries)
        source_scores = (
            self._pool.compute_scores(self.sources, member_queries, weights > 0, required_items)
            if use_pool
            else NormalizedScores.from_members(
                self.members, self.sources, member_queries, weights.any(axis=0)
            )
        )
        blend_scores = source_scores.compute_weighted_sum(weights)
        has_repeats = queries.allows_repeats and self.serves_repeats
        total_scores = blend_scores
        # The reranker does not improve the next basket, so `repeat-ranker` takes its share of the lookup time.
        if self.settings.events.target or not has_repeats:
            total_scores = self.rerank_candidates(member_queries, source_scores, blend_scores, has_new_events)
        column_scores = ColumnScores(total_scores, source_scores.items)
        logit_scales = np.maximum(MIN_TOTAL_WEIGHT / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9), 1)
        if self._cold_start and len(self._cold_start.cold_items):
            cold_scores = self._cold_start.score_cold_items(
                queries.events, source_scores, blend_scores, total_scores, logit_scales
            )
            column_scores = column_scores.with_item_scores(
                self._cold_start.cold_items, cold_scores, queries.events.n_items
            )
        if not has_repeats:
            return source_scores, column_scores, None
        repeat_scores = cast("csr_array", self._repeat_member.score(queries))
        return source_scores, *repeat_mixture.mix_scores(
            queries.events, column_scores, logit_scales, repeat_scores
        )

    def rerank_candidates(
        self,
        queries: Queries,
        source_scores: NormalizedScores,
        blend_scores: np.ndarray,
        has_new_events: np.ndarray,
    ) -> np.ndarray:
        """Return the score of each column of `source_scores` after reranking. `blend_scores` is not modified."""
        return blend_scores

    def _get_member_queries(self, queries: Queries) -> Queries:
        return self._cold_start.replace_cold_items(queries) if self._cold_start else queries

    @cached_property
    def _pool(self) -> CandidatePool:
        return CandidatePool(self.members)

    @cached_property
    def _cold_start(self) -> ColdStartScorer | None:
        if not hasattr(self, "cold_items"):
            return None
        content, item_count = (
            cast("Content", self.members[CONTENT_MEMBER].model),
            len(self._first_member.items),
        )
        return ColdStartScorer(content, self.cold_items, self.cold_start_parameters, item_count, item_count)

    @property
    def _repeat_member(self) -> FittedModel:
        return self.members[REPEAT_MEMBER]

    def get_cold_start_parameters(self) -> Sequence[float]:
        return getattr(self, "cold_start_parameters", cold_start.DEFAULT_PARAMETERS)

    def accepts_new_items(self) -> bool:
        return self._cold_start is not None

    def with_new_items(self, new_items: NewItems) -> Self:
        """Return a copy in which `new_items` are cold items. Its sources still know only the trained items."""
        assert self._cold_start is not None
        model, item_count = copy(self), len(new_items.items)
        model._cold_start = self._cold_start.with_new_items(new_items)
        if hasattr(self, "neighbors"):
            model.neighbors = related_items.pad_item_matrix(self.neighbors, item_count)
        if self.serves_repeats:
            model._replace_repeat_model(self._repeat_model.with_item_count(item_count))
        return model

    @property
    def _repeat_model(self) -> repeat_mixture.RepeatModel:
        return cast("repeat_mixture.RepeatModel", self._repeat_member.model)

    def _replace_repeat_model(self, model: Model) -> None:
        self.members = self.members | {REPEAT_MEMBER: replace(self._repeat_member, model=model)}

    def copy_without_reranker(self) -> Self:
        model = copy(self)
        if self.serves_repeats:
            model._replace_repeat_model(self._repeat_model.copy_without_reranker())
        return model

    def get_settings_without_reranker(self) -> S:
        """Return the settings with which `repeat-ranker` learns no trees."""
        return self.settings.model_copy(update={"each": self.settings.each | {f"{REPEAT_MEMBER}.trees": 0}})

    def score_similar_candidates(self, items: np.ndarray) -> csr_array:
        if hasattr(self, "neighbors"):
            return self.neighbors[items]
        return self.score_candidate_pool(self._build_single_item_queries(items))

    def _build_single_item_queries(self, items: np.ndarray) -> Queries:
        item_count = self._cold_start.item_count if self._cold_start else len(self._first_member.items)
        return Queries(Events.from_items(items, item_count, one_row_per_item=True))

    def score_similar_items(self, items: np.ndarray) -> Scores:
        if not hasattr(self, "neighbors"):
            return self.score(self._build_single_item_queries(items))
        models = (
            [self._cold_start.content]
            if self._cold_start
            else [member.model for member in self.members.values()]
        )
        return related_items.backfill_neighbors(self.neighbors[items], models, items)

    def get_member_contributions(self, query: Queries, items: np.ndarray) -> dict[str, np.ndarray]:
        """Return each contributor's part of the scores of `items`, for a single-row `query`."""
        is_cold = self._cold_start.cold_mask[items] if self._cold_start else np.zeros(len(items), bool)
        columns = np.where(is_cold, 0, items)
        source_scores, column_scores, repeat_scores = self._score_batch(
            query, use_pool=self.uses_candidate_pool(), required_items=columns
        )
        total_scores = _sum_to_csr(column_scores, repeat_scores, query.events.n_items)
        scores = sparse.extract_dense_block(total_scores, sparse.SINGLE_ROW_INDICES, items)[0]
        if source_scores.items is not None:
            columns = source_scores.items[0].searchsorted(columns)
        weights = self.weights[self.detect_new_events(query)]
        blend_contributions = source_scores.gather_columns(columns[None])[:, 0] * weights.T * ~is_cold
        other_contributions = {}
        if repeat_scores is not None:
            is_repeat = np.isin(items, query.events.distinct.item)
            blend_contributions *= ~is_repeat
            is_cold = is_cold & ~is_repeat
            other_contributions[attribution.REPEATS] = scores * ~(blend_contributions.any(axis=0) | is_cold)
        if is_cold.any():
            other_contributions[attribution.COLD_START] = scores * is_cold
        source_contributions = attribution.scale_to_scores(blend_contributions, scores)
        return dict(zip(self.sources, source_contributions, strict=True)) | other_contributions

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray | None:
        """Distribute the score over the history. What remains comes from popularity and from friends.

        A repeat is attributed to itself, and a cold item to the history items that are similar to it.
        """
        member_contributions = self.get_member_contributions(query, items)
        history = member_history = query.events.distinct.item
        is_warm = np.ones(len(items), bool)
        if self._cold_start:
            member_history, is_warm = (
                self._cold_start.map_to_proxies(history),
                ~self._cold_start.cold_mask[items],
            )
        attributor = attribution.HistoryAttributor(
            self.members, getattr(self, "neighbors", None), self._get_member_queries(query), member_history
        )
        weights = self.weights[self.detect_new_events(query)[0]]
        source_contributions = {
            source: member_contributions[source][is_warm]
            for source, weight in zip(self.sources, weights, strict=True)
            if weight
        }
        contributions = np.zeros((len(items), len(history)))
        if is_warm.any():
            if (warm_contributions := attributor.distribute(items[is_warm], source_contributions)) is None:
                return None
            contributions[is_warm] = warm_contributions
        if (repeat_scores := member_contributions.get(attribution.REPEATS)) is not None:
            contributions += (items[:, None] == history) * repeat_scores[:, None]
        if self._cold_start and (cold_scores := member_contributions.get(attribution.COLD_START)) is not None:
            similarities = self._cold_start.content.compute_contributions(query, items)
            contributions += attribution.distribute_by_similarity(similarities, cold_scores)
        return contributions

    def detect_new_events(self, queries: Queries) -> np.ndarray:
        return flag_new_events(queries.events, self._first_member.reference_time)

    @property
    @override
    def friend_hop_count(self) -> int:
        friend_models = [
            member.model for member in self.members.values() if "friends" in member.model.required_inputs
        ]
        return max((model.friend_hop_count for model in friend_models), default=0)

    @property
    def _first_member(self) -> FittedModel:
        return next(iter(self.members.values()))


def _sum_to_csr(column_scores: ColumnScores, repeat_scores: csr_array | None, item_count: int) -> csr_array:
    scores = column_scores.to_csr(item_count)
    return scores if repeat_scores is None else scores + repeat_scores


def flag_new_events(events: Events, training_end_time: int) -> np.ndarray:
    """Return 1 for each row that is an item list or has a positive event after `training_end_time`, else 0.

    The latest items are far more predictive for a user in mid-session than for a returning user.
    """
    is_new = (events.item_list_mask | (events.time > training_end_time)) & ~events.passed
    return np.minimum(np.bincount(events.row[is_new], minlength=events.n_rows), 1)
