"""graphrec: a recommender system on Neo4j."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrec.errors import DatabaseError, GraphRecError, NotFoundError, UsageError

if TYPE_CHECKING:
    from graphrec.client import (
        AsyncGraphRec,
        AttributeWeights,
        Audience,
        BackgroundJob,
        BatchRecommendResult,
        DemoResult,
        Embedding,
        EvaluationResult,
        EventCounts,
        EventWriteResult,
        Explanation,
        GraphRec,
        GraphStatus,
        IngestPreview,
        IngestReport,
        InitResult,
        LabelConsistency,
        MapResult,
        Mislabels,
        NamedQuerySummary,
        PredictedRating,
        ProjectResult,
        PruneResult,
        RatingPredictions,
        Recommendations,
        RecommendedItem,
        RemoteGraphRec,
        ReportResult,
        RestoreCounts,
        RollbackResult,
        ServerStatus,
        SyncReport,
        TextEncodingResult,
        TrainingBatchError,
        TrainReport,
        TuningResult,
        UpsertResult,
        Views,
        WriteBackResult,
    )

__all__ = [
    "AsyncGraphRec",
    "AttributeWeights",
    "Audience",
    "BackgroundJob",
    "BatchRecommendResult",
    "DatabaseError",
    "DemoResult",
    "Embedding",
    "EvaluationResult",
    "EventCounts",
    "EventWriteResult",
    "Explanation",
    "GraphRec",
    "GraphRecError",
    "GraphStatus",
    "IngestPreview",
    "IngestReport",
    "InitResult",
    "LabelConsistency",
    "MapResult",
    "Mislabels",
    "NamedQuerySummary",
    "NotFoundError",
    "PredictedRating",
    "ProjectResult",
    "PruneResult",
    "RatingPredictions",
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
    "UsageError",
    "Views",
    "WriteBackResult",
]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `graphrec --help` loads neither the Neo4j driver nor numpy.
    if name in __all__:
        return getattr(import_module("graphrec.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
