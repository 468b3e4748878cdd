"""Links between items and attributes, as parallel arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Links:
    """`LINKED` relationships. Node indices cover the items first, then the attributes."""

    source: np.ndarray
    target: np.ndarray
    kind: np.ndarray  # index into `kinds`
    weight: np.ndarray
    directed: np.ndarray
    kinds: tuple[str, ...]
    n_nodes: int

    @classmethod
    def from_columns(cls, *columns: Any, n_nodes: int) -> "Links":
        source, target, kind, weight, directed = columns
        kinds = Vocabulary.from_keys(kind)
        endpoints = np.asarray(source, np.int32), np.asarray(target, np.int32)
        weight, directed = np.asarray(weight, np.float32), np.asarray(directed, bool)
        return cls(*endpoints, kinds.get_indices(kind), weight, directed, tuple(kinds), n_nodes)

    def __len__(self) -> int:
        return len(self.source)

    def compute_degrees(self) -> np.ndarray:
        """Return each node's number of links."""
        return np.bincount(np.concatenate((self.source, self.target)), minlength=self.n_nodes)

    def build_adjacency_matrix(self) -> csr_array:
        """Return the weighted (nodes, nodes) adjacency matrix. An undirected link has an entry in each direction."""
        needs_reverse_edge = ~self.directed & (self.source != self.target)
        rows = np.concatenate((self.source, self.target[needs_reverse_edge]))
        columns = np.concatenate((self.target, self.source[needs_reverse_edge]))
        weights = np.concatenate((self.weight, self.weight[needs_reverse_edge]))
        return csr_array((weights, (rows, columns)), shape=(self.n_nodes, self.n_nodes))
