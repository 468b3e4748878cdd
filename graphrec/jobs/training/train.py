"""Read the graph, fit models and publish them."""

import logging
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphrec.connection import Connection
from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.targets import check_target_types
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate import regression_check
from graphrec.jobs import spark_support
from graphrec.jobs.training import targets
from graphrec.jobs.training.fit import Trainable, fit_trainable
from graphrec.jobs.training.retrain import RetrainOptions
from graphrec.jobs.training.train_batch import train_batch
from graphrec.jobs.users import model_erasure
from graphrec.models import registry
from graphrec.models.auxiliary import add_auxiliary_models
from graphrec.models.base import Model, Run, get_default_thread_count
from graphrec.models.capabilities import HasItemVectors, HasNeighbors, HasUserVectors
from graphrec.models.devices import check_device
from graphrec.models.fit_result import FitResult
from graphrec.models.fitted import FittedModel, check_engine, find_model_low_ratings
from graphrec.recommend.retrieval import ann_index
from graphrec.serving import cypher_scoring, weights
from graphrec.store import schema
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions
from graphrec.store.model_registry.publish import ModelArtifact, publish_version
from graphrec.store.model_registry.published_lists import PublishedLists
from graphrec.store.model_registry.slots import NodeVectors
from graphrec.store.read.dataset import read_dataset

logger = logging.getLogger(__name__)

MAX_THREADS = 1024


@dataclass(frozen=True)
class TrainReport:
    model: str
    version: int
    seconds: dict[str, float]  # read, fit and publish
    written: dict[str, int] = field(default_factory=dict)  # vectors and neighbor lists written to nodes
    drift: dict[str, Any] | None = None  # of the vectors, since the version that was live
    kind: str = ""  # the registry name of the model
    why: str = ""  # what `auto` chose, and its reason
    # the validation metrics behind that choice
    search: list[dict[str, Any]] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)  # of a ranker's features

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def create_run(seed: int | None, threads: int | None, engine: str = "native", device: str = "cpu") -> Run:
    """Validate the run options. If `seed` is None, a model may use a faster, nondeterministic algorithm."""
    if seed is not None and not 0 <= seed < 2**32:
        raise UsageError(f"The seed must be from 0 to {2**32 - 1}, not {seed}.", field="seed")
    if threads is not None and not 0 < threads <= MAX_THREADS:
        raise UsageError(
            f"The number of threads must be from 1 to {MAX_THREADS}, not {threads}.", field="threads"
        )
    check_device(device, engine)
    return Run(
        seed or 0,
        threads or get_default_thread_count(),
        engine,
        is_deterministic=seed is not None,
        device=device,
    )


def read_nonempty_dataset(connection: Connection) -> Dataset:
    return _require_nonempty(read_dataset(connection.store))


def _require_nonempty(data: Dataset) -> Dataset:
    if not data.positive_event_count and not len(data.links):
        raise GraphRecError(
            "The graph holds no events and no links.",
            code="insufficient_data",
            hint="Load some with `graphrec ingest FILE`.",
        )
    return data


class LazyDataset:
    """A dataset that is read from the graph on first use, and that several trainings can share."""

    cluster = None

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.event_counter, self.erasure_count, self.read_seconds = 0, 0, 0.0

    @cached_property
    def data(self) -> Dataset:
        start = time.perf_counter()
        self.event_counter = versions.begin_training_read(self.connection.store)
        self.erasure_count = versions.read_erasure_count(self.connection.store)
        data = read_nonempty_dataset(self.connection)
        self.read_seconds = time.perf_counter() - start
        return data


def create_checked_model(
    kind: str, settings: Mapping[str, Any], *, name: str | None = None, engine: str = "native"
) -> Trainable:
    """Return the unfitted model, after validating its name, settings and engine without reading the graph."""
    model = registry.create_trainable(kind, settings)
    check_engine(kind, engine)
    if engine == "cypher" and isinstance(model, Model):
        cypher_scoring.check_cypher_support(kind, model)
    if engine == "spark" and isinstance(model, Model):
        spark_support.check_model_supported(kind, model)
    if name is not None:
        versions.validate_model_name(name)
        if name != kind and name in registry.TRAINABLE_MODELS:
            raise UsageError(
                f"{name!r} is the name of another model.",
                code="reserved_name",
                field="name",
                hint=f"Choose a name such as my-{kind}.",
            )
    return model


def train_model(
    connection: Connection,
    model: str,
    settings: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    seed: int | None = None,
    threads: int | None = None,
    engine: str = "native",
    dataset: LazyDataset | None = None,
    force: bool = False,
    device: str = "cpu",
) -> TrainReport:
    """Train one model and publish it under `name`, which defaults to `model`."""
    [report] = train_models(
        connection,
        [model],
        settings,
        name=name,
        seed=seed,
        threads=threads,
        engine=engine,
        dataset=dataset,
        force=force,
        device=device,
    )
    return report


