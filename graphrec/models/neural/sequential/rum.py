"""RUM (Chen et al., 2018): a memory network in which the history writes to slots and each candidate reads them."""

from typing import Literal, override

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.models.base import Range
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import create_embedding
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import NEURAL_RANGES, CandidateAwareSettings, NegativeCount
from graphrec.models.neural.training.losses import MASKED_LOGIT


class RUMSettings(CandidateAwareSettings):
    negatives: NegativeCount = 16
    memory: Literal["item", "feature"] = Field(
        "item", description="item: a slot per latest item. feature: a slot per learned feature."
    )
    slots: int = Field(10, gt=0, le=200, description="The number of memory slots.")
    alpha: float = Field(
        0.2, ge=0, description="The weight of the memory relative to the long-term preference."
    )


class RUMNetwork(Network[RUMSettings]):
    def __init__(self, settings: RUMSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.long_term_embedding = create_embedding(n_items, dim)
        if settings.memory == "feature":
            self.keys = nn.Linear(dim, settings.slots, bias=False)
            self.erase, self.add = nn.Linear(dim, dim), nn.Linear(dim, dim)

    @override
    def encode(self, histories: PaddedHistories) -> tuple[Tensor, Tensor, Tensor]:
        """Return the long-term preference, the (rows, slots, dim) memory, and a mask of its empty slots."""
        slots = self.settings.slots
        vectors = self.embed_items(histories.items)
        long_term = histories.pool_mean(self.long_term_embedding(histories.items)) * self.settings.dim**0.5
        is_empty = histories.lengths[:, None] < torch.arange(slots, 0, -1, device=vectors.device)
        if self.settings.memory == "item":
            return long_term, histories.select_latest(vectors, slots), is_empty
        slot_weights = (self.keys(vectors).softmax(2) * histories.is_valid[..., None])[..., None]
        erased, added = self.erase(vectors).sigmoid()[:, :, None], self.add(vectors).tanh()[:, :, None]
        memory = torch.zeros_like(slot_weights[:, 0] * added[:, 0])
        for slot_weight, erase, add in zip(
            slot_weights.unbind(1), erased.unbind(1), added.unbind(1), strict=True
        ):
            memory = memory * (1 - slot_weight * erase) + slot_weight * add
        return long_term, memory, is_empty

    @override
    def score_items(self, state: tuple[Tensor, Tensor, Tensor], items: Tensor) -> Tensor:
        long_term, memory, is_empty = state
        vectors = self.items(items)
        affinity = vectors @ memory.mT
        if self.settings.memory == "item":
            slot_weights = affinity.masked_fill(is_empty[:, None], MASKED_LOGIT).softmax(2)
        else:
            slot_weights = self.keys(vectors * self.settings.dim**0.5).softmax(2)
        long_term_scores = (vectors @ long_term[..., None] + self.bias(items))[..., 0]
        return long_term_scores + self.settings.alpha * (slot_weights * affinity).sum(2)


class RUM(NeuralModel[RUMSettings]):
    network_class = RUMNetwork
    ranges = NEURAL_RANGES | {
        "memory": ("item", "feature"),
        "slots": (3, 5, 10, 20),
        "alpha": Range(0.1, 2.0),
    }
