"""Random walks that repeat meta-paths. Only training imports this module.

Each position in a path gets a layer: a copy of the nodes of its type, with edges to the next layer, and from the
last layer to the first. A first-order walk on this layered graph then follows the path.
"""

from collections.abc import Sequence
from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec.kernels.walks import RandomWalker
from graphrec.models.embedding.corpus import WalkCorpus, get_start_nodes, get_walks_per_start
from graphrec.models.embedding.settings import WalkSamplingSettings

type PathLayer = tuple[int, csr_array]  # the token of its first node, and its edges to the next layer


class MetapathWalkCorpus(WalkCorpus):
    """Divides `settings.walks` among `paths` by `path_fractions`. Each path starts at least once from every valid
    node.
    """

    def __init__(
        self,
        paths: Sequence[Sequence[PathLayer]],
        path_fractions: np.ndarray,
        token_count: int,
        settings: WalkSamplingSettings,
        seed: int,
    ) -> None:
        start_nodes, blocks, tokens, offset = [], [], [], 0
        for path in paths:
            layer_offsets = offset + np.cumsum([0, *(edges.shape[0] for _, edges in path)])
            start_nodes.append(offset + get_start_nodes(path[0][1], settings.focus))
            for (first_token, edges), source, target in zip(
                path, layer_offsets, np.roll(layer_offsets[:-1], -1), strict=False
            ):
                entries = edges.tocoo()
                blocks.append((entries.data, source + entries.row, target + entries.col))
                tokens.append(first_token + np.arange(edges.shape[0], dtype=np.int32))
            offset = int(layer_offsets[-1])
        weights, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
        self.walker = RandomWalker.from_graph(csr_array((weights, (rows, columns)), shape=(offset, offset)))
        self.node_tokens = np.concatenate(tokens)
        walk_counts = np.maximum(
            1, np.rint(path_fractions * get_walks_per_start(settings, max(map(len, start_nodes))))
        ).astype(int)
        rng = np.random.default_rng(seed)
        self.start_nodes = rng.permutation(np.concatenate(list(map(np.repeat, start_nodes, walk_counts))))
        self.length = settings.length
        self.walks_per_start = 1
        self.seed = int(rng.integers(1 << 63))
        self.visited = np.zeros(token_count, bool)
        self.counts = self._estimate_counts()

    @override
    def map_to_tokens(self, nodes: np.ndarray) -> np.ndarray:
        return self.node_tokens[nodes]
