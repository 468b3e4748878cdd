"""The ASGI application. Each worker process creates one."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from graphrec.web import page_routes
from graphrec.web.backend import WorkerBackend
from graphrec.web.batching import RecommendBatcher
from graphrec.web.error_handlers import register_error_handlers
from graphrec.web.metrics import MetricsMiddleware, ServerMetrics
from graphrec.web.routing import JSON_ROUTERS
from graphrec.web.scopes import read_scopes_by_key
from graphrec.web.security import MAX_BODY_BYTES, SecurityMiddleware
from graphrec.web.state import AppState
from graphrec.web.view_cache import ViewCache


def create_app() -> FastAPI:
    """Create the application. The environment configures the database and the API key."""
    backend = WorkerBackend()
    metrics = ServerMetrics()
    scopes_by_key = read_scopes_by_key()
    app = FastAPI(
        title="graphrec",
        version=version("graphrec"),
        summary="Recommendations from a graph.",
        lifespan=lambda app: backend.manage_lifespan(),
        docs_url=None,  # FastAPI's own pages load their scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.worker = AppState(
        backend=backend, batcher=RecommendBatcher(backend), metrics=metrics, view_cache=ViewCache()
    )
    for router in (*JSON_ROUTERS, page_routes.router):
        app.include_router(router)
    # for bodies without Content-Length
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(SecurityMiddleware, scopes_by_key=scopes_by_key)
    app.add_middleware(MetricsMiddleware, metrics=metrics)
    register_error_handlers(app)
    if scopes_by_key:
        _add_security_scheme(app.openapi())
    return app


def _add_security_scheme(schema: dict[str, Any]) -> None:
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]
