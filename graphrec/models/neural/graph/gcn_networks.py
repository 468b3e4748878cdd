"""The networks of LightGCN and GCN. Their models score from the final vectors, without PyTorch."""

import warnings
from typing import Any, override

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, eye_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.neural.graph.settings import LightGCNSettings
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import create_embedding
from graphrec.models.neural.network import Network
from graphrec.models.neural.training import svd_init
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch
from graphrec.models.neural.training.trainer import check_parameter_memory

STEPS_PER_EPOCH = 20
MAX_BATCH_SIZE = 2**19


class SparsePropagation(torch.autograd.Function):
    """The product with a symmetric sparse matrix, whose gradient is the same product."""

    @staticmethod
    @override
    def forward(ctx: Any, matrix: Tensor, vectors: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix @ vectors

    @staticmethod
    @override
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix @ gradients[0].contiguous()


class LightGCNNetwork(Network[LightGCNSettings]):
    """Node indices are items first, then users."""

    is_sequential = False
    validation_candidate_count = 4096
    max_batch_positions = 2**20
    layout = ExampleLayout(is_windowed=False, horizon=0, length=1)
    has_self_loops = False

    @override
    def get_default_batch_size(self, event_count: int) -> int:
        """Every step propagates over the whole graph, so a larger graph gets larger batches rather than more steps."""
        return max(
            3 * super().get_default_batch_size(event_count),
            min(event_count // STEPS_PER_EPOCH, MAX_BATCH_SIZE),
        )

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        check_parameter_memory((len(data.users) + self.n_items) * self.settings.dim, "The graph network")
        self.users = create_embedding(len(data.users), self.settings.dim)
        initial_vectors = svd_init.embed_graph(data.matrix, self.settings.dim)
        self.items.get_parameter("weight").data += initial_vectors[: self.n_items]
        self.users.weight.data += initial_vectors[self.n_items :]
        self.set_adjacency(data.matrix)

    def set_adjacency(self, matrix: csr_array) -> None:
        """Build the symmetrically normalized adjacency matrix from the (users, items) `matrix`."""
        adjacency = block_array([[None, matrix.T], [matrix, None]], format="csr")
        if self.has_self_loops:
            adjacency = adjacency + eye_array(adjacency.shape[0], dtype=np.float32)
        degrees = adjacency.sum(axis=1)
        self.degree_scales = np.where(degrees > 0, degrees, 1) ** -0.5
        adjacency = (
            (adjacency * self.degree_scales[:, None] * self.degree_scales)
            .tocsr()
            .astype(np.float32)
            .sorted_indices()
        )
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns that sparse CSR support is in beta
            indptr, columns, values = map(
                torch.from_numpy, (adjacency.indptr, adjacency.indices, adjacency.data)
            )
            self.adjacency = nn.Buffer(
                torch.sparse_csr_tensor(indptr, columns, values, adjacency.shape), persistent=False
            )

    def compute_final_vectors(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Propagate over all of `data`. Return each node's final vector, and each item's message at each layer."""
        self.set_adjacency(data.matrix)  # includes the validation events
        layers = self.propagate_layers()
        item_count = self.n_items
        scales = (self.degree_scales[:item_count] * (data.item_degrees > 0)).astype(np.float32)
        item_messages = np.stack([layer[:item_count].numpy() for layer in layers[:-1]]) * scales[:, None]
        return self.combine_layers(layers).numpy(), item_messages

    def propagate_layers(self) -> list[Tensor]:
        """Return every node's vector before the first layer, and after each."""
        layers = [torch.cat((self.items.get_parameter("weight"), self.users.weight))]
        for depth in range(self.settings.layers):
            layers.append(self.transform_layer(depth, SparsePropagation.apply(self.adjacency, layers[-1])))
        return layers

    def transform_layer(self, depth: int, vectors: Tensor) -> Tensor:
        return vectors

    def combine_layers(self, layers: list[Tensor]) -> Tensor:
        return torch.stack(layers).mean(0)

    @override
    def encode(self, histories: PaddedHistories) -> tuple[Tensor, Tensor]:
        nodes = self.combine_layers(self.propagate_layers())
        return functional.embedding(self.n_items + histories.rows, nodes), nodes

    @override
    def score_items(self, state: tuple[Tensor, Tensor], items: Tensor) -> Tensor:
        users, vectors = state[0], functional.embedding(items, state[1])
        return users @ vectors[0].T if len(items) == 1 else (users[:, None] * vectors).sum(2)

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        item_norms, user_norms = (
            embedding.get_parameter("weight").square().sum(1, keepdim=True)
            for embedding in (self.items, self.users)
        )
        squared_norms = (
            functional.embedding(batch.rows, user_norms)[:, 0]
            + functional.embedding(batch.targets, item_norms)[:, 0, 0]
        )
        squared_norms = squared_norms + functional.embedding(batch.negatives, item_norms).mean((1, 2))
        return super().compute_loss(batch) + self.settings.l2 / 2 * squared_norms.mean()


class GCNNetwork(LightGCNNetwork):
    has_self_loops = True

    def __init__(self, settings: LightGCNSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.layer_weights = nn.Parameter(torch.eye(settings.dim).repeat(settings.layers, 1, 1))

    @override
    def transform_layer(self, depth: int, vectors: Tensor) -> Tensor:
        projected = vectors @ self.layer_weights[depth]
        return projected.relu() if depth + 1 < self.settings.layers else projected

    @override
    def combine_layers(self, layers: list[Tensor]) -> Tensor:
        return layers[-1]
