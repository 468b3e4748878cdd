"""The Transformer that SASRec and BERT4Rec share."""

from typing import Self, override

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.neural.layers.common import Dropout, create_embedding, create_mlp
from graphrec.models.neural.settings import DropoutRate, HistoryLength, LayerCount, NeuralSettings
from graphrec.models.neural.training.losses import MASKED_LOGIT


class TransformerSettings(NeuralSettings):
    length: HistoryLength = Field(100, le=4096)
    layers: LayerCount = 2
    heads: int = Field(2, gt=0, description="The number of attention heads; it must divide `dim`.")
    dropout: DropoutRate = 0.2
    nearness: float = Field(
        1,
        ge=0,
        le=10,
        description="Attention initially decays with distance to this power; the paper uses 0.",
    )

    @model_validator(mode="after")
    def _validate_heads(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        return self


class TransformerBlock(nn.Module):
    def __init__(self, settings: TransformerSettings, feed_forward_dim: int) -> None:
        super().__init__()
        dim = settings.dim
        self.heads = settings.heads
        self.qkv_projection = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim))
        self.output_projection = nn.Sequential(nn.Linear(dim, dim), Dropout(settings.dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), create_mlp(dim, feed_forward_dim, dim), Dropout(settings.dropout)
        )
        # The value and output projections start as the identity, so that context helps from the first step.
        nn.init.eye_(self.qkv_projection.get_parameter("1.weight")[2 * dim :])
        nn.init.eye_(self.output_projection.get_parameter("0.weight"))

    @override
    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        queries, keys, values = (
            self.qkv_projection(states).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        )
        # Dropout on the attention weights would rule out the fused kernel, which never stores them.
        attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        states = states + self.output_projection(attended.transpose(1, 2).flatten(2))
        return states + self.feed_forward(states)


class Transformer(nn.Module):
    def __init__(self, settings: TransformerSettings, feed_forward_dim: int, position_count: int) -> None:
        super().__init__()
        self.distance_decay = settings.nearness
        self.positions = create_embedding(position_count, settings.dim)
        self.input_norm = nn.Sequential(nn.LayerNorm(settings.dim), Dropout(settings.dropout))
        self.blocks = nn.ModuleList(
            TransformerBlock(settings, feed_forward_dim) for _ in range(settings.layers)
        )
        self.output_norm = nn.LayerNorm(settings.dim)

    @override
    def forward(self, vectors: Tensor, positions: Tensor, attention_mask: Tensor) -> Tensor:
        """`attention_mask` is True where a query position may attend to a key position."""
        offsets = torch.arange(vectors.shape[1], device=vectors.device)
        attention_bias = torch.where(
            attention_mask, -self.distance_decay * (offsets[:, None] - offsets).abs().log1p(), MASKED_LOGIT
        )
        states = self.input_norm(vectors + self.positions(positions))
        for block in self.blocks:
            states = block(states, attention_bias)
        return self.output_norm(states)
