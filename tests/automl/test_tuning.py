"""Hyperparameter search, with synthetic objectives."""

import math
from itertools import islice

import pytest

from graphrec.automl.tuning import run_trials
from graphrec.errors import GraphRecError, UsageError
from graphrec.models import registry
from graphrec.models.base import Range


def collect_trials(kind, objective, trial_count, fixed_settings=None, **options):
    return list(
        islice(
            run_trials(kind, fixed_settings or {}, lambda model: objective(model.settings), **options),
            trial_count,
        )
    )


def test_every_model_accepts_its_range_bounds():
    for kind in registry.MODELS:
        for name, domain in registry.get_model_class(kind).ranges.items():
            values = (domain.low, domain.high) if isinstance(domain, Range) else domain
            assert (
                len(
                    {
                        registry.create_model(kind, {name: value}).settings.model_dump_json()
                        for value in values
                    }
                )
                > 1
            )
            assert not isinstance(domain, Range) or 0 < domain.low < domain.high or not domain.log


def test_search_starts_with_defaults_and_initial_settings_then_converges():
    results = collect_trials(
        "friends", lambda settings: -abs(settings.decay - 0.83), 25, initial_settings=[{"decay": 0.1}]
    )
    assert [(trial.settings, round(trial.score, 2)) for trial in results[:2]] == [
        ({}, -0.33),
        ({"decay": 0.1}, -0.73),
    ]
    assert max(trial.score for trial in results) > -0.03


def test_same_seed_repeats_search_and_fixed_settings_are_not_tuned():
    def sample_settings(seed):
        return [
            trial.settings
            for trial in collect_trials(
                "rp3beta", lambda settings: settings.alpha + settings.beta, 9, {"beta": 0.25}, seed=seed
            )
        ]

    assert sample_settings(1) == sample_settings(1) != sample_settings(2)
    for settings in sample_settings(1)[1:]:
        assert set(settings) == {"alpha", "history", "neighbors", "normalize"}
        assert type(settings["neighbors"]) is int


def test_failed_trial_is_skipped_with_reason():
    outcomes = iter(
        [GraphRecError("Training diverged in epoch 1."), MemoryError(), math.nan, UsageError("No."), 1.0]
    )

    def objective(settings):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    assert [(trial.score, trial.skipped) for trial in collect_trials("friends", objective, 5)] == [
        (None, "Training diverged in epoch 1."),
        (None, "Out of memory."),
        (None, "The trial's score is not finite."),
        (None, "No."),
        (1.0, None),
    ]


def test_skipped_trial_reports_its_error_code():
    def raise_memory_error(settings):
        raise MemoryError

    assert [trial.code for trial in collect_trials("friends", raise_memory_error, 1)] == [
        "insufficient_memory"
    ]


def test_search_ends_after_exhausting_space():
    results = collect_trials("metapath", lambda settings: 0.0, 100, {"neighbors": 5, "history": 5})
    measures = [trial.settings["measure"] for trial in results[1:]]
    assert sorted(measures) == ["count", "hetesim", "pathsim", "walk"]


def test_invalid_or_fully_fixed_settings_are_rejected():
    with pytest.raises(UsageError, match="Unknown setting 'dimm'"):
        collect_trials("friends", float, 1, {"dimm": 3})
    with pytest.raises(UsageError, match="All its tunable settings are fixed"):
        collect_trials("friends", float, 1, {"decay": 0.2})
