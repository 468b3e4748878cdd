"""Rerank a list that the caller supplies, such as search results."""

from collections.abc import Sequence

import numpy as np

from graphrec.data.slates import MAX_SLATE_SIZE, Slates
from graphrec.errors import UsageError
from graphrec.models.base import ABSENT
from graphrec.models.registry import DEFAULT_RERANKER
from graphrec.recommend.options import OptionError
from graphrec.recommend.request import RequestSubject
from graphrec.recommend.rerank import argsort_slates, score_slates
from graphrec.recommend.results import FALLBACK, Recommendations, RecommendedItem
from graphrec.serving.model_cache import ModelCache
from graphrec.serving.user_context import read_user_context
from graphrec.store.read import lookups

MAX_IDS_PER_NOTE = 5


def rerank_items(
    model_cache: ModelCache, items: Sequence[str], user: object, session: object, model: str | None
) -> Recommendations:
    """Return all of `items` by descending score. Unscored items come last, in input order."""
    if len(items) > MAX_SLATE_SIZE:
        raise OptionError(f"items: Expected at most {MAX_SLATE_SIZE:,} items, got {len(items):,}.", "items")
    if user is None and session is None:
        raise UsageError("Ranking requires `user`, `session` or both.", field="user")
    context = read_user_context(
        model_cache, RequestSubject.from_arguments(user, session), model or _select_default_model(model_cache)
    )
    loaded_model, query = context.loaded_model, context.query
    item_indices = loaded_model.recommender.catalog.items.get_indices(items)
    slates = Slates(np.array([0, len(items)]), item_indices, np.array([query.now]))
    scores = score_slates(loaded_model.recommender, query, slates)
    attribute_only = ((item_indices >= 0) & loaded_model.recommender.is_attribute_only(item_indices)).tolist()
    rows = [
        RecommendedItem(items[position], float(scores[position]), loaded_model.name, attribute_only[position])
        if scores[position] > ABSENT
        else RecommendedItem(items[position], 0.0, FALLBACK)
        for position in argsort_slates(slates, scores).tolist()
    ]
    notes = list(context.notes)
    if unknown_ids := [repr(items[position]) for position in np.flatnonzero(item_indices < 0).tolist()]:
        suffix = (
            f" and {len(unknown_ids) - MAX_IDS_PER_NOTE:,} more"
            if len(unknown_ids) > MAX_IDS_PER_NOTE
            else ""
        )
        notes.append(f"Not in the graph: {', '.join(unknown_ids[:MAX_IDS_PER_NOTE])}{suffix}.")
    if rows and rows[0].source == FALLBACK:
        notes.append(f"{loaded_model.name} scored none of the items, so the input order is unchanged.")
    return Recommendations(rows, loaded_model.name, loaded_model.version, notes)


def _select_default_model(model_cache: ModelCache) -> str | None:
    """Return `DEFAULT_RERANKER` if it is trained, or else None, which selects the same model as `recommend`."""
    return (
        DEFAULT_RERANKER
        if lookups.read_snapshot(
            model_cache.connection.store, [], DEFAULT_RERANKER, DEFAULT_RERANKER
        ).version_uuid
        else None
    )
