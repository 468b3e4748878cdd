"""AttRec (Zhang et al., 2018): ranks items by distance to a self-attentive short-term and a long-term preference."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.base import Range
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import create_embedding
from graphrec.models.neural.network import DotProductNetwork
from graphrec.models.neural.settings import NEURAL_RANGES, HistoryLength, LearningRate, NeuralSettings
from graphrec.models.neural.training.losses import MASKED_LOGIT


class AttRecSettings(NeuralSettings):
    length: HistoryLength = 30
    learning_rate: LearningRate = 0.02
    window: int = Field(5, gt=0, le=100, description="The number of latest items in the self-attention.")
    lasting: float = Field(0.3, ge=0, le=1, description="The weight of the long-term distance, from 0 to 1.")


class AttRecNetwork(DotProductNetwork[AttRecSettings]):
    """The score is the negative squared distance without the query's squared norm, which is constant across items."""

    def __init__(self, settings: AttRecSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.long_term_inputs, self.long_term_outputs = (
            create_embedding(n_items, settings.dim),
            create_embedding(n_items, settings.dim),
        )
        self.position_embedding = create_embedding(settings.window, settings.dim)
        self.projection = nn.Linear(settings.dim, settings.dim)

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        window, long_term_weight = self.settings.window, self.settings.lasting
        recent = histories.select_latest(self.items(histories.items), window)
        offsets = torch.arange(window, device=recent.device)
        is_valid = histories.lengths[:, None] >= window - offsets
        keys = self.projection(recent + self.position_embedding.weight).relu()
        # No item attends to itself, unless it is alone.
        mask = MASKED_LOGIT * (2 * ~is_valid[:, None] + (offsets[:, None] == offsets))
        attended = (keys @ keys.mT * self.settings.dim**-0.5 + mask).softmax(2) @ recent
        short_term = (functional.normalize(is_valid.float(), 1)[..., None] * attended).sum(1)
        return 2 * torch.cat(
            (
                (1 - long_term_weight) * short_term,
                long_term_weight * histories.pool_mean(self.long_term_inputs(histories.items)),
            ),
            1,
        )

    @override
    def get_output_embeddings(self, items: Tensor) -> tuple[Tensor, Tensor]:
        short_term, bias = super().get_output_embeddings(items)
        long_term = self.long_term_outputs(items)
        long_term_weight = self.settings.lasting
        squared_norms = (1 - long_term_weight) * short_term.square().sum(
            -1
        ) + long_term_weight * long_term.square().sum(-1)
        return torch.cat((short_term, long_term), -1), bias - squared_norms


class AttRec(NeuralModel[AttRecSettings]):
    network_class = AttRecNetwork
    ranges = NEURAL_RANGES | {"window": (2, 3, 5, 10), "lasting": Range(0.0, 0.8)}
