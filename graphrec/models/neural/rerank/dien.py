"""DIEN (Zhou et al., 2019): DIN with a GRU that extracts interests and an attention-gated GRU that evolves them."""

from typing import override

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.rerank.ctr_network import CtrNetwork
from graphrec.models.neural.rerank.din import NeuralReranker, NeuralRerankerSettings
from graphrec.models.neural.settings import HistoryLength
from graphrec.models.neural.training.examples import TrainingBatch
from graphrec.models.neural.training.losses import MASKED_LOGIT


class DIENSettings(NeuralRerankerSettings):
    length: HistoryLength = 10
    auxiliary: float = Field(0.5, ge=0, description="The weight of the auxiliary next-item loss.")


class DIENNetwork(CtrNetwork[DIENSettings]):
    def __init__(self, settings: DIENSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.gru = nn.GRU(dim, dim, batch_first=True)
        self.input_gates, self.state_gates = nn.Linear(dim, 3 * dim), nn.Linear(dim, 3 * dim)

    @override
    def encode(self, histories: PaddedHistories) -> tuple[Tensor, PaddedHistories]:
        return self.gru(self.embed_items(histories.items))[0], histories

    @override
    def compute_interest(self, vectors: Tensor, histories: PaddedHistories, candidates: Tensor) -> Tensor:
        attention_weights = (
            self.attention(candidates, vectors)
            .masked_fill(~histories.is_valid[:, None], MASKED_LOGIT)
            .softmax(2)
        )
        state = vectors.new_zeros(*attention_weights.shape[:2], self.settings.dim)
        inputs = self.input_gates(vectors)[:, None]
        for attention_weight, step_input in zip(
            attention_weights[..., None].unbind(2), inputs.unbind(2), strict=True
        ):
            input_update, input_reset, input_new = step_input.chunk(3, 2)
            state_update, state_reset, state_new = self.state_gates(state).chunk(3, 2)
            candidate_state = torch.tanh(input_new + torch.sigmoid(input_reset + state_reset) * state_new)
            state = torch.lerp(
                state, candidate_state, attention_weight * torch.sigmoid(input_update + state_update)
            )
        return state * self.settings.dim**0.5

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        states, _ = self.encode(batch)
        # The negative at each position is another row's item at that position.
        next_vectors = self.embed_items(batch.items[:, 1:])
        positive_scores, negative_scores = (
            (states[:, :-1] * items).sum(2) for items in (next_vectors, next_vectors.roll(1, 0))
        )
        step_losses = (
            functional.softplus(-positive_scores) + functional.softplus(negative_scores)
        ) * batch.is_valid[:, 1:]
        return (
            self.compute_ranking_loss((states, batch), batch)
            + self.settings.auxiliary * step_losses.sum() / batch.is_valid.sum()
        )


class DIEN(NeuralReranker[DIENSettings]):
    network_class = DIENNetwork
