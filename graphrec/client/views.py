"""`GraphRec.views`: the data of each web page, as the dicts that `graphrec.pages` renders."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from graphrec.jobs.views import View, embedding_map, lists, overview
from graphrec.jobs.views.models import build_evaluation_view, build_versions_view
from graphrec.recommend.request import RequestSubject
from graphrec.serving.model_cache import ModelCache
from graphrec.store.background_jobs import BackgroundJob, list_jobs
from graphrec.store.model_registry import versions


class Views:
    """Builds a view on every call. In each method, `rules` has options of `recommend`, such as `where`."""

    def __init__(self, model_cache: ModelCache) -> None:
        self._model_cache = model_cache

    def build_overview(self) -> View:
        """Return the graph's statistics. It scans every event."""
        return overview.build_overview(self._model_cache)

    def read_event_counter(self) -> int:
        """Return a counter that increases as events are stored, to invalidate a cached overview."""
        return versions.read_event_counter(self._model_cache.connection.store)

    def list_failed_jobs(self) -> list[BackgroundJob]:
        """Return the latest finished background job of each kind, if it failed."""
        jobs = reversed(list_jobs(self._model_cache.connection.store))
        return [job for job in {job["kind"]: job for job in jobs if job["ended"]}.values() if job["error"]]

    def build_search_view(self, text: str = "") -> View:
        """Return the users and items that match `text`, or examples if it is empty."""
        return lists.build_search_view(self._model_cache, text)

    def build_comparison_view(
        self,
        kind: Literal["user", "item"],
        id: str,
        models: Sequence[str] = (),
        rules: Mapping[str, Any] | None = None,
    ) -> View:
        """Return each model's recommendations for the user or seed item `id`."""
        return lists.build_comparison_view(self._model_cache, kind, id, models, rules or {})

    def build_explanation_view(
        self,
        item: str,
        *,
        user: object = None,
        items: object = None,
        model: str | None = None,
        rules: Mapping[str, Any] | None = None,
    ) -> View:
        """Explain `item`, which is an id or words of a title, for a `user` or a history of `items`."""
        subject = RequestSubject.from_arguments(user, items=items)
        return lists.build_explanation_view(self._model_cache, subject, item, model, rules or {})

    def list_vector_models(self) -> dict[str, str]:
        """Return the live version's uuid for each model that has vectors."""
        return embedding_map.list_vector_models(self._model_cache)

    def build_map_view(self, model: str | None = None) -> View:
        """Return the two-dimensional coordinates of the most popular items' vectors."""
        return embedding_map.build_map_view(self._model_cache, model)

    def build_evaluation_view(self) -> View:
        """Return the stored evaluations and model searches."""
        return build_evaluation_view(self._model_cache)

    def build_versions_view(self, event_count: int) -> View:
        """Return each model's live and previous versions. `event_count` is the graph's current number of events."""
        return build_versions_view(self._model_cache, event_count)
