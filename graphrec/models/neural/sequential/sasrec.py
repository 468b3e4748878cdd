"""SASRec (Kang and McAuley, 2018): causal self-attention over the history."""

from typing import override

from torch import Tensor

from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.transformer import Transformer, TransformerSettings
from graphrec.models.neural.network import CausalNetwork
from graphrec.models.neural.settings import DROPOUT_RANGES


class SASRecNetwork(CausalNetwork[TransformerSettings]):
    def __init__(self, settings: TransformerSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.transformer = Transformer(settings, settings.dim, settings.length)

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        positions = histories.positions
        return self.transformer(self.items(histories.items), positions, positions[:, None] >= positions)


class SASRec(NeuralModel[TransformerSettings]):
    network_class = SASRecNetwork
    ranges = DROPOUT_RANGES | {"length": (20, 50, 100, 200), "layers": (1, 2, 3)}
