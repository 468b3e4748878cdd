"""Prometheus metrics. Workers write to files in one directory, and the worker that serves /metrics sums them."""

import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from time import perf_counter
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphrec.client import FALLBACK, BackgroundJob, Recommendations

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
LABELED_METHODS = ("GET", "POST", "PUT", "DELETE")


class ServerMetrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self.requests = Counter(
            "graphrec_requests", "Requests.", ["route", "method", "status"], registry=registry
        )
        self.latency = Histogram(
            "graphrec_request_seconds",
            "Time to answer.",
            ["route"],
            buckets=LATENCY_BUCKETS_SECONDS,
            registry=registry,
        )
        self.rows = Counter("graphrec_rows", "Rows of lists served.", ["model", "source"], registry=registry)
        self.events = Counter("graphrec_events_stored", "Events stored through /events.", registry=registry)

    def count_rows(self, recommendations: Recommendations) -> None:
        fallback_count = sum(row.source == FALLBACK for row in recommendations)
        for source, count in (("model", len(recommendations) - fallback_count), (FALLBACK, fallback_count)):
            if count:
                self.rows.labels(recommendations.model, source).inc(count)

    def render_exposition(self, versions: list[dict[str, Any]] | None, jobs: list[BackgroundJob]) -> bytes:
        """Render the text format. `versions` are the live model versions, or None if the database did not respond."""
        is_multiprocess = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        collector = MultiProcessCollector(None) if is_multiprocess else self._registry
        return generate_latest(
            _StaticCollector([*collector.collect(), *_create_gauges(versions), *_create_job_gauges(jobs)])
        )


class _StaticCollector(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


def _create_gauges(versions: list[dict[str, Any]] | None) -> Iterator[Metric]:
    yield GaugeMetricFamily("graphrec_database_up", "Whether Neo4j answers.", float(versions is not None))
    version_gauge = GaugeMetricFamily(
        "graphrec_model_version", "The live version of each model.", labels=["model"]
    )
    for version in versions or ():
        version_gauge.add_metric([version["model"]], version["version"])
    yield version_gauge


def _create_job_gauges(jobs: list[BackgroundJob]) -> Iterator[Metric]:
    """`jobs` are newest first."""
    failed = GaugeMetricFamily(
        "graphrec_job_failed", "Whether the latest finished job failed.", labels=["kind"]
    )
    succeeded = GaugeMetricFamily(
        "graphrec_job_success_timestamp_seconds", "When a job last succeeded.", labels=["kind"]
    )
    finished_jobs = [job for job in reversed(jobs) if job["ended"]]
    for kind, state in {job["kind"]: job["state"] for job in finished_jobs}.items():
        failed.add_metric([kind], float(state == "failed"))
    for kind, ended in {job["kind"]: job["ended"] for job in finished_jobs if not job["error"]}.items():
        succeeded.add_metric([kind], datetime.fromisoformat(str(ended)).timestamp())
    yield from (failed, succeeded)


class MetricsMiddleware:
    """Records request counts and latency. Labels come from a fixed set, so no caller can add a series or leak an id."""

    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self.app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = perf_counter()

        def record_request(status: int) -> None:
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in LABELED_METHODS else "other"
            self._metrics.requests.labels(route, method, status).inc()
            self._metrics.latency.labels(route).observe(perf_counter() - start)

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                record_request(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, send_and_record)
        except Exception:
            if scope["type"] == "http":
                record_request(500)  # an outer handler sends the response
            raise
