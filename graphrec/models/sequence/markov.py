"""A Markov chain over items: the probability that one item follows another."""

from collections.abc import Callable
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, top_k
from graphrec.data.arrays.matrices import normalize_row_sums
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Queries, Range, Run
from graphrec.models.checks import check_memory
from graphrec.models.graph.base import NeighborModel, NeighborSettings, create_history_field
from graphrec.models.matrix.factor_model import create_dim_field
from graphrec.models.pairwise.base import PairwiseTrainingSettings
from graphrec.models.sequence.repeats import SequenceModel
from graphrec.models.sequence.transitions import (
    TransitionContext,
    create_recency_field,
    extract_transitions,
    require_transitions,
    weight_by_recency,
)


class MarkovSettings(NeighborSettings):
    history: int | None = create_history_field(10)
    recency: float = create_recency_field(1)
    window: int = Field(
        10,
        gt=0,
        le=50,
        description="An item n positions later, for n up to this, counts as 1 / n of a transition.",
    )
    dim: int | None = create_dim_field(
        None, "Factorize direct transitions into vectors of this size; `none` uses counts."
    )
    training: PairwiseTrainingSettings = PairwiseTrainingSettings()


class Markov(NeighborModel[MarkovSettings], SequenceModel):
    """With `history=1` and `window=1` this is the plain first-order chain."""

    ranges = {"history": Range(1, 50, log=True), "recency": Range(0.0, 3.0), "window": Range(1, 20)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.neighbors import compute_top_k_by_blocks, compute_top_k_product

        settings = self.settings
        self.fit_repeats(data.events)
        if settings.dim:
            get_successors = self._fit_factorized(
                data, *extract_transitions(data, "markov"), settings.dim, run
            )
            cost = np.full(len(data.items), len(data.items))
            self.neighbors = normalize_row_sums(
                compute_top_k_by_blocks(get_successors, cost, settings.neighbors, run.threads)
            )
            return
        require_transitions(data, "markov")
        events = data.events.positive
        check_memory((8 * settings.window + 40) * len(events), "markov", "Lower window.")
        successors = _build_successor_matrix(events, settings.window)
        item_events = ragged.build_incidence_matrix(
            events.item, np.arange(len(events)), successors.shape[::-1]
        )
        totals = np.maximum(item_events @ successors.sum(axis=1), np.finfo(np.float32).tiny)
        self.neighbors = compute_top_k_product(
            item_events, successors, settings.neighbors, run.threads, row_scale=totals
        )

    def _fit_factorized(
        self, data: Dataset, positives: Events, context: TransitionContext, dim: int, run: Run
    ) -> Callable[[slice], csr_array]:
        """Train, and return a function that gives the most probable successors of `rows`, with their probabilities."""
        from scipy.special import softmax

        from graphrec.models.pairwise.trainer import PairwiseTrainer

        trainer = PairwiseTrainer(data, self.settings.training, run)
        items, previous_items = (trainer.create_table(len(data.items), dim) for _ in range(2))
        trainer.fit(positives, items, None, previous_items, context=context)
        bias = np.where(data.item_degrees > 0, items.bias, ABSENT)
        has_successor = np.bincount(context[0], minlength=len(bias)) > 0
        neighbor_count = min(self.settings.neighbors + 1, len(bias))  # one may be the item itself

        def get_successors(rows: slice) -> csr_array:
            scores = previous_items.vectors[rows] @ items.vectors.T + bias
            top_items = top_k.partition_top_k(scores, neighbor_count)
            probabilities = (
                softmax(np.take_along_axis(scores, top_items, axis=1), axis=1) * has_successor[rows, None]
            )
            indptr = np.arange(len(top_items) + 1) * neighbor_count
            return csr_array((probabilities.ravel(), top_items.ravel(), indptr), shape=scores.shape)

        return get_successors

    @property
    @override
    def is_neighbor_sum(self) -> bool:
        return False  # `get_seed_weights` is overridden

    @override
    def get_seed_weights(self, queries: Queries) -> csr_array:
        return weight_by_recency(
            queries.events.distinct.take_latest(self.settings.history), self.settings.recency
        )


def _build_successor_matrix(events: Events, window: int) -> csr_array:
    """Return the (events, items) matrix of weight / distance for each later event within `window` on another item."""
    items, weights = (np.zeros((len(events), window), dtype) for dtype in (np.int32, np.float32))
    for distance in range(1, min(window + 1, len(events))):
        later_items = items[:-distance, distance - 1] = events.item[distance:]
        is_transition = (events.recency_rank[:-distance] >= distance) & (
            later_items != events.item[:-distance]
        )
        weights[:-distance, distance - 1] = events.weight[distance:] * is_transition / distance
    indptr = np.arange(len(events) + 1, dtype=np.int32 if items.size < 2**31 else np.int64) * window
    successors = csr_array((weights.ravel(), items.ravel(), indptr), shape=(len(events), events.n_items))
    successors.eliminate_zeros()
    return successors
