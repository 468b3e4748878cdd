"""Item-to-item transitions, and the base class of the factor models that are trained on them."""

from typing import Any, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models.base import Queries, Range
from graphrec.models.checks import require_sequences
from graphrec.models.pairwise.base import (
    PAIRWISE_RANGES,
    PairwiseModel,
    PairwiseSettings,
    create_temperature_field,
)
from graphrec.models.sequence.repeats import SequenceModel

FOLD_IN_BATCH_SIZE = 20_000  # users folded in at once

type TransitionContext = tuple[
    np.ndarray, np.ndarray
]  # each event's previous item, and its weight in the query


def create_recency_field(default: float) -> Any:
    return Field(default, ge=0, le=10, description="The nth latest item has the weight 1 / n ^ this.")


class TransitionSettings(PairwiseSettings):
    temperature: float = create_temperature_field(0)
    recency: float = create_recency_field(0.5)
    spare_seen: bool = Field(
        True, description="Exclude the user's own items from negatives. Disable it for use with --repeats."
    )


class TransitionModel[S: TransitionSettings](PairwiseModel[S], SequenceModel):
    """Every user is folded in with recency weights, which predicts better than the trained user vector."""

    required_inputs = frozenset()
    ranges = PAIRWISE_RANGES | {"recency": Range(0.0, 1.5)}

    @override
    def finalize_fit(
        self, data: Dataset, factors: np.ndarray, user_vectors: np.ndarray, bias: np.ndarray
    ) -> None:
        super().finalize_fit(data, factors, user_vectors, bias)
        self.fit_repeats(data.events)
        batches = np.array_split(np.arange(len(user_vectors)), len(user_vectors) // FOLD_IN_BATCH_SIZE + 1)
        folded_vectors = [
            self.fold_in(Queries(data.events.select_rows(rows).drop_retracted())) for rows in batches
        ]
        self.set_factors(data, factors, np.vstack(folded_vectors, dtype=np.float32))

    @override
    def compute_history_means(self, queries: Queries) -> np.ndarray:
        return self.average_item_vectors(weight_by_recency(queries.events.distinct, self.settings.recency))


def weight_by_recency(events: Events, exponent: float) -> csr_array:
    """Return the (rows, items) matrix of distinct `events`, with the nth latest weighted by 1 / n ** exponent."""
    weights = (events.weight * (events.recency_rank + 1.0) ** -exponent).astype(np.float32)
    return sparse.build_csr(weights, events.item.copy(), events.indptr, events.n_items)


def require_transitions(data: Dataset, model_name: str) -> np.ndarray:
    """Return a mask of the positive events that directly follow a different item. Raise if there are none."""
    require_sequences(data, model_name)
    events = data.events.positive
    is_transition = np.append(False, (np.diff(events.row) == 0) & (np.diff(events.item) != 0))
    if not is_transition.any():
        raise GraphRecError(
            f"{model_name} needs one item after another, and no user has two.", hint="Try popular."
        )
    return is_transition


def extract_transitions(data: Dataset, model_name: str) -> tuple[Events, TransitionContext]:
    """Return the events that directly follow a different item, and those previous items."""
    events, is_transition = data.events.positive, require_transitions(data, model_name)
    previous_items = events.item[np.flatnonzero(is_transition) - 1]
    return events.filter_by_mask(is_transition), (previous_items, np.ones(len(previous_items), np.float32))


def get_last_item_vectors(item_vectors: np.ndarray, is_embedded: np.ndarray, events: Events) -> np.ndarray:
    """Return the vector of each history's latest item in `is_embedded`, or zeros if it has none."""
    events = events.positive
    embedded_events = np.flatnonzero(is_embedded[events.item])
    last_events = embedded_events[np.diff(events.row[embedded_events], append=-1) != 0]
    vectors = np.zeros((events.n_rows, item_vectors.shape[1]), np.float32)
    vectors[events.row[last_events]] = item_vectors[events.item[last_events]]
    return vectors
