"""Read and run graphrec.toml: the sources to load and the models to train."""

import glob
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from graphrec.connection import Connection
from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.query_source import create_query_source
from graphrec.jobs.ingest.rejects import get_rejects_path
from graphrec.jobs.mapping.sync import sync_graph
from graphrec.jobs.mapping.write_back import write_results
from graphrec.jobs.pipeline.project_file import LAYOUT_MESSAGE, read_toml
from graphrec.jobs.training.targets import add_target_setting
from graphrec.jobs.training.train import (
    LazyDataset,
    TrainReport,
    create_checked_model,
    create_run,
    train_model,
)
from graphrec.jobs.training.train_batch import TrainingBatchError, train_batch
from graphrec.readers.formats.sources import expand_patterns
from graphrec.readers.options import SourceOptions
from graphrec.recommend.options import to_list
from graphrec.recommend.request import RecommendationRequest
from graphrec.serving.model_cache import ModelCache
from graphrec.store.mapping.pattern import parse_patterns

SOURCE_KINDS = ("events", "items", "users", "links")


@dataclass(frozen=True)
class SourceEntry:
    kind: str
    source: Any
    options: SourceOptions
    rejects: Path | None


@dataclass(frozen=True)
class GraphEntry:
    patterns: list[str]
    uri: str | None
    options: SourceOptions


@dataclass(frozen=True)
class ModelEntry:
    name: str
    model: str
    settings: dict[str, Any]
    seed: int | None
    threads: int | None
    engine: str
    device: str = "cpu"


@dataclass(frozen=True)
class Project:
    sources: list[SourceEntry | GraphEntry]
    models: list[ModelEntry]
    write_back: RecommendationRequest | None = None


def read_project(path: Path) -> Project:
    """Read `path`, and validate every path, option and setting in it before any work is done."""
    document = read_toml(path)
    sources, models = document.get("sources", []), document.get("models", {})
    if not (sources or models):
        raise UsageError(f"{path} {LAYOUT_MESSAGE}")
    write_back = None
    if "write_back" in document:
        with _prefix_errors(path, "write_back", document["write_back"]):
            write_back = RecommendationRequest.parse(**document["write_back"])
    project = Project([], [], write_back)
    for source_number, table in enumerate(sources, 1):
        with _prefix_errors(path, f"source {source_number}", table):
            project.sources.append(
                _parse_graph_entry(table) if "graph" in table else _parse_source_entry(table, path.parent)
            )
    project.models.extend(parse_model_entry(path, name, table) for name, table in models.items())
    return project


def run_project(
    connection: Connection, project: Project, force: bool = False
) -> dict[str, list[dict[str, Any]]]:
    """Load the sources in order, then train the models on one read of the graph. Return the reports of both.

    A model that fails does not cancel the others: `TrainingBatchError` is raised after the last one.
    """
    source_reports = []
    for source_number, entry in enumerate(project.sources, 1):
        if isinstance(entry, GraphEntry):
            sync_report = sync_graph(connection, entry.patterns, uri=entry.uri, options=entry.options)
            reports = filter(None, [*sync_report.events.values(), sync_report.items])
            source_reports += [report.to_json() for report in reports]
            continue
        rejects = entry.rejects or get_rejects_path(connection, str(source_number))
        report = ingest_sources(
            connection, **{entry.kind: entry.source}, options=entry.options, rejects=rejects
        )
        source_reports.append(report.to_json())
    dataset = LazyDataset(connection)

    def train_entry(entry: ModelEntry) -> TrainReport:
        return train_model(
            connection,
            entry.model,
            entry.settings,
            name=entry.name,
            seed=entry.seed,
            threads=entry.threads,
            engine=entry.engine,
            dataset=dataset,
            force=force,
            device=entry.device,
        )

    try:
        train_reports = train_batch({entry.name: partial(train_entry, entry) for entry in project.models})
    except TrainingBatchError as error:
        error.sources = source_reports
        raise
    if project.write_back:
        write_results(ModelCache(connection), project.write_back)
    return {"sources": source_reports, "models": [report.to_json() for report in train_reports]}


