"""Factorized personalized Markov chains (Rendle et al., 2010): long-term preference plus a last-item transition."""

from typing import Annotated, override

import numpy as np
from pydantic import Field

from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Run
from graphrec.models.sequence.transitions import (
    TransitionModel,
    TransitionSettings,
    extract_transitions,
    get_last_item_vectors,
)
from graphrec.models.storage.schema import StoredAs


class FPMCSettings(TransitionSettings):
    dim: int = Field(64, gt=0, le=2000, description="The size of each half of a vector.")


class FPMC(TransitionModel[FPMCSettings]):
    """An item vector has two halves: the first multiplies the user vector, and the second the last item's vector."""

    previous_item_vectors: Annotated[
        np.ndarray, StoredAs("sources")
    ]  # each item's vector as the source of a transition

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        positives, context = extract_transitions(data, "fpmc")
        trainer, dim = PairwiseTrainer(data, self.settings, run), self.settings.dim
        users, previous_items = (
            trainer.create_table(len(data.users), dim),
            trainer.create_table(len(data.items), dim),
        )
        padded_dim = users.vectors.shape[1]
        items = trainer.create_table(len(data.items), 2 * padded_dim)
        items.vectors[:, dim:padded_dim] = items.vectors[:, padded_dim + dim :] = 0
        excluded_negatives = data.matrix if self.settings.spare_seen else None
        trainer.fit(
            positives, items, users, previous_items, context=context, excluded_negatives=excluded_negatives
        )
        self.previous_item_vectors = previous_items.vectors[:, :dim].copy()
        factors = np.hstack((items.vectors[:, :dim], items.vectors[:, padded_dim : padded_dim + dim]))
        self.finalize_fit(data, factors, np.pad(users.vectors[:, :dim], ((0, 0), (0, dim))), items.bias)

    @override
    def compute_context_vectors(self, queries: Queries) -> np.ndarray:
        last_item_vectors = get_last_item_vectors(
            self.previous_item_vectors, self.get_embedded_mask(), queries.events
        )
        return np.hstack((np.zeros_like(last_item_vectors), last_item_vectors))
