"""Predict a user's ratings of items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.errors import NotFoundError, UsageError
from graphrec.models.registry import DEFAULT_RATING_KINDS
from graphrec.recommend.ratings import predict_candidate_ratings
from graphrec.recommend.request import MAX_ID_COUNT, RequestSubject
from graphrec.recommend.results import FALLBACK
from graphrec.serving.model_cache import ModelCache
from graphrec.serving.recommend import check_item_exists
from graphrec.serving.user_context import read_user_context
from graphrec.store.model_registry import versions


def predict_ratings(
    model_cache: ModelCache, user: str, items: Sequence[str], model: str | None = None
) -> dict[str, Any]:
    """Return a rating for each of `items`, in order. One that the model cannot predict has the source "fallback"."""
    if not 0 < len(items) <= MAX_ID_COUNT:
        raise UsageError(f"items: Expected between 1 and {MAX_ID_COUNT:,} items, got {len(items):,}.")
    context = read_user_context(
        model_cache, RequestSubject.from_arguments(user, None), model or _select_rating_model(model_cache)
    )
    loaded_model, catalog = context.loaded_model, context.loaded_model.recommender.catalog
    for item in items:
        check_item_exists(loaded_model, item)
    unique_items, inverse = np.unique(catalog.items.get_indices(items), return_inverse=True)
    candidates = csr_array(
        (np.ones(len(unique_items)), unique_items, [0, len(unique_items)]), (1, len(catalog.items))
    )
    ratings, model_mask = (
        values[inverse].tolist()
        for values in predict_candidate_ratings(loaded_model.recommender, context.query, candidates)
    )
    rows = [
        {"item": item, "rating": rating, "source": loaded_model.name if is_from_model else FALLBACK}
        for item, rating, is_from_model in zip(items, ratings, model_mask, strict=True)
    ]
    fallback_note = (
        f"Ratings that {loaded_model.name} cannot predict are computed from the item's and the user's means."
    )
    notes = context.notes if all(model_mask) else [*context.notes, fallback_note]
    return {"model": loaded_model.name, "version": loaded_model.version, "items": rows, "notes": notes}


def _select_rating_model(model_cache: ModelCache) -> str:
    live_versions = versions.list_models(model_cache.connection.store)
    for kind in DEFAULT_RATING_KINDS:
        for name in (version["model"] for version in live_versions if version["kind"] == kind):
            if model_cache.read_snapshot([], name)[1].recommender.fitted.rating_scale:
                return name
    raise NotFoundError("No rating model is trained.", hint="Run `graphrec train bias-svd`.")
