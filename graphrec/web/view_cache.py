"""A cache of the two views that are slow to build: the overview and the item map."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from graphrec.client import View, Views

MIN_CACHED_EVENT_COUNT = 100_000  # the overview of a smaller graph is rebuilt for each request
MAX_EVENT_GROWTH_FACTOR = 1.01
TTL_COST_MULTIPLIER = 30  # a view expires after this multiple of its build time


@dataclass(frozen=True)
class CachedView:
    view: View
    expires_at: float


class ViewCache:
    """Thread-safe. Concurrent requests for the same view wait for a single build."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._entries: dict[str, CachedView] = {}

    def get_overview(self, views: Views) -> View:
        current_counter = views.read_event_counter()
        return self._get_or_build(
            "",
            lambda: views.build_overview() | {"counter": current_counter},
            lambda view: (
                MIN_CACHED_EVENT_COUNT
                <= view["counter"]
                <= current_counter
                <= view["counter"] * MAX_EVENT_GROWTH_FACTOR
            ),
        )

    def get_item_map(self, views: Views, model: str, uuid: str) -> View:
        return self._get_or_build(
            model, lambda: views.build_map_view(model) | {"uuid": uuid}, lambda view: view["uuid"] == uuid
        )

    def _get_or_build(
        self, key: str, build_view: Callable[[], View], is_valid: Callable[[View], bool]
    ) -> View:
        with self._locks[key]:
            entry = self._entries.get(key)
            start = monotonic()
            if not (entry and start < entry.expires_at and is_valid(entry.view)):
                view = build_view()
                entry = self._entries[key] = CachedView(
                    view, start + TTL_COST_MULTIPLIER * (monotonic() - start)
                )
            return entry.view
