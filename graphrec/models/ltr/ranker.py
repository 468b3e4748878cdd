"""Two-stage ranking: a learned blend of recall models retrieves candidates, and trees and an MLP rerank them."""

import logging
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Self, override

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.splits.history_order import infer_history_order
from graphrec.models.base import Queries, Range, Run
from graphrec.models.ensemble.base import Ensemble
from graphrec.models.ensemble.normalized_scores import NormalizedScores
from graphrec.models.ltr import labeled_candidates, similarity_features
from graphrec.models.ltr.candidates import build_candidate_batch
from graphrec.models.ltr.item_features import ItemFeatures
from graphrec.models.ltr.residual_model import ResidualModel
from graphrec.models.ltr.trainer import RankerParameters, RankerSettings, RankerTrainer
from graphrec.models.storage.schema import StoredAs

logger = logging.getLogger(__name__)


class Ranker(Ensemble[RankerSettings]):
    """An item's score is its blend score, plus a non-negative residual if it is a candidate.

    Other items keep their blend score, so restrictive filters still get personalized results.
    """

    ranges = {"trees": Range(20, 400, log=True), "candidates": Range(50, 300, log=True)}

    item_feature_names: Annotated[list[str], StoredAs("fact_names")]
    item_feature_matrix: Annotated[np.ndarray, StoredAs("fact_table")]
    similarity_sources: Annotated[similarity_features.SimilarityFeatureSources, StoredAs("witnesses")]
    tree_arrays: Annotated[
        dict[str, np.ndarray], StoredAs("forest")
    ]  # this and `mlp_arrays` are empty if the log was too small
    mlp_arrays: Annotated[dict[str, np.ndarray], StoredAs("net")]
    rerank_enabled: Annotated[list[bool], StoredAs("trusted")]

    def __init__(self, settings: RankerSettings, parameters: RankerParameters | None = None) -> None:
        """With pretrained `parameters`, `fit` fits only the members."""
        super().__init__(settings)
        self._pretrained_parameters = parameters

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        parameters = self._pretrained_parameters or self._fit_parameters(data, run)
        self.fit_members(
            parameters.sources,
            parameters.weights,
            data,
            run,
            parameters.similarity_sources,
            parameters.cold_start_parameters,
        )
        residual_model = parameters.residual_model
        self.tree_arrays, self.mlp_arrays = (
            (residual_model.trees.to_arrays(), residual_model.network.to_arrays())
            if residual_model
            else ({}, {})
        )
        self.item_feature_names = parameters.item_feature_names
        self.similarity_sources = parameters.similarity_sources
        self.rerank_enabled = list(parameters.rerank_enabled)
        self.item_feature_matrix = ItemFeatures.from_dataset(
            data, infer_history_order(data, self.settings.order), parameters.item_feature_names
        ).matrix

    def _fit_parameters(self, data: Dataset, run: Run) -> RankerParameters:
        trainer = RankerTrainer(self.settings, data, run)
        if not trainer.folds:
            logger.info("The log is too small to train a reranker, so ranker is only a blend of its models.")
        for _, candidates in trainer.iterate_folds():
            trainer.add_fold(candidates)
        return trainer.fit_parameters()

    def get_parameters(self) -> RankerParameters:
        rerank_enabled = self.rerank_enabled[0], self.rerank_enabled[1]
        return RankerParameters(
            self.sources,
            self.weights,
            self.item_feature_names,
            self.similarity_sources,
            self._residual_model,
            rerank_enabled,
            self.get_cold_start_parameters(),
        )

    @override
    def copy_without_reranker(self) -> Self:
        model = super().copy_without_reranker()
        model.rerank_enabled = [False, False]
        return model

    def create_without_reranker(self) -> "Ranker":
        return Ranker(
            self.get_settings_without_reranker(),
            replace(self.get_parameters(), rerank_enabled=(False, False)),
        )

    @override
    def rerank_candidates(
        self,
        queries: Queries,
        source_scores: NormalizedScores,
        blend_scores: np.ndarray,
        has_new_events: np.ndarray,
    ) -> np.ndarray:
        weights, rerank_enabled = self.weights[has_new_events], np.array(self.rerank_enabled)[has_new_events]
        if not (self._residual_model and rerank_enabled.any()):
            return blend_scores
        candidates = build_candidate_batch(
            queries,
            source_scores,
            blend_scores,
            candidate_count=self.settings.candidates,
            has_new_events=has_new_events,
            members=self.members,
            item_features=self._item_features,
            similarity_sources=self.similarity_sources,
        )
        residuals = self._residual_model.score(
            labeled_candidates.stack_features(
                candidates.source_scores, candidates.features, candidates.blend_scores, weights
            )
        )
        total_scores = blend_scores.copy()
        total_scores[np.arange(len(total_scores))[:, None], candidates.columns] += (
            (residuals - residuals.min(axis=1, keepdims=True))
            * (candidates.blend_scores > 0)
            * rerank_enabled[:, None]
        )
        return total_scores

    @override
    def get_feature_importance(self) -> dict[str, float]:
        """Return each feature's fraction of the trees' total split gain."""
        names = [
            *self.sources,
            *self._item_features.get_feature_names(),
            *similarity_features.get_feature_names(self.similarity_sources),
            *labeled_candidates.BLEND_FEATURE_NAMES,
        ]
        return self._residual_model.trees.get_feature_importance(names) if self._residual_model else {}

    @cached_property
    def _residual_model(self) -> ResidualModel | None:
        return ResidualModel.from_arrays(self.tree_arrays, self.mlp_arrays)

    @cached_property
    def _item_features(self) -> ItemFeatures:
        return ItemFeatures(
            self.item_feature_names, self.item_feature_matrix, self._first_member.reference_time
        )
