"""A fitted model bound to the current catalog. Serving and evaluation both get their lists here."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION
from graphrec.errors import UsageError
from graphrec.models.base import ABSENT, Queries, Scores
from graphrec.models.capabilities import (
    HasItemVectors,
    PredictsRatings,
    SupportsColdStart,
    SupportsSimilarItems,
    UsesAddedTimes,
)
from graphrec.models.fitted import FittedModel
from graphrec.recommend import repeats, top_k
from graphrec.recommend.added_times import apply_added_times
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, BoostsAndCaps
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.new_items import extend_to_new_items
from graphrec.recommend.retrieval import mips
from graphrec.recommend.retrieval.base import Retriever
from graphrec.recommend.retrieval.exhaustive import ExhaustiveRetriever
from graphrec.recommend.retrieval.query_batch import HistoryBatch, SimilarItemBatch
from graphrec.recommend.retrieval.selection import RetrievalContext, select_retriever
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists

# Queries times items per batch. Dense scores then take 16 MB; larger batches are no faster.
MAX_BATCH_SCORES = 4_000_000


class Recommender:
    """Takes and returns catalog item indices. The model keeps the indices that it was trained with."""

    def __init__(self, fitted: FittedModel, catalog: Catalog, compiled: bool = False) -> None:
        """`compiled` enables the numba kernels, which give the same lists. Use it if numba is already loaded."""
        self.fitted, self.catalog = fitted, catalog
        self.model, self.items = (
            apply_added_times(fitted, catalog)
            if isinstance(fitted.model, UsesAddedTimes)
            else extend_to_new_items(fitted, catalog)
        )
        self._is_aligned = self.items.keys == catalog.items.keys
        identity = np.arange(len(self.items), dtype=np.int32)
        self.to_model_index = identity if self._is_aligned else self.items.get_indices(catalog.items)
        self.to_catalog_index = identity if self._is_aligned else catalog.items.get_indices(self.items)
        self.batch_size = max(MAX_BATCH_SCORES // max(len(self.items), 1), 16)
        self.retrieval_context = RetrievalContext(
            fitted, self.model, self.to_catalog_index, allow_fused=compiled and self._is_aligned
        )

    def recommend(
        self,
        queries: Queries,
        n: int,
        rules: ListRules,
        catalog_allowed: np.ndarray,
        boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS,
        deliveries: Events | None = None,
    ) -> RankedLists:
        """Return a ranked list for each query, excluding the items in `deliveries`.

        `catalog_allowed` and `boosts_and_caps` are derived from `rules`, once for all batches.
        """
        blocked = self.get_blocking_events(queries, rules, deliveries)
        queries = self.set_repeat_flags(queries, rules)
        if rules.only_repeats:
            history = repeats.select_repeatable_events(self.fitted, queries.events, rules)
            return repeats.rank_repeats(
                history, partial(self.score, queries), n, catalog_allowed, blocked, boosts_and_caps
            )
        unscored = self.get_unscored_events(queries.events) if queries.allows_repeats else None
        queries = self.map_to_model_indices(queries)
        has_input = _get_informed_mask(queries)
        all_have_input = has_input.all()
        row_mask = has_input if self.model.is_personalized and not all_have_input else None
        if row_mask is not None and not row_mask.any():
            no_scores = csr_array((len(queries), len(self.items)))
            retriever: Retriever = ExhaustiveRetriever(no_scores)
            return self._build_ranked_lists(
                retriever, n, catalog_allowed, blocked, boosts_and_caps=boosts_and_caps
            )
        retriever = select_retriever(
            self.retrieval_context,
            HistoryBatch(self.model, queries),
            n=n,
            catalog_allowed=catalog_allowed,
            boosts_and_caps=boosts_and_caps,
        )
        ranked_lists = self._build_ranked_lists(
            retriever,
            n,
            catalog_allowed,
            blocked,
            boosts_and_caps=boosts_and_caps,
            row_mask=row_mask,
            unscored=unscored,
        )
        if not all_have_input:
            ranked_lists.scored_counts[~has_input] = 0
        return ranked_lists

    def recommend_without_history(
        self, n: int, catalog_allowed: np.ndarray, boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS
    ) -> RankedLists:
        """Return the one list of a model that is not personalized."""
        no_events = Events.from_columns([], [], (1, len(self.catalog.items)))
        scores = self.model.score(self.map_to_model_indices(Queries(no_events)))
        retriever = ExhaustiveRetriever(boosts_and_caps.apply_boosts(scores, self.to_catalog_index))
        return self._build_ranked_lists(
            retriever, n, catalog_allowed, no_events, boosts_and_caps=boosts_and_caps
        )

    def get_blocking_events(
        self, queries: Queries, rules: ListRules, deliveries: Events | None = None
    ) -> Events:
        """Return the events and `deliveries` that exclude their item from the list of their query."""
        blocked = rules.get_blocking_events(queries.events, queries.now, self.fitted.target_types)
        return blocked if deliveries is None else blocked.append_events(deliveries)

    def set_repeat_flags(self, queries: Queries, rules: ListRules) -> Queries:
        """Return `queries` with the flags that tell the model whether history items are eligible under `rules`."""
        if not (rules.allows_repeats or self.fitted.target_types):
            return queries
        return replace(queries, allows_repeats=True, only_repeats=rules.only_repeats)

    def get_unscored_events(self, events: Events) -> Events | None:
        """Return the non-impression `events` if the model cannot score history items, else None."""
        if not self.model.predicts_repeats:
            return events.filter_by_mask(~events.get_type_mask((IMPRESSION,)))
        return None

    def get_batch_size(
        self, n: int, boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS, only_repeats: bool = False
    ) -> int:
        """Return the most efficient number of queries per call of `recommend`."""
        context = self.retrieval_context
        avoids_full_scores = context.supports_fused or context.supports_mips(n, boosts_and_caps)
        return mips.QUERY_BATCH_SIZE if avoids_full_scores and not only_repeats else self.batch_size

    @cached_property
    def needs_minimal_fields(self) -> bool:
        """Whether scores are independent of each event's value, session and dwell, so that those need not be read."""
        return (
            self.model.uses_minimal_event_fields
            and self.model.settings.events.min_value is None
            and self.fitted.low_ratings is None
            and not isinstance(self.model, PredictsRatings)
        )

    def get_nonempty_query_mask(self, queries: Queries) -> np.ndarray:
        """Return a mask of the queries that have any input for the model. The others get the fallback."""
        return _get_informed_mask(self.map_to_model_indices(queries))

    def score(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        """Return the score of each stored entry of `candidates`, with no rule applied. It may be ABSENT."""
        row, item = ragged.get_row_indices(candidates.indptr), self.to_model_index[candidates.indices]
        known = item >= 0
        model_candidates = ragged.build_incidence_matrix(
            row[known], item[known], (len(queries), len(self.items))
        )
        scores = self.model.score(self.map_to_model_indices(queries), model_candidates)
        if (unscored := self.get_unscored_events(queries.events)) is not None:
            known &= ~unscored.has_pairs(row, candidates.indices)
        return np.where(known, gather_scores(scores, row, item), ABSENT)

    def score_items(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Return the `score` of each of `items` for a single-row `query`."""
        indptr = np.array([0, len(items)])
        return self.score(
            query, sparse.build_csr(np.ones(len(items)), items, indptr, len(self.catalog.items))
        )

    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        """Return a rating for each stored entry of `candidates`, or NaN where the model has none."""
        if not isinstance(self.model, PredictsRatings):
            raise UsageError(f"{self.fitted.kind} ranks items and does not predict ratings.")
        item = self.to_model_index[candidates.indices]
        known = np.flatnonzero(item >= 0)
        entries = np.ones(len(known), np.float32), item[known], np.searchsorted(known, candidates.indptr)
        model_candidates = csr_array(entries, shape=(len(queries), len(self.items)))
        ratings = np.full(len(item), np.nan)
        ratings[known] = self.model.predict_ratings(self.map_to_model_indices(queries), model_candidates)
        return ratings

    def find_similar(
        self,
        items: np.ndarray,
        n: int,
        catalog_allowed: np.ndarray,
        boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS,
    ) -> RankedLists:
        """Return a list of similar items for each of `items`, excluding the item itself."""
        seeds = Events.from_items(items, len(self.catalog.items), one_row_per_item=True)
        if not isinstance(self.model, SupportsSimilarItems):
            return self.recommend(Queries(seeds), n, ListRules(), catalog_allowed, boosts_and_caps)
        model_indices = self.to_model_index[items]
        retriever = select_retriever(
            self.retrieval_context,
            SimilarItemBatch(self.model, np.maximum(model_indices, 0)),
            n=n,
            catalog_allowed=catalog_allowed,
            boosts_and_caps=boosts_and_caps,
        )
        return self._build_ranked_lists(
            retriever, n, catalog_allowed, seeds, boosts_and_caps=boosts_and_caps, row_mask=model_indices >= 0
        )

    def find_nearest(
        self, direction: np.ndarray, n: int, catalog_allowed: np.ndarray, blocked: Events
    ) -> RankedLists:
        """Return the items with the highest cosine to the unit vector `direction`, with no fallback."""
        assert isinstance(self.model, HasItemVectors)
        cosines = self.model.get_item_vectors() @ direction / self._item_norms
        retriever = ExhaustiveRetriever(np.where(self.model.get_embedded_mask(), cosines, ABSENT)[None])
        ranked_lists = self._build_ranked_lists(retriever, n, catalog_allowed, blocked)
        ranked_lists.items[0, ranked_lists.scored_counts[0] :] = -1
        return ranked_lists

    @cached_property
    def _item_norms(self) -> np.ndarray:
        assert isinstance(self.model, HasItemVectors)
        norms = np.linalg.norm(self.model.get_item_vectors(), axis=1)
        return np.where(norms > 0, norms, 1)

    def is_attribute_only(self, items: np.ndarray) -> np.ndarray:
        """Return a mask of the `items` whose vector comes only from their attributes."""
        return self._attribute_only_mask[items]

    @cached_property
    def _attribute_only_mask(self) -> np.ndarray:
        cold = (
            self.model.get_cold_mask()
            if isinstance(self.model, SupportsColdStart)
            else np.zeros(len(self.items), bool)
        )
        return np.append(cold, False)[self.to_model_index]

    def lacks_vector(self, items: np.ndarray) -> np.ndarray:
        """Return a mask of the `items` that have no vector. It is all false for a model without item vectors."""
        if not isinstance(self.model, HasItemVectors):
            return np.zeros(len(items), bool)
        model_indices = self.to_model_index[items]
        return (model_indices < 0) | ~self.model.get_embedded_mask()[model_indices]

    def _map_events_to_model(self, events: Events) -> Events:
        return events if self._is_aligned else events.remap_items(self.to_model_index, len(self.items))

    def map_to_model_indices(self, queries: Queries) -> Queries:
        """Return `queries` with the model's item indices, and only the events that its settings select."""
        queries = drop_retracted(queries)
        return self.fitted.preprocess_queries(queries if self._is_aligned else self._reindex_queries(queries))

    def _reindex_queries(self, queries: Queries) -> Queries:
        friend_queries = (
            None if queries.friend_queries is None else self._reindex_queries(queries.friend_queries)
        )
        return replace(
            queries, events=self._map_events_to_model(queries.events), friend_queries=friend_queries
        )

    def _build_ranked_lists(
        self,
        retriever: Retriever,
        n: int,
        catalog_allowed: np.ndarray,
        blocked: Events,
        *,
        boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS,
        row_mask: np.ndarray | None = None,
        unscored: Events | None = None,
    ) -> RankedLists:
        """Retrieve, truncate, pad and cap. If `row_mask` is given, the scores of other rows are ignored.

        The items of `unscored` can enter their row's list only through the fallback.
        """
        model_blocked = self._map_events_to_model(
            blocked if unscored is None else blocked.append_events(unscored)
        )
        model_allowed = (
            self._model_visible_mask
            if catalog_allowed is self.catalog.visible_mask
            else self._map_mask_to_model(catalog_allowed)
        )

        def retrieve_uncapped(depth: int) -> RankedLists:
            entries = retriever.retrieve(model_allowed, model_blocked, depth)
            if row_mask is not None:
                entries = tuple(column[row_mask[entries[0]]] for column in entries)
            ranked_lists = top_k.take_top(
                (entries[0], self.to_catalog_index[entries[1]], *entries[2:]), blocked.n_rows, depth
            )
            if (ranked_lists.scored_counts < depth).any():
                top_k.fill_from_fallback(
                    ranked_lists,
                    boosts_and_caps.get_fallback_ranking(self.catalog.get_popularity()),
                    catalog_allowed,
                    blocked,
                )
            return ranked_lists

        return boosts_and_caps.apply_caps(retrieve_uncapped, max(min(n, len(catalog_allowed)), 1))

    def _map_mask_to_model(self, catalog_allowed: np.ndarray) -> np.ndarray:
        # An item that was removed from the catalog has the index -1, and so reads the appended False.
        return (
            catalog_allowed if self._is_aligned else np.append(catalog_allowed, False)[self.to_catalog_index]
        )

    @cached_property
    def _model_visible_mask(self) -> np.ndarray:
        return self._map_mask_to_model(self.catalog.visible_mask)


def drop_retracted(queries: Queries) -> Queries:
    """Return queries, their friends included, without the interactions that a later passed event retracts.

    Training saw those interactions, so the stored vector of such a user is discarded.
    """
    events, state = queries.events.drop_retracted(), queries.state
    friend_queries = None if queries.friend_queries is None else drop_retracted(queries.friend_queries)
    if events is queries.events and friend_queries is queries.friend_queries:
        return queries
    if state is not None:
        state = state.copy()
        state[queries.events.row[queries.events.retracted]] = np.nan
    return replace(queries, events=events, friend_queries=friend_queries, state=state)


def gather_scores(scores: Scores, row: np.ndarray, item: np.ndarray) -> np.ndarray:
    """Return `scores[row, item]`, with ABSENT where a sparse matrix has no entry."""
    if isinstance(scores, csr_array):
        sparse_scores, scores = scores, np.full(scores.shape, ABSENT)
        scores[ragged.get_row_indices(sparse_scores.indptr), sparse_scores.indices] = sparse_scores.data
    return scores[row, item]


def _get_informed_mask(queries: Queries) -> np.ndarray:
    """Return a mask of the queries that have a positive event, an attribute or a friend."""
    indptr = queries.events.positive.indptr
    mask = indptr[1:] > indptr[:-1]
    for matrix in (queries.attributes, queries.friends):
        if matrix is not None:
            mask |= np.diff(matrix.indptr) > 0
    return mask
