"""Item-level analyses: analogies, look-alike audiences, and attribute weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrec.data.events import Events
from graphrec.errors import NotFoundError, UsageError
from graphrec.jobs.export.vectors import load_vector_model
from graphrec.models.capabilities import HasAttributeWeights, HasItemVectors
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.recommend.options import parse_integer
from graphrec.recommend.request import MAX_LIST_LENGTH, RecommendationRequest
from graphrec.recommend.results import Recommendations
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.serving.recommend import check_item_exists
from graphrec.serving.responses import TITLE_FIELD, build_responses
from graphrec.store.read.audience import read_lookalike_users

MAX_NEIGHBORS = 100
MAX_AUDIENCE_SIZE = 10 * MAX_LIST_LENGTH


def solve_analogy(
    model_cache: ModelCache, items: Sequence[str], request: RecommendationRequest
) -> Recommendations:
    """Return the items nearest to a - b + c, where each of the three vectors is normalized to unit length."""
    loaded_model, model = load_vector_model(model_cache, request.model)
    recommender, catalog = loaded_model.recommender, loaded_model.recommender.catalog
    a, b, c = normalize_rows(
        model.get_item_vectors()[[_get_embedded_index(loaded_model, model, item) for item in items]]
    )
    seeds = catalog.items.get_indices(items)
    catalog_allowed, blocked = (
        request.rules.get_allowed_mask(catalog, seeds[-1:]),
        Events.from_items(seeds, len(catalog.items)),
    )
    ranked_lists = recommender.find_nearest(
        normalize_rows((a - b + c)[None])[0], request.n, catalog_allowed, blocked
    )
    return build_responses(
        model_cache, loaded_model, ranked_lists, request.model_copy(update={"fields": (TITLE_FIELD,)}), [[]]
    )[0]


def find_audience(
    model_cache: ModelCache, item: str, model: str | None, n: int, neighbors: int, repeats: bool
) -> dict[str, Any]:
    """Return the users who interact most with the items similar to `item`. Hidden items are included."""
    n, neighbors = (
        parse_integer("n", n, 1, MAX_AUDIENCE_SIZE),
        parse_integer("neighbors", neighbors, 1, MAX_NEIGHBORS),
    )
    _, loaded_model = model_cache.read_snapshot([], model)
    items = loaded_model.recommender.catalog.items
    check_item_exists(loaded_model, item)
    ranked_lists = loaded_model.recommender.find_similar(
        items.get_indices([item]), neighbors, np.ones(len(items), bool)
    )
    scored = zip(
        ranked_lists.items[0, : ranked_lists.scored_counts[0]], ranked_lists.scores[0].tolist(), strict=False
    )
    similar = [(items[other], score) for other, score in scored if score > 0]
    if not similar:
        raise NotFoundError(
            f"{loaded_model.name} has no item similar to {item!r}.", hint="Try another --model, such as eges."
        )
    users = read_lookalike_users(model_cache.connection.store, item, similar, n, repeats)
    return {"model": loaded_model.name, "version": loaded_model.version, "users": users}


def get_attribute_weights(model_cache: ModelCache, item: str, model: str | None) -> dict[str, Any]:
    """Return the weights of the item's own vector and of each attribute vector in its input vector."""
    loaded_model, vector_model = load_vector_model(model_cache, model)
    if not isinstance(vector_model, HasAttributeWeights):
        raise UsageError(
            f"{loaded_model.name} has no attribute weights.", hint="Train eges, and add --model eges."
        )
    row = vector_model.get_attribute_weights(_get_embedded_index(loaded_model, vector_model, item))
    names = [("item", item), *loaded_model.recommender.fitted.attributes]
    order = np.argsort(-row.data, kind="stable")
    components = [
        {"kind": names[column][0], "value": names[column][1], "weight": float(weight)}
        for column, weight in zip(row.indices[order], row.data[order], strict=True)
    ]
    return {"model": loaded_model.name, "version": loaded_model.version, "parts": components}


def _get_embedded_index(loaded_model: LoadedModel, model: HasItemVectors, item: str) -> int:
    """Return the model's index of `item`. Raise if it has no vector."""
    check_item_exists(loaded_model, item)
    [index] = loaded_model.recommender.items.get_indices([item])
    if index < 0 or not model.get_embedded_mask()[index]:
        raise NotFoundError(
            f"Item {item!r} has no {loaded_model.name} vector.", hint="Train again once it has events."
        )
    return int(index)
