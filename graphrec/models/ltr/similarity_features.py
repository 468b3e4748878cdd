"""Similarity features between each candidate and individual history items, and among the candidates.

A source sums over the history, which does not distinguish one strong similarity from many weak ones.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.events import Events
from graphrec.models.capabilities import HasItemVectors
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.fitted import FittedModel
from graphrec.models.graph.base import NeighborModel

FEATURE_NAMES = {
    "lists": (
        "max_neighbor_score",
        "max_neighbor_score_fraction",
        "neighbor_history_fraction",
        "candidate_neighbor_score",
    ),
    "vectors": ("max_cosine", "mean_cosine", "last_item_cosine", "candidate_centroid_cosine"),
}
MAX_HISTORY_LENGTH = 30  # the latest history items that are compared
TOP_CANDIDATE_COUNT = 25  # the top candidates whose neighbor lists are read

SimilarityFeatureSources = dict[
    str, str
]  # member name -> "lists" (neighbor lists) or "vectors" (item vectors)


def select_feature_sources(members: Mapping[str, FittedModel]) -> SimilarityFeatureSources:
    """Return the first two members with neighbor lists, and the first with item vectors."""
    feature_sources: SimilarityFeatureSources = {}
    for kind, model_type, count in (("lists", NeighborModel, 2), ("vectors", HasItemVectors, 1)):
        eligible_names = [name for name, member in members.items() if isinstance(member.model, model_type)]
        feature_sources |= dict.fromkeys(eligible_names[:count], kind)
    return feature_sources


def get_feature_names(feature_sources: SimilarityFeatureSources) -> list[str]:
    return [f"{member}.{name}" for member, kind in feature_sources.items() for name in FEATURE_NAMES[kind]]


def compute_features(
    members: Mapping[str, FittedModel],
    feature_sources: SimilarityFeatureSources,
    events: Events,
    items: np.ndarray,
    blend_scores: np.ndarray,
) -> np.ndarray:
    """Return shape (features, queries, candidates), in the order of `get_feature_names`.

    Each row of `items` must be sorted by descending `blend_scores`.
    """
    probabilities = np.exp(blend_scores - blend_scores.max(axis=1, keepdims=True))
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    feature_arrays: list[np.ndarray] = []
    recent_events = events.distinct.take_latest(MAX_HISTORY_LENGTH)
    for name, kind in feature_sources.items():
        model: Any = members[name].model
        if kind == "lists":
            feature_arrays += _compute_neighbor_features(model.neighbors, recent_events, items, probabilities)
        else:
            feature_arrays += _compute_cosine_features(
                model.get_item_vectors(), recent_events, items, probabilities
            )
    return np.array(feature_arrays, np.float32).reshape(len(feature_arrays), *items.shape)


def _compute_neighbor_features(
    neighbor_matrix: csr_array, events: Events, items: np.ndarray, probabilities: np.ndarray
) -> list[np.ndarray]:
    query_count = len(items)
    row_offsets = np.arange(query_count) * events.n_items
    # Maps a (row, item) key to its flat index in `items` plus 1, or to 0 if the item is not a candidate.
    lookup_candidate = sparse.create_value_lookup(
        (items + row_offsets[:, None]).ravel(),
        np.arange(1, items.size + 1, dtype=np.int32),
        (query_count, events.n_items),
    )

    def find_candidate_neighbors(
        row: np.ndarray, item: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (index in `item`, flat index in `items`, score) for each neighbor that is a candidate of `row`."""
        indptr, entries = ragged.gather_rows(neighbor_matrix.indptr, item)
        flat_indices = lookup_candidate(
            neighbor_matrix.indices.take(entries) + row_offsets[row].repeat(indptr[1:] - indptr[:-1])
        )
        matches = flat_indices.nonzero()[0]
        neighbor_scores = np.maximum(neighbor_matrix.data[entries[matches]], 0, dtype=np.float32)
        return (
            np.subtract(indptr.searchsorted(matches, "right"), 1),
            flat_indices[matches] - 1,
            neighbor_scores,
        )

    def sum_by_candidate(flat_indices: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(flat_indices, values, items.size).reshape(items.shape)

    _, flat_indices, neighbor_scores = find_candidate_neighbors(events.row, events.item)
    max_scores = np.zeros(items.shape, np.float32)
    np.maximum.at(max_scores.ravel(), flat_indices, neighbor_scores)
    history_lengths = np.maximum(events.indptr[1:] - events.indptr[:-1], 1)[:, None]
    history_features = [
        max_scores,
        max_scores / (sum_by_candidate(flat_indices, neighbor_scores) + 1e-9),
        sum_by_candidate(flat_indices, None) / history_lengths,
    ]
    top_candidates = items[:, :TOP_CANDIDATE_COUNT]
    source_indices, flat_indices, neighbor_scores = find_candidate_neighbors(
        np.arange(query_count).repeat(top_candidates.shape[1]), top_candidates.ravel()
    )
    candidate_scores = sum_by_candidate(
        flat_indices, neighbor_scores * probabilities[:, :TOP_CANDIDATE_COUNT].ravel()[source_indices]
    )
    return [
        *history_features,
        np.sqrt(candidate_scores / (candidate_scores.max(axis=1, keepdims=True) + 1e-12)),
    ]


def _compute_cosine_features(
    vectors: np.ndarray, events: Events, items: np.ndarray, probabilities: np.ndarray
) -> list[np.ndarray]:
    history_lengths = (events.indptr[1:] - events.indptr[:-1])[:, None]
    recency_ranks = np.arange(history_lengths.max(initial=1))
    # Latest item first. A shorter history is padded with its oldest item, and an empty one has cosines of 0.
    history_items = np.append(events.item, 0)[
        events.indptr[1:, None] - 1 - np.minimum(recency_ranks, history_lengths - 1)
    ]
    candidate_vectors = _gather_unit_vectors(vectors, items)
    history_vectors = _gather_unit_vectors(vectors, history_items) * (history_lengths > 0)[:, :, None]
    cosines = history_vectors @ candidate_vectors.swapaxes(1, 2)
    mean_weights = ((recency_ranks < history_lengths) / np.maximum(history_lengths, 1)).astype(np.float32)
    centroids = probabilities[:, None] @ candidate_vectors
    mean_cosines = (mean_weights[:, None] @ cosines)[:, 0]
    centroid_cosines = (centroids @ candidate_vectors.swapaxes(1, 2))[:, 0]
    return [cosines.max(axis=1), mean_cosines, cosines[:, 0], centroid_cosines]


def _gather_unit_vectors(vectors: np.ndarray, items: np.ndarray) -> np.ndarray:
    return normalize_rows(vectors[items.ravel()]).reshape(*items.shape, -1)
