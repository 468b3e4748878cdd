"""Determine the status of one item for one query: recommended, ranked too low, or excluded, and by which rule."""

from dataclasses import dataclass

import numpy as np

from graphrec.data.events import Events
from graphrec.data.splits.primitives import mask_bans
from graphrec.models.base import ABSENT, Queries
from graphrec.recommend import repeats
from graphrec.recommend.boosts_and_caps import BoostsAndCaps
from graphrec.recommend.personalization import Personalization, create_seed_retrieval
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists


@dataclass(frozen=True)
class ItemStatus:
    reason: str
    message: str  # completes a sentence that starts with the item's name
    rank: int | None = None
    gap: float | None = None
    rule: str | None = None
    served_score: float | None = None  # set if the item is in the full list with a score


UNKNOWN_ITEM = ItemStatus("unknown", "is not in the catalog. Ids are matched exactly, as text")


def get_item_status(
    recommender: Recommender,
    query: Queries,
    item: int,
    request: RecommendationRequest,
    seeds: np.ndarray | None = None,
    deliveries: Events | None = None,
    personalization: Personalization | None = None,
) -> ItemStatus:
    """Rank the whole catalog as a lookup would, and locate `item` in the result.

    With `personalization`, `query` has the seed items.
    """
    rules, catalog = request.rules, recommender.catalog
    catalog_allowed, boosts_and_caps = (
        rules.get_allowed_mask(catalog, seeds),
        rules.resolve_boosts_and_caps(catalog, seeds),
    )
    user_query = personalization.query if personalization else query
    if exclusion := _find_exclusion(recommender, user_query, item, rules, seeds, deliveries):
        return exclusion
    if personalization and item in query.events.item:
        return ItemStatus("seen", "is one of the request's items")

    def rank_catalog(list_rules: BoostsAndCaps) -> RankedLists:
        n = len(catalog_allowed)
        if personalization:
            return personalization.rank_items(
                create_seed_retrieval(recommender, query), n, catalog_allowed, list_rules
            )
        return recommender.recommend(query, n, rules, catalog_allowed, list_rules, deliveries)

    ranked_lists = rank_catalog(boosts_and_caps)
    if item not in ranked_lists.items[0]:
        uncapped = rank_catalog(boosts_and_caps.without_caps()).items[0]
        preceding_items = np.intersect1d(uncapped[: np.argmax(uncapped == item)], ranked_lists.items[0])
        rule = next(
            f"max-per {cap}" for cap in rules.max_per if cap.is_reached(catalog, item, preceding_items)
        )
        return ItemStatus(
            "filtered", f"is excluded by {rule}: higher-ranked items reached the cap", rule=rule
        )
    rank, scored_count, depth = (
        int(np.argmax(ranked_lists.items[0] == item)) + 1,
        int(ranked_lists.scored_counts[0]),
        request.depth,
    )
    if rank > scored_count:
        cause = f"has no score in this model{_describe_neighbor_limit(recommender)}"
        if recommender.model.is_personalized and get_item_score(recommender, query, item) is not None:
            cause = "is not among the candidates that this model scores for a list"
        fallback = (
            "frequency fallback" if rules.only_repeats and not personalization else "popularity fallback"
        )
        if rank <= depth:
            return ItemStatus("fallback", f"{cause}, and is at rank {rank:,} through the {fallback}", rank)
        return ItemStatus("no evidence", f"{cause}. The {fallback} puts it at rank {rank:,}", rank)
    score = float(ranked_lists.scores[0, rank - 1])
    if rank <= depth:
        return ItemStatus("recommended", f"is recommended, at rank {rank:,}", rank, served_score=score)
    gap = float(ranked_lists.scores[0, depth - 1] - ranked_lists.scores[0, rank - 1])
    if gap < 0:
        return ItemStatus(
            "rank",
            f"is at rank {rank:,}, because the approximate search missed it",
            rank,
            gap,
            served_score=score,
        )
    tie_order = "" if personalization or rules.only_repeats else " by id"
    comparison = f"{gap:.3g} short of" if gap else f"tied with, and ordered{tie_order} after,"
    return ItemStatus(
        "rank",
        f"is at rank {rank:,}, {comparison} the last of the {depth:,} shown",
        rank,
        gap,
        served_score=score,
    )


def get_item_score(recommender: Recommender, query: Queries, item: int) -> float | None:
    """Return the model's score for `item` with no rule applied, or None if the model gives it no score."""
    if not recommender.get_nonempty_query_mask(query)[0]:
        return None
    score = float(recommender.score_items(query, np.array([item]))[0])
    return None if score == ABSENT else score


def _find_exclusion(
    recommender: Recommender,
    query: Queries,
    item: int,
    rules: ListRules,
    seeds: np.ndarray | None,
    deliveries: Events | None,
) -> ItemStatus | None:
    if recommender.catalog.hidden[item]:
        return ItemStatus("hidden", "is hidden from every list")
    item_events = query.events.filter_by_mask(query.events.item == item)
    if mask_bans(item_events).any():
        return ItemStatus("passed", "has a passed event: it was disliked, skipped, returned or rejected")
    history_rules = ListRules(repeats=rules.repeats, only_repeats=rules.only_repeats)
    if len(history_rules.get_blocking_events(item_events, target=recommender.fitted.target_types)):
        return ItemStatus("seen", "is already seen, and repeats are not allowed")
    if rules.only_repeats and not len(
        repeats.select_repeatable_events(recommender.fitted, item_events, rules)
    ):
        return ItemStatus(
            "filtered", "is excluded by only-repeats: it would not be a repeat", rule="only-repeats"
        )
    events_and_deliveries = (
        item_events
        if deliveries is None
        else item_events.append_events(deliveries.filter_by_mask(deliveries.item == item))
    )
    failed_rules = [
        name for name, pass_mask in rules.iter_filters(recommender.catalog, seeds) if not pass_mask[item]
    ]
    failed_rules += [
        f"exclude-events {rule}"
        for rule in rules.exclude_events
        if rule.get_mask(events_and_deliveries, query.now).any()
    ]
    return (
        ItemStatus("filtered", f"is excluded by {failed_rules[0]}", rule=failed_rules[0])
        if failed_rules
        else None
    )


def _describe_neighbor_limit(recommender: Recommender) -> str:
    neighbor_count = getattr(recommender.model.settings, "neighbors", None)
    return f", which keeps only the best {neighbor_count:,} neighbors" if neighbor_count else ""
