"""The "buy it again" list, which contains only items of the query's own history."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.baskets import sum_by_pair
from graphrec.data.events import Events
from graphrec.data.splits.primitives import mask_targets
from graphrec.models.base import ABSENT
from graphrec.models.fitted import FittedModel
from graphrec.recommend import top_k
from graphrec.recommend.boosts_and_caps import BoostsAndCaps, get_boost_multipliers
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists


def select_repeatable_events(fitted: FittedModel, events: Events, rules: ListRules) -> Events:
    """Return the positive events that qualify their item for the list. An item with a low rating has none.

    They have one of the repeat types of `rules`, or else of the model's target types, if there are any.
    """
    mask = mask_targets(events, rules.repeat_types or fitted.target_types) | events.item_list_mask
    if fitted.low_ratings:
        mask &= ~fitted.low_ratings.get_mask(events)
    return events.filter_by_mask(mask)


def rank_repeats(
    history: Events,
    score_candidates: Callable[[csr_array], np.ndarray],
    n: int,
    catalog_allowed: np.ndarray,
    blocked: Events,
    boosts_and_caps: BoostsAndCaps,
) -> RankedLists:
    """Rank the eligible items in each row of `history`. All item indices are the catalog's.

    The items that `score_candidates` leaves ABSENT come last. Those, and items with equal scores, are in
    descending order of their event count in `history`, and then of recency.
    """
    pairs = history.distinct
    pairs = pairs.filter_by_mask(catalog_allowed[pairs.item] & ~blocked.has_pairs(pairs.row, pairs.item))
    scores = event_counts = np.zeros(0)
    if len(pairs):
        scores = score_candidates(sparse.build_csr(pairs.weight, pairs.item, pairs.indptr, pairs.n_items))
        event_counts = sum_by_pair(history, np.ones(len(history)))[pairs.row, pairs.item]
    if boosts_and_caps.boost_factors is not None:
        factors = boosts_and_caps.boost_factors[pairs.item]
        scores, event_counts = scores * get_boost_multipliers(scores, factors), event_counts * factors
    tie_order = np.lexsort((pairs.recency_rank, -event_counts))
    entries = pairs.row[tie_order], np.arange(len(pairs)), scores[tie_order]
    items = np.append(
        pairs.item[tie_order], np.int32(-1)
    )  # the last element maps the padding index to itself

    def retrieve_uncapped(depth: int) -> RankedLists:
        top_entries = top_k.take_top(entries, history.n_rows, depth)
        is_scored = (top_entries.items >= 0) & (top_entries.scores > ABSENT)
        return RankedLists(
            items[top_entries.items], np.where(is_scored, top_entries.scores, 0), is_scored.sum(axis=1)
        )

    return boosts_and_caps.apply_caps(retrieve_uncapped, max(min(n, len(catalog_allowed)), 1))