def train_models(
    connection: Connection,
    kinds: Sequence[str],
    settings: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    seed: int | None = None,
    threads: int | None = None,
    engine: str = "native",
    retrain_options: RetrainOptions = RetrainOptions(),  # noqa: B008
    dataset: LazyDataset | None = None,
    force: bool = False,
    master: str | None = None,
    device: str = "cpu",
) -> list[TrainReport]:
    """Train models on one read of the graph. All names and settings are validated before the first fit.

    Unless `force` is set, a model does not replace a live version that is significantly better. If one of several
    models fails, the others are still trained, and `TrainingBatchError` has the outcome of each.
    """
    run = create_run(seed, threads, engine, device)
    spark_support.check_master(engine, master)
    settings_by_kind = registry.split_settings_by_model(kinds, settings or {})
    if name is not None and len(settings_by_kind) > 1:
        raise UsageError("--as names one model.", field="name", hint="Train the others in a separate call.")
    models = {
        kind: create_checked_model(kind, settings_by_kind[kind], name=name, engine=engine)
        for kind in settings_by_kind
    }
    models = {
        kind: targets.keep_live_target(connection.store, name or kind, model)
        for kind, model in models.items()
    }
    retrain_options.check_models(connection.store, {name or kind: model for kind, model in models.items()})
    source_context: AbstractContextManager[LazyDataset | spark_support.SparkDataSource] = (
        spark_support.stream_dataset(
            connection.store,
            [model for model in models.values() if isinstance(model, Model)],
            master,
            threads,
        )
        if engine == "spark"
        else nullcontext(dataset or LazyDataset(connection))
    )
    with source_context as data_source:
        _require_nonempty(data_source.data)
        # fail before the fit if the credentials are read-only
        schema.check_write_access(connection.get_writable_store())
        run = replace(run, cluster=data_source.cluster)
        _warn_of_outlier_times(data_source.data)

        def train_kind(kind: str) -> TrainReport:
            return _fit_and_publish(
                connection,
                kind,
                models.pop(kind),
                name=name or kind,
                data_source=data_source,
                run=run,
                retrain_options=retrain_options,
                force=force,
            )

        if len(models) == 1:
            return [train_kind(next(iter(models)))]
        return train_batch({kind: partial(train_kind, kind) for kind in models})


def _warn_of_outlier_times(data: Dataset) -> None:
    reference_time, last_time = data.reference_time, data.events.last_time
    if reference_time < last_time:
        outlier_count = data.sum_partitions(
            lambda partition: np.count_nonzero(partition.events.time > reference_time)
        )
        logger.warning(
            f"Outlying event times: {outlier_count:,}, up to {times.format_timestamp(last_time)}. They count as "
            f"{times.format_timestamp(reference_time)}, the latest time in the rest of the log."
        )


def _fit_and_publish(
    connection: Connection,
    kind: str,
    model: Trainable,
    *,
    name: str,
    data_source: LazyDataset | spark_support.SparkDataSource,
    run: Run,
    retrain_options: RetrainOptions,
    force: bool,
) -> TrainReport:
    start = time.perf_counter()
    data = data_source.data
    # Recorded before the fit, which may derive settings from the data or select another model kind.
    requested = {"kind": kind, "settings": model.settings.model_dump(mode="json", exclude_unset=True)}
    previous = retrain_options.load_previous(connection.store, name, model, data.items)
    run = replace(run, initial_vectors=retrain_options.get_initial_vectors(model, previous))
    fit_result = _fit_model(connection, kind, model, data, run)
    if not force:
        _check_no_regression(
            connection.store, name, fit_result.fitted_model, data, run, was_searched=kind == registry.AUTO
        )
    if kind == registry.AUTO:
        fit_result = replace(
            fit_result, fitted_model=add_auxiliary_models(fit_result.fitted_model, data, run)
        )
    drift = retrain_options.align_and_measure_drift(model, previous)
    artifact = build_artifact(
        fit_result, data, run, data_source.event_counter, {"asked": requested, "drift": drift}
    )
    fit_end = time.perf_counter()
    if isinstance(data_source, LazyDataset):
        version, written = model_erasure.publish_without_erased_users(
            connection, name, artifact, data, data_source.erasure_count
        )
    else:  # Spark reads no user attributes, and none of its models holds histories
        version, written = publish_version(connection.get_writable_store(), name, artifact)
    weights.delete_stale_files(connection)
    seconds = {
        "read": data_source.read_seconds,
        "fit": fit_end - start,
        "publish": time.perf_counter() - fit_end,
    }
    seconds = {phase: round(duration, 3) for phase, duration in seconds.items()}
    return TrainReport(
        model=name,
        version=version,
        seconds=seconds,
        written=written,
        drift=drift,
        kind=fit_result.fitted_model.kind,
        why=fit_result.selection_reason,
        search=fit_result.search_results,
        importance=fit_result.fitted_model.model.get_feature_importance(),
    )


