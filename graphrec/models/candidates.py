"""The candidates that one model contributes to an ensemble's candidate pool."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.top_k import Coordinates, select_top_k
from graphrec.models.base import Queries, Scores

# Scores (row, item) pairs. The rows must be in ascending order.
type PairScorer = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ScoredCandidates(NamedTuple):
    """Every (row, item) pair that a sparse model scores."""

    row: np.ndarray
    item: np.ndarray
    scores: np.ndarray

    def filter_rows(self, row_mask: np.ndarray) -> "ScoredCandidates":
        entry_mask = row_mask[self.row]
        return ScoredCandidates(self.row[entry_mask], self.item[entry_mask], self.scores[entry_mask])


class TopCandidates(NamedTuple):
    """The best (row, item) pairs of a model that can also score any other pair."""

    row: np.ndarray
    item: np.ndarray
    score_pairs: PairScorer

    def filter_rows(self, row_mask: np.ndarray) -> "TopCandidates":
        entry_mask = row_mask[self.row]
        return TopCandidates(self.row[entry_mask], self.item[entry_mask], self.score_pairs)


type SourceCandidates = ScoredCandidates | TopCandidates
type CandidateGenerator = Callable[[Queries], SourceCandidates]


def select_candidates(scores: Scores, candidate_count: int) -> SourceCandidates:
    """Return every entry of sparse `scores`, or the top `candidate_count` of each dense row."""
    if isinstance(scores, csr_array):
        return ScoredCandidates(ragged.get_row_indices(scores.indptr), scores.indices, scores.data)
    return TopCandidates(
        *to_coordinates(select_top_k(scores, candidate_count)), lambda row, item: scores[row, item]
    )


def to_coordinates(items: np.ndarray) -> Coordinates:
    """Return the (row, item) pairs of a matrix that has one row of `items` per query."""
    return np.arange(len(items)).repeat(items.shape[1]), items.ravel()


def repeat_for_queries(items: np.ndarray, query_count: int) -> Coordinates:
    return to_coordinates(np.tile(items, (query_count, 1)))
