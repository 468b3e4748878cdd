"""NARM (Li et al., 2017): attention over the states of a GRU, of a convolution, or of both."""

from typing import Literal, override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout, unfold_windows
from graphrec.models.neural.network import CausalNetwork
from graphrec.models.neural.settings import DROPOUT_RANGES, DropoutRate, HistoryLength, NeuralSettings

CONVOLUTION_WIDTH = 3
ATTENTION_DIM = 16


class NARMSettings(NeuralSettings):
    length: HistoryLength = Field(30, le=500)
    encoder: Literal["gru", "cnn", "cnn-gru"] = Field(
        "gru", description="The sequence encoder: gru, cnn, or cnn-gru for both in that order."
    )
    dropout: DropoutRate = 0.25


class NARMNetwork(CausalNetwork[NARMSettings]):
    def __init__(self, settings: NARMSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        dim = settings.dim
        self.convolution = nn.Linear(CONVOLUTION_WIDTH * dim, dim) if "cnn" in settings.encoder else None
        self.gru = nn.GRU(dim, dim, batch_first=True) if "gru" in settings.encoder else None
        self.query_projection, self.key_projection = (
            nn.Linear(dim, ATTENTION_DIM),
            nn.Linear(dim, ATTENTION_DIM, bias=False),
        )
        self.attention = nn.Parameter(torch.zeros(ATTENTION_DIM))
        self.out = nn.Sequential(Dropout(settings.dropout), nn.Linear(2 * dim, dim), nn.LayerNorm(dim))

    @override
    def forward(self, histories: PaddedHistories) -> Tensor:
        states = self.dropout(self.embed_items(histories.items))
        if self.convolution is not None:
            states = self.convolution(
                unfold_windows(functional.pad(states, (0, 0, CONVOLUTION_WIDTH - 1, 0)), CONVOLUTION_WIDTH)
            ).relu()
        if self.gru is not None:
            states = self.gru(states)[0]
        weights = (
            torch.sigmoid(self.query_projection(states)[:, :, None] + self.key_projection(states)[:, None])
            @ self.attention
        )
        return self.out(torch.cat((states, weights.tril() @ states), 2))


class NARM(NeuralModel[NARMSettings]):
    network_class = NARMNetwork
    ranges = DROPOUT_RANGES | {"encoder": ("gru", "cnn", "cnn-gru")}