def _fit_model(connection: Connection, kind: str, model: Trainable, data: Dataset, run: Run) -> FitResult:
    if run.engine != "cypher":
        return fit_trainable(kind, model, data, run)
    assert isinstance(model, Model)  # `check_engine` allows a search only the native engine
    check_target_types(data, model.settings.events.target)
    cypher_scoring.fit_in_database(connection.store, kind, model, data, run)
    low_ratings = find_model_low_ratings(model, data)
    return FitResult(
        FittedModel(kind, model, data.items, data.attributes, data.reference_time, low_ratings=low_ratings)
    )


def _check_no_regression(
    store: Store, name: str, new_model: FittedModel, data: Dataset, run: Run, *, was_searched: bool
) -> None:
    uuids = [version["uuid"] for version in versions.list_models(store) if version["model"] == name]
    if not uuids or (loaded := versions.load_version(store, uuids[0])) is None:
        return
    metadata, serialized = loaded
    trained_event_counter = metadata["order"]
    if run.cluster:
        # The live version has the advantage of the full log, so on a sample both models are refitted.
        trained_event_counter = (
            trained_event_counter if len(data.events) <= spark_support.MAX_SAMPLE_EVENTS else sys.maxsize
        )
        data, run = spark_support.sample_dataset(data), replace(run, cluster=None)
    try:
        live_model = FittedModel.from_bytes(serialized)
        comparison = regression_check.compare_versions(
            live_model, trained_event_counter, new_model, data, run, was_searched
        )
    except GraphRecError as error:  # for example, live settings that are invalid for the current data
        if error.code == "insufficient_memory":
            hint = f"{error.hint} To publish without the comparison, add --force."
            message = f"{name} could not be compared with its live version: {error.message}"
            raise GraphRecError(message, code=error.code, field="force", hint=hint) from error
        logger.warning(f"{name} could not be compared with its live version: {error}")
        return
    if comparison and comparison.is_regression:
        raise GraphRecError(
            f"The new {name} validates clearly worse than version {metadata['version']}, which stays live: nDCG@10 "
            f"{'of the next basket ' if comparison.includes_repeats else ''}is "
            f"{comparison.new_ndcg.mean():.3f} against {comparison.live_ndcg.mean():.3f}.",
            code="guard_rejected",
            field="force",
            hint="To switch anyway, add --force.",
        )


def build_artifact(
    fit_result: FitResult, data: Dataset, run: Run, event_counter: int, metrics: Mapping[str, Any] | None
) -> ModelArtifact:
    fitted = replace(
        fit_result.fitted_model, ann_index=ann_index.build_index(fit_result.fitted_model, data, run)
    )
    model = fitted.model
    item_vectors = user_vectors = None
    if isinstance(model, HasItemVectors):
        items = np.flatnonzero(model.get_embedded_mask())
        item_vectors = NodeVectors(
            "Item", [data.items[item] for item in items], model.get_item_vectors()[items]
        )
    is_grouped_by_user = fitted.model.settings.events.group == "user"
    if (
        is_grouped_by_user
        and isinstance(model, HasUserVectors)
        and (user_embeddings := model.get_user_vectors())
    ):
        is_registered = ~data.guest_mask[user_embeddings[0]]
        user_vectors = NodeVectors(
            "User",
            [data.users[user] for user in user_embeddings[0][is_registered]],
            user_embeddings[1][is_registered],
        )
    all_metrics = {**(metrics or {}), "why": fit_result.selection_reason, "search": fit_result.search_results}
    metadata = {
        "kind": fitted.kind,
        "settings": fitted.model.settings.model_dump(mode="json"),
        "seed": run.seed,
        "engine": run.engine,
        "trained": times.format_timestamp(times.get_current_time()),
        "cut": None if fitted.reference_time == NO_TIME else fitted.reference_time,
        "order": event_counter,
        "target": list(fitted.target_types) or None,
        "low_rating": fitted.low_ratings.threshold if fitted.low_ratings else None,
        "low_rating_types": list(fitted.low_ratings.types) if fitted.low_ratings else None,
        "counts": {"users": len(data.users), "items": len(data.items), "events": len(data.events)},
        "metrics": {name: value for name, value in all_metrics.items() if value},
    }
    neighbors = model.neighbors if isinstance(model, HasNeighbors) else None
    return ModelArtifact(
        fitted.to_bytes(),
        metadata,
        data.items.keys,
        neighbors,
        item_vectors,
        user_vectors,
        PublishedLists.from_model(fitted),
    )
