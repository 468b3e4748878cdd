"""Write the web page's views as one HTML file, for readers who have no access to the graph."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphrec import pages, progress
from graphrec.data.ids import normalize_id
from graphrec.errors import UsageError
from graphrec.jobs.views import View, lists
from graphrec.jobs.views.embedding_map import build_map_view, list_vector_models
from graphrec.jobs.views.models import build_evaluation_view, build_versions_view
from graphrec.jobs.views.overview import build_overview
from graphrec.recommend.options import to_list
from graphrec.recommend.request import RequestSubject
from graphrec.serving.model_cache import ModelCache
from graphrec.store import browse

EXAMPLE_USER_COUNT = 3
MAX_USERS = 50


def write_report(
    model_cache: ModelCache,
    path: Path,
    models: str | Iterable[str] = (),
    users: object = (),
    examples: bool = False,
) -> dict[str, Any]:
    """Show the lists of `models` for `users`. With `examples`, add a few typical users without ids or dates.

    By default the report contains no user's history.
    """
    pages.validate_report_path(path)
    models, named_users = to_list(models), list(dict.fromkeys(map(normalize_id, to_list(users))))
    if len(named_users) > MAX_USERS or len(models) > lists.MAX_COLUMN_COUNT:
        raise UsageError(f"A report shows up to {MAX_USERS} users and {lists.MAX_COLUMN_COUNT} models.")
    for model in models or [None]:
        model_cache.read_snapshot(
            [], model
        )  # raises for an empty graph or an unknown model, before the slow steps
    typical_users = (
        browse.sample_typical_users(model_cache.connection.store, EXAMPLE_USER_COUNT) if examples else []
    )
    report_users = list(dict.fromkeys([*named_users, *(user["id"] for user in typical_users)]))
    user_views = []
    with progress.track_progress("Explaining lists", len(report_users), "users") as update_progress:
        for example_number, user in enumerate(report_users, 1 - len(named_users)):
            example = _build_user_view(model_cache, user, models)
            user_views.append(example if user in named_users else _anonymize_view(example, example_number))
            update_progress(1)
    overview_view, vector_models = build_overview(model_cache), list_vector_models(model_cache)
    map_model = next((model for model in (*models, *vector_models) if model in vector_models), None)
    views = [
        ("overview", overview_view),
        *([("examples", {"examples": user_views})] if named_users or examples else []),
        ("map", {"map": map_model and build_map_view(model_cache, map_model)}),
        ("evaluation", build_evaluation_view(model_cache)),
        ("versions", build_versions_view(model_cache, overview_view["counts"]["events"])),
    ]
    pages.write_report(path, "Report", views)
    return {"file": str(path), "users": len(report_users), "user_ids": bool(named_users), "map": map_model}


def _build_user_view(model_cache: ModelCache, user: str, models: list[str]) -> View:
    example = lists.build_comparison_view(model_cache, "user", user, models, {})
    for column in example["columns"]:
        for row in column["rows"]:
            row["why"] = lists.build_explanation_view(
                model_cache, RequestSubject.from_arguments(user), row["item"], column["model"], {}
            )
    example["subject"]["fields"] = {}  # user fields may be personal data, such as an address
    return example


def _anonymize_view(example: View, example_number: int) -> View:
    """Remove the user's id, and the event times, which could identify the user together with a few purchases."""
    return example | {
        "subject": example["subject"] | {"id": None, "title": f"Example {example_number}"},
        "history": [row | {"time": None} for row in example["history"]],
    }
