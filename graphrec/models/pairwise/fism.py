"""Factored item similarity (Kabbur et al., 2013): a user vector is the sum of the history's context vectors."""

from typing import Annotated, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import require_events
from graphrec.models.matrix.factor_model import FactorModel
from graphrec.models.pairwise.base import PAIRWISE_RANGES, PairwiseSettings, create_learning_rate_field
from graphrec.models.storage.schema import StoredAs


class FISMSettings(PairwiseSettings):
    learning_rate: float = create_learning_rate_field(1)
    alpha: float = Field(
        0.5, ge=0, le=1, description="A history's sum is divided by its length to this power."
    )


class FISM(FactorModel[FISMSettings]):
    required_inputs = frozenset()
    ranges = {**PAIRWISE_RANGES, "alpha": Range(0.3, 1.0)}

    context_vectors: Annotated[
        np.ndarray, StoredAs("sources")
    ]  # the vector of each item as part of a history

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        require_events(data, "fism")
        trainer, dim = PairwiseTrainer(data, self.settings, run, regularization_scale=0.15), self.settings.dim
        items, contexts = (trainer.create_table(len(data.items), dim) for _ in range(2))
        # An item must not predict itself, so each example subtracts its target item from the history.
        events = data.events.distinct
        history = self._compute_history_weights(events, excluded_count=1)
        trainer.fit(
            events,
            items,
            None,
            contexts,
            query_features=history,
            context=(events.item, -history.data),
            excluded_negatives=history,
        )
        self.set_factors(data, items.vectors[:, :dim], bias=items.bias)
        self.context_vectors = contexts.vectors[:, :dim] * self.get_embedded_mask()[:, None]

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        return (
            self._compute_history_weights(self._filter_embedded_events(queries.events.distinct))
            @ self.context_vectors
        )

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Return the (items, history items) contributions to each score."""
        events = query.events.distinct
        history_weights = np.zeros(len(events), np.float32)
        history_weights[self.get_embedded_mask()[events.item]] = self._compute_history_weights(
            self._filter_embedded_events(events)
        ).data
        return self.factors[items] @ self.context_vectors[events.item].T * history_weights

    def _filter_embedded_events(self, events: Events) -> Events:
        return events.filter_by_mask(self.get_embedded_mask()[events.item])

    def _compute_history_weights(self, events: Events, excluded_count: int = 0) -> csr_array:
        """Return each event's coefficient in its row's vector, in event order. A row's event weights are scaled to
        mean 1.
        """
        history_lengths = np.diff(events.indptr)[events.row]
        weights = events.weight * history_lengths / np.bincount(events.row, events.weight)[events.row]
        history_weights = (
            weights / np.maximum(history_lengths - excluded_count, 1.0) ** self.settings.alpha
        ).astype(np.float32)
        return csr_array((history_weights, events.item, events.indptr), shape=(events.n_rows, events.n_items))
