"""Select among the best single model, the blend and the ranker by their validation scores."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphrec.data.arrays.top_k import select_top_k
from graphrec.evaluate import metrics
from graphrec.models.ltr import labeled_candidates
from graphrec.models.ltr.labeled_candidates import METRIC_CUTOFF, LabeledCandidates
from graphrec.models.ltr.residual_model import ResidualModel
from graphrec.models.ltr.trainer import MIN_QUERY_COUNT

METRIC = f"ndcg@{METRIC_CUTOFF}"


class FoldScores(NamedTuple):
    """Per-query nDCG on one validation window, for models that were trained on the earlier windows."""

    window: str
    best_source: str  # the source that `single_ndcg` measures
    has_new_events: np.ndarray
    single_ndcg: np.ndarray
    blend_ndcg: np.ndarray
    ranker_ndcg: np.ndarray

    @classmethod
    def from_candidates(
        cls,
        window: str,
        candidates: LabeledCandidates,
        best_source: str,
        weights: np.ndarray,
        residual_model: ResidualModel | None,
    ) -> "FoldScores":
        blend_scores = candidates.compute_blend_scores(weights)
        has_positive = candidates.labels.any(axis=1)  # other queries score 0 in any order
        ranker_scores = blend_scores.copy()
        features = labeled_candidates.stack_features(
            candidates.source_scores[:, has_positive],
            candidates.features[:, has_positive],
            blend_scores[has_positive],
            weights[candidates.has_new_events[has_positive]],
        )
        ranker_scores[has_positive] += residual_model.score(features) if residual_model else 0
        top_labels = [
            np.take_along_axis(candidates.labels, select_top_k(scores, METRIC_CUTOFF), axis=1)
            for scores in (blend_scores, ranker_scores)
        ]
        ndcg = (
            metrics.compute_accuracy(hits, candidates.target_counts)["ndcg"]
            for hits in (candidates.best_source_labels, *top_labels)
        )
        return cls(window, best_source, candidates.has_new_events, *ndcg)


@dataclass(frozen=True)
class ModelSelection:
    fold_scores: list[FoldScores]
    rerank_enabled: tuple[bool, bool]  # for histories (without, with) new events
    single_source: str | None  # set if one source is selected on its own

    @classmethod
    def from_fold_scores(cls, fold_scores: list[FoldScores]) -> "ModelSelection":
        """Prefer the blend. A single source must be significantly better; the ranker must not lose significantly."""
        if not fold_scores:
            return cls(fold_scores, (False, False), None)
        has_overall_gain = bool(sum((fold.ranker_ndcg - fold.blend_ndcg).sum() for fold in fold_scores) > 0)
        rerank_without_new_events, rerank_with_new_events = (
            _should_rerank_segment(
                [
                    (fold.ranker_ndcg - fold.blend_ndcg)[fold.has_new_events == segment]
                    for fold in fold_scores
                ],
                has_overall_gain,
            )
            for segment in (0, 1)
        )
        rerank_enabled = np.array([rerank_without_new_events, rerank_with_new_events])
        differences = [
            fold.single_ndcg
            - np.where(rerank_enabled[fold.has_new_events], fold.ranker_ndcg, fold.blend_ndcg)
            for fold in fold_scores
        ]
        if len({fold.best_source for fold in fold_scores}) == 1 and is_significantly_positive(
            np.concatenate(differences)
        ):
            return cls(fold_scores, (False, False), fold_scores[0].best_source)
        return cls(fold_scores, (rerank_without_new_events, rerank_with_new_events), None)

    def format_reason(self, sources: list[str]) -> str:
        """Return a short description of the selected model and its validation scores."""
        selected = (
            self.single_source
            or f"a {'ranker over' if any(self.rerank_enabled) else 'blend of'} {', '.join(sources)}"
        )
        if not self.fold_scores:
            return f"Selected {selected}."
        single_mean = np.concatenate([fold.single_ndcg for fold in self.fold_scores]).mean()
        blend_mean = np.concatenate([fold.blend_ndcg for fold in self.fold_scores]).mean()
        ranker_mean = np.concatenate([fold.ranker_ndcg for fold in self.fold_scores]).mean()
        scores = (
            f"the best single model scored {single_mean:.3f}, the "
            f"blend {blend_mean:.3f} and the ranker {ranker_mean:.3f}"
        )
        reason = f"Selected {selected}. On the validation windows, {scores} ({METRIC})."
        if self.single_source or all(self.rerank_enabled):
            return reason
        if not any(self.rerank_enabled):
            return f"{reason} Reranker not selected: it had no consistent gain over the blend across windows."
        segment = "returning users" if self.rerank_enabled[0] else "histories with new events"
        return f"{reason} The reranker improved only {segment}, so other requests use the blend."


def is_significantly_positive(differences: np.ndarray) -> bool:
    return len(differences) > 1 and differences.mean() > metrics.compute_margin_of_error(differences)


def _should_rerank_segment(differences: list[np.ndarray], has_overall_gain: bool) -> bool:
    """Return `has_overall_gain`, unless the segment's mean difference contradicts it by over one standard error.

    A significant loss on any window disables reranking. A segment with too few queries follows `has_overall_gain`.
    """
    all_differences = np.concatenate(differences)
    if len(all_differences) < MIN_QUERY_COUNT:
        return has_overall_gain
    standard_error = metrics.compute_margin_of_error(all_differences) / metrics.Z_95
    return bool(
        all_differences.mean() > (-standard_error if has_overall_gain else standard_error)
    ) and not any(is_significantly_positive(-fold_differences) for fold_differences in differences)


def build_result_rows(fold_scores: list[FoldScores]) -> list[dict[str, Any]]:
    """Return one row per window and model, in the format of `evaluate`."""
    return [
        {"model": name, METRIC: round(float(ndcg.mean()), 4), "users": len(ndcg), "split": fold.window}
        for fold in fold_scores
        for name, ndcg in (
            (fold.best_source, fold.single_ndcg),
            ("blend", fold.blend_ndcg),
            ("ranker", fold.ranker_ndcg),
        )
    ]
