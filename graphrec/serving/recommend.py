"""Serve recommendations for users, sessions and seed items, and the lists that need no subject."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphrec.data.events import Events
from graphrec.data.times import get_current_time
from graphrec.errors import NotFoundError
from graphrec.recommend.explain.short_reasons import Reason
from graphrec.recommend.personalization import Personalization, create_seed_retrieval
from graphrec.recommend.request import RecommendationRequest, RequestSubject
from graphrec.recommend.results import Recommendations
from graphrec.recommend.rules import ListRules
from graphrec.recommend.top_k import RankedLists
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.serving.responses import REASON_FIELD, build_responses, get_constant_reasons, get_list_reasons
from graphrec.serving.user_context import (
    UserContext,
    find_missing_users,
    read_deliveries,
    read_personalization,
    read_user_context,
    report_unknown_user,
)
from graphrec.serving.user_loader import read_user_batch
from graphrec.store import deliveries

USERS_PER_READ = 500
MAX_ROWS_IN_MEMORY = 200_000

type ListReasons = list[list[Reason]] | None


def recommend_for_subject(
    model_cache: ModelCache, subject: RequestSubject, request: RecommendationRequest
) -> Recommendations:
    """Return the recommendations for one user, session or list of seed items, or for no subject."""
    context = read_user_context(model_cache, subject, request.model, request.strict)
    loaded_model = context.loaded_model
    if subject.is_empty:
        ranked_lists, reasons = _compute_list_without_subject(context, request)
    elif context.user_query is not None:
        personalization = read_personalization(model_cache, context, context.user_query, request.rules)
        ranked_lists, reasons = _compute_personalized_list(context, personalization, request)
    else:
        delivered_events = read_deliveries(
            model_cache, loaded_model, context.users, request.rules, merge_rows=True
        )
        ranked_lists, reasons = compute_ranked_lists(
            loaded_model, context.user_batch, 1, request, delivered_events, context.seeds
        )
    return build_responses(model_cache, loaded_model, ranked_lists, request, [context.notes], reasons)[0]


def _compute_list_without_subject(
    context: UserContext, request: RecommendationRequest
) -> tuple[RankedLists, ListReasons]:
    request.reject_only_repeats()
    recommender, rules = context.loaded_model.recommender, request.rules
    ranked_lists = recommender.recommend_without_history(
        request.depth,
        rules.get_allowed_mask(recommender.catalog),
        rules.resolve_boosts_and_caps(recommender.catalog),
    )
    if REASON_FIELD not in request.fields:
        return ranked_lists, None
    return ranked_lists, [
        get_constant_reasons(Reason(recommender.model.constant_reason), ranked_lists, request.offset)
    ]


def _compute_personalized_list(
    context: UserContext, personalization: Personalization, request: RecommendationRequest
) -> tuple[RankedLists, ListReasons]:
    recommender, rules = context.loaded_model.recommender, request.rules
    ranked_lists = personalization.rank_items(
        create_seed_retrieval(recommender, context.query),
        request.depth,
        rules.get_allowed_mask(recommender.catalog, context.seeds),
        rules.resolve_boosts_and_caps(recommender.catalog, context.seeds),
    )
    if REASON_FIELD not in request.fields:
        return ranked_lists, None
    # The reasons come from the seed items, so they need the scores from before the reranking.
    query = recommender.set_repeat_flags(context.query, ListRules())
    seed_scores = replace(ranked_lists, scores=recommender.score_items(query, ranked_lists.items[0])[None])
    return ranked_lists, [get_list_reasons(context.loaded_model, query, seed_scores, 0, request.offset)]


def recommend_for_users(
    model_cache: ModelCache, users: Sequence[str], request: RecommendationRequest
) -> Iterator[Recommendations]:
    """Yield the recommendations for each of `users`, which must be distinct."""
    batch_size = get_user_batch_size(request, USERS_PER_READ)
    for start in range(0, len(users), batch_size):
        batch = list(users[start : start + batch_size])
        snapshot, loaded_model = model_cache.read_snapshot(batch, request.model)
        user_batch = read_user_batch(batch, snapshot, loaded_model)
        missing = find_missing_users(model_cache, batch, user_batch)
        notes = [
            [report_unknown_user(user, request.strict)] if user in missing and not missing[user] else []
            for user in batch
        ]
        delivered_events = read_deliveries(model_cache, loaded_model, batch, request.rules)
        ranked_lists, reasons = compute_ranked_lists(
            loaded_model, user_batch, len(batch), request, delivered_events
        )
        for user, response in zip(
            batch,
            build_responses(model_cache, loaded_model, ranked_lists, request, notes, reasons),
            strict=True,
        ):
            merged_into = missing.get(user)
            yield (
                recommend_for_subject(model_cache, RequestSubject(users=(merged_into,)), request)
                if merged_into
                else response
            )


def compute_ranked_lists(
    loaded_model: LoadedModel,
    user_batch: UserBatch,
    user_count: int,
    request: RecommendationRequest,
    delivered_events: Events | None,
    seeds: np.ndarray | None = None,
) -> tuple[RankedLists, ListReasons]:
    """Return the lists of the first `user_count` rows of `user_batch`, and their reasons if `request` asks for them."""
    recommender, rules, timestamp = loaded_model.recommender, request.rules, get_current_time()
    catalog_allowed = rules.get_allowed_mask(recommender.catalog, seeds)
    boosts_and_caps = rules.resolve_boosts_and_caps(recommender.catalog, seeds)
    batch_size = recommender.get_batch_size(request.depth, boosts_and_caps, rules.only_repeats)
    batches = []
    for start in range(0, user_count, batch_size):
        rows = np.arange(start, min(start + batch_size, user_count))
        queries = user_batch.to_queries(rows, timestamp)
        batch_deliveries = None if delivered_events is None else delivered_events.select_rows(rows)
        batches.append(
            recommender.recommend(
                queries, request.depth, rules, catalog_allowed, boosts_and_caps, batch_deliveries
            )
        )
    ranked_lists = batches[0] if len(batches) == 1 else _concatenate_lists(batches)
    if REASON_FIELD not in request.fields:
        return ranked_lists, None
    single_queries = (
        recommender.set_repeat_flags(user_batch.to_queries(np.array([row]), timestamp), rules)
        for row in range(user_count)
    )
    return ranked_lists, [
        get_list_reasons(loaded_model, query, ranked_lists, row, request.offset, boosts_and_caps)
        for row, query in enumerate(single_queries)
    ]


def _concatenate_lists(batches: list[RankedLists]) -> RankedLists:
    columns = zip(
        *((ranked_lists.items, ranked_lists.scores, ranked_lists.scored_counts) for ranked_lists in batches),
        strict=True,
    )
    return RankedLists(*map(np.concatenate, columns))


def get_user_batch_size(request: RecommendationRequest, max_size: int) -> int:
    """Return the number of users per batch: at most `max_size`, and fewer as `request.depth` grows."""
    return min(max(MAX_ROWS_IN_MEMORY // request.depth, 1), max_size)


def record_deliveries(
    model_cache: ModelCache, subject: RequestSubject, items: Sequence[str], type: str
) -> int:
    """Store deliveries of `items` to the subject's user, or else to its guest. Return the number of known items."""
    if not items:
        return 0
    store = model_cache.connection.get_writable_store()
    recipient = deliveries.ensure_recipient(store, subject.users[0])
    return (
        deliveries.add_deliveries(store, [recipient], [list(items)], type, get_current_time())
        if recipient
        else 0
    )


def check_item_exists(loaded_model: LoadedModel, item: str) -> None:
    if item not in loaded_model.recommender.catalog.items:
        raise NotFoundError(
            f"Unknown item {item!r}.",
            code="unknown_item",
            field="item",
            hint="Ids are matched exactly, as text.",
        )
