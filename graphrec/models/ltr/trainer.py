"""Train the ranker with rolling-origin validation: evaluate on fold k, then add fold k to the training data."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from graphrec import progress
from graphrec.data.dataset import Dataset
from graphrec.data.splits.folds import ValidationFold, create_folds
from graphrec.data.splits.history_order import HistoryOrder, infer_history_order
from graphrec.models.base import Run
from graphrec.models.baselines.content import has_content
from graphrec.models.ensemble import cold_start
from graphrec.models.ensemble.auto import create_order_field
from graphrec.models.ensemble.candidate_pool import NO_ITEMS
from graphrec.models.ensemble.members import (
    CONTENT_MEMBER,
    EnsembleSettings,
    SourceWeights,
    create_learn_repeats_field,
    get_member_name,
    get_model_kind,
)
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr import labeled_candidates, similarity_features
from graphrec.models.ltr.cold_start_training import fit_cold_start_parameters, mask_random_items
from graphrec.models.ltr.item_features import ItemFeatures
from graphrec.models.ltr.labeled_candidates import LabeledCandidates
from graphrec.models.ltr.residual_model import DEFAULT_EPOCHS, ResidualModel, sample_training_data
from graphrec.models.progress_suppression import suppress_progress

logger = logging.getLogger(__name__)

MIN_QUERY_COUNT = 100  # folds with fewer queries are skipped
INITIAL_TOTAL_WEIGHT = 6  # the typical sum of the learned source weights
MIN_WEIGHT_FRACTION = 0.015  # sources with a smaller fraction of the total weight are dropped
# Overrides MIN_WEIGHT_FRACTION for models that are slow to fit or to query.
SLOW_MODEL_MIN_WEIGHT_FRACTIONS = dict.fromkeys(
    ("ease", "friends", "graph-filter", "session-knn", "slim", "swing", "user-cf"), 0.08
)


class RankerSettings(EnsembleSettings):
    models: SourceWeights = Field(
        {"rp3beta": 1, "swing": 1, "swing/last": 1, "ease": 1, "ease/recent": 1, "popular": 1},
        description="The recall models, as `swing,ease/recent,trending`.",
    )
    sources: int = Field(
        7, gt=0, description="Maximum number of `models` that a lookup queries, by descending weight."
    )
    candidates: int = Field(
        100, ge=10, le=1000, description="Number of the blend's top items that are reranked."
    )
    trees: int = Field(
        60, gt=0, le=5000, description="Boosting rounds. More rounds use a lower learning rate."
    )
    windows: int = Field(
        3, gt=0, le=20, description="Number of validation windows at the end of the log to train on."
    )
    cases: int = Field(
        2000, ge=MIN_QUERY_COUNT, le=100_000, description="Maximum number of histories sampled per window."
    )
    order: HistoryOrder | None = create_order_field()
    learn_repeats: bool = create_learn_repeats_field(True)


@dataclass(frozen=True, eq=False)
class RankerParameters:
    """Everything that a ranker learns besides its members. It stays valid for members fitted on more or fewer
    events.
    """

    sources: list[str]
    weights: np.ndarray
    item_feature_names: list[str]
    similarity_sources: similarity_features.SimilarityFeatureSources
    residual_model: ResidualModel | None
    rerank_enabled: tuple[bool, bool]  # for histories (without, with) new events
    cold_start_parameters: Sequence[float]


class RankerTrainer:
    """Learns source weights and the residual model from successive validation folds."""

    def __init__(self, settings: RankerSettings, data: Dataset, run: Run) -> None:
        self.settings, self.run = settings, run
        self.order = infer_history_order(data, settings.order)
        self.folds = self._create_folds(data, settings.events.target)
        if settings.events.target and len(self.folds) < settings.windows:
            logger.info(
                "There are too few target events to validate on, so new items are ranked by all events."
            )
            self.folds = self._create_folds(data, None)
        self.item_feature_names = ItemFeatures.from_dataset(data, self.order).names if self.folds else []
        self.sources = list(settings.models)
        prior_weights = np.array(list(settings.models.values()), np.float32)
        self.weights = np.tile(prior_weights * INITIAL_TOTAL_WEIGHT / prior_weights.sum(), (2, 1))
        self.best_source = self.sources[0]  # the most accurate single source
        self.similarity_sources: similarity_features.SimilarityFeatureSources = {}
        self.cold_start_parameters: Sequence[float] = cold_start.DEFAULT_PARAMETERS
        self._has_content = has_content(data)
        self.training_sets: list[LabeledCandidates] = []  # only queries with a positive candidate

    def _create_folds(self, data: Dataset, target: Sequence[str] | None) -> list[ValidationFold]:
        settings = self.settings
        folds = create_folds(data, self.order, settings.windows, settings.cases, self.run.seed, target=target)
        return [fold for fold in folds if len(fold.users) >= MIN_QUERY_COUNT]

    def iterate_folds(self) -> Iterator[tuple[str, LabeledCandidates]]:
        """Yield each fold's name and labeled candidates. Pass them to `add_fold` before requesting the next fold."""
        train_data = None
        with progress.track_progress("Validating", len(self.folds), "windows") as update_progress:
            for fold in self.folds:
                fits_cold_start = self._has_content and fold is self.folds[0]
                if fold.train_data is not train_data:
                    train_data = fold.train_data
                    item_features = ItemFeatures.from_dataset(
                        fold.train_data, self.order, self.item_feature_names
                    )
                    with suppress_progress():
                        members, masked_items = self._fit_members(train_data, fits_cold_start)
                    self.similarity_sources = (
                        self.similarity_sources or similarity_features.select_feature_sources(members)
                    )
                candidates = LabeledCandidates.build(
                    fold,
                    members,
                    sources=self.sources,
                    weights=self.weights,
                    item_features=item_features,
                    similarity_sources=self.similarity_sources,
                    candidate_count=self.settings.candidates,
                    best_source_index=self.sources.index(self.best_source),
                    thread_count=self.run.threads,
                )
                if fits_cold_start:
                    self.cold_start_parameters = fit_cold_start_parameters(
                        fold, candidates, self.weights, members[CONTENT_MEMBER], masked_items
                    )
                yield fold.name, candidates
                update_progress(1)

    def _fit_members(self, data: Dataset, masks_items: bool) -> tuple[dict[str, FittedModel], np.ndarray]:
        """Return the members fitted on `data` and, with `masks_items`, the items whose events `content` did not see."""
        names = [get_member_name(source) for source in (*self.sources, *self.similarity_sources)]
        if not masks_items:
            return self.settings.fit_members(names, data, self.run), NO_ITEMS
        masked_data, masked_items = mask_random_items(data, self.run.seed)
        members = self.settings.fit_members(
            [name for name in names if name != CONTENT_MEMBER], data, self.run
        )
        return members | self.settings.fit_members([CONTENT_MEMBER], masked_data, self.run), masked_items

    def add_fold(self, candidates: LabeledCandidates) -> None:
        """Refit the source weights and prune weak sources, so that `settings.sources` holds after the last fold."""
        self.training_sets.append(candidates.select_queries(np.flatnonzero(candidates.labels.any(axis=1))))
        weights = labeled_candidates.fit_source_weights(self.training_sets, self.weights.mean(axis=0))
        weight_fractions = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
        thresholds = np.array(
            [
                SLOW_MODEL_MIN_WEIGHT_FRACTIONS.get(get_model_kind(source), MIN_WEIGHT_FRACTION)
                for source in self.sources
            ]
        )
        ranks = np.argsort(np.argsort(thresholds - weight_fractions, axis=1, kind="stable"), axis=1)
        remaining_fold_count = len(self.folds) - len(self.training_sets)
        is_significant = weight_fractions > thresholds / (
            1 + remaining_fold_count / 2
        )  # The threshold is lower while folds remain.
        source_mask = (ranks == 0) | is_significant & (
            ranks < self.settings.sources + 2 * remaining_fold_count
        )
        kept_indices = np.flatnonzero(source_mask.any(axis=0))
        self.sources, source_mask = (
            [self.sources[source] for source in kept_indices],
            source_mask[:, kept_indices],
        )
        self.training_sets = [
            training_set.select_sources(self.sources) for training_set in self.training_sets
        ]
        self.weights = labeled_candidates.fit_source_weights(
            self.training_sets, weights.mean(axis=0)[kept_indices], source_mask
        )
        self.best_source = self.sources[
            int(np.argmax(sum(training_set.compute_source_gains() for training_set in self.training_sets)))
        ]

    def fit_residual_model(self, tree_count: int, epochs: int = DEFAULT_EPOCHS) -> ResidualModel | None:
        if not any(len(candidates.has_new_events) for candidates in self.training_sets):
            return None
        ranking_data = sample_training_data(self.training_sets, self.weights, self.run.seed)
        return ResidualModel.fit(ranking_data, tree_count, epochs, self.run)

    def fit_parameters(self, rerank_enabled: tuple[bool, bool] = (True, True)) -> RankerParameters:
        with progress.track_progress("Training trees"):
            residual_model = self.fit_residual_model(self.settings.trees)
        return RankerParameters(
            self.sources,
            self.weights,
            self.item_feature_names,
            self.similarity_sources,
            residual_model,
            rerank_enabled,
            self.cold_start_parameters,
        )
