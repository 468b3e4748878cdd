"""Approximate retrieval for large catalogs: score a candidate set, and use exact search where it is too small."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from graphrec.data.arrays.top_k import get_kth_largest
from graphrec.data.events import Events
from graphrec.recommend import top_k
from graphrec.recommend.retrieval.base import Retriever
from graphrec.recommend.retrieval.query_batch import QueryBatch
from graphrec.recommend.top_k import ScoredEntries

MAX_APPROXIMATE_RANKS = 50  # ranks that are filled from the candidate search
MIN_ALLOWED_FRACTION = 0.5  # a more selective filter may leave too few candidates

# (row, candidate count before filtering) -> (distinct items, exact scores)
type CandidateSearch = Callable[[int, int], tuple[np.ndarray, np.ndarray]]


def get_candidate_count(blocked: np.ndarray) -> int:
    """Return the number of candidates to request. It does not depend on the page, so that pages are consistent."""
    return int(MAX_APPROXIMATE_RANKS / MIN_ALLOWED_FRACTION) + len(blocked)


@dataclass(frozen=True, eq=False)
class ApproximateRetriever(ABC):
    """The base class of the retrievers that score only a candidate set.

    Each list starts with the results of the candidate search and continues with the exact search, so pages are
    consistent at any depth. All scores are exact: an item that the candidate search missed can score above items
    that precede it.
    """

    batch: QueryBatch
    select_exact_retriever: Callable[[QueryBatch], Retriever]

    @abstractmethod
    def create_candidate_search(self) -> CandidateSearch:
        """Return the search for the queries of `batch`."""

    def retrieve(self, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
        if np.count_nonzero(allowed) < MIN_ALLOWED_FRACTION * len(allowed):
            return self._create_exact_retriever(np.arange(blocked.n_rows)).retrieve(allowed, blocked, n)
        search = self.create_candidate_search()
        head_entries = _concatenate_entries(
            [_retrieve_head(search, row, allowed, blocked, n) for row in range(blocked.n_rows)]
        )
        short_rows = np.flatnonzero(np.bincount(head_entries[0], minlength=blocked.n_rows) < n)
        if not len(short_rows):
            return head_entries
        excluded = blocked.append_events(
            Events.from_columns(head_entries[0], head_entries[1], (blocked.n_rows, blocked.n_items))
        )
        exact_retriever = self._create_exact_retriever(short_rows)
        exact_rows, items, scores = exact_retriever.retrieve(allowed, excluded.select_rows(short_rows), n)
        entries = _concatenate_entries([head_entries, (short_rows[exact_rows], items, scores)])
        return *entries, np.arange(len(entries[0])) >= len(head_entries[0])

    def _create_exact_retriever(self, rows: np.ndarray) -> Retriever:
        return self.select_exact_retriever(self.batch.select_rows(rows))


class CandidatePoolRetriever(ApproximateRetriever):
    """Takes its candidates from a model that generates them itself."""

    @override
    def create_candidate_search(self) -> CandidateSearch:
        scores = self.batch.score_candidate_pool()

        def search(row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
            row_slice = slice(scores.indptr[row], scores.indptr[row + 1])
            return scores.indices[row_slice], scores.data[row_slice]

        return search


def _retrieve_head(
    search: CandidateSearch, row: int, allowed: np.ndarray, blocked: Events, n: int
) -> ScoredEntries:
    blocked_items = blocked.item[blocked.indptr[row] : blocked.indptr[row + 1]]
    items, scores = search(row, count := get_candidate_count(blocked_items))
    if len(scores) > count:  # results beyond `count` may have missed better items
        reliable_mask = scores >= get_kth_largest(scores, count)
        items, scores = items[reliable_mask], scores[reliable_mask]
    unblocked_mask = ~np.isin(items, blocked_items, kind="sort")
    rows, items, scores = top_k.select_single_row(
        items[unblocked_mask], scores[unblocked_mask], allowed, min(n, MAX_APPROXIMATE_RANKS)
    )
    return rows + row, items, scores


def _concatenate_entries(chunks: list[ScoredEntries]) -> ScoredEntries:
    rows, items, scores = map(np.concatenate, zip(*chunks, strict=True))
    return rows, items, scores
