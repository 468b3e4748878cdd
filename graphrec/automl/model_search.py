"""`auto`: compares single models, a blend and a ranker, and returns the best as an ordinary fitted model."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from graphrec import progress
from graphrec.automl import search_plan
from graphrec.automl.selection import FoldScores, ModelSelection, build_result_rows
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models.base import Model, Run
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.ensemble.blend import Blend, BlendSettings
from graphrec.models.ensemble.members import get_member_name
from graphrec.models.fit_result import FitResult
from graphrec.models.fitted import FittedModel, apply_event_settings
from graphrec.models.ltr.ranker import Ranker
from graphrec.models.ltr.trainer import RankerSettings, RankerTrainer
from graphrec.models.progress_suppression import suppress_progress

logger = logging.getLogger(__name__)

VALIDATION_TREE_COUNT, VALIDATION_EPOCHS = 20, 5  # a cheap proxy for the final residual model


def search_models(
    settings: AutoSettings, data: Dataset, run: Run, clock: Callable[[], float] = time.monotonic
) -> FitResult:
    """Select a model by validation on the end of the log, and fit it on the whole log."""
    start_time = clock()
    filtered_data = apply_event_settings(settings.events, data)
    search_data = search_plan.sample_search_data(filtered_data, settings, run)
    plan = search_plan.create_plan(
        search_data,
        settings,
        run,
        1 if search_data is filtered_data else len(filtered_data.events) / len(search_data.events),
    )

    def fit_default_blend(reason: str) -> FitResult:
        selection_reason = (
            "Selected the default blend of "
            f"{', '.join(plan.default_blend_settings['models'])}, because {reason}"
        )
        return FitResult(
            _fit_final_model(
                "blend", Blend(_create_blend_settings(plan.default_blend_settings, settings)), data, run
            ),
            selection_reason,
        )

    trainer = RankerTrainer(plan.ranker_settings, search_data, run) if plan.ranker_settings else None
    if trainer is None or len(trainer.folds) < search_plan.FOLD_COUNT:
        return fit_default_blend(f"{plan.skip_reason or 'the log is too small for validation'}.")
    logger.info(f"{plan.dataset_summary} Evaluating {len(trainer.sources)} candidate sources.")
    # A seeded search must be reproducible, so only its plan enforces the budget.
    deadline = start_time + settings.budget if settings.budget and not run.is_deterministic else np.inf
    try:
        fold_scores, is_complete = _run_validation(trainer, clock, deadline)
    except GraphRecError as error:  # a member rejected a fold's training data, or lacks memory
        if error.code == "insufficient_memory" and run.is_deterministic:
            raise GraphRecError(
                error.message,
                code=error.code,
                field="seed",
                hint="Free some memory, or omit --seed so that auto can choose smaller models.",
            ) from error
        return fit_default_blend(f"the search failed: {error.message}")
    selection = ModelSelection.from_fold_scores(fold_scores)
    kind, model = _create_selected_model(selection, trainer, settings)
    selection_reason = selection.format_reason(trainer.sources) + (
        "" if is_complete else " The search stopped early at the time budget."
    )
    trainer = None  # Release the folds, which are several times the size of the log, before the final fit.
    return FitResult(
        _fit_final_model(kind, model, data, run), selection_reason, build_result_rows(fold_scores)
    )


def _run_validation(
    trainer: RankerTrainer, clock: Callable[[], float], deadline: float
) -> tuple[list[FoldScores], bool]:
    """Evaluate on each fold what was learned from earlier folds. Return the scores and whether all folds ran.

    Stop early if another fold and the final fit would pass `deadline`.
    """
    fold_scores, fold_start_time = [], clock()
    for fold_index, (window, candidates) in enumerate(trainer.iterate_folds()):
        if fold_index:
            residual_model = trainer.fit_residual_model(VALIDATION_TREE_COUNT, VALIDATION_EPOCHS)
            fold_scores.append(
                FoldScores.from_candidates(
                    window, candidates, trainer.best_source, trainer.weights, residual_model
                )
            )
        trainer.add_fold(candidates)
        now = clock()
        if fold_index + 1 < len(trainer.folds) and now + 2 * (now - fold_start_time) > deadline:
            return fold_scores, False
        fold_start_time = now
    return fold_scores, True


def _create_selected_model(
    selection: ModelSelection, trainer: RankerTrainer, settings: AutoSettings
) -> tuple[str, Model]:
    if any(selection.rerank_enabled):
        models = dict.fromkeys(trainer.similarity_sources, 0.0) | _map_source_weights(
            trainer.sources, trainer.weights[0]
        )
        ranker_settings = RankerSettings.parse(_restrict_settings(trainer.settings, models))
        return "ranker", Ranker(
            ranker_settings.model_copy(
                update={
                    "events": settings.events,
                    "each": ranker_settings.each | search_plan.get_repeat_settings(settings),
                }
            ),
            trainer.fit_parameters(selection.rerank_enabled),
        )
    if selection.single_source:
        model_settings = _restrict_settings(trainer.settings, {selection.single_source: 1.0})
    else:
        model_settings = _restrict_settings(
            trainer.settings, _map_source_weights(trainer.sources, trainer.weights[0])
        )
        model_settings["fresh"] = _map_source_weights(trainer.sources, trainer.weights[1])
    return "blend", Blend(_create_blend_settings(model_settings, settings), trainer.cold_start_parameters)


def _map_source_weights(sources: list[str], weights: np.ndarray) -> dict[str, float]:
    return {source: round(float(weight), 3) for source, weight in zip(sources, weights, strict=True)}


def _restrict_settings(settings: RankerSettings, models: dict[str, float]) -> dict[str, Any]:
    """Return `settings` as a dict, restricted to the sources in `models`."""
    members = {*map(get_member_name, models), *settings.related}
    member_settings = {key: value for key, value in settings.each.items() if key.partition(".")[0] in members}
    return settings.model_dump() | {"models": models, "each": member_settings}


def _create_blend_settings(model_settings: dict[str, Any], settings: AutoSettings) -> BlendSettings:
    """Return the entries of `model_settings` that a blend has, with the `events` of `settings`."""
    blend_settings = {key: model_settings[key] for key in model_settings.keys() & BlendSettings.model_fields}
    blend_settings["each"] = blend_settings.get("each", {}) | search_plan.get_repeat_settings(settings)
    return BlendSettings.parse(
        blend_settings | {"events": settings.events.model_dump(), "learn_repeats": True}
    )


def _fit_final_model(kind: str, model: Model, data: Dataset, run: Run) -> FittedModel:
    with progress.track_progress("Fitting on the whole log"), suppress_progress():
        return FittedModel.fit(kind, model, data, run)
