"""Base classes of node embedding models, which build a graph and train skip-gram on its walks or edges."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np

from graphrec.data import times, walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.data.walk_graphs import GraphKind, WalkGraph
from graphrec.errors import GraphRecError
from graphrec.models.base import Run
from graphrec.models.embedding.settings import (
    WALK_RANGES,
    GraphEmbeddingSettings,
    SkipGramSettings,
    WalkSettings,
)
from graphrec.models.embedding.vectors import CosineEmbeddingModel, impute_from_neighbors

if TYPE_CHECKING:
    from graphrec.models.embedding.corpus import WalkCorpus


class NodeEmbeddingModel[S: SkipGramSettings](CosineEmbeddingModel[S]):
    """Embeds every node of a graph, and stores the vectors of the items and the users."""

    supports_warm_start = True
    rotated_attributes: ClassVar[tuple[str, ...]] = ("vectors", "_user_vectors")

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.embedding.trainer import check_table_memory

        graph = self.build_graph(data)
        check_table_memory(len(graph) + len(data.attributes), self.settings.dim)
        node_vectors = self.train_node_vectors(data, graph, run)
        impute_from_neighbors(node_vectors, graph.edges.T)
        self._user_vectors = None if graph.first_user_node is None else node_vectors[graph.first_user_node :]
        self.impute_missing_vectors(
            node_vectors[: len(data.items)], data, f"they are not connected to the {graph.kind} graph"
        )

    @abstractmethod
    def build_graph(self, data: Dataset) -> WalkGraph: ...

    @abstractmethod
    def train_node_vectors(self, data: Dataset, graph: WalkGraph, run: Run) -> np.ndarray:
        """Return a vector for each node. Nodes that training never visited are zero."""

    def get_user_vectors(self) -> tuple[np.ndarray, np.ndarray] | None:
        vectors = getattr(self, "_user_vectors", None)
        if vectors is None:
            return None
        user_indices = np.flatnonzero(vectors.any(axis=1))
        return user_indices, vectors[user_indices]


class GraphEmbeddingModel[S: GraphEmbeddingSettings](NodeEmbeddingModel[S]):
    @override
    def build_graph(self, data: Dataset) -> WalkGraph:
        settings = self.settings
        build = partial(
            walk_graphs.build_graph,
            data,
            session_gap_ms=times.parse_duration(settings.events.gap),
            directed=settings.directed,
        )
        graph = self.select_graph(data, build) if settings.graph == "auto" else build(settings.graph)
        if not graph.edges.nnz:
            raise GraphRecError(
                f"The {graph.kind} graph has no edges.",
                hint="Ingest more events or links, or change the `graph` setting.",
            )
        return graph

    def select_graph(self, data: Dataset, build: Callable[[GraphKind], WalkGraph]) -> WalkGraph:
        return build("user-item" if data.positive_event_count else "links")


class RandomWalkModel[S: WalkSettings](GraphEmbeddingModel[S]):
    engines: ClassVar[tuple[str, ...]] = ("native", "gensim", "spark")
    ranges = WALK_RANGES

    @override
    def train_node_vectors(self, data: Dataset, graph: WalkGraph, run: Run) -> np.ndarray:
        from graphrec.models.embedding.corpus import WalkCorpus

        walks = WalkCorpus(graph, self.settings, run.seed, run.threads)
        node_vectors = self.embed_walks(data, walks, run)
        node_vectors[~walks.visited] = 0
        return node_vectors

    def embed_walks(self, data: Dataset, walks: "WalkCorpus", run: Run) -> np.ndarray:
        from graphrec.models.embedding import trainer

        return trainer.train_vectors(
            walks, trainer.create_sampling(self.settings, walks.counts), self.settings, run
        )
