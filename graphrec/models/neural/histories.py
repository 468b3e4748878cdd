"""Histories as padded tensors, batched by similar length to minimize padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from graphrec.data.events import Events

CPU = torch.device("cpu")


def to_tensor(array: np.ndarray, device: torch.device = CPU) -> Tensor:
    """Copy `array` to `device` asynchronously. On the CPU, the tensor shares its memory."""
    tensor = torch.from_numpy(array)
    return tensor if device == CPU else tensor.pin_memory().to(device, non_blocking=True)


def group_by_length(lengths: np.ndarray, max_positions: int) -> Iterator[np.ndarray]:
    """Group the non-empty rows, longest first, so that a padded group has at most `max_positions` positions."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 0)]
    start = 0
    while start < len(order):
        row_count = max(int(max_positions / lengths[order[start]]), 1)
        yield order[start : start + row_count]
        start += row_count


@dataclass(frozen=True, eq=False)
class PaddedHistories:
    """Items of shape (rows, length), oldest first. Padding is on the right, so it cannot affect a causal network."""

    rows: Tensor  # the row of `Events` that each history comes from
    items: Tensor
    weights: Tensor  # event weights; 0 for padding
    lengths: Tensor

    @classmethod
    def from_spans(
        cls, events: Events, start_offsets: np.ndarray, end_offsets: np.ndarray, device: torch.device
    ) -> "PaddedHistories":
        """Create a row from each span of `events`."""
        event_indices = start_offsets[:, None] + np.arange((end_offsets - start_offsets).max())
        is_valid = event_indices < end_offsets[:, None]
        event_indices *= is_valid
        arrays = (
            events.row[start_offsets].astype(np.int64),
            (events.item[event_indices] * is_valid).astype(np.int64),
            (events.weight[event_indices] * is_valid).astype(np.float32),
            (end_offsets - start_offsets).astype(np.int64),
        )
        return cls(*(to_tensor(array, device) for array in arrays))

    @cached_property
    def positions(self) -> Tensor:
        return torch.arange(self.items.shape[1], device=self.items.device)

    @cached_property
    def is_valid(self) -> Tensor:
        return self.positions < self.lengths[:, None]

    @cached_property
    def age(self) -> Tensor:
        """The number of later items in the row at each position. It is negative for padding."""
        return self.lengths[:, None] - 1 - self.positions

    def select_last(self, states: Tensor) -> Tensor:
        """Select each row's last vector from `states`, of shape (rows, length, dim)."""
        return self.select_latest(states, 1)[:, 0]

    def select_latest(self, states: Tensor, count: int) -> Tensor:
        """Select each row's last `count` vectors from `states`. Shorter rows are left-padded with zeros."""
        positions = self.lengths[:, None] + torch.arange(-count, 0, device=states.device)
        index = positions.clamp(min=0)[..., None].expand(-1, -1, states.shape[-1])
        return states.gather(1, index) * (positions >= 0)[..., None]

    def pool_mean(self, vectors: Tensor, recency: float = 0) -> Tensor:
        """Return each row's weighted mean of `vectors`. The n-th latest weight is multiplied by n ** -recency."""
        weights = self.weights * (self.age.clamp(min=0) + 1.0) ** -recency
        return (vectors * (weights / weights.sum(1, keepdim=True))[..., None]).sum(1)


def iter_history_batches(
    events: Events, max_positions: int, device: torch.device = CPU
) -> Iterator[tuple[np.ndarray, PaddedHistories]]:
    """Yield the non-empty rows of `events` in batches, as row indices and padded histories."""
    for rows in group_by_length(np.diff(events.indptr), max_positions):
        yield rows, PaddedHistories.from_spans(events, events.indptr[rows], events.indptr[rows + 1], device)
