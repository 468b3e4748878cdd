"""The objects that all requests of one worker process share."""

from dataclasses import dataclass

from fastapi import Request

from graphrec.web.backend import WorkerBackend
from graphrec.web.batching import RecommendBatcher
from graphrec.web.metrics import ServerMetrics
from graphrec.web.view_cache import ViewCache


@dataclass(frozen=True, kw_only=True)
class AppState:
    backend: WorkerBackend
    batcher: RecommendBatcher
    metrics: ServerMetrics
    view_cache: ViewCache


def get_state(request: Request) -> AppState:
    """Return the state that `create_app` stored. It is not a FastAPI dependency, which would add latency."""
    return request.app.state.worker
