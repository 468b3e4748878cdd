"""The click-through rate network that DIN, DIEN and DKN share."""

from typing import override

import torch
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.attention import TargetAttention
from graphrec.models.neural.layers.common import AttributeItemEncoder
from graphrec.models.neural.network import Network
from graphrec.models.neural.settings import CandidateAwareSettings

ATTENTION_DIM = 16


class CtrNetwork[S: CandidateAwareSettings](Network[S]):
    """An MLP on a candidate and on the history's interest vector for it. Subclasses implement `compute_interest`."""

    def __init__(self, settings: S, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.attention = TargetAttention(dim, ATTENTION_DIM)
        self.mlp = nn.Sequential(nn.Linear(3 * dim, 2 * dim), nn.PReLU(), nn.Linear(2 * dim, 1))

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        self.items = AttributeItemEncoder(data.item_attributes, self.settings.dim)

    @override
    def encode(self, histories: PaddedHistories) -> tuple[Tensor, PaddedHistories]:
        return self.embed_items(histories.items), histories

    def compute_interest(self, vectors: Tensor, histories: PaddedHistories, candidates: Tensor) -> Tensor:
        raise NotImplementedError

    @override
    def score_items(self, state: tuple[Tensor, PaddedHistories], items: Tensor) -> Tensor:
        candidates = self.embed_items(items)
        interest = self.compute_interest(*state, candidates)
        product = interest * candidates
        features = torch.cat((interest, candidates.expand_as(interest), product), 2)
        # An MLP learns a dot product slowly, so the product is added and the MLP learns the residual.
        return (self.mlp(features) + self.bias(items))[..., 0] + product.sum(2) * self.settings.dim**-0.5
