"""Hyperparameter search with Optuna over a model's declared `ranges`, on data from before the test period."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from graphrec.errors import GraphRecError, UsageError
from graphrec.models import registry
from graphrec.models.base import Model, Range

logger = logging.getLogger(__name__)

RANDOM_TRIAL_COUNT = 6  # startup trials before TPE sampling begins
MAX_DUPLICATE_COUNT = 50  # consecutive duplicate proposals at which the space counts as exhausted

SettingValues = dict[str, Any]


@dataclass(frozen=True)
class TuningTrial:
    settings: SettingValues  # the tuned settings; empty for the defaults
    score: float | None
    seconds: float
    skipped: str | None = None  # the error message, if `score` is None
    code: str | None = None  # the error code of `skipped`


class SearchSpace:
    """A model's `ranges` without the fixed settings. Optuna sees a categorical value as its index."""

    def __init__(self, kind: str, fixed_settings: Mapping[str, Any]) -> None:
        declared_ranges = registry.get_trainable_class(kind).ranges
        self.ranges = {name: domain for name, domain in declared_ranges.items() if name not in fixed_settings}
        if not self.ranges:
            reason = "All its tunable settings are fixed" if declared_ranges else "It has no tunable settings"
            raise UsageError(f"Cannot tune {kind}. {reason}.", code="no_tunable_settings", field="model")
        self.distributions = {name: _create_distribution(domain) for name, domain in self.ranges.items()}

    def decode_point(self, point: SettingValues) -> SettingValues:
        """Return the settings at `point`, with floats rounded to three significant digits so they are easy to copy."""
        values = {}
        for name, domain in self.ranges.items():
            value = point[name] if isinstance(domain, Range) else domain[point[name]]
            values[name] = (
                float(f"{value:.3g}")
                if isinstance(domain, Range) and not _is_integer_range(domain)
                else value
            )
        return values

    def encode_settings(self, model: Model) -> SettingValues:
        """Return the point nearest to the settings of `model`, omitting settings with a data-dependent default."""
        point: SettingValues = {}
        for name, domain in self.ranges.items():
            value: Any = model.settings
            for key in name.split("."):
                value = value.get(key) if isinstance(value, Mapping) else getattr(value, key, None)
            if not isinstance(domain, Range):
                point |= {name: list(domain).index(value)} if value in domain else {}
            elif isinstance(value, int | float):
                point[name] = (int if _is_integer_range(domain) else float)(
                    min(max(value, domain.low), domain.high)
                )
        return point


def _is_integer_range(bounds: Range) -> bool:
    return isinstance(bounds.low, int) and isinstance(bounds.high, int)


def _create_distribution(domain: Range | Sequence[Any]) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(tuple(range(len(domain))))
    if _is_integer_range(domain):
        return IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def run_trials(
    kind: str,
    fixed_settings: Mapping[str, Any],
    objective: Callable[[Model], float],
    seed: int = 0,
    initial_settings: Sequence[SettingValues] = (),
) -> Iterator[TuningTrial]:
    """Lazily yield trials: the defaults, then `initial_settings`, then Optuna's proposals.

    `objective` fits a model and returns a score to maximize.
    """
    space = SearchSpace(kind, fixed_settings)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIAL_COUNT, multivariate=True, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    trials_by_settings: dict[str, TuningTrial] = {}
    for settings in ({}, *initial_settings):
        trial = trials_by_settings[repr(settings)] = _run_trial(kind, fixed_settings, settings, objective)
        if trial.score is not None:
            point = space.encode_settings(registry.create_model(kind, {**fixed_settings, **settings}))
            distributions = {name: space.distributions[name] for name in point}
            study.add_trial(optuna.create_trial(params=point, distributions=distributions, value=trial.score))
        yield trial
    duplicate_count = 0
    while duplicate_count < MAX_DUPLICATE_COUNT:
        proposal = study.ask(space.distributions)
        settings = space.decode_point(proposal.params)
        duplicate_count = duplicate_count + 1 if repr(settings) in trials_by_settings else 0
        if not duplicate_count:
            trials_by_settings[repr(settings)] = _run_trial(kind, fixed_settings, settings, objective)
        trial = trials_by_settings[repr(settings)]
        # TPE avoids regions with PRUNED trials, but ignores FAIL trials.
        study.tell(proposal, trial.score, TrialState.PRUNED if trial.score is None else TrialState.COMPLETE)
        if not duplicate_count:
            yield trial


def _run_trial(
    kind: str, fixed_settings: Mapping[str, Any], settings: SettingValues, objective: Callable[[Model], float]
) -> TuningTrial:
    start_time = time.perf_counter()
    skip_reason = error_code = None
    try:
        score = objective(registry.create_model(kind, {**fixed_settings, **settings}))
        if not math.isfinite(score):
            raise GraphRecError("The trial's score is not finite.", code="invalid_score")
    except MemoryError:
        skip_reason, error_code = "Out of memory.", "insufficient_memory"
    except GraphRecError as error:
        if isinstance(error, UsageError) and not settings:
            raise  # `fixed_settings` is invalid, so every trial would fail
        skip_reason, error_code = str(error), error.code
    return TuningTrial(
        settings,
        None if skip_reason else score,
        round(time.perf_counter() - start_time, 3),
        skip_reason,
        error_code,
    )
