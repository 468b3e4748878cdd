"""Settings of `two-tower`, which both the model and its network import."""

from pydantic import Field

from graphrec.models.neural.settings import DropoutRate, HistoryLength, NeuralSettings


class TwoTowerSettings(NeuralSettings):
    length: HistoryLength = 20
    recency: float = Field(
        0.7, ge=0, le=10, description="Weight the n-th latest item by 1 / n to this power."
    )
    dropout: DropoutRate = 0.2
