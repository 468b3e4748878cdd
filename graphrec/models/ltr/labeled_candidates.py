"""A validation fold's candidates with their features and labels, and the blend weights fitted to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from graphrec.data.arrays.sparse import LARGE_CATALOG_ITEM_COUNT, create_value_lookup, get_flat_indices
from graphrec.data.splits.folds import ValidationFold
from graphrec.models.base import Queries
from graphrec.models.ensemble.base import flag_new_events
from graphrec.models.ensemble.batching import select_batch, split_into_batches
from graphrec.models.ensemble.candidate_pool import CandidatePool
from graphrec.models.ensemble.normalized_scores import NormalizedScores, select_candidates
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr import similarity_features
from graphrec.models.ltr.candidates import build_candidate_batch
from graphrec.models.ltr.item_features import ItemFeatures
from graphrec.parallel import run_chunks

BLEND_FEATURE_NAMES = ("blend_score", "blend_score_gap", "blend_rank")
# Indices of two of these in the result of `stack_features`, which ends with them.
BLEND_SCORE_GAP_INDEX = BLEND_FEATURE_NAMES.index("blend_score_gap") - len(BLEND_FEATURE_NAMES)
BLEND_RANK_INDEX = BLEND_FEATURE_NAMES.index("blend_rank") - len(BLEND_FEATURE_NAMES)
METRIC_CUTOFF = 10
MIN_SOURCE_WEIGHT = 0.01  # for a source that is not pruned
L2_PENALTY = 1.0  # toward the prior weights
SEGMENT_L2_PENALTY = (
    5.0  # Toward the shared weights, for each segment: histories with and without new events.
)


@dataclass(frozen=True, eq=False)
class LabeledCandidates:
    """The candidates of one validation fold."""

    sources: list[str]
    items: np.ndarray  # shape (queries, candidates)
    source_scores: np.ndarray  # shape (sources, queries, candidates)
    # Shape (features, queries, candidates): the item features, then the similarity features.
    features: np.ndarray
    labels: np.ndarray  # shape (queries, candidates); True for a target item
    # Shape (queries, METRIC_CUTOFF): the labels of the top items of the best single source so far.
    best_source_labels: np.ndarray
    has_new_events: np.ndarray
    target_counts: np.ndarray  # shape (queries,)

    @classmethod
    def build(
        cls,
        fold: ValidationFold,
        members: Mapping[str, FittedModel],
        *,
        sources: list[str],
        weights: np.ndarray,
        item_features: ItemFeatures,
        similarity_sources: similarity_features.SimilarityFeatureSources,
        candidate_count: int,
        best_source_index: int,
        thread_count: int,
    ) -> "LabeledCandidates":
        """Retrieve and label `candidate_count` candidates per query, with `members` fitted on `fold.train_data`."""
        queries = build_fold_queries(fold)
        has_new_events = flag_new_events(queries.events, item_features.end_time)
        pool = CandidatePool(members) if len(fold.train_data.items) > LARGE_CATALOG_ITEM_COUNT else None

        def process_batch(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            batch, targets = select_batch(queries, rows), fold.targets[rows]
            if pool:
                source_scores = pool.compute_scores(sources, batch, np.ones((len(rows), len(sources)), bool))
            else:
                source_scores = NormalizedScores.from_members(members, sources, batch, compiled=True)
            total_scores = source_scores.compute_weighted_sum(weights[has_new_events[rows]])
            candidates = build_candidate_batch(
                batch,
                source_scores,
                total_scores,
                candidate_count=candidate_count,
                has_new_events=has_new_events[rows],
                members=members,
                item_features=item_features,
                similarity_sources=similarity_sources,
            )
            best_source_items = source_scores.get_item_indices(
                select_candidates(
                    source_scores.sqrt_scores[best_source_index], source_scores.events, METRIC_CUTOFF
                )
            )
            is_target = create_value_lookup(get_flat_indices(targets), targets.data > 0, targets.shape)
            row_indices = np.arange(len(rows))[:, None]
            label_arrays = (
                is_target(row_indices * targets.shape[1] + ranked_items)
                for ranked_items in (candidates.items, best_source_items)
            )
            return candidates.items, candidates.source_scores, candidates.features, *label_arrays

        with threadpool_limits(1):
            width = pool.width if pool else len(fold.train_data.items)
            batch_results = list(
                run_chunks(process_batch, split_into_batches(len(queries), width), thread_count)
            )
        items, source_scores, feature_values, labels, best_source_labels = (
            np.concatenate(arrays, axis=-2) for arrays in zip(*batch_results, strict=True)
        )
        return cls(
            sources,
            items,
            source_scores,
            feature_values,
            labels,
            best_source_labels,
            has_new_events,
            np.diff(fold.targets.indptr),
        )

    def select_queries(self, query_indices: np.ndarray) -> "LabeledCandidates":
        arrays = (
            array[..., query_indices, :]
            for array in (self.source_scores, self.features, self.labels, self.best_source_labels)
        )
        source_scores, feature_values, labels, best_source_labels = arrays
        return LabeledCandidates(
            self.sources,
            self.items[query_indices],
            source_scores,
            feature_values,
            labels,
            best_source_labels,
            self.has_new_events[query_indices],
            self.target_counts[query_indices],
        )

    def select_sources(self, sources: list[str]) -> "LabeledCandidates":
        if sources == self.sources:
            return self
        return replace(
            self, sources=sources, source_scores=self.source_scores[list(map(self.sources.index, sources))]
        )

    def compute_blend_scores(self, weights: np.ndarray) -> np.ndarray:
        return np.einsum("scp,cs->cp", self.source_scores, weights[self.has_new_events])

    def compute_source_gains(self) -> np.ndarray:
        """Return each source's DCG when it ranks the candidates alone, summed over queries with nDCG-like weights."""
        top_columns = np.argsort(-self.source_scores, axis=2)[:, :, :METRIC_CUTOFF]
        discounted_gains = np.take_along_axis(self.labels[None], top_columns, axis=2) / np.log2(
            2 + np.arange(top_columns.shape[2])
        )
        return discounted_gains.sum(axis=2) @ (1 / np.sqrt(self.target_counts))

    def compute_label_weights(self) -> np.ndarray:
        """Return `labels` divided by the square root of each query's positive count, so its weight grows
        sublinearly.
        """
        return self.labels / np.sqrt(np.maximum(self.labels.sum(axis=1, keepdims=True), 1), dtype=np.float32)


