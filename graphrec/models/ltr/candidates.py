"""The ranker's candidates and their features. Training and lookups share this code, so their inputs are identical."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from graphrec.models.base import Queries
from graphrec.models.ensemble.normalized_scores import NormalizedScores, select_candidates
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr import similarity_features
from graphrec.models.ltr.item_features import ItemFeatures


class CandidateBatch(NamedTuple):
    columns: np.ndarray  # shape (queries, candidates): columns of the `NormalizedScores`
    items: np.ndarray  # shape (queries, candidates): the item index of each column
    blend_scores: np.ndarray  # shape (queries, candidates)
    source_scores: np.ndarray  # shape (sources, queries, candidates)
    features: np.ndarray  # shape (features, queries, candidates): item features, then similarity features


def build_candidate_batch(
    queries: Queries,
    source_scores: NormalizedScores,
    total_scores: np.ndarray,
    *,
    candidate_count: int,
    has_new_events: np.ndarray,
    members: Mapping[str, FittedModel],
    item_features: ItemFeatures,
    similarity_sources: similarity_features.SimilarityFeatureSources,
) -> CandidateBatch:
    """Select each query's top `candidate_count` unseen items by `total_scores`, and compute their features.

    `total_scores` is the weighted sum of `source_scores`.
    """
    columns = select_candidates(total_scores, source_scores.events, candidate_count)
    items = source_scores.get_item_indices(columns)
    blend_scores = total_scores[np.arange(len(columns))[:, None], columns]
    similarities = similarity_features.compute_features(
        members, similarity_sources, queries.events, items, blend_scores
    )
    features = np.concatenate((item_features.compute_features(queries, items, has_new_events), similarities))
    return CandidateBatch(columns, items, blend_scores, source_scores.gather_columns(columns), features)
