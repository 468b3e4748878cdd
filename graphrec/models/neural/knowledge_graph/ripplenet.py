"""RippleNet (Wang et al., 2018): a candidate attends over the triples within `hops` of the history's items."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.knowledge_graph.triples import (
    KnowledgeGraph,
    KnowledgeLossWeight,
    compute_tail_loss,
    require_knowledge_graph,
)
from graphrec.models.neural.layers.common import ItemEncoder, create_embedding
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import (
    NEURAL_RANGES,
    CandidateAwareSettings,
    EmbeddingDim,
    HistoryLength,
    LearningRate,
    NegativeCount,
)
from graphrec.models.neural.training.examples import TrainingBatch
from graphrec.models.neural.training.losses import MASKED_LOGIT
from graphrec.models.neural.training.trainer import check_parameter_memory

TRIPLES_PER_STEP = 256


class RippleNetSettings(CandidateAwareSettings):
    dim: EmbeddingDim = Field(16, le=256)
    length: HistoryLength = 10
    negatives: NegativeCount = 8
    learning_rate: LearningRate = 0.02
    hops: int = Field(2, gt=0, le=4, description="The number of knowledge graph hops from the history.")
    neighbors: int = Field(4, gt=0, le=64, description="Triples sampled per item and hop.")
    knowledge: KnowledgeLossWeight = 0.01


class RippleSetEncoder(ItemEncoder):
    """Encodes an item as sampled triples per hop, each as a key (relation matrix times head) and a tail vector."""

    def __init__(self, data: Dataset, settings: RippleNetSettings) -> None:
        super().__init__(len(data.items))
        self.graph = KnowledgeGraph(data)
        dim = settings.dim
        check_parameter_memory((self.graph.n_nodes + self.graph.n_relations * dim) * dim, "RippleNet")
        self.nodes = create_embedding(self.graph.n_nodes, dim, 0.1)
        self.relations = create_embedding(self.graph.n_relations, dim * dim, dim**-0.5)
        nodes = torch.arange(self.n_items)[:, None].expand(-1, settings.neighbors).contiguous()
        hops = []
        for _ in range(settings.hops):
            hops.append(self.graph.sample_outgoing(nodes))
            nodes = hops[-1][2]
        self.ripple_sets = nn.Buffer(torch.stack(hops, 2))

    def compute_keys(self, heads: Tensor, relations: Tensor) -> Tensor:
        vectors = self.nodes(heads)
        relation_matrices = self.relations(relations).unflatten(-1, (-1, vectors.shape[-1]))
        return (relation_matrices * vectors[..., None, :]).sum(-1)

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        heads, relations, tails = self.ripple_sets[:, items]
        return torch.stack((self.compute_keys(heads, relations), self.nodes(tails)), 2).flatten(1)

    def compute_link_loss(self) -> Tensor:
        heads, relations, tails, negative_tails = self.graph.sample_triples(TRIPLES_PER_STEP)
        return compute_tail_loss(
            self.compute_keys(heads, relations), self.nodes(tails), self.nodes(negative_tails)
        )


class RippleNetNetwork(Network[RippleNetSettings]):
    def __init__(self, settings: RippleNetSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.items = create_embedding(n_items, 2 * settings.hops * settings.neighbors * settings.dim)
        self.candidates = create_embedding(n_items, settings.dim, 0.1)

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        require_knowledge_graph(data, "RippleNet")
        self.items = RippleSetEncoder(data, self.settings)

    @override
    def encode(self, histories: PaddedHistories) -> tuple[Tensor, Tensor]:
        """Return the triples, of shape (hops, key or tail, rows, triples, dim), and the (rows, triples) padding
        mask.
        """
        settings = self.settings
        triples = self.items(histories.items).unflatten(
            2, (settings.hops, 2, settings.neighbors, settings.dim)
        )
        padding = ~histories.is_valid[..., None].expand(-1, -1, settings.neighbors).flatten(1)
        return triples.permute(2, 3, 0, 1, 4, 5).flatten(3, 4), padding

    @override
    def score_items(self, state: tuple[Tensor, Tensor], items: Tensor) -> Tensor:
        hops, padding = state
        candidates = self.candidates(items)
        scores = self.bias(items)[..., 0]
        response = candidates
        for keys, tails in hops:
            response = (response @ keys.mT).masked_fill(padding[:, None], MASKED_LOGIT).softmax(2) @ tails
            scores = scores + (response * candidates).sum(2)
        return scores

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        assert isinstance(self.items, RippleSetEncoder)
        return super().compute_loss(batch) + self.settings.knowledge * self.items.compute_link_loss()


class RippleNet(NeuralModel[RippleNetSettings]):
    network_class = RippleNetNetwork
    ranges = NEURAL_RANGES | {"dim": (8, 16, 32), "hops": (1, 2, 3), "neighbors": (2, 4, 8)}
