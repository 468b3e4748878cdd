"""Deep matrix factorization (Xue et al., 2017): one network encodes a user's row, another an item's column."""

from dataclasses import replace
from typing import override

import numpy as np
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Run
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import ItemEncoder, MeanEmbeddingBag, create_embedding, create_mlp
from graphrec.models.neural.network import DotProductNetwork, pool_items, pool_leave_one_out
from graphrec.models.neural.settings import HistoryLength, NeuralSettings
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch
from graphrec.models.neural.training.trainer import check_parameter_memory

MAX_USERS_PER_ITEM = 64  # sampled to represent an item's column
LOGIT_SCALE = 8  # turns a cosine into a logit


class DMFSettings(NeuralSettings):
    length: HistoryLength = 100
    top_rating: float | None = Field(
        None,
        gt=0,
        description="Weight each event by its value divided by this, such as 5; `none` ignores values.",
    )


class ItemColumnEncoder(ItemEncoder):
    def __init__(self, data: Dataset, dim: int) -> None:
        super().__init__(len(data.items))
        check_parameter_memory(len(data.users) * dim, "DMF")
        self.users, self.layers = (
            MeanEmbeddingBag(data.matrix.T.tocsr(), dim, MAX_USERS_PER_ITEM),
            create_mlp(dim, 2 * dim, dim),
        )

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        return functional.normalize(self.layers(functional.normalize(self.users(items))))


class DMFNetwork(DotProductNetwork[DMFSettings]):
    is_sequential = False
    layout = ExampleLayout(is_windowed=True, horizon=0)

    def __init__(self, settings: DMFSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.input_embedding = create_embedding(n_items, settings.dim)
        self.layers = create_mlp(settings.dim, 2 * settings.dim, settings.dim)

    @override
    def preprocess_events(self, events: Events) -> Events:
        events = super().preprocess_events(events)
        top_rating = self.settings.top_rating
        if top_rating is None:
            return events
        rating_fractions = np.nan_to_num(events.value / top_rating, nan=1).clip(0.01, 1)
        return replace(events, weight=events.weight * rating_fractions.astype(np.float32))

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        self.items = ItemColumnEncoder(data, self.settings.dim)

    @override
    def forward(self, rows: Tensor) -> Tensor:
        return LOGIT_SCALE * functional.normalize(self.layers(rows * self.settings.dim**0.5))

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return self(pool_items(histories, self.input_embedding(histories.items)))

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        states = self(pool_leave_one_out(batch, self.input_embedding(batch.items)))
        return self.compute_shared_negative_loss(
            states, batch.targets, batch.select_positions(batch.weights)[:, None], batch
        )


class DMF(NeuralModel[DMFSettings]):
    network_class = DMFNetwork
