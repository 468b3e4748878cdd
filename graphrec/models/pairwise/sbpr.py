"""Social BPR (Zhao et al., 2014): friends' items rank below a user's own items and above all others."""

from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import binarize_matrix, normalize_row_sums, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import check_memory, require_events, require_friends
from graphrec.models.pairwise.base import PAIRWISE_RANGES, PairwiseModel, PairwiseSettings


class SBPRSettings(PairwiseSettings):
    social: float = Field(
        0.03, ge=0, le=1, description="The fraction of updates that use a friend's item; the paper uses 1."
    )


class SBPR(PairwiseModel[SBPRSettings]):
    """A user without a history is represented by the mean of their friends."""

    required_inputs = frozenset({"state", "friends"})
    friend_hop_count = 1
    ranges = PAIRWISE_RANGES | {"social": Range(0.01, 1.0, log=True)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        require_events(data, "sbpr")
        require_friends(data, "sbpr", "bpr")
        trainer, dim = PairwiseTrainer(data, self.settings, run), self.settings.dim
        friend_item_counts = count_friend_items(data)
        items, users = trainer.create_table(len(data.items), dim), trainer.create_table(len(data.users), dim)
        friend_item_weights = replace_values(friend_item_counts, 1 / (1 + friend_item_counts.data))
        trainer.fit(
            data.events.distinct,
            items,
            users,
            excluded_negatives=data.matrix,
            intermediate_items=friend_item_weights,
            intermediate_fraction=self.settings.social,
        )
        self.finalize_fit(data, items.vectors[:, :dim], users.vectors[:, :dim], items.bias)

    @override
    def compute_history_means(self, queries: Queries) -> np.ndarray:
        means = super().compute_history_means(queries)
        empty_rows = np.flatnonzero(~means.any(axis=1))
        if len(empty_rows) and queries.friends is not None and queries.friend_queries is not None:
            friend_means = super().compute_history_means(queries.friend_queries)
            friends = _get_positive_links(queries.friends[empty_rows])
            means[empty_rows] = (
                normalize_row_sums(
                    replace_values(friends, friends.data * friend_means[friends.indices].any(axis=1))
                )
                @ friend_means
            )
        return means

    @override
    def get_scorable_mask(self, queries: Queries) -> np.ndarray:
        is_scorable = super().get_scorable_mask(queries)
        if queries.friends is None or queries.friend_queries is None:
            return is_scorable
        return is_scorable | (
            _get_positive_links(queries.friends) @ super().get_scorable_mask(queries.friend_queries) > 0
        )


def count_friend_items(data: Dataset) -> csr_array:
    """Return the (users, items) count of friends who have each item that the user does not have."""
    friends, user_items = _get_positive_links(data.follows), binarize_matrix(data.matrix)
    max_entry_count = np.minimum(friends @ np.diff(user_items.indptr), len(data.items)).sum(dtype=float)
    check_memory(32 * max_entry_count, "Listing the items of each user's friends", "Try bpr, or friends.")
    counts = friends @ user_items
    return counts - counts.multiply(user_items)


def _get_positive_links(follows: csr_array) -> csr_array:
    return (follows > 0).astype(np.float32)  # negative weights (distrust) are ignored
