"""Explain why an item is, or is not, in a subject's recommendations."""

from typing import Any

import numpy as np

from graphrec.models.base import Queries
from graphrec.recommend.boosts_and_caps import get_boost_multipliers
from graphrec.recommend.explain import attribution, item_status, short_reasons
from graphrec.recommend.explain.short_reasons import Reason
from graphrec.recommend.options import parse_integer
from graphrec.recommend.request import RecommendationRequest, RequestSubject
from graphrec.recommend.rules import ListRules
from graphrec.serving.explanation_graph import build_explanation_graph
from graphrec.serving.model_cache import ModelCache
from graphrec.serving.responses import format_reasons, read_titles
from graphrec.serving.user_context import (
    UserContext,
    read_deliveries,
    read_personalization,
    read_user_context,
)

MAX_CONTRIBUTIONS = 1000
MAX_LEAVE_ONE_OUT_ITEMS = 200  # the most recent history items that leave-one-out attribution evaluates
MIN_PART_FRACTION = 1e-4  # of the score; a smaller part of the remainder is a rounding error
MAX_GRAPH_HISTORY_ITEMS = 8  # the history items whose paths are drawn


def explain_item(
    model_cache: ModelCache,
    subject: RequestSubject,
    item: str,
    request: RecommendationRequest,
    max_contributions: int,
) -> dict[str, Any]:
    """Return the status of `item`, the largest contributions to its score, and the graph paths that lead to it."""
    max_contributions = parse_integer("parts", max_contributions, 1, MAX_CONTRIBUTIONS)
    context = read_user_context(model_cache, subject, request.model, request.strict)
    store, loaded_model = model_cache.connection.store, context.loaded_model
    ids = loaded_model.recommender.catalog.items
    breakdown: dict[str, Any] = {
        "score": None,
        "method": None,
        "parts": [],
        "remainder": 0.0,
        "remainder_parts": [],
        "members": [],
    }
    status, reason = item_status.UNKNOWN_ITEM, None
    if item in ids:
        deliveries = read_deliveries(model_cache, loaded_model, context.users, request.rules, merge_rows=True)
        recommender, item_index = loaded_model.recommender, ids.get_index(item)
        personalization, query_rules = None, request.rules
        if context.user_query is not None:
            personalization = read_personalization(model_cache, context, context.user_query, request.rules)
            query_rules = ListRules()
        query = recommender.set_repeat_flags(context.query, query_rules)
        status = item_status.get_item_status(
            recommender, query, item_index, request, context.seeds, deliveries, personalization
        )
        if status.reason == "fallback":
            breakdown["score"] = 0.0
            [reason] = short_reasons.get_fallback_reasons(recommender, query, np.array([item_index]))
        elif status.reason != "no evidence" and (
            result := _decompose_score(
                context,
                query,
                item_index,
                request,
                max_contributions,
                status.served_score if personalization else None,
            )
        ):
            breakdown, reason = result
    # Without contributions, the graph shows the connections of the most recent history items as context.
    recent_items = context.query.events.drop_retracted().distinct.item[::-1][
        : MAX_GRAPH_HISTORY_ITEMS if item in ids else 0
    ]
    history_ids = [contribution["item"] for contribution in breakdown["parts"]] or [
        ids[history_item] for history_item in recent_items
    ]
    titles_by_id = read_titles(store, [item, *history_ids])
    breakdown["parts"] = [
        {"item": contribution["item"], "title": titles_by_id.get(contribution["item"])} | contribution
        for contribution in breakdown["parts"]
    ]
    return {
        "model": loaded_model.name,
        "version": loaded_model.version,
        "item": item,
        "title": titles_by_id.get(item),
        **{key: getattr(status, key) for key in ("reason", "rank", "gap", "rule")},
        "message": " ".join((*context.notes, f"{titles_by_id.get(item) or item} {status.message}.")),
        "because": reason and format_reasons(store, loaded_model, [reason])[reason],
        **breakdown,
        "graph": build_explanation_graph(
            store,
            context,
            context.users,
            history_ids[:MAX_GRAPH_HISTORY_ITEMS],
            item,
            titles_by_id,
            bool(breakdown["parts"]),
        ),
    }


def _decompose_score(
    context: UserContext,
    query: Queries,
    item: int,
    request: RecommendationRequest,
    max_contributions: int,
    personalized_score: float | None,
) -> tuple[dict[str, Any], Reason] | None:
    """Return the boosted score with its contributions, and the short reason, or None if `item` has no score."""
    recommender, items = context.loaded_model.recommender, np.array([item])
    catalog = recommender.catalog
    if (model_score := item_status.get_item_score(recommender, query, item)) is None:
        return None
    scores = np.array([model_score])
    attributions = attribution.attribute_scores(recommender, query, items, scores, MAX_LEAVE_ONE_OUT_ITEMS)
    factors = request.rules.resolve_boosts_and_caps(catalog, context.seeds).boost_factors
    boost = 1.0 if factors is None else float(get_boost_multipliers(scores, factors[items])[0])
    values = boost * attributions.values[0]
    score = boost * model_score if personalized_score is None else personalized_score
    largest = np.lexsort((attributions.history, -np.abs(values)))[
        : min(max_contributions, np.count_nonzero(values))
    ]
    largest = largest[np.argsort(-values[largest], kind="stable")]
    remainder = score - float(values[largest].sum())
    is_rounding_error = abs(remainder) <= 5e-7 * min(abs(score), 1)
    member_scores = attribution.attribute_to_members(recommender, query, item)
    named_remainders = {
        "other history items": float(np.delete(values, largest).sum()),
        "popularity": boost * attribution.sum_unpersonalized_members(recommender, member_scores),
        "the user's history": score - boost * model_score,
    }
    named_remainders["everything else"] = remainder - sum(named_remainders.values())
    breakdown = {
        "score": score,
        "method": attributions.method if len(largest) else None,
        "parts": [
            {
                "item": catalog.items[history_item],
                "score": value,
                "type": short_reasons.get_strongest_event_type(query.events, history_item),
            }
            for history_item, value in zip(
                attributions.history[largest], values[largest].tolist(), strict=True
            )
        ],
        "remainder": 0.0 if is_rounding_error else remainder,
        "remainder_parts": [
            {"source": source, "score": value}
            for source, value in named_remainders.items()
            if len(largest) and abs(value) > MIN_PART_FRACTION * abs(score)
        ],
        "members": [
            {"model": name, "score": boost * contribution} for name, contribution in member_scores.items()
        ],
    }
    return breakdown, short_reasons.select_reasons(recommender, query, items, attributions, scores)[0]
