"""Settings that the embedding models share."""

from typing import Literal

from pydantic import Field

from graphrec.data.walk_graphs import GraphKind
from graphrec.models.base import Range
from graphrec.models.settings import Settings

VECTOR_RANGES = {"recency": Range(0.0, 2.0), "prior": Range(0.0, 0.25)}
SKIP_GRAM_RANGES = VECTOR_RANGES | {
    "dim": (32, 64, 128),
    "negatives": Range(2, 15),
    "negative_exponent": Range(-0.5, 1.0),
    "learning_rate": Range(0.01, 0.1, log=True),
}
WALK_RANGES = SKIP_GRAM_RANGES | {
    "window": Range(2, 10),
    "length": Range(5, 40, log=True),
    "focus": Range(0.0, 1.0),
}


class VectorSettings(Settings):
    """Settings for scoring a history with item vectors."""

    recency: float = Field(
        0.7, ge=0, le=10, description="Weight the n-th latest item by 1 / n to this power."
    )
    prior: float = Field(0.06, ge=0, description="The weight of log popularity, added to an item's cosine.")
    trend: float = Field(
        0.05,
        ge=0,
        description="The half-life of popularity in `prior`, as a fraction of all events; 0 is off.",
    )


class SkipGramSettings(VectorSettings):
    dim: int = Field(64, gt=0, le=4096, description="The embedding dimension.")
    epochs: int = Field(1, gt=0, description="The number of training epochs.")
    window: int = Field(5, gt=0, le=1000, description="The maximum distance from a node to its context.")
    negatives: int = Field(5, gt=0, le=100, description="Negative samples per positive pair.")
    reuse: int = Field(
        2, gt=0, le=8, description="Times each sampled negative counts; 1 is slower, with less variance."
    )
    negative_exponent: float = Field(
        0, ge=-2, le=2, description="Sample negatives by their count to this power."
    )
    subsample: float = Field(
        0, ge=0, lt=1, description="Subsample nodes above this relative frequency; 0 is off."
    )
    learning_rate: float = Field(
        0.035, gt=0, description="The initial learning rate. It decays linearly to nearly 0."
    )
    context: float = Field(
        1, ge=0, le=100, description="The weight of the output vector, added to the input vector."
    )


class GensimSettings(SkipGramSettings):
    """Adds the word2vec variants that only the gensim engine trains."""

    cbow: bool = Field(False, description="Predict an item from its window's mean. Needs --engine gensim.")
    hierarchical: bool = Field(
        False, description="Hierarchical softmax, not negatives. Needs --engine gensim."
    )


class GraphEmbeddingSettings(SkipGramSettings):
    graph: GraphKind | Literal["auto"] = Field(
        "auto", description="The graph to embed; `auto` selects it from the data."
    )
    directed: bool = Field(False, description="Follow session and history edges only forward in time.")


class WalkSamplingSettings(SkipGramSettings):
    walks: int | None = Field(None, gt=0, description="Walks per node and epoch; by default 10 to 60.")
    length: int = Field(20, gt=1, le=100_000, description="Nodes per walk, including the start.")
    focus: float = Field(
        1, ge=0, le=1, description="Sample start nodes by their weighted degree to this power."
    )


class WalkSettings(WalkSamplingSettings, GraphEmbeddingSettings):
    pass


class BiasedWalkSettings(WalkSettings):
    p: float = Field(1, ge=0.01, le=100, description="The return parameter: a step back has weight 1 / p.")
    q: float = Field(1, ge=0.01, le=100, description="The in-out parameter: a step outward has weight 1 / q.")
