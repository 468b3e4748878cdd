"""Settings of the graph neural models, which both a model and its network import."""

from typing import Any

from pydantic import Field

from graphrec.models.base import Range
from graphrec.models.embedding.settings import VectorSettings
from graphrec.models.neural.settings import (
    HistoryLength,
    LayerCount,
    LearningRate,
    LossName,
    NegativeCount,
    NegativeExponent,
    NeuralSettings,
    WeightDecay,
)

GRAPH_RANGES: dict[str, Any] = {
    "dim": (32, 64, 128),
    "layers": (1, 2, 3),
    "learning_rate": Range(0.005, 0.1, log=True),
    "l2": Range(1e-5, 1e-2, log=True),
}


class LightGCNSettings(NeuralSettings):
    length: HistoryLength = Field(1, le=1, description="Always 1: the input is the graph, not a history.")
    layers: LayerCount = 3
    l2: float = Field(1e-4, ge=0, description="The L2 penalty on the first layer's input embeddings.")
    learning_rate: LearningRate = 0.05
    weight_decay: WeightDecay = 0
    loss: LossName = "bpr"
    negatives: NegativeCount = 1
    negative_exponent: NegativeExponent = 0


class GCNSettings(LightGCNSettings):
    layers: LayerCount = 2
    learning_rate: LearningRate = 0.02


class SageSettings(NeuralSettings, VectorSettings):
    length: HistoryLength = Field(5, description="The maximum history distance between two related items.")
    layers: LayerCount = Field(2, le=3)
    neighbors: int = Field(10, gt=0, le=200, description="Neighbors sampled per layer.")
    negative_exponent: NegativeExponent = 0.75
    cold: float = Field(
        0.15,
        ge=0,
        le=1,
        description="The probability that training encodes an item from its attributes alone.",
    )


class PinSageSettings(SageSettings):
    neighbors: int = Field(20, gt=0, le=200, description="The number of most visited neighbors per layer.")
    loss: LossName = "hinge"
    hard: int = Field(
        3, ge=0, le=20, description="The maximum hard negatives. Each epoch after the first adds one."
    )
