"""The networks of GraphSAGE and PinSage. Their models score from the final vectors, without PyTorch."""

from typing import override

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.graph.rp3beta import RP3Beta, RP3BetaSettings
from graphrec.models.neural.graph.settings import PinSageSettings, SageSettings
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import (
    ItemEncoder,
    MeanEmbeddingBag,
    create_embedding,
    pad_rows,
    select_items_to_encode,
)
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.training.examples import TrainingBatch
from graphrec.models.neural.training.losses import LOSSES

LOGIT_SCALE = 8  # turns a cosine into a logit
NEIGHBOR_POOL_FACTOR = 5  # GraphSAGE samples from the top NEIGHBOR_POOL_FACTOR * `neighbors` items
HARD_NEGATIVE_HOPS = 3  # the length of the walk from an anchor to a hard negative


class SageEncoder(ItemEncoder):
    """In training, samples `sample_count` neighbors uniformly at each step. If it is None, uses all, by weight."""

    def __init__(
        self, data: Dataset, graph: csr_array, settings: SageSettings, sample_count: int | None
    ) -> None:
        super().__init__(len(data.items))
        dim = settings.dim
        self.sample_count = sample_count
        self.neighbors, self.neighbor_weights = map(nn.Buffer, pad_rows(graph, graph.shape[1]))
        self.id_embedding, self.attributes = (
            create_embedding(self.n_items, dim),
            MeanEmbeddingBag(data.item_attributes, dim),
        )
        self.messages = nn.ModuleList(nn.Linear(dim, dim) for _ in range(settings.layers))
        self.layers = nn.ModuleList(nn.Linear(2 * dim, dim) for _ in range(settings.layers))
        self.out = nn.Linear(dim, dim)
        for layer in (*self.layers, self.out):
            nn.init.normal_(layer.weight, std=dim**-0.5)
            nn.init.zeros_(layer.bias)

    @override
    def encode_items(
        self, items: Tensor, excluded_neighbors: Tensor | None = None, is_warm: Tensor | float = 1
    ) -> Tensor:
        """Encode `items`, each without its entry in `excluded_neighbors`. Unless `is_warm`, use only attributes."""
        return functional.normalize(
            self.out(self.convolve(len(self.layers), items, excluded_neighbors, is_warm))
        )

    def convolve(
        self, depth: int, items: Tensor, excluded_neighbors: Tensor | None = None, is_warm: Tensor | float = 1
    ) -> Tensor:
        if not depth:
            return functional.normalize(self.attributes(items) + self.id_embedding(items) * is_warm)
        neighbors, neighbor_weights = self.neighbors[items], self.neighbor_weights[items]
        if self.sample_count and self.training:
            slots = self.sample_neighbor_slots(items, self.sample_count)
            neighbors, neighbor_weights = neighbors.gather(1, slots), neighbor_weights.gather(1, slots)
        if excluded_neighbors is not None:
            neighbor_weights = neighbor_weights * (neighbors != excluded_neighbors[:, None])
        encoded_items, inverse_indices = select_items_to_encode(neighbors, self.n_items)
        messages = self.messages[depth - 1](self.convolve(depth - 1, encoded_items)).relu()
        neighbor_weights = functional.normalize(neighbor_weights, 1) * is_warm
        pooled = functional.embedding_bag(
            inverse_indices, messages, per_sample_weights=neighbor_weights, mode="sum"
        )
        concatenated = torch.cat((self.convolve(depth - 1, items, excluded_neighbors, is_warm), pooled), 1)
        return functional.normalize(self.layers[depth - 1](concatenated).relu())

    def sample_neighbor_slots(self, items: Tensor, count: int) -> Tensor:
        """Return `count` uniform random indices into the neighbor list of each of `items`."""
        neighbor_counts = (self.neighbor_weights[items] > 0).sum(1, keepdim=True)
        return (torch.rand(len(items), count, device=items.device) * neighbor_counts).long()


class SageNetwork[S: SageSettings](DotProductNetwork[S]):
    is_sequential = False

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        graph = _find_most_visited_neighbors(data, NEIGHBOR_POOL_FACTOR * self.settings.neighbors, run)
        graph.data[:] = 1
        self.items = SageEncoder(data, graph, self.settings, self.settings.neighbors)

    @property
    def item_encoder(self) -> SageEncoder:
        assert isinstance(self.items, SageEncoder)
        return self.items

    @override
    def finalize_training(self) -> None:
        encoder = self.item_encoder
        dim = self.settings.dim
        *hidden_layers, output_layer = (
            torch.cat((layer.weight.T[:dim], layer.bias[None])).numpy()
            for layer in (*encoder.layers, encoder.out)
        )
        self.cold_start_weights = (
            encoder.attributes.embedding.weight.numpy(),
            np.stack(hidden_layers),
            output_layer,
        )
        super().finalize_training()

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return histories.pool_mean(self.items(histories.items), self.settings.recency)

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        draws = torch.rand(len(batch.items), 2, device=batch.items.device)
        anchors = batch.items.gather(1, (draws[:, :1] * batch.lengths[:, None]).long())[:, 0]
        has_attributes = self.item_encoder.attributes.column_weights[anchors].any(1, keepdim=True)
        is_warm = ~(has_attributes & (draws[:, 1:] < self.settings.cold))
        states = LOGIT_SCALE * self.item_encoder.encode_items(anchors, batch.targets[:, 0], is_warm)
        return self.compute_pair_loss(states, anchors, batch)

    def compute_pair_loss(
        self, states: Tensor, anchors: Tensor, batch: TrainingBatch, hard_negatives: Tensor | None = None
    ) -> Tensor:
        items = batch.targets if hard_negatives is None else torch.cat((batch.targets, hard_negatives), 1)
        vectors = self.items(torch.cat((items.flatten(), batch.negatives[0])))
        row_vectors, shared_negative_vectors = vectors.split([items.numel(), batch.negatives.numel()])
        scores = (states[:, None] * row_vectors.view(*items.shape, -1)).sum(2)
        return LOSSES[self.settings.loss](
            scores[:, :1], torch.cat((scores[:, 1:], states @ shared_negative_vectors.T), 1)
        ).mean()


class PinSageNetwork(SageNetwork[PinSageSettings]):
    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        self.items = SageEncoder(
            data, _find_most_visited_neighbors(data, self.settings.neighbors, run), self.settings, None
        )

    @override
    def compute_pair_loss(
        self, states: Tensor, anchors: Tensor, batch: TrainingBatch, hard_negatives: Tensor | None = None
    ) -> Tensor:
        encoder = self.item_encoder
        count = min(batch.epoch - 1, self.settings.hard)
        hard_negatives = anchors[:, None].expand(-1, count).flatten()
        for _ in range(HARD_NEGATIVE_HOPS):
            hard_negatives = encoder.neighbors[
                hard_negatives, encoder.sample_neighbor_slots(hard_negatives, 1)[:, 0]
            ]
        return super().compute_pair_loss(states, anchors, batch, hard_negatives.view(len(anchors), count))


def _find_most_visited_neighbors(data: Dataset, count: int, run: Run) -> csr_array:
    """Return each item's `count` most probable item-user-item walk endpoints, with exact probabilities."""
    model = RP3Beta(RP3BetaSettings(alpha=1, beta=0, neighbors=count))
    model.fit(data, run)
    return model.neighbors.sorted_indices()
