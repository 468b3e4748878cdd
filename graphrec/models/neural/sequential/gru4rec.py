"""GRU4Rec (Hidasi and Karatzoglou, 2018): a GRU with tied input and output item embeddings."""

from typing import override

from torch import Tensor, nn

from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout
from graphrec.models.neural.network import CausalNetwork
from graphrec.models.neural.settings import (
    DROPOUT_RANGES,
    DropoutRate,
    EmbeddingDim,
    LayerCount,
    NeuralSettings,
)


class GRU4RecSettings(NeuralSettings):
    dim: EmbeddingDim = 96
    layers: LayerCount = 1
    dropout: DropoutRate = 0.3


class GRU4RecNetwork(CausalNetwork[GRU4RecSettings]):
    def __init__(self, settings: GRU4RecSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        self.gru = nn.GRU(settings.dim, settings.dim, settings.layers, batch_first=True)
        self.out = nn.Sequential(nn.LayerNorm(settings.dim), Dropout(settings.dropout / 2))

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        return self.out(self.gru(self.dropout(self.embed_items(histories.items)))[0])


class GRU4Rec(NeuralModel[GRU4RecSettings]):
    network_class = GRU4RecNetwork
    ranges = DROPOUT_RANGES | {"loss": ("softmax", "bpr-max")}
