"""Gradient-boosted ranking trees: trained by LightGBM, and scored in numpy so that lookups need not import it.

Scoring follows QuickScorer (Lucchese et al., 2015). A split that sends a row right eliminates the leaves of its
left subtree, and the row's exit leaf is the first one not eliminated. For each feature and each interval between
its thresholds, a lookup table holds a bitmask of every tree's reachable leaves.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphrec.models.base import Run

MAX_LEAF_COUNT = 16  # one bit per leaf in a uint16
SCORING_CHUNK_SIZE = 1024  # rows; keeps the leaf bitmasks in the CPU cache
EARLY_STOPPING_ROUNDS = 40
# LightGBM's threads synchronize at every split, which on a loaded machine costs far more than they save.
ROWS_PER_THREAD = 500_000
MISSING_VALUE = np.finfo(np.float32).min  # replaces NaN

# The columns of `TreeEnsemble.splits`. The last two give the leaf range of the split's left subtree.
FEATURE_COLUMN, TREE_COLUMN, FIRST_LEAF_COLUMN, LEAF_COUNT_COLUMN = range(4)


class RankingData(NamedTuple):
    """Training rows, grouped by query."""

    features: np.ndarray  # shape (rows, features); NaN is lower than any number
    labels: np.ndarray  # each row's relevance: binary or graded, and possibly negative
    group_sizes: np.ndarray  # rows per query
    initial_scores: np.ndarray | None = None  # the baseline that the model corrects


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """A model stores the result of `to_arrays`, and rebuilds the `TreeEnsemble` from it to score."""

    splits: np.ndarray  # int32, shape (splits, 4); see FEATURE_COLUMN
    thresholds: np.ndarray  # per split; a value <= the threshold goes left
    leaves: np.ndarray  # shape (trees, MAX_LEAF_COUNT), left to right
    gains: np.ndarray  # per feature, summed over its splits

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.leaves)

    def score(self, features: np.ndarray) -> np.ndarray:
        """Return the sum of the trees' outputs for each row. Column-major `features` are fastest."""
        columns = np.fmax(features.T.astype(np.float32, copy=False), MISSING_VALUE)
        scores = np.zeros(len(features), np.float32)
        for start in range(0, len(features), SCORING_CHUNK_SIZE):
            chunk = columns[:, start : start + SCORING_CHUNK_SIZE]
            reachable_leaves = np.full((chunk.shape[1], len(self)), 0xFFFF, np.uint16)
            for feature, thresholds, bitmasks in self._bitmask_tables:
                reachable_leaves &= bitmasks.take(thresholds.searchsorted(chunk[feature]), axis=0)
            exit_leaves = np.bitwise_count(~reachable_leaves & (reachable_leaves - np.uint16(1)))
            scores[start : start + SCORING_CHUNK_SIZE] = self.leaves.take(
                exit_leaves + self._leaf_offsets
            ).sum(axis=1)
        return scores

    def get_feature_importance(self, names: Sequence[str]) -> dict[str, float]:
        """Return each feature's fraction of the total gain, in descending order, omitting features without splits."""
        used_features = [
            feature for feature in np.argsort(-self.gains, kind="stable") if self.gains[feature] > 0
        ]
        return {
            names[feature]: round(float(self.gains[feature] / self.gains.sum()), 4)
            for feature in used_features
        }

    @cached_property
    def _leaf_offsets(self) -> np.ndarray:
        return np.arange(len(self)) * MAX_LEAF_COUNT

    @cached_property
    def _bitmask_tables(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        tables = []
        for feature in np.unique(self.splits[:, FEATURE_COLUMN]).tolist():
            is_feature_split = self.splits[:, FEATURE_COLUMN] == feature
            _, tree, first_leaf, leaf_count = self.splits[is_feature_split].T
            thresholds, threshold_indices = np.unique(self.thresholds[is_feature_split], return_inverse=True)
            bitmasks = np.full((len(thresholds) + 1, len(self)), 0xFFFF, np.uint16)
            np.bitwise_and.at(
                bitmasks,
                (threshold_indices + 1, tree),
                (~((1 << leaf_count) - 1 << first_leaf)).astype(np.uint16),
            )
            tables.append((feature, thresholds, np.bitwise_and.accumulate(bitmasks)))
        return tables


def train_trees(
    ranking_data: RankingData,
    tree_count: int,
    run: Run,
    validation_data: RankingData | None = None,
    **options: Any,
) -> TreeEnsemble:
    """Train up to `tree_count` trees, with early stopping on `validation_data` if given. `options` go to LightGBM."""
    import lightgbm

    label_values = np.unique(
        np.concatenate(
            [split_data.labels for split_data in (ranking_data, validation_data) if split_data is not None]
        )
    )

    def create_dataset(split_data: RankingData, reference: Any = None) -> Any:
        features = np.fmax(split_data.features.astype(np.float32, copy=False), MISSING_VALUE)
        label_indices = np.searchsorted(label_values, split_data.labels)
        return lightgbm.Dataset(
            features,
            label_indices,
            group=split_data.group_sizes,
            init_score=split_data.initial_scores,
            reference=reference,
        )

    parameters = {
        "objective": "lambdarank",
        "label_gain": (label_values - label_values[0]).tolist(),
        "metric": "none" if validation_data is None else "ndcg",
        "eval_at": [20],
        "learning_rate": 0.1,
        "num_leaves": MAX_LEAF_COUNT,
        "max_bin": 63,
        "use_missing": False,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": run.seed % 2**31,
        "num_threads": min(run.threads, 1 + len(ranking_data.labels) // ROWS_PER_THREAD),
        "verbosity": -1,
        **options,
    }
    train_set = create_dataset(ranking_data)
    validation_sets = [] if validation_data is None else [create_dataset(validation_data, train_set)]
    callbacks: list[Any] = [
        lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False) for _ in validation_sets
    ]
    return _convert_booster(
        lightgbm.train(parameters, train_set, tree_count, validation_sets, callbacks=callbacks)
    )


def create_softmax_objective(
    ranking_data: RankingData,
) -> Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]]:
    """Return an `objective` for `train_trees`: the cross-entropy between each query's softmax and its labels."""
    starts = np.cumsum(ranking_data.group_sizes) - ranking_data.group_sizes
    label_sums = np.repeat(np.add.reduceat(ranking_data.labels, starts), ranking_data.group_sizes)

    def compute_gradient_and_hessian(scores: np.ndarray, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
        probabilities = np.exp(np.clip(scores, -50, 50), dtype=np.float32)
        probabilities /= np.repeat(np.add.reduceat(probabilities, starts), ranking_data.group_sizes)
        return label_sums * probabilities - ranking_data.labels, label_sums * probabilities * (
            1 - probabilities
        )

    return compute_gradient_and_hessian


def _convert_booster(booster: Any) -> TreeEnsemble:
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    leaves = np.zeros((len(roots), MAX_LEAF_COUNT), np.float32)
    splits, float64_thresholds = [], []
    for tree, root in enumerate(roots):
        leaf_values: list[float] = []
        for node, first_leaf in _traverse_splits(root, leaf_values):
            splits.append((node["split_feature"], tree, first_leaf, len(leaf_values) - first_leaf))
            float64_thresholds.append(node["threshold"])
        leaves[tree, : len(leaf_values)] = leaf_values
    # Rounded down, a float32 threshold splits float32 values exactly as LightGBM's float64 threshold does.
    thresholds = np.array(float64_thresholds, np.float32)
    thresholds = np.where(
        thresholds > np.array(float64_thresholds), np.nextafter(thresholds, -np.inf), thresholds
    )
    gains = booster.feature_importance("gain").astype(np.float32)
    return TreeEnsemble(np.array(splits, np.int32).reshape(-1, 4), thresholds, leaves, gains)


def _traverse_splits(
    node: Mapping[str, Any], leaf_values: list[float]
) -> Iterator[tuple[Mapping[str, Any], int]]:
    """Traverse in order, appending to `leaf_values`. Yield (split, first leaf index) after each split's left
    subtree.
    """
    if "leaf_value" in node:
        leaf_values.append(node["leaf_value"])
        return
    first_leaf = len(leaf_values)
    yield from _traverse_splits(node["left_child"], leaf_values)
    yield node, first_leaf
    yield from _traverse_splits(node["right_child"], leaf_values)
