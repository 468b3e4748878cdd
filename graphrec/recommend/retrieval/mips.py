"""Exact maximum inner product search (MIPS), which prunes the items that cannot reach the top n."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graphrec.data.events import Events
from graphrec.models.base import ABSENT
from graphrec.models.capabilities import HasItemFactors, QueryEmbeddings
from graphrec.recommend import top_k
from graphrec.recommend.top_k import ScoredEntries

TILE_SIZE = 1024  # items scored at once
QUERY_BATCH_SIZE = 1024  # sized so that the scores of one tile stay in the CPU cache
MIN_BATCH_QUERIES = 16  # for smaller batches, except a single query, scoring all items is faster
INITIAL_TILE_COUNT = 4  # tiles scored for a single query before pruning starts
MAX_PRUNED_TOP_K = 256
BOUND_TOLERANCE = 1.001  # multiplies the upper bound, to cover rounding errors


class MipsIndex:
    """Scan items by descending vector norm, then bias, and stop when the Cauchy-Schwarz bound is below the n-th
    score.

    As in `top_k.select_top_entries`, a row's threshold is the n-th largest group maximum. It rises with each tile,
    and a query is dropped once no remaining item can reach it. The results are exact.
    """

    def __init__(self, model: HasItemFactors) -> None:
        item_vectors, bias = model.get_item_factors()
        bias = np.zeros(len(item_vectors), np.float32) if bias is None else bias
        norms = np.linalg.norm(item_vectors, axis=1)
        order = np.lexsort((-bias, -norms.round(4)))  # rounding makes the norms of unit vectors equal
        self.items = order[model.get_embedded_mask()[order]]
        self.positions = np.full(len(item_vectors), len(item_vectors), np.int32)
        self.positions[self.items] = np.arange(len(self.items))
        # The bias is stored as the last column, so it needs no separate pass.
        self.tiles = np.zeros(
            (-(-len(self.items) // TILE_SIZE), TILE_SIZE, item_vectors.shape[1] + 1), np.float32
        )
        self.factors = self.tiles.reshape(-1, self.tiles.shape[2])[: len(self.items)]
        self.factors[:, :-1], self.factors[:, -1] = item_vectors[self.items], bias[self.items]
        bounds = np.array([norms * BOUND_TOLERANCE, bias + abs(bias) * (BOUND_TOLERANCE - 1)])[:, self.items]
        self.max_norms, self.max_biases = np.maximum.accumulate(bounds[:, ::-1], axis=1)[:, ::-1]

    def search(
        self, query_embeddings: QueryEmbeddings, allowed: np.ndarray, blocked: Events, n: int
    ) -> ScoredEntries:
        """Return what `top_k.select_top_entries` would for the full scores. Only known queries get entries."""
        vectors = np.concatenate((query_embeddings.vectors, query_embeddings.bias_weights[:, None]), axis=1)
        if len(vectors) == 1 and query_embeddings.is_scorable[0]:
            return self._search_single(vectors[0], top_k.get_eligible_mask(allowed, blocked.item), n)
        return self._search_batch(vectors, query_embeddings.is_scorable, allowed, blocked, n)

    def _search_single(self, vector: np.ndarray, eligible: np.ndarray, n: int) -> ScoredEntries:
        """Search in two passes: the initial tiles set the threshold, which determines how many more to score."""

        def select_top(*score_blocks: np.ndarray) -> ScoredEntries:
            scores = np.concatenate(score_blocks, axis=None)[: len(self.items)]
            return top_k.select_single_row(self.items[: len(scores)], scores, eligible, n)

        # One product per tile is too small for BLAS to start threads, which would busy-wait while Neo4j runs.
        entries = select_top(initial_scores := self.tiles[:INITIAL_TILE_COUNT] @ vector)
        if len(self.tiles) <= INITIAL_TILE_COUNT:
            return entries
        threshold = entries[2].min() if len(entries[2]) >= n else ABSENT
        norm = math.sqrt(vector[:-1] @ vector[:-1])
        extra_tile_count = np.count_nonzero(
            self._get_upper_bound(norm, vector[-1], slice(initial_scores.size, None, TILE_SIZE)) >= threshold
        )
        return (
            select_top(
                initial_scores,
                self.tiles[INITIAL_TILE_COUNT : INITIAL_TILE_COUNT + extra_tile_count] @ vector,
            )
            if extra_tile_count
            else entries
        )

    def _get_upper_bound(self, norms: ArrayLike, bias_weights: ArrayLike, start: int | slice) -> np.ndarray:
        """Return an upper bound on the score of any item at position `start` or later."""
        return self.max_norms[start] * norms + self.max_biases[start] * bias_weights

    def _search_batch(
        self, vectors: np.ndarray, known_mask: np.ndarray, allowed: np.ndarray, blocked: Events, n: int
    ) -> ScoredEntries:
        group_count = 1 << int(3 * n - 1).bit_length()
        tile_size = max(TILE_SIZE, group_count)
        norms = np.linalg.norm(vectors[:, :-1], axis=1)
        disallowed = ~allowed[self.items]
        maxima = np.full((len(vectors), group_count), ABSENT, np.float32)
        threshold = np.full(len(vectors), np.finfo(np.float32).min)
        blocked_by_tile = self._iter_blocked_by_tile(blocked, tile_size)
        rows = np.flatnonzero(known_mask)
        entry_chunks = [(np.empty(0, int), np.empty(0, int), np.empty(0, np.float32))]
        for start in range(0, len(self.items), tile_size):
            rows = rows[self._get_upper_bound(norms[rows], vectors[rows, -1], start) >= threshold[rows]]
            if not len(rows):
                break
            scores = self._score_tile(slice(start, start + tile_size), vectors[rows], group_count)
            scores[np.flatnonzero(disallowed[start : start + tile_size])] = ABSENT
            column = np.full(len(vectors), -1, np.int32)
            column[rows] = np.arange(len(rows))
            row, position = next(blocked_by_tile)
            columns = column.take(row)
            scores.ravel()[(position * len(rows) + columns)[columns >= 0]] = ABSENT
            active_maxima = maxima[rows] = np.maximum(
                maxima[rows], scores.reshape(-1, group_count, len(rows)).max(axis=0).T
            )
            threshold[rows] = np.maximum(threshold[rows], np.sort(active_maxima, axis=1)[:, -n])
            flat_indices = np.flatnonzero(scores >= threshold[rows])
            position, columns = np.divmod(flat_indices, len(rows))
            entry_chunks.append((rows[columns], start + position, scores.ravel()[flat_indices]))
        row, position, score = map(np.concatenate, zip(*entry_chunks, strict=True))
        kept_indices = np.flatnonzero(score >= threshold[row])
        return row[kept_indices], self.items[position[kept_indices]], score[kept_indices]

    def _iter_blocked_by_tile(
        self, blocked: Events, tile_size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each tile, the query rows and the in-tile positions of the blocked items."""
        rows, positions = blocked.row, self.positions.take(blocked.item)
        for start in range(0, len(self.items), tile_size):
            in_tile = positions < min(start + tile_size, len(self.items))
            yield rows[in_tile], positions[in_tile] - start
            rows, positions = rows[~in_tile], positions[~in_tile]

    def _score_tile(self, span: slice, vectors: np.ndarray, group_count: int) -> np.ndarray:
        """Return the (items, queries) scores of `span`, padded with ABSENT to a multiple of `group_count` items."""
        factors = self.factors[span]
        scores = np.empty((-(-len(factors) // group_count) * group_count, len(vectors)), np.float32)
        scores[len(factors) :] = ABSENT
        np.matmul(factors, vectors.T, out=scores[: len(factors)])
        return scores


@dataclass(frozen=True, eq=False)
class MipsRetriever:
    index: MipsIndex
    query_embeddings: QueryEmbeddings

    def retrieve(self, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
        return self.index.search(self.query_embeddings, allowed, blocked, n)
