"""LINE: node embeddings from sampled edges, without walks (Tang et al., 2015)."""

from typing import Literal, Self, override

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.walk_graphs import WalkGraph
from graphrec.models.base import Run
from graphrec.models.embedding.node_embedding import GraphEmbeddingModel
from graphrec.models.embedding.settings import SKIP_GRAM_RANGES, GraphEmbeddingSettings
from graphrec.models.embedding.vectors import combine_tables, impute_from_neighbors, normalize_rows

TARGET_SAMPLE_COUNT = 2_000_000  # sampled edges; determines the default `epochs` of a small graph
DEFAULT_EPOCH_BOUNDS = 10, 30


class LineSettings(GraphEmbeddingSettings):
    order: Literal["first", "second", "both"] = Field(
        "both", description="first: linked nodes are similar. second: nodes with shared neighbors are."
    )
    epochs: int | None = Field(
        None, gt=0, description="Samples per edge; by default more for a smaller graph."
    )  # type: ignore[assignment]
    window: int = Field(1, ge=1, le=1, description="Always 1, as LINE learns from single edges.")

    @model_validator(mode="after")
    def _validate_dim(self) -> Self:
        if self.order == "both" and self.dim < 2:
            raise ValueError("order=both gives half of dim to each order, so dim must be 2 or more")
        return self


class Line(GraphEmbeddingModel[LineSettings]):
    """With order=both, each order is trained separately in half of `dim` and normalized to unit length."""

    ranges = SKIP_GRAM_RANGES | {"order": ("first", "second", "both")}

    @override
    def train_node_vectors(self, data: Dataset, graph: WalkGraph, run: Run) -> np.ndarray:
        dim = self.settings.dim
        first_order_dim = {"first": dim, "second": 0, "both": dim // 2}[self.settings.order]
        order_columns = (True, slice(0, first_order_dim)), (False, slice(first_order_dim, dim))
        node_vectors = np.zeros((len(graph), dim), np.float32)
        for is_first_order, columns in order_columns:
            if columns.start < columns.stop:
                node_vectors[:, columns] = self._train_order(graph.edges, is_first_order, columns, run)
        return node_vectors

    def _train_order(self, edges: csr_array, is_first_order: bool, columns: slice, run: Run) -> np.ndarray:
        from graphrec.models.embedding import trainer
        from graphrec.models.embedding.edge_corpus import EdgeCorpus

        # First-order proximity is undirected. On an undirected graph, one sample trains both directions of an edge.
        is_directed = not is_first_order and (edges != edges.T).nnz > 0
        epochs = self.settings.epochs or int(np.clip(TARGET_SAMPLE_COUNT / edges.nnz, *DEFAULT_EPOCH_BOUNDS))
        corpus = EdgeCorpus(edges, edges.nnz * epochs, run.seed)
        dim = columns.stop - columns.start
        node_count = edges.shape[0]
        settings = self.settings.model_copy(update={"dim": dim, "epochs": 1})
        tables = trainer.create_tables(node_count, node_count, dim, run.seed + is_first_order)
        initial_vectors = None if run.initial_vectors is None else run.initial_vectors[:, columns]
        tables = trainer.warm_start_tables(tables, initial_vectors, 0 if is_first_order else settings.context)
        if is_first_order:
            tables = tables._replace(outputs=tables.inputs)
        sampling = trainer.create_sampling(settings, corpus.counts)
        sampling = sampling._replace(forward_only=is_directed)
        trainer.SkipGramTrainer(corpus, sampling, settings, run).fit(tables)
        vectors = normalize_rows(
            tables.inputs[:, :dim]
            if is_first_order
            else combine_tables(tables.inputs, tables.outputs, settings)
        )
        # A node without outgoing edges has no trained input vector.
        vectors[~(corpus.visited[0] if is_directed else corpus.visited.any(axis=0))] = 0
        impute_from_neighbors(vectors, (edges + edges.T).tocsr())
        return vectors
