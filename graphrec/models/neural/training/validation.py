"""The validation holdout for early stopping."""

import numpy as np
import torch

from graphrec.data.events import Events
from graphrec.data.splits.leave_out import hold_out_last_event
from graphrec.models.neural.histories import iter_history_batches, to_tensor
from graphrec.models.neural.network import Network


class ValidationHoldout:
    """Holds out the last event of sampled users, if its item is new to them. The others are `train_events`."""

    def __init__(self, events: Events, network: Network, device: torch.device, rng: np.random.Generator):
        self.train_events, is_held_out = hold_out_last_event(events, network.settings.validation, rng)
        self.count = int(is_held_out.sum())
        last_events = events.indptr[1:] - 1

        candidates = rng.permutation(np.unique(events.item))[: network.validation_candidate_count].astype(
            np.int64
        )
        is_interacted = events.matrix[:, candidates].astype(bool)
        histories = self.train_events.filter_by_mask(is_held_out[self.train_events.row]).take_latest(
            network.settings.length
        )
        self.candidates = to_tensor(candidates[None], device)
        self.batches = [
            (
                batch,
                to_tensor(events.item[last_events[rows], None].astype(np.int64), device),
                to_tensor(~is_interacted[rows].toarray(), device),
            )
            for rows, batch in iter_history_batches(histories, network.max_batch_positions, device)
        ]

    def compute_ndcg(self, network: Network) -> float:
        """Return the nDCG of the held-out items among `candidates`. It has no cutoff, which would only add variance."""
        total = torch.zeros((), device=self.candidates.device)
        for histories, targets, is_unseen in self.batches:
            state = network.encode(histories)
            outranks_target = (
                network.score_items(state, self.candidates) >= network.score_items(state, targets)
            ) & is_unseen
            total += (1 / torch.log2(2 + outranks_target.sum(1))).sum()
        return float(total) / self.count
