"""Mult-VAE (Liang et al., 2018): a variational autoencoder of a user's items, with a multinomial likelihood."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.base import Range
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout, create_embedding
from graphrec.models.neural.layers.variational import GaussianBottleneck, VariationalSettings
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.settings import (
    DROPOUT_RANGES,
    DropoutRate,
    EarlyStoppingPatience,
    EmbeddingDim,
    HistoryLength,
    NegativeCount,
)
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch


class MultVAESettings(VariationalSettings):
    dim: EmbeddingDim = 256
    code: int = Field(64, gt=0, le=4000, description="The dimension of the latent layer.")
    length: HistoryLength = 5000
    dropout: DropoutRate = 0.5
    negatives: NegativeCount = 8192
    patience: EarlyStoppingPatience = 10


class MultVAENetwork(DotProductNetwork[MultVAESettings]):
    is_sequential = False
    layout = ExampleLayout(is_windowed=True, horizon=0)

    def __init__(self, settings: MultVAESettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        self.input_embedding = create_embedding(n_items, settings.dim)
        self.hidden_bias = nn.Parameter(torch.zeros(settings.dim))
        self.bottleneck = GaussianBottleneck(settings.dim, settings.code, settings.beta)

    @override
    def get_default_batch_size(self, event_count: int) -> int:
        return 2 * super().get_default_batch_size(
            event_count
        )  # a row needs one forward pass for all of its events

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        item_weights = self.dropout(functional.normalize(histories.weights))
        hidden = functional.embedding_bag(
            histories.items, self.input_embedding.weight, per_sample_weights=item_weights, mode="sum"
        )
        return (hidden + self.hidden_bias).tanh()

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return self.bottleneck(self(histories))[0]

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        decoded, divergence = self.bottleneck(self(batch), batch.epoch)
        reconstruction_loss = self.compute_shared_negative_loss(decoded, batch.items, batch.is_valid, batch)
        return reconstruction_loss + divergence.sum() / len(batch.position_indices)


class MultVAE(NeuralModel[MultVAESettings]):
    network_class = MultVAENetwork
    ranges = DROPOUT_RANGES | {"dim": (128, 256, 600), "code": (32, 64, 200), "beta": Range(0.0, 1.0)}
