"""Learn how content similarity predicts a cold item, from items whose events are masked."""

from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from graphrec.data.dataset import Dataset
from graphrec.data.splits.folds import ValidationFold
from graphrec.models.baselines.content import Content
from graphrec.models.ensemble import cold_start
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr.labeled_candidates import LabeledCandidates, fit_conditional_logit

MASKED_FRACTION = 0.15  # of the items with events
MAX_MASKED_ITEM_COUNT = 2000
MAX_QUERY_COUNT = 1000
L2_PENALTY = 0.5  # toward the default weights


def mask_random_items(data: Dataset, seed: int) -> tuple[Dataset, np.ndarray]:
    """Return `data` without the events of a random sample of items, and those items."""
    active_items = np.flatnonzero(data.item_degrees)
    masked_count = min(int(MASKED_FRACTION * len(active_items)), MAX_MASKED_ITEM_COUNT)
    masked_items = np.sort(np.random.default_rng(seed).permutation(active_items)[:masked_count])
    return data.with_events(
        data.events.filter_by_mask(~np.isin(data.events.item, masked_items))
    ), masked_items


def fit_cold_start_parameters(
    fold: ValidationFold,
    candidates: LabeledCandidates,
    weights: np.ndarray,
    content: FittedModel,
    masked_items: np.ndarray,
) -> list[float]:
    """Return the parameters of `ColdStartScorer`. `content` was fitted without the events of `masked_items`.

    Those items are also removed from the histories and from the candidates, which the blend's `weights` score. They
    are then ranked among themselves for each query that has one of them as a target.
    """
    targets = fold.targets[:, masked_items]
    rows = np.flatnonzero(np.diff(targets.indptr))
    if not len(rows):
        return list(cold_start.DEFAULT_PARAMETERS)
    rows = rows[:: -(-len(rows) // MAX_QUERY_COUNT)]
    candidates, events = candidates.select_queries(rows), fold.histories.select_rows(rows).drop_retracted()
    blend_scores = candidates.compute_blend_scores(weights)
    is_seed = (blend_scores > 0) & ~np.isin(candidates.items, masked_items)
    seed_weights = cold_start.build_seed_weights(
        events.filter_by_mask(~np.isin(events.item, masked_items)),
        candidates.items,
        np.exp(blend_scores - blend_scores.max(axis=1, keepdims=True)) * is_seed,
    )
    score_masked_items = cast("Content", content.model).create_subset_scorer(masked_items)
    features, labels = cold_start.compute_features(score_masked_items, seed_weights), targets[rows].toarray()
    with threadpool_limits(1):
        feature_weights = fit_conditional_logit(
            features,
            labels / labels.sum(axis=1, keepdims=True),
            np.array(cold_start.DEFAULT_PARAMETERS[:-1]),
            L2_PENALTY,
            [(0, None)] * cold_start.FEATURE_COUNT,
        )
    # The mean over queries is taken in log space, because a few near-duplicate items would dominate it.
    log_means = np.log(np.exp(np.tensordot(feature_weights.astype(np.float32), features, 1)).mean(axis=1))
    return [*feature_weights.tolist(), float(log_means.mean())]
