"""NAIS (He et al., 2018): FISM with attention weights on the history's items for each candidate."""

from typing import Literal, override

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import check_memory
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories, iter_history_batches
from graphrec.models.neural.layers.attention import TargetAttention
from graphrec.models.neural.layers.common import create_embedding
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import (
    NEURAL_RANGES,
    CandidateAwareSettings,
    EmbeddingDim,
    HistoryLength,
    NegativeExponent,
)
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch
from graphrec.models.neural.training.losses import MASKED_LOGIT
from graphrec.models.neural.training.trainer import BYTES_PER_WEIGHT
from graphrec.models.pairwise.fism import FISM, FISMSettings

MAX_HIDDEN_ELEMENTS = 2**26  # attention activations per chunk; larger batches use gradient checkpointing


class NAISSettings(CandidateAwareSettings):
    dim: EmbeddingDim = 16
    length: HistoryLength = 50
    negative_exponent: NegativeExponent = 0
    attention: Literal["product", "concat", "item", "pair"] = Field(
        "product",
        description="An MLP on two items' product or concat, or a free weight per item or per pair.",
    )
    hidden: int = Field(16, gt=0, le=1024, description="The hidden size of the attention MLP.")
    beta: float = Field(
        0.5, ge=0, le=1, description="The exponent of the softmax denominator; 1 is a plain softmax."
    )
    pretrain: bool = Field(True, description="Initialize from a trained FISM.")


def compute_smoothed_softmax(logits: Tensor, beta: float) -> Tensor:
    """exp(f) / sum(exp(f)) ^ beta. The usual shift by the largest f would be wrong for any beta but 1."""
    return (logits - beta * logits.logsumexp(-1, keepdim=True)).exp()


class NAISNetwork(Network[NAISSettings]):
    is_sequential = False
    max_full_ranking_positions = 64
    layout = ExampleLayout(is_windowed=True, horizon=0)

    def __init__(self, settings: NAISSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.sources = create_embedding(n_items, settings.dim)
        attention_type = settings.attention
        if attention_type in ("item", "pair"):
            self.attention_logits = create_embedding(
                n_items * (n_items if attention_type == "pair" else 1), 1, 0
            )
        else:
            self.attention = TargetAttention(
                settings.dim, settings.hidden, attention_type == "product", attention_type == "concat"
            )

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        if self.settings.pretrain:
            # Uniform attention divides the sum by the history's length ^ beta, which equals this FISM.
            fism = FISM(FISMSettings(dim=self.settings.dim, alpha=self.settings.beta))
            fism.fit(data, run)
            initial_weights = {
                "items": fism.factors,
                "sources": fism.context_vectors,
                "bias": np.asarray(fism.bias)[:, None],
            }
            self.load_state_dict(
                {f"{name}.weight": torch.tensor(weight) for name, weight in initial_weights.items()},
                strict=False,
            )

    @override
    def encode(self, histories: PaddedHistories) -> PaddedHistories:
        return histories

    def compute_score_terms(self, histories: PaddedHistories, items: Tensor) -> Tensor:
        """Return each (row, candidate, position) term of the score. A candidate's own position is masked."""
        targets = self.items(items)
        sources = self.sources(histories.items)
        history_items = histories.items[:, None]
        match self.settings.attention:
            case "item":
                logits = self.attention_logits(history_items)[..., 0]
            case "pair":
                logits = self.attention_logits(items[..., None] * self.n_items + history_items)[..., 0]
            case _:
                logits = self.attention(targets, sources)
        logits = torch.where(
            (items[..., None] != history_items) & histories.is_valid[:, None], logits, MASKED_LOGIT
        )
        weights = compute_smoothed_softmax(logits, self.settings.beta)
        # If the candidate is the only history item, its masked logit would still get a weight.
        if self.settings.beta > 0.9:
            weights = weights * (logits > MASKED_LOGIT)
        return weights * (targets @ (sources * histories.weights[..., None]).mT)

    @override
    def score_items(self, state: PaddedHistories, items: Tensor) -> Tensor:
        return self.compute_score_terms(state, items).sum(2) + self.bias(items)[..., 0]

    @override
    def predict_scores(self, histories: PaddedHistories, items: Tensor) -> Tensor:
        return self.compute_logits(histories, items)

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        # One matrix product scores all of a row's targets and negatives against its history.
        items = torch.cat((batch.targets, batch.negatives), 1)
        rows, length = batch.items.shape
        padded_items = items.new_zeros(rows * length, items.shape[1]).index_copy(
            0, batch.position_indices, items
        )
        chunks = padded_items.view(rows, -1).split(
            max(MAX_HIDDEN_ELEMENTS // (rows * length * self.settings.hidden), 1), 1
        )
        scores = [
            checkpoint(self.score_items, batch, chunk, use_reentrant=False, preserve_rng_state=False)
            if len(chunks) > 1
            else self.score_items(batch, chunk)
            for chunk in chunks
        ]
        return self.compute_sampled_loss(
            batch.select_positions(torch.cat(scores, 1).view(rows, length, -1)), items, batch
        )


class NAIS(NeuralModel[NAISSettings]):
    network_class = NAISNetwork
    ranges = NEURAL_RANGES | {
        "dim": (16, 32, 64),
        "beta": Range(0.2, 0.9),
        "attention": ("product", "concat"),
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        if self.settings.attention == "pair":
            required_bytes = BYTES_PER_WEIGHT * len(data.items) ** 2
            check_memory(required_bytes, "A weight for each pair of items", "Set attention=product.")
        super().fit(data, run)

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Return attention weight times similarity, of shape (`items`, distinct history items)."""
        assert isinstance(self.network, NAISNetwork)
        history = query.events.distinct.item
        input_events = self.get_input_events(query)
        contributions = np.zeros((len(items), len(history)), np.float32)
        for _, histories in iter_history_batches(input_events, 1):
            terms = self.network.compute_score_terms(histories, torch.tensor(items[None], dtype=torch.int64))
            contributions[:, np.isin(history, input_events.item)] = terms[0].numpy()
        return contributions
