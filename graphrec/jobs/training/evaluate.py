"""Compare models on held-out data. Each is refitted on the training split, and nothing is published."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from graphrec.connection import Connection
from graphrec.data.dataset import Dataset
from graphrec.data.sessions import DEFAULT_SESSION_GAP
from graphrec.data.splits.holdouts import SPLITS, Holdout, create_holdout_from_test_set, create_holdouts
from graphrec.errors import UsageError, create_unknown_name_error
from graphrec.evaluate import negatives
from graphrec.evaluate.bookings import evaluate_bookings, hold_out_bookings
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.evaluate.reranking import evaluate_slates, hold_out_slates
from graphrec.evaluate.results import EvaluationResult
from graphrec.jobs.training import targets
from graphrec.jobs.training.fit import Trainable, fit_trainable
from graphrec.jobs.training.train import create_run, read_nonempty_dataset
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.capabilities import HasItemVectors, PredictsRatings
from graphrec.models.fitted import SPARK_UNSUPPORTED_MESSAGE, FittedModel, check_engine
from graphrec.store import evaluations
from graphrec.store.model_registry import versions

BASELINE, BASKET_BASELINE = "popular", "frequency"
MAX_CUTOFF = 1000
type ModelsByName = dict[str, tuple[str, Trainable]]  # name -> kind, and an unfitted model


@dataclass(frozen=True)
class EvaluationConfig:
    """The held-out split and the task to measure."""

    split: str = "time"
    cut: float | str = 0.9
    k: int = 10
    windows: int = 1
    test: Any = None  # a source of events to test on, instead of a split
    negatives: Any = None  # how many to sample, or a source of each user's negatives
    labels: str | None = None  # an attribute kind to predict from item vectors
    ratings: bool = False
    booked: str | None = None  # the event type whose item is ranked at each preceding click
    shown: str | None = None  # the event type, or `any`, whose item is ranked within each slate
    # The event types that count as hits. `evaluate_models` takes them from the models' `events.target`.
    target: tuple[str, ...] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # source options of `test` and `negatives`

    def __post_init__(self) -> None:
        if self.split not in (splits := (*SPLITS, "links")):
            raise create_unknown_name_error("split", self.split, splits, "split")
        if not 0 < self.k <= MAX_CUTOFF or self.windows < 1:
            raise UsageError(f"k must be from 1 to {MAX_CUTOFF}, and windows 1 or more.")
        if isinstance(self.negatives, int) and self.negatives < 1:
            raise UsageError("--negatives takes a number above 0, or a file.")
        if self.test is not None and (self.split != "time" or self.windows > 1):
            raise UsageError("--test cannot be combined with --split or --windows.")
        tasks = (self.labels, self.negatives, self.booked, self.shown)
        if sum(task is not None for task in tasks) + self.ratings + (self.split == "links") > 1:
            raise UsageError(
                "Choose one of --split links, --labels, --ratings, --negatives, --booked and --shown."
            )
        if (self.booked, self.shown) != (None, None) and (self.split != "time" or self.test is not None):
            raise UsageError(
                "--booked and --shown test the events after a --cut in time.", hint="Omit --split and --test."
            )
        if self.split == "basket" and (self.ratings or any(task is not None for task in tasks)):
            raise UsageError("--split basket cannot be combined with --labels, --ratings or --negatives.")

    @property
    def evaluates_lists(self) -> bool:
        return not (self.evaluates_vectors or self.ratings) and self.booked is None and self.shown is None

    @property
    def evaluates_vectors(self) -> bool:
        return self.split == "links" or self.labels is not None


def parse_keywords(keywords: Mapping[str, Any]) -> tuple[EvaluationConfig, dict[str, Any]]:
    """Split the keywords of `GraphRec.evaluate` into an `EvaluationConfig` and unvalidated model settings."""
    from graphrec.readers.ingest_sources import SOURCE_TYPES_BY_OPTION
    from graphrec.readers.options import SourceOptions

    settings = dict(keywords)
    config_names = {config_field.name for config_field in fields(EvaluationConfig)} - {"options", "target"}
    source_names = {
        name
        for name in SourceOptions.model_fields
        if "events" in SOURCE_TYPES_BY_OPTION.get(name, ("events",)) and name not in config_names
    }
    config_values = {name: settings.pop(name) for name in keywords if name in config_names}
    source_options = {name: settings.pop(name) for name in keywords if name in source_names}
    config = EvaluationConfig(**config_values, options=source_options)
    has_no_file = config.test is None and (config.negatives is None or isinstance(config.negatives, int))
    if has_no_file and (
        unused_options := SourceOptions.parse(**source_options).model_dump(exclude_defaults=True)
    ):
        name = next(iter(unused_options))
        raise UsageError(
            f"Source option {name!r} applies only to a --test or --negatives file.",
            code="unused_option",
            field=name,
            hint="Specify such a file, or omit the option.",
        )
    return config, settings


def evaluate_models(
    connection: Connection,
    names: Sequence[str],
    config: EvaluationConfig,
    settings: Mapping[str, Any],
    *,
    seed: int | None = None,
    threads: int | None = None,
    engine: str = "native",
    device: str = "cpu",
) -> list[EvaluationResult]:
    """Return a result for each model and window, the baseline first. Empty `names` selects all trained models."""
    if engine == "cypher":
        raise UsageError(
            "The cypher engine gives the same scores as the native engine.", hint="Use --engine native."
        )
    if engine == "spark":
        raise UsageError(SPARK_UNSUPPORTED_MESSAGE)
    run = create_run(seed, threads, engine, device)
    models = _create_models(connection, names, settings, config)
    for kind, _ in models.values():
        check_engine(kind, engine)
    if not config.evaluates_lists and settings.get(targets.TARGET_SETTING):
        raise UsageError(
            "--target cannot be combined with --split links, --labels, --ratings, --booked or --shown.",
            field="target",
        )
    if config.evaluates_lists and (
        target := targets.find_common_target({name: model for name, (_, model) in models.items()})
    ):
        config = replace(config, target=target)
        models = {
            name: (kind, targets.replace_target(model, target)) for name, (kind, model) in models.items()
        }
    results = _run_task(read_nonempty_dataset(connection), models, config, run)
    evaluations.save_evaluation(connection.store, results)
    return results


def _run_task(
    data: Dataset, models: ModelsByName, config: EvaluationConfig, run: Run
) -> list[EvaluationResult]:
    if config.labels is not None:
        return _evaluate_classification(data, models, config.labels, run)
    if config.split == "links":
        return _evaluate_link_prediction(data, models, run)
    if config.booked is not None:
        return _evaluate_bookings(data, models, config, run)
    if config.shown is not None:
        return _evaluate_searches(data, models, config, run)
    return (
        _evaluate_ratings(data, models, config, run)
        if config.ratings
        else _evaluate_ranking(data, models, config, run)
    )


def _create_models(
    connection: Connection, names: Sequence[str], settings: Mapping[str, Any], config: EvaluationConfig
) -> ModelsByName:
    """Create the unfitted models. A trained name uses the requested settings of its live version, plus `settings`.

    Settings that its training selected are not reused, because that selection saw the test data.
    """
    live_requests = {
        version["model"]: version["metrics"]["asked"] for version in versions.list_models(connection.store)
    }
    kinds = {
        name: live_requests[name]["kind"] if name in live_requests else name
        for name in names or live_requests or [registry.DEFAULT_MODEL]
    }
    capability = HasItemVectors if config.evaluates_vectors else PredictsRatings if config.ratings else object
    unsupported = [
        name for name, kind in kinds.items() if not issubclass(registry.get_trainable_class(kind), capability)
    ]
    if (rejected := [name for name in unsupported if name != BASELINE]) and (
        names or len(unsupported) == len(kinds)
    ):
        reason = "has no item vectors" if config.evaluates_vectors else "does not predict ratings"
        supported_kinds = (
            kind for kind in registry.MODELS if issubclass(registry.get_model_class(kind), capability)
        )
        raise UsageError(
            f"{rejected[0]} {reason}.",
            code="unsupported_model",
            field="model",
            hint=f"Choose from: {', '.join(supported_kinds)}.",
        )
    settings_by_kind = registry.split_settings_by_model(kinds.values(), settings)
    return {
        name: (
            kind,
            registry.create_trainable(
                kind, {**live_requests.get(name, {}).get("settings", {}), **settings_by_kind[kind]}
            ),
        )
        for name, kind in kinds.items()
        if name not in unsupported
    }


def _fit_model(kind: str, model: Trainable, data: Dataset, run: Run) -> FittedModel:
    return fit_trainable(kind, type(model)(model.settings), data, run).fitted_model


def _add_baselines(
    models: ModelsByName, config: EvaluationConfig, gap: str = DEFAULT_SESSION_GAP
) -> ModelsByName:
    """Return `models` after the baselines that it lacks. With a target, a baseline counts only target events."""
    kinds = (BASELINE, BASKET_BASELINE) if config.split == "basket" else (BASELINE,)
    settings = {"events": {"target": config.target, "types": config.target, "gap": gap}}
    baselines = {
        kind: (kind, registry.create_trainable(kind, settings)) for kind in kinds if kind not in models
    }
    return baselines | models


def _iter_fitted_models(models: ModelsByName, data: Dataset, run: Run) -> Iterator[tuple[str, FittedModel]]:
    """Fit and yield one model at a time."""
    for name, (kind, model) in models.items():
        yield name, _fit_model(kind, model, data, run)


def _evaluate_ranking(
    data: Dataset, models: ModelsByName, config: EvaluationConfig, run: Run
) -> list[EvaluationResult]:
    gap = next(model.settings.events.gap for _, model in models.values())
    return [
        EvaluationResult(model=name, **evaluate_ranking(fitted, holdout, config.k, run.threads))
        for holdout in _create_holdouts(data, config, run.seed, gap)
        for name, fitted in _iter_fitted_models(_add_baselines(models, config, gap), holdout.train, run)
    ]


def _evaluate_ratings(
    data: Dataset, models: ModelsByName, config: EvaluationConfig, run: Run
) -> list[EvaluationResult]:
    results = []
    types = next((model.settings.events.types for _, model in models.values()), None)
    for holdout in _create_holdouts(data, config, run.seed):
        results.append(EvaluationResult(model="item-mean", **evaluate_ratings(None, holdout, types)))
        for name, fitted in _iter_fitted_models(models, holdout.train, run):
            results.append(EvaluationResult(model=name, **evaluate_ratings(fitted, holdout)))
    return results


def _create_holdouts(
    data: Dataset, config: EvaluationConfig, seed: int, gap: str = DEFAULT_SESSION_GAP
) -> list[Holdout]:
    samples_negatives = isinstance(config.negatives, int)
    given_negatives = (
        None
        if samples_negatives or config.negatives is None
        else _read_event_source(config.negatives, config.options)
    )
    if config.test is None:
        holdouts = create_holdouts(
            data, config.split, config.cut, config.windows, seed, target=config.target, gap=gap
        )
    else:
        test = _read_event_source(config.test, config.options)
        holdouts = [
            create_holdout_from_test_set(
                data, test, "the test set", given_negatives.items if given_negatives else (), config.target
            )
        ]
    if samples_negatives:
        return [negatives.add_sampled_negatives(holdout, config.negatives, seed) for holdout in holdouts]
    return (
        [negatives.add_negatives_from_dataset(holdout, given_negatives) for holdout in holdouts]
        if given_negatives
        else holdouts
    )


def _read_event_source(source: Any, options: Mapping[str, Any]) -> Dataset:
    from graphrec.readers.datasets import read_event_dataset
    from graphrec.readers.options import SourceOptions

    with TemporaryDirectory() as temporary_directory:
        return read_event_dataset(source, SourceOptions.parse(**options), Path(temporary_directory))


def _evaluate_bookings(
    data: Dataset, models: ModelsByName, config: EvaluationConfig, run: Run
) -> list[EvaluationResult]:
    return [
        EvaluationResult(model=name, **evaluate_bookings(fitted, bookings))
        for bookings in hold_out_bookings(data, config.booked or "", config.cut, config.windows)
        for name, fitted in _iter_fitted_models(_add_baselines(models, config), bookings.train, run)
    ]


def _evaluate_searches(
    data: Dataset, models: ModelsByName, config: EvaluationConfig, run: Run
) -> list[EvaluationResult]:
    results = []
    for holdout in hold_out_slates(data, config.shown or "", config.cut, config.windows):
        results.append(EvaluationResult(model="as-shown", **evaluate_slates(None, holdout)))
        for name, fitted in _iter_fitted_models(models, holdout.train, run):
            results.append(EvaluationResult(model=name, **evaluate_slates(fitted, holdout)))
    return results


def _fit_item_vectors(kind: str, model: Trainable, data: Dataset, run: Run) -> np.ndarray:
    fitted = _fit_model(kind, model, data, run).model
    assert isinstance(fitted, HasItemVectors)
    return fitted.get_item_vectors() * fitted.get_embedded_mask()[:, None]


def _evaluate_link_prediction(data: Dataset, models: ModelsByName, run: Run) -> list[EvaluationResult]:
    from graphrec.evaluate import embeddings  # scikit-learn takes a second to import

    holdout = embeddings.hold_out_links(data, seed=run.seed)
    cold_mask = holdout.mask_cold_pairs()
    scores = {BASELINE: holdout.train.links.compute_degrees()[holdout.pairs].prod(axis=1)}
    for name, (kind, model) in models.items():
        scores[name] = embeddings.compute_pair_cosines(
            _fit_item_vectors(kind, model, holdout.train, run), holdout.pairs
        )
    return [
        EvaluationResult(
            model=name,
            auc=holdout.compute_auc(score),
            warm_auc=holdout.compute_auc(score, ~cold_mask),
            cold_auc=holdout.compute_auc(score, cold_mask),
            links=int(holdout.labels.sum()),
            split="a third of the links",
        )
        for name, score in scores.items()
    ]


def _evaluate_classification(
    data: Dataset, models: ModelsByName, kind: str, run: Run
) -> list[EvaluationResult]:
    from graphrec.evaluate import embeddings

    labels = data.get_label_matrix(kind)
    unlabeled_data = data.without_attributes(kind)  # keep the labels from models that read attributes
    features = {BASELINE: np.log1p(data.popularity)[:, None]}
    features |= {name: _fit_item_vectors(*model, unlabeled_data, run) for name, model in models.items()}
    shared_columns = {
        "items": int(np.count_nonzero(np.diff(labels.indptr))),
        "split": f"half of the items' {kind}",
    }
    return [
        EvaluationResult(
            model=name, **embeddings.compute_label_f1(feature_matrix, labels, seed=run.seed), **shared_columns
        )
        for name, feature_matrix in features.items()
    ]
