"""Tune one model's hyperparameters on validation data, and optionally train or save the best settings."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import islice
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

from graphrec.automl.tuning import SearchSpace, TuningTrial, run_trials
from graphrec.connection import Connection
from graphrec.data.dataset import Dataset
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.splits import holdouts
from graphrec.errors import GraphRecError, UsageError, create_unknown_name_error
from graphrec.evaluate import reranking
from graphrec.evaluate.bookings import evaluate_bookings, hold_out_bookings
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.jobs.pipeline import project_edit
from graphrec.jobs.pipeline.project import flatten_settings
from graphrec.jobs.training import targets
from graphrec.jobs.training.evaluate import EvaluationConfig
from graphrec.jobs.training.fit import Trainable
from graphrec.jobs.training.train import LazyDataset, create_checked_model, create_run, train_model
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.base import Model, Run
from graphrec.models.capabilities import PredictsRatings, SlateReranker
from graphrec.models.devices import check_device
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.fitted import SPARK_UNSUPPORTED_MESSAGE, FittedModel
from graphrec.models.progress_suppression import suppress_progress
from graphrec.progress import track_progress

logger = logging.getLogger(__name__)

DEFAULT_TRIAL_COUNT = 30
MAX_TRIAL_COUNT = 10_000


@dataclass(frozen=True)
class TuningOptions:
    trials: int | None = None
    budget: float | None = None  # seconds
    split: str = "time"
    cut: float | str = 0.9
    k: int = 10
    windows: int = 1
    ratings: bool = False
    booked: str | None = None
    shown: str | None = None
    engine: str = "native"
    device: str = "cpu"
    name: str | None = None
    train: bool = False
    force: bool = False
    save: bool | str | PathLike[str] = False  # True is ./graphrec.toml

    def __post_init__(self) -> None:
        if self.trials is not None and not 0 < self.trials <= MAX_TRIAL_COUNT:
            raise UsageError(
                f"--trials must be from 1 to {MAX_TRIAL_COUNT:,}, not {self.trials}.", field="trials"
            )
        if self.split not in holdouts.SPLITS:
            raise create_unknown_name_error("split", self.split, holdouts.SPLITS, "split")
        tasks: dict[str, Any] = {"ratings": self.ratings, "booked": self.booked, "shown": self.shown}
        EvaluationConfig(
            self.split, self.cut, self.k, self.windows, **tasks
        )  # applies the validation of `evaluate`


@dataclass(frozen=True)
class TuningTask:
    """How to split a dataset into validation folds, and which metric to measure on each."""

    metric: str
    split: Callable[[Dataset, float | str, int], Sequence[Any]]
    measure: Callable[[FittedModel, Any], Mapping[str, Any]]
    sign: int = 1  # -1 where lower is better


def tune_model(
    connection: Connection,
    model: str,
    settings: Mapping[str, Any],
    *,
    seed: int | None = None,
    threads: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Search the ranges of `model`, with `settings` fixed. All arguments are validated before the graph is read."""
    known_options = {field.name for field in fields(TuningOptions)}
    if unknown_options := options.keys() - known_options:
        option = min(unknown_options)
        raise create_unknown_name_error("option", option, known_options, option)
    # same syntax as in `train`
    budget = AutoSettings.parse({"budget": options.pop("budget", None)}).budget
    tuning_options = TuningOptions(budget=budget, **options)
    if tuning_options.engine == "spark":
        raise UsageError(SPARK_UNSUPPORTED_MESSAGE)
    name = tuning_options.name or model
    project_path = Path("graphrec.toml" if tuning_options.save is True else tuning_options.save or "")
    ranges = SearchSpace(model, flatten_settings(settings)).ranges
    engine, saved_settings = (
        project_edit.read_model_settings(project_path, name, model) if tuning_options.save else ("native", {})
    )
    engine = engine if tuning_options.engine == "native" else tuning_options.engine
    # The file's other settings will apply when it is run, so they must apply in the trials too.
    fixed_settings = {
        key: value for key, value in saved_settings.items() if key not in ranges
    } | flatten_settings(settings)
    saved_trial = {key: value for key, value in saved_settings.items() if key in ranges}
    unfitted = create_checked_model(model, fixed_settings, name=name, engine=engine)
    if (kept := targets.keep_live_target(connection.store, name, unfitted)) is not unfitted:
        unfitted, fixed_settings = (
            kept,
            targets.add_target_setting(fixed_settings, kept.settings.events.target),
        )
    if tuning_options.ratings and not isinstance(unfitted, PredictsRatings):
        raise UsageError(f"{model} does not predict ratings.", field="ratings", hint="Omit --ratings.")
    run = create_run(
        seed, threads, "native" if engine in ("cypher", "spark") else engine, tuning_options.device
    )
    if tuning_options.train:
        check_device(tuning_options.device, engine)

    dataset = LazyDataset(connection)
    task = _select_task(dataset.data, unfitted, tuning_options, run)
    train_data = task.split(dataset.data, tuning_options.cut, 1)[0].train
    folds = task.split(
        train_data,
        holdouts.parse_cut_fraction(tuning_options.cut) or TuningOptions.cut,
        tuning_options.windows,
    )

    def evaluate_candidate(candidate: Model) -> float:
        def score_fold(fold: Any) -> float:
            fitted = FittedModel.fit(model, type(candidate)(candidate.settings), fold.train, run)
            return task.measure(fitted, fold)[task.metric]

        with suppress_progress():
            return task.sign * fmean(map(score_fold, folds))

    trials = _run_trials(
        run_trials(model, fixed_settings, evaluate_candidate, run.seed, [saved_trial] if saved_trial else []),
        tuning_options,
        task,
    )
    if not (finished_trials := [trial for trial in trials if trial.score is not None]):
        raise GraphRecError(f"No trial of {model} finished. {trials[0].skipped}", code=trials[0].code)
    # the first wins a tie, which favors the defaults
    best = max(finished_trials, key=lambda trial: trial.score or 0)
    best_settings = project_edit.get_validated_settings(
        create_checked_model(model, fixed_settings | best.settings), fixed_settings | best.settings
    )
    if tuning_options.save:
        project_edit.save_model_settings(project_path, name, model, engine, best_settings)
    report = None
    if tuning_options.train:
        report = train_model(
            connection,
            model,
            best_settings,
            name=name,
            seed=seed,
            threads=threads,
            engine=engine,
            dataset=dataset,
            force=tuning_options.force,
            device=tuning_options.device,
        )
    return {
        "model": model,
        "metric": task.metric,
        "split": folds[0].description,
        "default": _serialize_trial(trials[0], task)["score"],
        "best": _serialize_trial(best, task)["score"],
        "settings": best_settings,
        "trials": [_serialize_trial(trial, task) for trial in trials],
        "saved": str(project_path) if tuning_options.save else None,
        "trained": report.to_json() if report else None,
    }


