"""The ranker's correction to the blend score: the mean of boosted trees and an MLP, trained on the same data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from graphrec.models.base import Run
from graphrec.models.ltr import labeled_candidates, mlp, trees
from graphrec.models.ltr.labeled_candidates import LabeledCandidates
from graphrec.models.ltr.trees import RankingData

# The negative candidate at rank n is sampled with probability min(NEGATIVE_SAMPLING_RANK / n, 1).
NEGATIVE_SAMPLING_RANK = 10
DEFAULT_EPOCHS = 12
TOTAL_LEARNING_RATE = 9  # summed over all trees
MAX_LEARNING_RATE = 0.25  # per tree
TREE_OPTIONS: dict[str, Any] = {
    "max_bin": 31,
    "bin_construct_sample_cnt": 10_000,
    "feature_fraction": 0.3,
    "lambda_l2": 30,
    "min_data_in_leaf": 50,
}


@dataclass(frozen=True, eq=False)
class ResidualModel:
    trees: trees.TreeEnsemble
    network: mlp.MLP

    @classmethod
    def fit(
        cls,
        ranking_data: RankingData,
        tree_count: int,
        epochs: int,
        run: Run,
        total_learning_rate: float = TOTAL_LEARNING_RATE,
    ) -> "ResidualModel":
        """Train `tree_count` trees, and the MLP for `epochs` epochs."""
        options: dict[str, Any] = TREE_OPTIONS | {
            "objective": trees.create_softmax_objective(ranking_data),
            "learning_rate": min(total_learning_rate / tree_count, MAX_LEARNING_RATE),
        }
        with threadpool_limits(1):
            network = mlp.train_mlp(ranking_data, epochs, run.seed)
        return cls(trees.train_trees(ranking_data, tree_count, run, **options), network)

    @classmethod
    def from_arrays(
        cls, tree_arrays: dict[str, np.ndarray], mlp_arrays: dict[str, np.ndarray]
    ) -> "ResidualModel | None":
        """Rebuild a saved model. Return None if the arrays are empty, as they are for a log that was too small."""
        return cls(trees.TreeEnsemble(**tree_arrays), mlp.MLP(**mlp_arrays)) if tree_arrays else None

    def score(self, features: np.ndarray) -> np.ndarray:
        """Map `features`, whose first axis is the feature, to one score per candidate."""
        rows = features.reshape(len(features), -1).T
        return ((self.trees.score(rows) + self.network.score(rows)) / 2).reshape(features.shape[1:])


def sample_training_data(
    training_sets: Sequence[LabeledCandidates], weights: np.ndarray, seed: int
) -> RankingData:
    """Return all positive candidates and a sample of the negatives, with blend scores as the initial scores."""
    rng = np.random.default_rng(seed)
    fold_arrays = []
    for training_set in training_sets:
        features = labeled_candidates.stack_features(
            training_set.source_scores,
            training_set.features,
            training_set.compute_blend_scores(weights),
            weights[training_set.has_new_events],
        )
        keep_probability = np.minimum(
            NEGATIVE_SAMPLING_RANK / (features[labeled_candidates.BLEND_RANK_INDEX] + 1), 1
        )
        is_sampled = training_set.labels | (rng.random(keep_probability.shape) < keep_probability)
        # The log-probability term corrects for negative sampling.
        initial_scores = features[labeled_candidates.BLEND_SCORE_GAP_INDEX] - np.where(
            training_set.labels, 0, np.log(keep_probability)
        )
        fold_arrays.append(
            (
                features[:, is_sampled].T,
                training_set.compute_label_weights()[is_sampled],
                is_sampled.sum(axis=1),
                initial_scores[is_sampled],
            )
        )
    return RankingData(*(np.concatenate(arrays) for arrays in zip(*fold_arrays, strict=True)))
