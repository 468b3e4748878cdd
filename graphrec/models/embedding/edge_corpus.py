"""LINE's corpus: single edges, sampled by weight. Only training imports this module."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.kernels.random_sampling import build_alias_table
from graphrec.kernels.skipgram.sampling import Sentences


class EdgeCorpus:
    """A corpus of `sample_count` edges per epoch, each a sentence of its two endpoints."""

    def __init__(self, edges: csr_array, sample_count: int, seed: int) -> None:
        self.endpoints = np.column_stack((ragged.get_row_indices(edges.indptr), edges.indices)).astype(
            np.int32
        )
        self.aliases = build_alias_table(np.array([0, edges.nnz]), np.arange(edges.nnz), edges.data)
        self.sample_count, self.seed = sample_count, seed
        degrees = np.bincount(self.endpoints.ravel(), np.repeat(edges.data, 2), edges.shape[0])
        self.counts = degrees * (2 * sample_count / degrees.sum())
        # Row 0 marks the sources of the edges sampled so far, and row 1 their targets.
        self.visited = np.zeros((2, edges.shape[0]), bool)

    def __len__(self) -> int:
        return self.sample_count

    def generate_sentences(self, epoch: int, start: int, stop: int) -> Sentences:
        rng = np.random.default_rng((self.seed, epoch, start))
        count = stop - start
        primary, alias, thresholds = self.aliases.take(rng.integers(len(self.aliases), size=count), axis=0).T
        endpoints = self.endpoints.take(
            np.where(rng.integers(2**31, size=count) < thresholds, primary, alias), axis=0
        )
        self.visited[0, endpoints[:, 0]] = self.visited[1, endpoints[:, 1]] = True
        return Sentences(np.arange(0, 2 * count + 1, 2), endpoints.ravel())
