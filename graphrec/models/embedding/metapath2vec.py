"""metapath2vec: skip-gram on random walks that follow a pattern of node types (Dong et al., 2017)."""

import logging
from typing import Annotated, Self, override

import numpy as np
from pydantic import Field, model_validator
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.data.metapaths import (
    ITEM,
    ITEM_USER_ITEM_PATH,
    USER,
    MetaPathSchema,
    PathStep,
    PathSteps,
    format_path,
)
from graphrec.data.walk_graphs import WalkGraph
from graphrec.errors import GraphRecError
from graphrec.models.base import Run
from graphrec.models.embedding.node_embedding import NodeEmbeddingModel
from graphrec.models.embedding.settings import WALK_RANGES, WalkSamplingSettings
from graphrec.models.settings import ListSetting

logger = logging.getLogger(__name__)

MAX_PROPOSED_PATHS = 8
SECONDARY_PATH_FRACTION = 0.1  # of the walks, shared by all proposed paths except item-user-item


class Metapath2VecSettings(WalkSamplingSettings):
    paths: ListSetting[str] | None = Field(
        None,
        min_length=1,
        description="Paths to repeat, such as `item-user-item,item-brand-item`; by default from the schema.",
    )
    weights: ListSetting[Annotated[float, Field(gt=0)]] | None = Field(
        None, description="Each path's relative number of walks, such as `4,1`; by default equal."
    )
    typed_negatives: bool = Field(True, description="metapath2vec++: negatives have their context's type.")

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.paths or ()):
            raise ValueError("weights needs one number for each of paths")
        return self


class Metapath2Vec(NodeEmbeddingModel[Metapath2VecSettings]):
    """Node indices are items first, then attributes, then users."""

    ranges = WALK_RANGES

    @override
    def build_graph(self, data: Dataset) -> WalkGraph:
        """Resolve the paths, and return the graph of all edges that they traverse."""
        path_graph = MetaPathGraph(data)
        paths, self._path_fractions = self._resolve_paths(path_graph.schema)
        first_user = len(data.items) + len(data.attributes)
        node_count = first_user + len(data.users)
        type_offsets = {ITEM: 0, USER: first_user}
        step_matrices = {step: _get_step_matrix(path_graph, step) for path in paths for step in path}
        edges = csr_array((node_count, node_count), dtype=np.float32)
        for step, matrix in step_matrices.items():
            entries = matrix.tocoo()
            source, target = (type_offsets.get(node_type, len(data.items)) for node_type in step[:2])
            edges += csr_array(
                (entries.data, (source + entries.row, target + entries.col)), shape=edges.shape
            )
        self._layers = [
            [(type_offsets.get(s.source, len(data.items)), step_matrices[s]) for s in path] for path in paths
        ]
        return WalkGraph(
            "paths", edges, first_user if any(step.source == USER for step in step_matrices) else None
        )

    @override
    def train_node_vectors(self, data: Dataset, graph: WalkGraph, run: Run) -> np.ndarray:
        from graphrec.models.embedding import trainer
        from graphrec.models.embedding.metapath_corpus import MetapathWalkCorpus

        settings = self.settings
        walks = MetapathWalkCorpus(self._layers, self._path_fractions, len(graph), settings, run.seed)
        del self._layers
        node_types = _get_node_types(data) if settings.typed_negatives else np.empty(0, np.int32)
        node_vectors = trainer.train_vectors(
            walks, trainer.create_sampling(settings, walks.counts, node_types), settings, run
        )
        node_vectors[~walks.visited] = 0
        return node_vectors

    def _resolve_paths(self, schema: MetaPathSchema) -> tuple[list[PathSteps], np.ndarray]:
        """Return the paths, and each path's fraction of the walks."""
        if self.settings.paths:
            paths = [_parse_cyclic_path(schema, text) for text in self.settings.paths]
            weights = np.array(self.settings.weights or [1] * len(paths))
            return paths, weights / weights.sum()
        paths = [path for path in schema.propose_paths() if path[0].source == ITEM][:MAX_PROPOSED_PATHS]
        if not paths:
            raise GraphRecError(
                "No path connects two items in this graph.", hint="Ingest events, attributes or links."
            )
        logger.info(f"metapath2vec: paths={','.join(map(format_path, paths))}.")
        secondary_fraction = SECONDARY_PATH_FRACTION / max(len(paths) - 1, 1)
        weights = np.array(
            [
                1 - SECONDARY_PATH_FRACTION if path == ITEM_USER_ITEM_PATH else secondary_fraction
                for path in paths
            ]
        )
        return paths, weights / weights.sum()


def _parse_cyclic_path(schema: MetaPathSchema, text: str) -> PathSteps:
    """Parse a path that starts and ends with the same node type, so that a walk can repeat it."""
    if text.rpartition("-")[2].strip() == USER:
        path = schema.parse(f"{text}-{ITEM}")  # `parse` accepts only paths that end at items
        return path[:-1] if path[0].source == USER else path
    path = schema.parse(text)
    if path[0].source != ITEM:
        raise schema.create_invalid_path_error(text, "a walk repeats its path, so that must end as it starts")
    return path


def _get_step_matrix(path_graph: MetaPathGraph, step: PathStep) -> csr_array:
    """Return the edges of `step`. Event edges keep their weights, and all other edges are uniform."""
    if step.relationship != "INTERACTED":
        return path_graph.get_step_matrix(step).astype(np.float32)
    return path_graph.data.matrix if step.source == USER else path_graph.data.matrix.T.tocsr()


def _get_node_types(data: Dataset) -> np.ndarray:
    items, users = np.zeros(len(data.items), np.int32), np.ones(len(data.users), np.int32)
    return np.concatenate((items, 2 + data.attribute_kind_indices, users))
