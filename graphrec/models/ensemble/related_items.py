"""An ensemble's related items: a weighted merge of its members' neighbor lists, without a popularity term."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import replace_values
from graphrec.models.base import ABSENT, Model, Run, Scores
from graphrec.models.capabilities import HasNeighbors, SupportsSimilarItems
from graphrec.models.fitted import FittedModel

MAX_NEIGHBOR_COUNT = 50


def merge_neighbors(
    members: Mapping[str, FittedModel], member_weights: Mapping[str, float], run: Run
) -> csr_array | None:
    """Return each item's top neighbors with scores up to 1, or None if no weighted member has neighbor lists."""
    from graphrec.kernels.neighbors import compute_top_k_by_blocks

    models = [(members[name].model, weight) for name, weight in member_weights.items() if weight]
    weighted_matrices = [
        (model.neighbors, weight) for model, weight in models if isinstance(model, HasNeighbors)
    ]
    if not weighted_matrices:
        return None
    total_weight = sum(weight for _, weight in weighted_matrices)
    merged = sum(
        (_normalize_rows(matrix, weight / total_weight) for matrix, weight in weighted_matrices[1:]),
        _normalize_rows(weighted_matrices[0][0], weighted_matrices[0][1] / total_weight),
    )
    return compute_top_k_by_blocks(
        lambda rows: merged[rows], np.diff(merged.indptr), MAX_NEIGHBOR_COUNT, run.threads
    )


def _normalize_rows(neighbor_matrix: csr_array, max_score: float) -> csr_array:
    """Take square roots, as a blend does, and scale each row so that its maximum is `max_score`."""
    sqrt_scores = replace_values(
        neighbor_matrix, np.sqrt(np.maximum(neighbor_matrix.data, 0, dtype=np.float32))
    )
    row, row_maxima = (
        ragged.get_row_indices(neighbor_matrix.indptr),
        np.full(neighbor_matrix.shape[0], np.finfo(np.float32).tiny),
    )
    np.maximum.at(row_maxima, row, sqrt_scores.data)
    sqrt_scores.data = sqrt_scores.data / row_maxima[row] * np.float32(max_score)
    return sqrt_scores


def pad_item_matrix(matrix: csr_array, item_count: int) -> csr_array:
    """Return the (items, items) `matrix` extended to `item_count` items. The result shares its entries."""
    indptr = np.pad(matrix.indptr, (0, item_count - matrix.shape[0]), "edge")
    return csr_array((matrix.data, matrix.indices, indptr), shape=(item_count, item_count))


def backfill_neighbors(neighbor_matrix: csr_array, models: Iterable[Model], items: np.ndarray) -> Scores:
    """Extend each neighbor list with the similarities of the first dense model in `models`, so that cold-start items
    also have neighbors.
    """
    for model in models:
        if isinstance(model, SupportsSimilarItems) and not isinstance(model, HasNeighbors):
            cosines = model.score_similar_items(items)
            if not isinstance(cosines, np.ndarray):
                continue
            row, row_minima = ragged.get_row_indices(neighbor_matrix.indptr), np.ones(len(items), np.float32)
            np.minimum.at(row_minima, row, neighbor_matrix.data)
            scores = np.where(
                cosines > 0, np.minimum(cosines, 1) * row_minima[:, None] / 2, np.float32(ABSENT)
            )
            scores[row, neighbor_matrix.indices] = neighbor_matrix.data
            return scores
    return neighbor_matrix
