"""Personalize a list that was retrieved for seed items, such as a product page's or a basket's, for one user."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Queries
from graphrec.recommend import repeats, top_k
from graphrec.recommend.boosts_and_caps import BoostsAndCaps
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.retrieval.approximate import MAX_APPROXIMATE_RANKS
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists

RERANKED_ITEM_COUNT = MAX_APPROXIMATE_RANKS  # independent of the page, so that pages are consistent
AFFINITY_WEIGHT = 1.0  # the user's best item gains this multiple of its margin over the last reranked item

# (n, catalog_allowed, boosts_and_caps) -> one list
type ListRetrieval = Callable[[int, np.ndarray, BoostsAndCaps], RankedLists]


def create_seed_retrieval(recommender: Recommender, seed_query: Queries) -> ListRetrieval:
    """Return the retrieval of the list for the items of `seed_query`. That list never contains those items."""

    def retrieve(n: int, catalog_allowed: np.ndarray, boosts_and_caps: BoostsAndCaps) -> RankedLists:
        return recommender.recommend(seed_query, n, ListRules(), catalog_allowed, boosts_and_caps)

    return retrieve


@dataclass(frozen=True, eq=False)
class Personalization:
    """The seed items select the candidates. The user's history excludes some, and reorders the others."""

    recommender: Recommender  # scores the candidates for the user
    query: Queries  # the user's, with one row
    rules: ListRules
    deliveries: Events | None = None

    def rank_items(
        self, retrieve: ListRetrieval, n: int, catalog_allowed: np.ndarray, boosts_and_caps: BoostsAndCaps
    ) -> RankedLists:
        """Return the personalized form of the list that `retrieve` gives for the same arguments."""
        catalog_allowed = self._restrict_to_eligible(catalog_allowed)

        def retrieve_uncapped(depth: int) -> RankedLists:
            ranked_lists = retrieve(
                max(depth, RERANKED_ITEM_COUNT), catalog_allowed, boosts_and_caps.without_caps()
            )
            self._rerank(ranked_lists)
            return RankedLists(
                ranked_lists.items[:, :depth],
                ranked_lists.scores[:, :depth],
                np.minimum(ranked_lists.scored_counts, depth),
            )

        return boosts_and_caps.apply_caps(retrieve_uncapped, n)

    def _restrict_to_eligible(self, catalog_allowed: np.ndarray) -> np.ndarray:
        blocked = self.recommender.get_blocking_events(self.query, self.rules, self.deliveries)
        eligible = top_k.get_eligible_mask(catalog_allowed, blocked.item)
        if self.rules.only_repeats:
            history = repeats.select_repeatable_events(self.recommender.fitted, self.query.events, self.rules)
            eligible &= np.bincount(history.item, minlength=len(eligible)) > 0
        return eligible

    def _rerank(self, ranked_lists: RankedLists) -> None:
        """Reorder the first scored items in place. No score decreases, so they stay ahead of the others."""
        count = min(int(ranked_lists.scored_counts[0]), RERANKED_ITEM_COUNT)
        if not count or not self.recommender.get_nonempty_query_mask(self.query)[0]:
            return
        items, scores = ranked_lists.items[0, :count], ranked_lists.scores[0, :count]
        affinities = self._compute_affinities(items)
        # A margin, unlike a score, has a meaningful scale in every model: cosines, for example, lie close together.
        baseline = scores[-1] if count == RERANKED_ITEM_COUNT else min(scores[-1], 0)
        scores += AFFINITY_WEIGHT * affinities * (scores - baseline)
        order = np.lexsort((-affinities, -scores))
        items[:], scores[:] = items[order], scores[order]

    def _compute_affinities(self, items: np.ndarray) -> np.ndarray:
        """Return, for each of `items`, the fraction of them that it scores at least as high as for the user.

        An item that the model does not score for the user gets 0.
        """
        scores = self.recommender.score_items(
            self.recommender.set_repeat_flags(self.query, self.rules), items
        )
        return np.where(scores > ABSENT, np.sort(scores).searchsorted(scores, "right") / len(items), 0)
