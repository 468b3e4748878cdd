"""Views for searching users and items, comparing the lists of several models, and explaining one row."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrec.data.ids import normalize_id
from graphrec.errors import DatabaseError, GraphRecError, NotFoundError
from graphrec.jobs.views import View
from graphrec.models.registry import CYPHER_MODELS, DEFAULT_MODEL
from graphrec.recommend.request import RecommendationRequest, RequestSubject
from graphrec.serving import recommend
from graphrec.serving.explain import explain_item
from graphrec.serving.model_cache import UNTRAINED_DEFAULT_MODEL, ModelCache
from graphrec.store import browse
from graphrec.store.model_registry import versions

MAX_SEARCH_RESULTS = 20
EXAMPLE_COUNT = 8
LIST_LENGTH = 10
HISTORY_ROW_COUNT = 10
CONTRIBUTION_COUNT = 5
DEFAULT_COLUMN_COUNT = 3
MAX_COLUMN_COUNT = 8

type RuleOptions = Mapping[str, Any]  # options of a request


def build_search_view(model_cache: ModelCache, text: str) -> View:
    """Search users and items for `text`. If it is empty, return examples."""
    store, text = model_cache.connection.store, normalize_id(text)
    return {
        "q": text,
        "most": MAX_SEARCH_RESULTS,
        "users": browse.search_nodes(store, "User", text, MAX_SEARCH_RESULTS)
        if text
        else browse.sample_typical_users(store, EXAMPLE_COUNT),
        "items": browse.search_nodes(store, "Item", text, MAX_SEARCH_RESULTS if text else EXAMPLE_COUNT),
    }


def build_comparison_view(
    model_cache: ModelCache, kind: str, id: str, models: Sequence[str], rules: RuleOptions
) -> View:
    """Return each model's list for `id`: a user if `kind` is "user", or a single seed item if it is "item"."""
    store, id = model_cache.connection.store, normalize_id(id)
    if (subject := browse.read_node_details(store, kind.capitalize(), id)) is None:
        raise NotFoundError(f"The graph has no {kind} {id!r}.")
    trained_names = sorted(
        (version["model"] for version in versions.list_models(store)), key=DEFAULT_MODEL.__ne__
    )
    selected_models = list(
        dict.fromkeys(
            models or [*(trained_names or [UNTRAINED_DEFAULT_MODEL]), "popular"][:DEFAULT_COLUMN_COUNT]
        )
    )
    request_subject = (
        RequestSubject.from_arguments(id) if kind == "user" else RequestSubject.from_arguments(items=[id])
    )
    return {
        "subject": subject | {"kind": kind},
        "history": browse.read_recent_history(store, id, HISTORY_ROW_COUNT) if kind == "user" else [],
        "offered": list(dict.fromkeys([*trained_names, *CYPHER_MODELS, "popular"])),
        "rules": rules,
        "columns": [
            _build_column(model_cache, request_subject, model, rules)
            for model in selected_models[:MAX_COLUMN_COUNT]
        ],
    }


def _build_column(
    model_cache: ModelCache, request_subject: RequestSubject, model: str, rules: RuleOptions
) -> View:
    """Return one model's list. A model or rule error is shown in the column, so the rest of the page still renders."""
    try:
        request = RecommendationRequest.parse(
            model=model, n=LIST_LENGTH, fields=("title", "because"), **rules
        )
        response = recommend.recommend_for_subject(model_cache, request_subject, request).to_json()
    except DatabaseError:
        raise
    except GraphRecError as error:
        return {"model": model, "version": None, "rows": [], "notes": [], "error": str(error)}
    return response | {"rows": response["items"], "error": None}


def build_explanation_view(
    model_cache: ModelCache, request_subject: RequestSubject, item: str, model: str | None, rules: RuleOptions
) -> View:
    """Explain `item`, which is an id or words of a title."""
    store, item = model_cache.connection.store, normalize_id(item)
    if browse.read_node_details(store, "Item", item) is None:
        item = next((row["id"] for row in browse.search_nodes(store, "Item", item, 1)), item)
    return explain_item(
        model_cache,
        request_subject,
        item,
        RecommendationRequest.parse(model=model, n=LIST_LENGTH, **rules),
        CONTRIBUTION_COUNT,
    )
