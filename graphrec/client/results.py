"""The types of the client's dict results. Each has the keys that the matching command prints with `--json`."""

from typing import Any, TypedDict


class ModelResult(TypedDict):
    """The keys that identify the model that computed a result."""

    model: str
    version: int | None  # None if the scores came directly from the graph, with no trained model


class IngestPreview(TypedDict):
    """The result of `preview_ingest`. The counts are those of the first kind of source, as in `IngestReport`."""

    read: int
    usable: int
    filtered: int
    rejected: int
    stored: int
    already_stored: int
    roles: dict[str, str]
    unused_columns: list[str]
    warnings: list[str]
    sources: list[dict[str, Any]]


class InitResult(TypedDict):
    """The result of `init_project`. `sources` is as in `IngestReport`."""

    file: str
    sources: list[dict[str, Any]]


class UpsertResult(TypedDict):
    """The result of `upsert_items`."""

    read: int
    stored: int
    created: int
    notes: list[str]


class ProjectResult(TypedDict):
    """The result of `run_project`: the `to_json()` of each `IngestReport` and each `TrainReport`."""

    sources: list[dict[str, Any]]
    models: list[dict[str, Any]]


class TuningResult(TypedDict):
    """The result of `tune`."""

    model: str
    metric: str
    split: str
    default: float | None  # the score of the default settings, or None if that trial was skipped
    best: float
    settings: dict[str, Any]
    trials: list[dict[str, Any]]
    saved: str | None
    trained: dict[str, Any] | None


class RollbackResult(TypedDict):
    """The result of `rollback`."""

    model: str
    version: int
    replaced: int


class GraphStatus(TypedDict):
    """The result of `status`."""

    users: int
    guests: int
    items: int
    hidden: int
    attributes: int
    events: int
    pairs: int
    passed: int
    links: int
    follows: int
    first: str | None
    last: str | None
    fields: list[str]
    models: list[dict[str, Any]]
    mappings: list[str]  # the patterns of `sync`
    sync_command: str | None  # maps the database's own graph, if it has one and graphrec has no events


class BatchRecommendResult(ModelResult):
    """The result of `recommend_all`."""

    users: int
    rows: int
    recorded: int


class PredictedRating(TypedDict):
    item: str
    rating: float
    source: str  # the model's name, or "fallback"


class RatingPredictions(ModelResult):
    """The result of `predict_ratings`."""

    items: list[PredictedRating]
    notes: list[str]


class Explanation(ModelResult):
    """The result of `explain`."""

    item: str
    title: str | None
    reason: str
    message: str
    rank: int | None
    gap: float | None
    rule: str | None
    because: str | None
    score: float | None
    method: str | None
    parts: list[dict[str, Any]]
    remainder: float
    remainder_parts: list[dict[str, Any]]
    members: list[dict[str, Any]]
    graph: dict[str, Any]


class NamedQuerySummary(TypedDict):
    """An element of the result of `list_named_queries`."""

    name: str
    answers: str
    parameters: dict[str, Any]


class Audience(ModelResult):
    """The result of `audience`."""

    users: list[dict[str, Any]]


class AttributeWeights(ModelResult):
    """The result of `weights`."""

    parts: list[dict[str, Any]]


class LabelConsistency(ModelResult):
    """The result of `consistency`."""

    groups: list[dict[str, Any]]


class Mislabels(ModelResult):
    """The result of `mislabels`."""

    labelled: int
    checked: int
    found: int
    items: list[dict[str, Any]]


class MapResult(ModelResult):
    """The result of `map`."""

    file: str
    items: int


class ReportResult(TypedDict):
    """The result of `report`."""

    file: str
    users: int
    user_ids: bool
    map: str | None  # the model whose map is included
