"""The Python API: `GraphRec` and its result types. The command line and the HTTP server use nothing below it.

Each name is imported on first access, so that `graphrec --help` and shell completion load neither the Neo4j driver
nor numpy. Likewise, each method of `GraphRec` imports its job on the first call.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphrec.client.asynchronous import AsyncGraphRec
    from graphrec.client.core import GraphRec
    from graphrec.client.remote import RemoteGraphRec
    from graphrec.client.results import (
        AttributeWeights,
        Audience,
        BatchRecommendResult,
        Explanation,
        GraphStatus,
        IngestPreview,
        InitResult,
        LabelConsistency,
        MapResult,
        Mislabels,
        NamedQuerySummary,
        PredictedRating,
        ProjectResult,
        RatingPredictions,
        ReportResult,
        RollbackResult,
        TuningResult,
        UpsertResult,
    )
    from graphrec.client.views import Views
    from graphrec.evaluate.results import EvaluationResult
    from graphrec.jobs.admin.db import ServerStatus
    from graphrec.jobs.export.vectors import Embedding
    from graphrec.jobs.ingest.report import IngestReport
    from graphrec.jobs.ingest.retention import PruneResult
    from graphrec.jobs.mapping.sync import SyncReport
    from graphrec.jobs.mapping.write_back import WriteBackResult
    from graphrec.jobs.new_items.text_encoding import TextEncodingResult
    from graphrec.jobs.pipeline.demo import DemoResult
    from graphrec.jobs.training.train import TrainReport
    from graphrec.jobs.training.train_batch import TrainingBatchError
    from graphrec.jobs.users.restore_tombstones import RestoreCounts
    from graphrec.jobs.views import View
    from graphrec.models.registry import DEFAULT_MODEL, TRAINABLE_MODELS, describe_models
    from graphrec.recommend.options import MAX_RULE_COUNT
    from graphrec.recommend.request import ListOptions, RecommendationRequest
    from graphrec.recommend.results import FALLBACK, Recommendations, RecommendedItem
    from graphrec.resources import get_cpu_count, limit_library_threads
    from graphrec.store.background_jobs import BackgroundJob
    from graphrec.store.write.live_events import EventCounts, EventWriteResult

__all__ = [
    "DEFAULT_MODEL",
    "FALLBACK",
    "MAX_RULE_COUNT",
    "TRAINABLE_MODELS",
    "AsyncGraphRec",
    "AttributeWeights",
    "Audience",
    "BackgroundJob",
    "BatchRecommendResult",
    "DemoResult",
    "Embedding",
    "EvaluationResult",
    "EventCounts",
    "EventWriteResult",
    "Explanation",
    "GraphRec",
    "GraphStatus",
    "IngestPreview",
    "IngestReport",
    "InitResult",
    "LabelConsistency",
    "ListOptions",
    "MapResult",
    "Mislabels",
    "NamedQuerySummary",
    "PredictedRating",
    "ProjectResult",
    "PruneResult",
    "RatingPredictions",
    "RecommendationRequest",
    "Recommendations",
    "RecommendedItem",
    "RemoteGraphRec",
    "ReportResult",
    "RestoreCounts",
    "RollbackResult",
    "ServerStatus",
    "SyncReport",
    "TextEncodingResult",
    "TrainReport",
    "TrainingBatchError",
    "TuningResult",
    "UpsertResult",
    "View",
    "Views",
    "WriteBackResult",
    "describe_models",
    "get_cpu_count",
    "limit_library_threads",
]

_NAMES_BY_MODULE = {
    "client.core": ("GraphRec",),
    "client.results": (
        "InitResult",
        "AttributeWeights",
        "Audience",
        "BatchRecommendResult",
        "Explanation",
        "GraphStatus",
        "IngestPreview",
        "LabelConsistency",
        "MapResult",
        "Mislabels",
        "NamedQuerySummary",
        "PredictedRating",
        "ProjectResult",
        "RatingPredictions",
        "ReportResult",
        "RollbackResult",
        "TuningResult",
        "UpsertResult",
    ),
    "client.views": ("Views",),
    "jobs.admin.db": ("ServerStatus",),
    "jobs.export.vectors": ("Embedding",),
    "jobs.ingest.report": ("IngestReport",),
    "jobs.pipeline.demo": ("DemoResult",),
    "jobs.training.train": ("TrainReport",),
    "jobs.training.train_batch": ("TrainingBatchError",),
    "jobs.users.restore_tombstones": ("RestoreCounts",),
    "jobs.views": ("View",),
    "jobs.ingest.retention": ("PruneResult",),
    "jobs.mapping.sync": ("SyncReport",),
    "jobs.mapping.write_back": ("WriteBackResult",),
    "evaluate.results": ("EvaluationResult",),
    "jobs.new_items.text_encoding": ("TextEncodingResult",),
    "store.background_jobs": ("BackgroundJob",),
    "client.remote": ("RemoteGraphRec",),
    "client.asynchronous": ("AsyncGraphRec",),
    "models.registry": ("DEFAULT_MODEL", "TRAINABLE_MODELS", "describe_models"),
    "recommend.options": ("MAX_RULE_COUNT",),
    "recommend.request": ("ListOptions", "RecommendationRequest"),
    "recommend.results": ("FALLBACK", "Recommendations", "RecommendedItem"),
    "resources": ("get_cpu_count", "limit_library_threads"),
    "store.write.live_events": ("EventCounts", "EventWriteResult"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"graphrec.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
