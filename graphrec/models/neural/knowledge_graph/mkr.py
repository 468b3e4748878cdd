"""MKR (Wang et al., 2019): multi-task recommendation and link prediction, coupled by cross-and-compress units."""

from typing import override

import torch
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.knowledge_graph.triples import (
    KnowledgeGraph,
    KnowledgeLossWeight,
    compute_tail_loss,
    require_knowledge_graph,
)
from graphrec.models.neural.layers.common import ItemEncoder, create_embedding, create_mlp
from graphrec.models.neural.network import DotProductNetwork, pool_items, pool_leave_one_out
from graphrec.models.neural.settings import NEURAL_RANGES, HistoryLength, LayerCount, NeuralSettings
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch
from graphrec.models.neural.training.trainer import check_parameter_memory

TRIPLES_PER_STEP = 512


class MKRSettings(NeuralSettings):
    length: HistoryLength = 100
    layers: LayerCount = 1
    knowledge: KnowledgeLossWeight = 0.3


class CrossCompress(nn.Module):
    """With C the outer product of an item and its entity, each becomes C w + C' w' + b. C is never formed."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.item_projection, self.entity_projection = (
            nn.Linear(dim, 2, bias=False),
            nn.Linear(dim, 2, bias=False),
        )
        self.biases = nn.Parameter(torch.zeros(2, dim))

    @override
    def forward(self, item: Tensor, entity: Tensor) -> Tensor:
        # The added 1 is a constant coordinate. Without it, the product of two small initial vectors is too small to
        # train.
        item_scales, entity_scales = (
            1 + self.item_projection(item).T[..., None],
            1 + self.entity_projection(entity).T[..., None],
        )
        return item * entity_scales + entity * item_scales + self.biases[:, None]


class MKREncoder(ItemEncoder):
    def __init__(self, data: Dataset, settings: MKRSettings) -> None:
        super().__init__(len(data.items))
        self.graph = KnowledgeGraph(data)
        dim = settings.dim
        check_parameter_memory(self.graph.n_nodes * dim, "MKR")
        self.id_embedding, self.nodes = (
            create_embedding(self.n_items, dim),
            create_embedding(self.graph.n_nodes, dim),
        )
        self.relations, self.tail_mlp = (
            create_embedding(self.graph.n_relations, dim),
            create_mlp(2 * dim, dim, dim),
        )
        self.units = nn.ModuleList(CrossCompress(dim) for _ in range(settings.layers))

    def apply_cross_compress(self, items: Tensor) -> tuple[Tensor, Tensor]:
        item, entity = self.id_embedding(items), self.nodes(items)
        for unit in self.units:
            item, entity = unit(item, entity)
        return item, entity

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        return self.apply_cross_compress(items)[0]

    def compute_link_loss(self) -> Tensor:
        heads, relations, tails, negative_tails = self.graph.sample_triples(TRIPLES_PER_STEP, self.n_items)
        predicted_tails = self.tail_mlp(
            torch.cat((self.apply_cross_compress(heads)[1], self.relations(relations)), 1)
        )
        return compute_tail_loss(predicted_tails, self.nodes(tails), self.nodes(negative_tails))


class MKRNetwork(DotProductNetwork[MKRSettings]):
    is_sequential = False
    layout = ExampleLayout(is_windowed=True, horizon=0)

    def __init__(self, settings: MKRSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.input_embedding = create_embedding(n_items, dim)
        self.user_mlp = nn.Sequential(nn.LayerNorm(dim), create_mlp(dim, dim, dim))

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        require_knowledge_graph(data, "MKR")
        self.items = MKREncoder(data, self.settings)

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return self.user_mlp(pool_items(histories, self.input_embedding(histories.items)))

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        assert isinstance(self.items, MKREncoder)
        states = self.user_mlp(pool_leave_one_out(batch, self.input_embedding(batch.items)))
        return (
            self.compute_ranking_loss(states, batch)
            + self.settings.knowledge * self.items.compute_link_loss()
        )


class MKR(NeuralModel[MKRSettings]):
    network_class = MKRNetwork
    ranges = NEURAL_RANGES | {"layers": (1, 2), "knowledge": Range(0.01, 3.0, log=True)}
