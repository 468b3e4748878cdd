"""Caser (Tang and Wang, 2018): horizontal and vertical convolutions over the latest items' embedding matrix."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import Dropout, create_embedding, unfold_windows
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.settings import DROPOUT_RANGES, DropoutRate, HistoryLength, NeuralSettings
from graphrec.models.neural.training.examples import ExampleLayout

HORIZONTAL_FILTER_COUNT = 16  # per filter height
VERTICAL_FILTER_COUNT = 4


class CaserSettings(NeuralSettings):
    length: HistoryLength = Field(5, le=50)
    ahead: int = Field(3, gt=0, le=50, description="The number of next items that each example predicts.")
    dropout: DropoutRate = 0.3


class CaserNetwork(DotProductNetwork[CaserSettings]):
    def __init__(self, settings: CaserSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim, length = settings.dim, settings.length
        self.layout = ExampleLayout(is_windowed=False, horizon=settings.ahead)
        self.input_embedding = create_embedding(n_items, dim)
        self.horizontal = nn.ModuleList(
            nn.Linear(dim * height, HORIZONTAL_FILTER_COUNT) for height in range(1, length + 1)
        )
        self.vertical = nn.Linear(length, VERTICAL_FILTER_COUNT)
        self.out = nn.Sequential(
            Dropout(settings.dropout),
            nn.Linear(HORIZONTAL_FILTER_COUNT * length + VERTICAL_FILTER_COUNT * dim, dim),
            nn.ReLU(),
        )

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        embeddings = (
            histories.select_latest(self.input_embedding(histories.items), self.settings.length)
            * self.settings.dim**0.5
        )
        horizontal_features = [
            filters(unfold_windows(embeddings, height)).amax(1).relu()
            for height, filters in enumerate(self.horizontal, 1)
        ]
        return self.out(torch.cat((self.vertical(embeddings.mT).flatten(1), *horizontal_features), 1))


class Caser(NeuralModel[CaserSettings]):
    network_class = CaserNetwork
    ranges = DROPOUT_RANGES | {"length": (3, 5, 8), "ahead": (1, 2, 3)}
