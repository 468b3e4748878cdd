"""CSR graphs for random walks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import block_array, csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.sessions import split_sessions
from graphrec.errors import GraphRecError

GraphKind = Literal["user-item", "sessions", "histories", "links"]


@dataclass(frozen=True, eq=False)
class WalkGraph:
    """Node indices start with the items. Edge weights are positive, and column indices are sorted within a row."""

    kind: GraphKind | Literal["paths"]
    edges: csr_array
    first_user_node: int | None = None  # the index of the first user node, or None if users are not nodes

    def __post_init__(self) -> None:
        if not np.isfinite(self.edges.data).all() or (self.edges.data < 0).any():
            raise GraphRecError(
                "Random walks require finite, non-negative edge weights.", hint="Correct the link weights."
            )
        self.edges.eliminate_zeros()
        self.edges.sum_duplicates()

    def __len__(self) -> int:
        return self.edges.shape[0]

    @property
    def is_bipartite(self) -> bool:
        return self.kind == "user-item"


def build_graph(data: Dataset, kind: GraphKind, session_gap_ms: int, directed: bool) -> WalkGraph:
    """Build the graph of `kind`. A gap over `session_gap_ms` ends a session; `directed` applies to transitions."""
    if kind == "links":
        return build_link_graph(data)
    if kind == "user-item":
        edges = block_array([[None, data.matrix.T], [data.matrix, None]], format="csr")
        return WalkGraph(kind, edges, len(data.items))

    def count_transitions(partition: Dataset) -> csr_array:
        events = partition.events.positive
        return build_transition_matrix(
            split_sessions(events, session_gap_ms)[0] if kind == "sessions" else events
        )

    edges = data.sum_partitions(count_transitions)
    return WalkGraph(kind, edges if directed else (edges + edges.T).tocsr())


def build_transition_matrix(events: Events) -> csr_array:
    """Return the (items, items) matrix whose entry (a, b) sums the weights of events on b that directly follow a."""
    is_transition = (events.row[1:] == events.row[:-1]) & (events.item[1:] != events.item[:-1])
    coordinates = events.item[:-1][is_transition], events.item[1:][is_transition]
    return csr_array((events.weight[1:][is_transition], coordinates), shape=(events.n_items, events.n_items))


def build_link_graph(data: Dataset) -> WalkGraph:
    """Return the graph of links between items and attributes. User nodes are appended if there are any follows."""
    adjacency = data.links.build_adjacency_matrix()
    if not data.follows.nnz:
        return WalkGraph("links", adjacency)
    return WalkGraph(
        "links", block_array([[adjacency, None], [None, data.follows]], format="csr"), adjacency.shape[0]
    )
