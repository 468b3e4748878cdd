"""Views of the evaluation results and of the differences between model versions."""

import math
from typing import Any

from graphrec.evaluate import drift
from graphrec.jobs.views import View
from graphrec.serving.model_cache import ModelCache
from graphrec.store import browse, evaluations
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions

LOWER_IS_BETTER = ("rmse", "mae", "rank")
SAMPLE_SIZE_KEYS = ("users", "ratings", "links", "items", "bookings")  # result keys that hold a sample size

type ResultRows = list[dict[str, Any]]


def build_evaluation_view(model_cache: ModelCache) -> View:
    """Return a comparison for each window of each stored evaluation, and for each search that produced a version."""
    store = model_cache.connection.store
    runs = [("Evaluation", run["ran"], run["results"]) for run in evaluations.read_evaluations(store)]
    runs += [
        (f"What {live['model']} tried for version {live['version']}", live["trained"], rows)
        for live in versions.list_models(store)
        if (rows := live["metrics"].get("search"))
    ]
    runs.sort(key=lambda run: run[1], reverse=True)
    comparisons = [
        _build_comparison(title, timestamp, [row for row in rows if row.get("split") == split])
        | {"latest": rows is runs[0][2]}
        for title, timestamp, rows in runs
        for split in dict.fromkeys(row.get("split") for row in rows)
    ]
    return {"comparisons": comparisons}


def _build_comparison(title: str, timestamp: str, rows: ResultRows) -> View:
    metric_names = dict.fromkeys(
        name for row in rows for name, value in row.items() if isinstance(value, float)
    )
    return {
        "title": title,
        "when": timestamp,
        "split": rows[0].get("split"),
        "size": next((f"{rows[0][name]:,} {name}" for name in SAMPLE_SIZE_KEYS if name in rows[0]), None),
        "metrics": [_build_metric_chart(name, rows) for name in metric_names],
    }


def _build_metric_chart(name: str, rows: ResultRows) -> View:
    bars = [
        {"model": row["model"], "value": row[name], "margin": row.get("intervals", {}).get(name, 0)}
        for row in rows
        if isinstance(row.get(name), float) and math.isfinite(row[name])
    ]
    lower_is_better = name in LOWER_IS_BETTER
    best = (min if lower_is_better else max)((bar["value"] for bar in bars), default=None)
    axis_maximum = max((bar["value"] + bar["margin"] for bar in bars), default=0)
    return {"name": name, "lower": lower_is_better, "best": best, "top": axis_maximum, "bars": bars}


def build_versions_view(model_cache: ModelCache, event_count: int) -> View:
    """Return each model's live and previous versions. `event_count` is the graph's current number of events."""
    store = model_cache.connection.store
    previous_by_model = browse.read_previous_versions(store)
    models = [
        {
            "live": live,
            "previous": (previous := previous_by_model.get(live["model"])),
            "unseen": max(0, event_count - live["counts"]["events"]),
            "drift": _get_drift(store, live, previous),
            "changed": [
                (name, previous["settings"].get(name), value)
                for name, value in (live["settings"].items() if previous else ())
                if previous and previous["settings"].get(name) != value
            ],
        }
        for live in versions.list_models(store)
    ]
    return {"models": models, "neighbors": drift.NEIGHBOR_COUNT}


def _get_drift(store: Store, live: dict[str, Any], previous: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the vector drift that training stored, or else compute the overlap of the stored neighbor lists."""
    if stored_drift := live["metrics"].get("drift"):
        return stored_drift
    if not previous or "neighbors" not in live or "neighbors" not in previous:
        return None
    overlap = browse.compute_neighbor_overlap(
        store, live["neighbors"], previous["neighbors"], drift.NEIGHBOR_COUNT, drift.SAMPLE_ITEM_COUNT
    )
    return overlap | {"since": previous["version"]} if overlap["items"] else None
