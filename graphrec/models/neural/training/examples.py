"""Training examples: spans of histories, their target items, and sampled negatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.models.neural.histories import PaddedHistories, group_by_length, to_tensor
from graphrec.models.neural.settings import NeuralSettings

LENGTH_JITTER = 0.15  # maximum relative noise on lengths, so that batches differ between epochs


class ExampleLayout(NamedTuple):
    """The form of a network's training examples."""

    # True: a row is a window, and every position has targets. False: a row is a prefix, and only its last does.
    is_windowed: bool
    horizon: int = 1  # following items per position; with 0, the target is the position's own item
    length: int | None = None  # the maximum row length; None uses `settings.length`
    # If no user repeats an item, ignore negatives that precede the target in the user's history.
    masks_past_items: bool = False


@dataclass(frozen=True, eq=False)
class TrainingBatch(PaddedHistories):
    position_indices: Tensor  # flat indices of the prediction positions in (rows, length)
    targets: Tensor  # (positions, targets)
    target_mask: Tensor  # False where the history ends before the target
    negatives: Tensor  # (1, negatives) if shared, else (positions, negatives)
    ignored_negatives: (
        Tensor | None
    )  # (positions, negatives): True where the user has interacted with the negative
    # The logQ correction: each item's log sampling probability relative to uniform. None if all items are
    # negatives.
    log_odds: Tensor | None
    epoch: int

    def select_positions(self, states: Tensor) -> Tensor:
        """Select the prediction positions from `states`, of shape (rows, length, ...)."""
        return states.flatten(0, 1).index_select(0, self.position_indices)


class ExampleSampler:
    def __init__(
        self,
        events: Events,
        item_counts: np.ndarray,
        settings: NeuralSettings,
        layout: ExampleLayout,
        shares_negatives: bool,
        device: torch.device,
    ) -> None:
        """`item_counts` has each item's event count. With `shares_negatives`, a batch draws one set of negatives."""
        self.events, self.layout, self.shares_negatives, self.device = (
            events,
            layout,
            shares_negatives,
            device,
        )
        split_rows = _split_into_windows if layout.is_windowed else _split_into_prefixes
        self.start_offsets, self.end_offsets = split_rows(
            events, layout.length or settings.length, min(layout.horizon, 1)
        )
        self.count = (
            int((self.end_offsets - self.start_offsets).sum())
            if layout.is_windowed
            else len(self.start_offsets)
        )

        pool_counts = np.ceil(item_counts**settings.negative_exponent).astype(np.int64) * (item_counts > 0)
        self.negative_pool = np.repeat(np.arange(len(item_counts)), pool_counts)
        self.negative_count = settings.negatives
        self.trained_items = np.flatnonzero(item_counts)
        self.uses_all_items = shares_negatives and self.negative_count >= len(self.trained_items)
        odds = np.maximum(pool_counts, 1) * len(self.trained_items) / len(self.negative_pool)
        self.log_odds = None if self.uses_all_items else to_tensor(np.log(odds, dtype=np.float32), device)
        self.ages = None
        if layout.masks_past_items and len(events.distinct) == len(events):
            ages = events.recency_rank.astype(np.int32)
            self.ages = csr_array((ages, (events.row, events.item)), (events.n_rows, events.n_items))
        if not shares_negatives:
            interaction_keys = events.row.astype(np.int64) * events.n_items + events.item
            self.interaction_keys = to_tensor(
                np.sort(np.append(interaction_keys, np.iinfo(np.int64).max)), device
            )

    def iter_batches(self, batch_size: int, epoch: int, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        """Yield every example once, in shuffled batches of about `batch_size` positions and of similar row length."""
        jittered_lengths = (self.end_offsets - self.start_offsets) * rng.uniform(
            1, 1 + LENGTH_JITTER, len(self.start_offsets)
        )
        if self.layout.is_windowed:
            groups = list(group_by_length(jittered_lengths, round(batch_size * (1 + LENGTH_JITTER))))
        else:
            groups = np.array_split(
                np.argsort(jittered_lengths), max(-(-len(jittered_lengths) // batch_size), 1)
            )
        for group in rng.permutation(len(groups) if self.count else 0):
            yield self._build_batch(
                self.start_offsets[groups[group]], self.end_offsets[groups[group]], epoch, rng
            )

    def _build_batch(
        self, start_offsets: np.ndarray, end_offsets: np.ndarray, epoch: int, rng: np.random.Generator
    ) -> TrainingBatch:
        events, device = self.events, self.device
        lengths = end_offsets - start_offsets
        histories = PaddedHistories.from_spans(events, start_offsets, end_offsets, device)
        if self.layout.is_windowed:
            row, position = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        else:
            row, position = np.arange(len(start_offsets)), lengths - 1
        event = (start_offsets[row] + position)[:, None]
        target_offsets = np.arange(min(self.layout.horizon, 1), self.layout.horizon + 1)
        target_mask = target_offsets <= events.recency_rank[event]
        targets = events.item[event + target_offsets * target_mask].astype(np.int64)
        shape = 1 if self.shares_negatives else len(row), self.negative_count
        sampled_items = (
            self.trained_items[None]
            if self.uses_all_items
            else self.negative_pool[rng.integers(len(self.negative_pool), size=shape)]
        )
        position_indices = to_tensor(row * lengths.max() + position, device)
        negatives = to_tensor(sampled_items, device)
        ignored_negatives = None
        if not self.shares_negatives:
            negative_keys = (
                histories.rows[position_indices // int(lengths.max()), None] * events.n_items + negatives
            )
            ignored_negatives = (
                self.interaction_keys[torch.searchsorted(self.interaction_keys, negative_keys)]
                == negative_keys
            )
        elif self.ages is not None:
            ages = self.ages[events.row[start_offsets]][:, sampled_items[0]].toarray()
            ignored_negatives = to_tensor(
                ages[row] > (events.recency_rank[event] - target_offsets[0]).astype(np.int32), device
            )
        return TrainingBatch(
            **vars(histories),
            position_indices=position_indices,
            targets=to_tensor(targets, device),
            target_mask=to_tensor(target_mask, device),
            negatives=negatives,
            ignored_negatives=ignored_negatives,
            log_odds=self.log_odds,
            epoch=epoch,
        )


def _split_into_windows(events: Events, length: int, reserved_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Split each row, minus its last `reserved_count` events, into spans of `length`. The oldest may be shorter."""
    usable_lengths = np.maximum(np.diff(events.indptr) - reserved_count, 0)
    window_offsets = np.concatenate(([0], np.cumsum(-(-usable_lengths // length))))
    row = ragged.get_row_indices(window_offsets)
    end_offsets = (
        events.indptr[row] + usable_lengths[row] - (np.arange(len(row)) - window_offsets[row]) * length
    )
    return np.maximum(end_offsets - length, events.indptr[row]), end_offsets


def _split_into_prefixes(events: Events, length: int, reserved_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a span of up to `length` that ends at each event, except the last `reserved_count` of each row."""
    last_events = np.flatnonzero(events.recency_rank >= reserved_count)
    return np.maximum(last_events + 1 - length, events.indptr[events.row[last_events]]), last_events + 1
