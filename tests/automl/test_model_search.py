"""Model selection by `auto`, its fallbacks, and its time budget."""

from itertools import count

import numpy as np
import pytest

from graphrec.automl import model_search, search_plan
from graphrec.automl.selection import FoldScores, ModelSelection
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import GraphRecError
from graphrec.evaluate.ranking import evaluate_ranking, generate_ranked_lists
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.fitted import FittedModel
from tests import datasets, seasonal_data

RUN = Run(threads=1)


def test_auto_outperforms_single_model_and_reports_reason():
    holdout = create_holdout(seasonal_data.build_seasonal_dataset())
    result = model_search.search_models(AutoSettings(), holdout.train, RUN)
    swing = FittedModel.fit("swing", registry.create_model("swing"), holdout.train, RUN)
    assert (
        evaluate_ranking(result.fitted_model, holdout)["ndcg@10"]
        > 1.3 * evaluate_ranking(swing, holdout)["ndcg@10"]
    )
    assert len({row["split"] for row in result.search_results}) == 2
    assert [row["model"] for row in result.search_results[1:3]] == ["blend", "ranker"]
    assert result.fitted_model.kind in result.selection_reason
    assert result.fitted_model.reference_time == holdout.train.events.last_time
    assert (result.fitted_model.model.weights > 0).sum(axis=1).max() <= 7


@pytest.mark.parametrize(
    ("data", "reason", "expected_top_item"),
    [
        (datasets.build_history_dataset(datasets.NESTED_HISTORIES), "too small", "B"),
        (Dataset.from_columns(["u"], ["A"], items="B"), "too small", None),
        (
            Dataset.from_columns(links=[(*pair, "link", 1.0, False) for pair in ("AC", "BD")]),
            "no events",
            "C",
        ),
    ],
)
def test_insufficient_data_selects_default_blend(data, reason, expected_top_item):
    result = model_search.search_models(AutoSettings(), data, RUN)
    assert (result.fitted_model.kind, result.search_results) == ("blend", [])
    assert reason in result.selection_reason
    scores = result.fitted_model.model.score(Queries(data.events.from_items(np.array([0]), len(data.items))))[
        0, 1:
    ]
    assert (data.items[1 + scores.argmax()] if np.isfinite(scores).any() else None) == expected_top_item


def test_member_error_falls_back_to_default_blend(monkeypatch):
    monkeypatch.setattr("graphrec.models.checks.get_free_memory", lambda: 0)
    result = model_search.search_models(
        AutoSettings(), seasonal_data.build_seasonal_dataset(), Run(threads=1, is_deterministic=False)
    )
    assert list(result.fitted_model.model.members) == ["swing", "rp3beta", "repeat-ranker"]
    assert "the search failed: markov needs" in result.selection_reason


def test_seeded_search_fails_instead_of_choosing_other_models_when_memory_is_low(monkeypatch):
    monkeypatch.setattr("graphrec.models.checks.get_free_memory", lambda: 0)
    with pytest.raises(GraphRecError, match="markov needs") as raised:
        model_search.search_models(AutoSettings(), seasonal_data.build_seasonal_dataset(), RUN)
    assert (raised.value.code, raised.value.field) == ("insufficient_memory", "seed")


def test_seeded_search_is_independent_of_thread_count_and_free_memory(monkeypatch):
    holdout, settings = create_holdout(seasonal_data.build_seasonal_dataset()), AutoSettings(budget=4)
    monkeypatch.setattr(
        search_plan, "SAMPLE_EVENT_COUNT", 4000
    )  # so that memory can limit the sample of users
    results = []
    for thread_count, free_bytes in ((1, 20_000), (4, 2**36)):
        monkeypatch.setattr(search_plan, "get_free_memory", lambda free_bytes=free_bytes: free_bytes)
        result = model_search.search_models(settings, holdout.train, Run(seed=3, threads=thread_count))
        assert result.search_results
        results.append(
            (
                result.selection_reason,
                result.search_results,
                generate_ranked_lists(result.fitted_model, holdout).tolist(),
            )
        )
    assert results[0] == results[1]


def test_smaller_budget_gives_smaller_plan():
    data = seasonal_data.build_seasonal_dataset()
    minimal, small, large = (
        search_plan.create_plan(data, AutoSettings.parse({"budget": budget}), RUN) for budget in (1, 5, "1h")
    )
    assert minimal.ranker_settings is None
    assert "budget" in minimal.skip_reason
    assert small.ranker_settings.cases < large.ranker_settings.cases
    assert set(small.ranker_settings.models) < set(large.ranker_settings.models)
    assert "sasrec" in large.ranker_settings.models
    assert "sasrec" not in search_plan.create_plan(data, AutoSettings(), RUN).ranker_settings.models


def test_deadline_stops_validation_and_returns_model():
    ticks, unseeded = count(step=10), Run(threads=1, is_deterministic=False)
    result = model_search.search_models(
        AutoSettings(budget=5), seasonal_data.build_seasonal_dataset(), unseeded, clock=lambda: next(ticks)
    )
    assert next(ticks) == 30  # read at the start, and before and after one window
    assert (result.fitted_model.kind, result.search_results) == ("blend", [])
    assert "stopped early at the time budget" in result.selection_reason


def create_fold_scores(ranker_gain, single_gain=-0.05, new_event_ranker_gain=None):
    """Return the scores of a fold on which each model's mean gain over the blend is approximately as given."""
    rng, has_new_events = np.random.default_rng(0), np.arange(600) % 2
    gains = np.where(
        has_new_events, ranker_gain if new_event_ranker_gain is None else new_event_ranker_gain, ranker_gain
    )
    blend_ndcg = rng.random(600)
    return FoldScores(
        "",
        "ease",
        has_new_events,
        blend_ndcg + rng.normal(single_gain, 0.1, 600),
        blend_ndcg,
        blend_ndcg + rng.normal(gains, 0.1),
    )


@pytest.mark.parametrize(
    ("fold_scores", "expected_rerank_enabled", "expected_single_source"),
    [
        ([create_fold_scores(0.05), create_fold_scores(0.03)], (True, True), None),
        (
            [create_fold_scores(0.2), create_fold_scores(-0.05)],
            (False, False),
            None,
        ),  # the gain reverses on the second fold
        ([create_fold_scores(-0.05, new_event_ranker_gain=0.05)] * 2, (False, True), None),
        ([create_fold_scores(-0.05, single_gain=0.003)] * 2, (False, False), None),
        ([create_fold_scores(0.02, single_gain=0.08)] * 2, (False, False), "ease"),
    ],
)
def test_selection_requires_consistent_gain_over_blend(
    fold_scores, expected_rerank_enabled, expected_single_source
):
    selection = ModelSelection.from_fold_scores(fold_scores)
    assert (selection.rerank_enabled, selection.single_source) == (
        expected_rerank_enabled,
        expected_single_source,
    )
