"""Corpora that generate sentences for the skip-gram trainer. Only training imports this module."""

from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.walk_graphs import WalkGraph
from graphrec.kernels.skipgram.sampling import Sentences
from graphrec.kernels.walks import RandomWalker
from graphrec.models.embedding.settings import BiasedWalkSettings, WalkSamplingSettings
from graphrec.parallel import run_chunks

CHUNK_TOKENS = 1 << 18  # tokens in memory per thread
TARGET_TOKEN_COUNT = 3_000_000  # per epoch; determines the default `walks` of a small graph

type SentenceSpan = tuple[int, int]  # the [start, stop) sentence indices


class Corpus(Protocol):
    """Generates sentences on demand. The result does not depend on the calling thread or on the order of calls."""

    counts: np.ndarray  # each token's expected occurrences per epoch

    def __len__(self) -> int:
        """Return the number of sentences in an epoch."""

    def generate_sentences(self, epoch: int, start: int, stop: int) -> Sentences: ...


def split_epoch(
    corpus: Corpus, tokens_per_span: float = CHUNK_TOKENS, within: SentenceSpan | None = None
) -> list[SentenceSpan]:
    """Split an epoch, or the sentence range `within`, into ranges of about `tokens_per_span` tokens."""
    first, end = within or (0, len(corpus))
    chunk_size = max(1, int(tokens_per_span * len(corpus) / corpus.counts.sum()))
    return [(start, min(start + chunk_size, end)) for start in range(first, end, chunk_size)]


class WalkCorpus:
    """Random walks, regenerated in each epoch: `walks_per_start` from each entry of `start_nodes`."""

    def __init__(self, graph: WalkGraph, settings: WalkSamplingSettings, seed: int, threads: int = 1) -> None:
        rng = np.random.default_rng(seed)
        p, q = (settings.p, settings.q) if isinstance(settings, BiasedWalkSettings) else (1, 1)
        self.walker = RandomWalker.from_graph(graph.edges, p, q, graph.is_bipartite, threads)
        self.start_nodes = rng.permutation(get_start_nodes(graph.edges, settings.focus))
        self.length = settings.length
        self.walks_per_start = get_walks_per_start(settings, len(self.start_nodes))
        self.seed = int(rng.integers(1 << 63))
        self.visited = np.zeros(len(graph), bool)  # nodes in the walks generated so far
        self.counts = self._estimate_counts(threads)

    def __len__(self) -> int:
        return self.walks_per_start * len(self.start_nodes)

    def generate_sentences(self, epoch: int, start: int, stop: int) -> Sentences:
        start_nodes = self.start_nodes[np.arange(start, stop) % len(self.start_nodes)]
        indptr, nodes = self.walker.generate_walks(
            start_nodes, self.length, self.seed, epoch * len(self) + start
        )
        tokens = self.map_to_tokens(nodes)
        # Write only new entries: redundant writes would cause cache contention between threads.
        self.visited[tokens[~self.visited.take(tokens)]] = True
        return Sentences(indptr, tokens)

    def map_to_tokens(self, nodes: np.ndarray) -> np.ndarray:
        return nodes

    def _estimate_counts(self, threads: int = 1) -> np.ndarray:
        """Estimate token counts from full passes over `start_nodes`: one pass, or several on a small graph."""
        chunk_size = max(1, CHUNK_TOKENS // self.length)
        sampled_passes = min(self.walks_per_start, 1 + 2 * chunk_size // len(self.start_nodes))
        return self._count_tokens(sampled_passes * len(self.start_nodes), threads) * (
            self.walks_per_start / sampled_passes
        )

    def _count_tokens(self, walk_count: int, threads: int) -> np.ndarray:
        """Return each token's occurrences in the first `walk_count` walks."""
        chunk_size = max(1, CHUNK_TOKENS // self.length)
        counts = np.zeros(len(self.visited))

        def generate_tokens(start: int) -> np.ndarray:
            return self.generate_sentences(0, start, min(start + chunk_size, walk_count)).tokens.astype(
                np.intp
            )

        for tokens in run_chunks(generate_tokens, range(0, walk_count, chunk_size), threads):
            np.add.at(counts, tokens, 1.0)
        return counts


def get_walks_per_start(settings: WalkSamplingSettings, start_count: int) -> int:
    """Return `settings.walks` or, by default, the 10 to 60 walks that come closest to TARGET_TOKEN_COUNT."""
    return settings.walks or int(np.clip(TARGET_TOKEN_COUNT / (start_count * settings.length), 10, 60))


def get_start_nodes(edges: csr_array, focus: float) -> np.ndarray:
    """Return each node with outgoing edges, repeated in proportion to weighted degree ** `focus` and at least once."""
    nodes = np.flatnonzero(np.diff(edges.indptr)).astype(np.int32)
    weights = edges.sum(axis=1, dtype=np.float64)[nodes] ** focus
    return np.repeat(nodes, np.maximum(1, np.rint(weights / weights.mean())).astype(int))
