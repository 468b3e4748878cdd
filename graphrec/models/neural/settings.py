"""Settings shared by all neural models. To change a default, redeclare the field with its type alias."""

from typing import Annotated, Any, Literal

from pydantic import Field

from graphrec.models.base import Range
from graphrec.models.settings import Settings

EmbeddingDim = Annotated[int, Field(gt=0, le=4000, description="The embedding dimension.")]
HistoryLength = Annotated[
    int, Field(gt=0, le=100_000, description="The number of latest history items to use.")
]
LayerCount = Annotated[int, Field(gt=0, le=32, description="The number of network layers.")]
DropoutRate = Annotated[float, Field(ge=0, lt=1, description="The dropout probability in training.")]
LearningRate = Annotated[float, Field(gt=0, description="The learning rate of AdamW.")]
WeightDecay = Annotated[float, Field(ge=0, description="Weight decay, multiplied by `learning_rate`.")]
EarlyStoppingPatience = Annotated[
    int, Field(gt=0, description="Stop after this many epochs without validation gain.")
]
LossName = Annotated[
    Literal["softmax", "log", "bpr", "bpr-max", "hinge"],
    Field(description="The ranking loss: softmax, log, bpr, bpr-max or hinge."),
]
NegativeCount = Annotated[int, Field(gt=0, le=1_000_000, description="Negative samples per positive item.")]
NegativeExponent = Annotated[
    float, Field(ge=0, le=1, description="Sample negatives by their count to this power.")
]

NEURAL_RANGES: dict[str, Any] = {
    "dim": (16, 32, 64, 128),
    "learning_rate": Range(0.0005, 0.02, log=True),
    "weight_decay": Range(0.001, 1.0, log=True),
}
DROPOUT_RANGES: dict[str, Any] = NEURAL_RANGES | {"dropout": Range(0.0, 0.6)}


class NeuralSettings(Settings):
    dim: EmbeddingDim = 64
    length: HistoryLength = 50
    epochs: int = Field(200, gt=0, description="The maximum number of epochs.")
    patience: EarlyStoppingPatience = 5
    validation: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The fraction of users whose last event is held out for early stopping; by default up to 3,000.",
    )
    batch: int | None = Field(
        None, gt=0, description="Events per batch; by default it grows with the event count."
    )
    learning_rate: LearningRate = 0.004
    weight_decay: WeightDecay = 0.05
    loss: LossName = "softmax"
    negatives: NegativeCount = 512
    negative_exponent: NegativeExponent = 0.5


class CandidateAwareSettings(NeuralSettings):
    """Defaults for networks that attend over the history once per candidate, which makes negatives expensive."""

    dim: EmbeddingDim = 32
    length: HistoryLength = 20
    loss: LossName = "log"
    negatives: NegativeCount = 4
