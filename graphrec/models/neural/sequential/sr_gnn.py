"""SR-GNN (Wu et al., 2019): a gated graph network over the graph of a session's items."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.settings import (
    DROPOUT_RANGES,
    DropoutRate,
    HistoryLength,
    LayerCount,
    NeuralSettings,
)


class SRGNNSettings(NeuralSettings):
    length: HistoryLength = Field(10, le=200)
    layers: LayerCount = 1
    dropout: DropoutRate = 0.2


def build_session_graph(histories: PaddedHistories) -> tuple[Tensor, Tensor]:
    """Return the row-normalized incoming and outgoing adjacency matrices, each (rows, positions, positions).

    A repeated item is one node: its positions have equal rows, and divide its column equally.
    """
    items, is_valid = histories.items, histories.is_valid
    is_same_item = ((items[:, :, None] == items[:, None]) & is_valid[:, :, None] & is_valid[:, None]).float()
    transitions = is_same_item[:, :, :-1] @ is_same_item[:, 1:]
    occurrence_counts = is_same_item.sum(1, keepdim=True).clamp(min=1)
    return functional.normalize(transitions.mT / occurrence_counts, 1, 2), functional.normalize(
        transitions / occurrence_counts, 1, 2
    )


class SRGNNNetwork(DotProductNetwork[SRGNNSettings]):
    def __init__(self, settings: SRGNNSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        dim = settings.dim
        self.incoming_projection, self.outgoing_projection = nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.cell = nn.GRUCell(2 * dim, dim)
        self.query_projection, self.key_projection = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        self.attention = nn.Linear(dim, 1, bias=False)
        self.out = nn.Sequential(Dropout(settings.dropout), nn.Linear(2 * dim, dim), nn.LayerNorm(dim))

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        incoming, outgoing = build_session_graph(histories)
        nodes = self.dropout(self.embed_items(histories.items))
        for _ in range(self.settings.layers):
            messages = torch.cat(
                (self.incoming_projection(incoming @ nodes), self.outgoing_projection(outgoing @ nodes)), 2
            )
            nodes = self.cell(messages.flatten(0, 1), nodes.flatten(0, 1)).view_as(nodes)
        last = histories.select_last(nodes)
        weights = self.attention(
            torch.sigmoid(self.query_projection(last)[:, None] + self.key_projection(nodes))
        )
        return self.out(torch.cat(((weights * histories.is_valid[..., None] * nodes).sum(1), last), 1))


class SRGNN(NeuralModel[SRGNNSettings]):
    network_class = SRGNNNetwork
    ranges = DROPOUT_RANGES | {"length": (5, 10, 20)}
