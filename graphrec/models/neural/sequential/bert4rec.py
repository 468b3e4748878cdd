"""BERT4Rec (Sun et al., 2019): bidirectional self-attention, trained to predict masked items."""

import math
from dataclasses import replace
from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.base import Range
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.transformer import Transformer, TransformerSettings
from graphrec.models.neural.network import SequenceNetwork
from graphrec.models.neural.settings import DROPOUT_RANGES, DropoutRate, EarlyStoppingPatience
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch


class BERT4RecSettings(TransformerSettings):
    dropout: DropoutRate = 0.1
    patience: EarlyStoppingPatience = 10
    mask: float = Field(0.3, gt=0, lt=1, description="The fraction of items masked in training.")


class BERT4RecNetwork(SequenceNetwork[BERT4RecSettings]):
    layout = ExampleLayout(is_windowed=True, horizon=0, masks_past_items=True)

    def __init__(self, settings: BERT4RecSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.mask_embedding = nn.Parameter(torch.zeros(dim))
        self.transformer = Transformer(settings, 4 * dim, settings.length)
        self.head_projection, self.norm = nn.Linear(dim, dim), nn.LayerNorm(dim)

    def apply_head(self, states: Tensor) -> Tensor:
        return self.norm(states + functional.gelu(self.head_projection(states)))

    @override
    def forward(self, histories: PaddedHistories, is_masked: Tensor) -> Tensor:
        vectors = torch.where(is_masked[..., None], self.mask_embedding, self.items(histories.items))
        # Positions count back from the end, so that the predicted position always has the same embedding.
        positions = histories.age.clamp(0, self.settings.length - 1)
        return self.transformer(vectors, positions, histories.is_valid[:, None, None])

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        extended = replace(
            histories, items=functional.pad(histories.items, (0, 1)), lengths=histories.lengths + 1
        )
        return self.apply_head(extended.select_last(self(extended, extended.age == 0)))

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        draws = torch.rand(len(batch.position_indices), device=batch.position_indices.device)
        # Serving always predicts the last position, so it is masked more often.
        draws = torch.where(batch.select_positions(batch.age) == 0, draws / 2, draws)
        masked_indices = draws.argsort()[: math.ceil(self.settings.mask * len(draws))]
        position_indices = batch.position_indices[masked_indices]
        is_masked = (
            torch.zeros_like(batch.is_valid)
            .flatten()
            .index_fill(0, position_indices, True)
            .view_as(batch.is_valid)
        )
        states = self.apply_head(self(batch, is_masked).flatten(0, 1).index_select(0, position_indices))
        if batch.ignored_negatives is not None:
            batch = replace(batch, ignored_negatives=batch.ignored_negatives[masked_indices])
        return self.compute_shared_negative_loss(
            states, batch.targets[masked_indices], batch.target_mask[masked_indices], batch
        )


class BERT4Rec(NeuralModel[BERT4RecSettings]):
    network_class = BERT4RecNetwork
    ranges = DROPOUT_RANGES | {"length": (20, 50, 100, 200), "mask": Range(0.1, 0.6)}