def _select_task(data: Dataset, model: Trainable, tuning_options: TuningOptions, run: Run) -> TuningTask:
    events, booked, shown = data.events, tuning_options.booked, tuning_options.shown
    has_slates = (
        events.get_type_mask([IMPRESSION]).any()
        and events.last_time != NO_TIME
        and tuning_options.split == "time"
    )
    if isinstance(model, SlateReranker) and has_slates and not (booked or shown):
        shown = (
            ",".join(roles.resolve_event_types("auto", roles.BOOKING_ALIASES, events.positive))
            or reranking.ANY_EVENT_TYPE
        )
    if shown:
        return TuningTask(
            "mrr",
            lambda dataset, *cut: reranking.hold_out_slates(dataset, shown, *cut),
            reranking.evaluate_slates,
        )
    if booked:
        return TuningTask(
            "mrr", lambda dataset, *cut: hold_out_bookings(dataset, booked, *cut), evaluate_bookings
        )

    def split_windows(dataset: Dataset, cut: float | str, window_count: int) -> list[holdouts.Holdout]:
        target = None if tuning_options.ratings else model.settings.events.target
        return holdouts.create_holdouts(
            dataset,
            tuning_options.split,
            cut,
            window_count,
            run.seed,
            target=target,
            gap=model.settings.events.gap,
        )

    if tuning_options.ratings:
        return TuningTask("rmse", split_windows, evaluate_ratings, -1)
    return TuningTask(
        f"ndcg@{tuning_options.k}",
        split_windows,
        lambda fitted, holdout: evaluate_ranking(fitted, holdout, tuning_options.k, run.threads),
    )


def _run_trials(
    trials: Iterator[TuningTrial], tuning_options: TuningOptions, task: TuningTask
) -> list[TuningTrial]:
    """Run trials up to the trial limit. Stop early if one more of average duration would exceed the budget."""
    max_trials = tuning_options.trials or (MAX_TRIAL_COUNT if tuning_options.budget else DEFAULT_TRIAL_COUNT)
    start, completed = time.perf_counter(), []
    with track_progress("Tuning", None, "trials") as update_progress:
        for trial in islice(trials, max_trials):
            completed.append(trial)
            update_progress(1)
            description = " ".join(f"{key}={value}" for key, value in trial.settings.items()) or "defaults"
            outcome = f"skipped. {trial.skipped}" if trial.score is None else f"{task.sign * trial.score:.4f}"
            logger.info(f"Trial {len(completed)}, {description}: {outcome}")
            if (
                tuning_options.budget
                and (time.perf_counter() - start) * (1 + 1 / len(completed)) > tuning_options.budget
            ):
                break
    return completed


def _serialize_trial(trial: TuningTrial, task: TuningTask) -> dict[str, Any]:
    return asdict(trial) | {"score": None if trial.score is None else task.sign * trial.score}
