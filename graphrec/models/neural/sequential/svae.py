"""The sequential VAE (Sachdeva et al., 2019): a GRU emits a latent at each step, which decodes to the next items."""

from typing import override

from pydantic import Field
from torch import Tensor, nn

from graphrec.models.base import Range
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout
from graphrec.models.neural.layers.variational import GaussianBottleneck, VariationalSettings
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.settings import DROPOUT_RANGES, DropoutRate, EmbeddingDim
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch


class SVAESettings(VariationalSettings):
    dim: EmbeddingDim = 96
    code: int = Field(48, gt=0, le=4000, description="The dimension of the latent at each step.")
    ahead: int = Field(4, gt=0, le=50, description="The number of next items that each step predicts.")
    dropout: DropoutRate = 0.2


class SVAENetwork(DotProductNetwork[SVAESettings]):
    def __init__(self, settings: SVAESettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        self.layout = ExampleLayout(is_windowed=True, horizon=settings.ahead)
        self.gru = nn.GRU(settings.dim, settings.dim, batch_first=True)
        self.norm = nn.LayerNorm(settings.dim)
        self.bottleneck = GaussianBottleneck(settings.dim, settings.code, settings.beta)

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        return self.norm(self.gru(self.dropout(self.embed_items(histories.items)))[0])

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return self.bottleneck(histories.select_last(self(histories)))[0]

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        decoded, divergence = self.bottleneck(batch.select_positions(self(batch)), batch.epoch)
        return self.compute_ranking_loss(decoded, batch) + divergence.mean() / self.settings.ahead


class SVAE(NeuralModel[SVAESettings]):
    network_class = SVAENetwork
    ranges = DROPOUT_RANGES | {"ahead": (1, 2, 4), "beta": Range(0.0, 0.5)}