def build_fold_queries(fold: ValidationFold) -> Queries:
    """Return the model inputs for the histories of `fold`."""
    train_data = fold.train_data
    friends = train_data.follows[fold.users] if train_data.follows.nnz else None
    friend_queries = None if friends is None else Queries(train_data.events.drop_retracted())
    return Queries(
        fold.histories.drop_retracted(),
        train_data.events.last_time,
        train_data.user_attributes[fold.users],
        friends,
        friend_queries,
    )


def stack_features(
    source_scores: np.ndarray, candidate_features: np.ndarray, blend_scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return shape (features, queries, candidates): source scores, `candidate_features`, then the blend features.

    A lookup skips sources with weight 0, so their scores are zeroed here too.
    """
    ranks = np.argsort(np.argsort(-blend_scores, axis=1, kind="stable"), axis=1)
    blend_features = np.array(
        [blend_scores, blend_scores - blend_scores.max(axis=1, keepdims=True), ranks], np.float32
    )
    return np.concatenate((source_scores * (weights.T > 0)[:, :, None], candidate_features, blend_features))


def fit_source_weights(
    training_sets: Sequence[LabeledCandidates],
    prior_weights: np.ndarray,
    source_mask: np.ndarray | None = None,
) -> np.ndarray:
    """Return the weights, shape (2, sources), that minimize the softmax cross-entropy of the blend scores.

    With `source_mask`, weights are at least MIN_SOURCE_WEIGHT where it is True and 0 elsewhere.
    """
    source_scores = np.concatenate([training_set.source_scores for training_set in training_sets], axis=1)
    label_weights = np.concatenate([training_set.compute_label_weights() for training_set in training_sets])
    has_new_events = np.concatenate([training_set.has_new_events for training_set in training_sets])
    nonnegative_bounds = [(0, None)] * len(prior_weights)
    bounds = (
        [nonnegative_bounds] * 2
        if source_mask is None
        else [
            [(MIN_SOURCE_WEIGHT, None) if is_enabled else (0, 0) for is_enabled in row] for row in source_mask
        ]
    )
    with threadpool_limits(1):
        if has_new_events.all() or not has_new_events.any():
            return np.array(
                [fit_conditional_logit(source_scores, label_weights, prior_weights, L2_PENALTY, bounds[0])]
                * 2,
                np.float32,
            )
        shared_weights = fit_conditional_logit(
            source_scores, label_weights, prior_weights, L2_PENALTY, nonnegative_bounds
        )
        segments = (has_new_events == 0, bounds[0]), (has_new_events == 1, bounds[1])
        segment_weights = [
            fit_conditional_logit(
                source_scores[:, query_mask],
                label_weights[query_mask],
                shared_weights,
                SEGMENT_L2_PENALTY,
                segment_bounds,
            )
            for query_mask, segment_bounds in segments
        ]
    return np.array(segment_weights, np.float32)


def fit_conditional_logit(
    source_scores: np.ndarray,
    label_weights: np.ndarray,
    prior_weights: np.ndarray,
    l2_penalty: float,
    bounds: Sequence,
) -> np.ndarray:
    """Fit a conditional logit model by L-BFGS-B within `bounds`, with an L2 penalty toward `prior_weights`."""
    from scipy.optimize import minimize

    flat_scores, label_sums = (
        source_scores.reshape(len(source_scores), -1),
        label_weights.sum(axis=1, keepdims=True),
    )
    observed, query_count = flat_scores @ label_weights.ravel(), max(len(label_weights), 1)

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (weights.astype(np.float32) @ flat_scores).reshape(label_weights.shape)
        max_scores = scores.max(axis=1, keepdims=True)
        exp_scores = np.exp(scores - max_scores)
        normalizers = exp_scores.sum(axis=1, keepdims=True)
        cross_entropy = (label_sums * (np.log(normalizers) + max_scores)).sum(
            dtype=float
        ) - weights @ observed
        gradient = flat_scores @ (exp_scores * (label_sums / normalizers)).ravel() - observed
        deviation = weights - prior_weights
        return (cross_entropy + l2_penalty * (deviation @ deviation) / 2) / query_count, (
            gradient + l2_penalty * deviation
        ) / query_count

    options = {"maxiter": 25, "ftol": 1e-6}
    return minimize(
        compute_loss_and_gradient, prior_weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