@contextmanager
def _prefix_errors(path: Path, location: str, table: Any) -> Iterator[None]:
    """Check that `table` is a table, and prefix any error raised inside with `path` and `location`."""
    try:
        if not isinstance(table, dict):
            raise UsageError("Expected a table.")
        yield
    except GraphRecError as error:
        error.message = f"{path}, {location}: {error.message}"
        raise


def _pop_typed(table: dict[str, Any], name: str, expected_type: type, default: Any = None) -> Any:
    value = table.pop(name, default)
    if value is not None and type(value) is not expected_type:
        raise UsageError(f"{name} must be {'a quoted string' if expected_type is str else 'an integer'}.")
    return value


def _parse_graph_entry(table: dict[str, Any]) -> GraphEntry:
    patterns = [str(pattern) for pattern in to_list(table.pop("graph"))]
    for pattern in patterns:
        parse_patterns(pattern)
    return GraphEntry(patterns, _pop_typed(table, "from", str), _parse_source_options(table))


def _parse_source_options(table: dict[str, Any]) -> SourceOptions:
    return SourceOptions.parse(**{name.replace("-", "_"): value for name, value in table.items()})


def _parse_source_entry(table: dict[str, Any], directory: Path) -> SourceEntry:
    source_keys = [name for name in (*SOURCE_KINDS, "query") if name in table]
    if len(source_keys) != 1:
        raise UsageError(f"Specify exactly one of {', '.join(SOURCE_KINDS)}, query and graph.")
    source_kind, source = source_keys[0], table[source_keys[0]]
    if source_kind == "query":
        query, uri = _pop_typed(table, "query", str), _pop_typed(table, "from", str)
        source_kind = _pop_typed(table, "as", str, "events")
        if uri is None or source_kind not in SOURCE_KINDS:
            raise UsageError(
                f'A query needs from = "neo4j://host:7687", and its `as` is one of {", ".join(SOURCE_KINDS)}.'
            )
        source = create_query_source(query, uri)
    elif (
        source_kind == "events" and isinstance(source, list) and all(isinstance(name, str) for name in source)
    ):
        source = [_resolve_source_path(directory, name) for name in table.pop(source_kind)]
    else:
        source = _resolve_source_path(directory, _pop_typed(table, source_kind, str))
    rejects = _pop_typed(table, "rejects", str)
    options = _parse_source_options(table)
    return SourceEntry(source_kind, source, options, directory / rejects if rejects else None)


def _resolve_source_path(directory: Path, name: str) -> str:
    """Resolve the path or glob pattern `name` against `directory`. Raise if it matches no file."""
    relative = Path(name).expanduser()
    path = directory / relative if (directory / relative).exists() else glob.escape(str(directory)) / relative
    expand_patterns([path])
    return str(path)


def parse_model_entry(path: Path, name: str, table: dict[str, Any]) -> ModelEntry:
    with _prefix_errors(path, f"model {name}", table):
        model, engine = _pop_typed(table, "model", str, name), _pop_typed(table, "engine", str, "native")
        seed, threads = _pop_typed(table, "seed", int), _pop_typed(table, "threads", int)
        device = _pop_typed(table, "device", str, "cpu")
        target = table.pop("target", None)
        settings = add_target_setting(flatten_settings(table), target)
        create_checked_model(model, settings, name=name, engine=engine)
        create_run(seed, threads, engine, device)
        return ModelEntry(name, model, settings, seed, threads, engine, device)


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten nested setting groups to the dotted names that `--set` uses, such as `events.group`."""
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        is_group = isinstance(value, Mapping) and value and "." not in name
        flattened |= (
            {f"{name}.{inner_name}": inner_value for inner_name, inner_value in value.items()}
            if is_group
            else {name: value}
        )
    return flattened
