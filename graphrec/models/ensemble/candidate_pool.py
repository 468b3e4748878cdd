"""Candidate pooling for large catalogs: every source scores only the union of the sources' candidates.

A sparse source contributes every item that it scores, and a dense source its top items. A pooled item gets the same
score as in full-catalog scoring, and an item outside the pool is unlikely to rank in the top n.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphrec.data.arrays import ragged, sparse
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.events import Events
from graphrec.models.base import Queries
from graphrec.models.candidates import (
    CandidateGenerator,
    SourceCandidates,
    TopCandidates,
    repeat_for_queries,
    select_candidates,
)
from graphrec.models.capabilities import GeneratesCandidates
from graphrec.models.ensemble.batching import MAX_BATCH_SCORE_COUNT
from graphrec.models.ensemble.members import build_source_queries, get_member_name
from graphrec.models.ensemble.normalized_scores import (
    NormalizedScores,
    get_sample_slice,
    write_centered_sqrt_scores,
)
from graphrec.models.fitted import FittedModel

CANDIDATES_PER_SOURCE = 200  # for a source that scores every item
DEFAULT_POOL_WIDTH = MAX_BATCH_SCORE_COUNT // 128  # estimated candidates per query
NO_ITEMS = np.zeros(0, np.int32)


class CandidatePool:
    def __init__(self, members: Mapping[str, FittedModel]) -> None:
        self.members = members
        self.n_items = len(next(iter(members.values())).items)
        self.sample_items = np.arange(self.n_items)[get_sample_slice(self.n_items)]
        empty_query = Queries(Events.from_columns([], [], (1, self.n_items)))
        constant_scores = {
            name: member.score(empty_query)
            for name, member in members.items()
            if not member.model.is_personalized
        }
        self.constant_scores = {
            name: (scores[0], select_top_k(scores, CANDIDATES_PER_SOURCE)[0])
            for name, scores in constant_scores.items()
        }
        self._generators: dict[str, CandidateGenerator] = {}
        # The per-query cost passed to `split_into_batches`. Dense members may materialize a score for every item.
        is_sparse = all(member.model.has_sparse_candidates for member in members.values())
        self.width = DEFAULT_POOL_WIDTH if is_sparse else self.n_items // 4

    def compute_scores(
        self,
        sources: Sequence[str],
        queries: Queries,
        source_mask: np.ndarray,
        required_items: np.ndarray = NO_ITEMS,
    ) -> NormalizedScores:
        """Return the result of `NormalizedScores.from_members`, with one column per item in each query's pool.

        `source_mask` has shape (queries, sources). A source adds no candidates for a query where it is False. Every
        pool includes `required_items`.
        """
        query_count, events = len(queries), queries.events
        source_indices = {
            source: source_index
            for source_index, source in enumerate(sources)
            if source_mask[:, source_index].any()
        }
        candidates_by_source = {
            source_indices[source]: self._generate_candidates(
                get_member_name(source), view_queries, source_mask[:, source_indices[source]]
            )
            for source, view_queries in build_source_queries(queries, list(source_indices)).items()
        }
        coordinate_groups = [
            (events.row, events.item),
            repeat_for_queries(self.sample_items, query_count),
            *(candidates[:2] for candidates in candidates_by_source.values()),
        ]
        keys = np.concatenate(
            [
                row * np.int64(self.n_items) + item
                for row, item in (*coordinate_groups, repeat_for_queries(required_items, query_count))
            ]
        )
        keys, key_indices = np.unique(keys, return_inverse=True)
        row, item = np.divmod(keys, self.n_items)
        column = ragged.get_positions_in_row(ragged.compute_indptr(row, query_count))
        seen_columns, sample_columns, *columns_by_source, _ = np.split(
            column[key_indices], np.cumsum([len(coordinates[0]) for coordinates in coordinate_groups])
        )

        items = np.zeros((query_count, column.max() + 1), np.int32)
        items[row, column] = item
        sqrt_scores = np.zeros((len(sources), *items.shape), np.float32)
        for (source_index, candidates), source_columns in zip(
            candidates_by_source.items(), columns_by_source, strict=True
        ):
            if isinstance(candidates, TopCandidates):
                scores = np.full(items.shape, -np.inf, np.float32)
                scores[row, column] = candidates.score_pairs(row, item)
                write_centered_sqrt_scores(
                    scores,
                    np.take_along_axis(scores, sample_columns.reshape(query_count, -1), 1),
                    sqrt_scores[source_index],
                )
            else:
                sqrt_scores[source_index, candidates.row, source_columns] = np.sqrt(
                    np.maximum(candidates.scores, 0, dtype=np.float32)
                )
        return NormalizedScores.from_sqrt_scores(
            sqrt_scores, replace(events, item=seen_columns, n_items=items.shape[1]), items
        )

    def _generate_candidates(self, name: str, queries: Queries, row_mask: np.ndarray) -> SourceCandidates:
        if name not in self._generators:
            self._generators[name] = self._create_generator(name)
        candidates = self._generators[name](queries)
        return candidates if row_mask.all() else candidates.filter_rows(row_mask)

    def _create_generator(self, name: str) -> CandidateGenerator:
        member = self.members[name]
        if name in self.constant_scores:
            item_scores, top_items = self.constant_scores[name]
            return lambda queries: TopCandidates(
                *repeat_for_queries(top_items, len(queries)), lambda row, item: item_scores[item]
            )
        if isinstance(member.model, GeneratesCandidates):
            popularity = next((scores for scores, _ in self.constant_scores.values()), np.zeros(self.n_items))
            generate = member.model.create_candidate_generator(CANDIDATES_PER_SOURCE, popularity)
            return lambda queries: generate(member.preprocess_queries(queries))
        return lambda queries: select_candidates(member.score(queries), CANDIDATES_PER_SOURCE)


def should_use_pool(members: Mapping[str, FittedModel]) -> bool:
    """Return whether pooling is faster than scoring every item."""
    return any(
        len(member.items) > sparse.LARGE_CATALOG_ITEM_COUNT or member.model.prefers_candidate_pool
        for member in members.values()
    )
