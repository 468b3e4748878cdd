"""The collaborative memory network (Ebesu et al., 2018): attention over the other users of an item.

The paper has a memory slot per user. A saved model may hold no per-user state, so similar users share a slot.
"""

from typing import override

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import create_embedding
from graphrec.models.neural.network import Network, pool_items, pool_leave_one_out
from graphrec.models.neural.settings import CandidateAwareSettings, HistoryLength, LossName, NegativeExponent
from graphrec.models.neural.training.examples import ExampleLayout, TrainingBatch

MIN_GROUP_SIZE = 10
POWER_ITERATIONS = 6


class CMNSettings(CandidateAwareSettings):
    length: HistoryLength = 100
    loss: LossName = "bpr"
    negative_exponent: NegativeExponent = 0
    groups: int = Field(
        64, gt=0, le=1024, description="The maximum number of user groups, each with one memory slot."
    )


def cluster_users(matrix: csr_array, max_group_count: int) -> np.ndarray:
    """Return each user's group, from recursive median splits along successive left singular vectors of `matrix`."""
    active_users = np.flatnonzero(np.diff(matrix.indptr))
    split_count = int(np.log2(max(min(max_group_count, len(active_users) // MIN_GROUP_SIZE), 1)))
    rows = matrix[active_users] * np.diff(matrix.indptr)[active_users, None] ** -0.5
    vectors = torch.randn(len(active_users), split_count + 1).numpy()
    for _ in range(POWER_ITERATIONS):
        vectors = np.linalg.qr(rows @ (rows.T @ vectors))[0]
    groups = np.zeros(matrix.shape[0], np.int64)
    for depth, vector in enumerate(vectors.T[1:], 1):  # the first vector only reflects item popularity
        groups[active_users[np.lexsort((vector, groups[active_users]))]] = (
            np.arange(len(active_users)) * 2**depth // len(active_users)
        )
    return groups


class CMNNetwork(Network[CMNSettings]):
    is_sequential = False
    layout = ExampleLayout(is_windowed=True, horizon=0)

    def __init__(self, settings: CMNSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        dim = settings.dim
        self.input_embedding = create_embedding(n_items, dim)
        self.group_counts = nn.Buffer(torch.zeros(n_items, settings.groups))  # user counts per item and group
        self.keys, self.values = (
            nn.Linear(dim, settings.groups, bias=False),
            create_embedding(settings.groups, dim),
        )
        self.product_projection = nn.Linear(dim, dim)
        self.memory_projection = nn.Linear(dim, dim, bias=False)
        self.out = nn.Linear(dim, 1)

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        groups = cluster_users(data.matrix, self.settings.groups)
        events = data.events
        self.groups = nn.Buffer(torch.from_numpy(groups), persistent=False)
        np.add.at(self.group_counts.numpy(), (events.item, groups[events.row]), 1)

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        return pool_items(histories, self.input_embedding(histories.items))

    @override
    def score_items(self, state: Tensor, items: Tensor, excluded_counts: Tensor | float = 0) -> Tensor:
        scale = self.settings.dim**0.5
        users, vectors = state[:, None] * scale, self.embed_items(items)
        log_counts = (self.group_counts[items] - excluded_counts).clamp(min=1e-9).log()
        memory = (self.keys(users) + self.keys(vectors) + log_counts).softmax(2) @ self.values.weight
        hidden = self.product_projection(users * vectors) + self.memory_projection(memory * scale)
        return (self.out(hidden.relu()) + self.bias(items))[..., 0]

    @override
    def compute_loss(self, batch: TrainingBatch) -> Tensor:
        items = torch.cat((batch.targets, batch.negatives), 1)
        # Exclude the user from the target's group counts.
        group = self.groups[batch.select_positions(batch.rows[:, None].expand_as(batch.items))]
        excluded_counts = (
            group[:, None, None] == torch.arange(self.settings.groups, device=group.device)
        ).float()
        excluded_counts = functional.pad(excluded_counts, (0, 0, 0, batch.negatives.shape[1]))
        scores = self.score_items(
            pool_leave_one_out(batch, self.input_embedding(batch.items)), items, excluded_counts
        )
        return self.compute_sampled_loss(scores, items, batch)


class CMN(NeuralModel[CMNSettings]):
    network_class = CMNNetwork
