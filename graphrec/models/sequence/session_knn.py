"""Session-based kNN: the items that followed in the past sessions most similar to the history.

It combines V-SKNN (Ludewig and Jannach, 2018) and STAN (Garg et al., 2019). The model stores item sequences without
user ids or timestamps.
"""

from itertools import pairwise
from typing import Annotated, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import ragged, sparse, top_k
from graphrec.data.arrays.matrices import replace_values
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models.base import Model, Queries, Range, Run
from graphrec.models.graph.base import create_history_field, create_neighbors_field
from graphrec.models.sequence.repeats import SequenceModel
from graphrec.models.settings import Settings
from graphrec.models.storage.schema import StoredAs

MAX_SESSION_LENGTH = 40  # a longer session is split into segments, which bounds the cost of a lookup
QUERY_BATCH_SIZE = 128


class SessionKNNSettings(Settings):
    neighbors: int = create_neighbors_field(
        300, "The number of most similar sessions to use. Ties with the last are kept."
    )
    history: int | None = create_history_field(10)
    sample: int = Field(
        500, gt=0, lt=2**31, description="Search only this many latest sessions of each item."
    )
    decay: float = Field(0.6, gt=0, le=1, description="The decay factor per position back in the history.")
    reach: float = Field(
        0.8, gt=0, le=1, description="The decay factor per position from the shared item in a past session."
    )
    backward: float = Field(0.7, gt=0, description="The weight of items that precede the shared item.")
    recency: float = Field(1, ge=0, le=20, description="The oldest session counts 1 / 2^this of the newest.")
    damping: float = Field(0.5, ge=0, le=1, description="A shared item is divided by its sessions ^ this.")
    power: float = Field(1.5, gt=0, le=4, description="A session's vote is its similarity ^ this.")


class SessionKNN(Model[SessionKNNSettings], SequenceModel):
    has_sparse_candidates = True
    ranges = {
        "neighbors": Range(50, 1500, log=True),
        "sample": Range(100, 2500, log=True),
        "decay": Range(0.2, 1.0),
        "reach": Range(0.5, 1.0),
        "backward": Range(0.2, 1.0),
        "recency": Range(0.0, 6.0),
        "damping": Range(0.0, 0.7),
        "power": Range(1.0, 3.0),
    }

    # The stored sessions, newest first, in CSR layout: `session_offsets` indexes the next two arrays.
    session_offsets: Annotated[np.ndarray, StoredAs("starts")]
    session_items: Annotated[np.ndarray, StoredAs("items")]
    event_weights: Annotated[np.ndarray, StoredAs("weights")]
    event_orders: Annotated[
        np.ndarray, StoredAs("marks")
    ]  # the `order` of one event per session, for erasure
    inverted_index: Annotated[
        csr_array, StoredAs("index")
    ]  # (items, latest sessions): the item's contribution to a session's similarity

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        sessions = _split_into_segments(data.events.distinct)
        if not sessions.n_rows:
            raise GraphRecError(
                "session-knn needs histories of two items or more.", hint="Train popular instead."
            )
        self.fit_repeats(data.events)
        self.session_offsets, self.session_items, self.event_weights = (
            sessions.indptr,
            sessions.item,
            sessions.weight,
        )
        self.event_orders = sessions.order[sessions.indptr[:-1]]
        item_sessions = sessions.matrix.T.tocsr()
        session_counts, item = np.diff(item_sessions.indptr), ragged.get_row_indices(item_sessions.indptr)
        session_weights = np.exp2(-settings.recency * np.linspace(0, 1, sessions.n_rows)) / np.sqrt(
            np.diff(sessions.indptr)
        )
        is_sampled = np.arange(item_sessions.nnz) - item_sessions.indptr[item] < settings.sample
        contributions = (
            is_sampled * session_weights[item_sessions.indices] / session_counts[item] ** settings.damping
        )
        self.inverted_index = replace_values(item_sessions, contributions.astype(np.float32))
        self.inverted_index.eliminate_zeros()

    def erase_histories(self, event_orders: np.ndarray) -> bool:
        is_erased = np.isin(self.event_orders, event_orders)
        kept_sessions = np.flatnonzero(~is_erased)
        self.session_offsets, entry_indices = ragged.gather_rows(self.session_offsets, kept_sessions)
        self.session_items, self.event_weights = (
            self.session_items[entry_indices],
            self.event_weights[entry_indices],
        )
        self.event_orders, self.inverted_index = (
            self.event_orders[kept_sessions],
            self.inverted_index[:, kept_sessions],
        )
        return bool(is_erased.any())

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        recent = queries.events.distinct.take_latest(self.settings.history)
        weight = recent.weight * self.settings.decay**recent.recency_rank
        seed_weights = sparse.build_csr(
            weight.astype(np.float32), recent.item.copy(), recent.indptr, recent.n_items
        )
        if len(queries) <= QUERY_BATCH_SIZE:
            return self._compute_votes(seed_weights)
        return vstack(
            [
                self._compute_votes(seed_weights[start : start + QUERY_BATCH_SIZE])
                for start in range(0, len(queries), QUERY_BATCH_SIZE)
            ],
            "csr",
        )

    def _compute_votes(self, seed_weights: csr_array) -> csr_array:
        """Each similar session votes for its items, most for those just after its highest-weighted seed item."""
        settings = self.settings
        similarities = _keep_top_k(
            sparse.multiply_matrices(seed_weights, self.inverted_index), self.settings.neighbors
        )
        indptr, entry_indices = ragged.gather_rows(self.session_offsets, similarities.indices)
        lengths, item, query_offsets = (
            np.diff(indptr),
            self.session_items[entry_indices],
            indptr[similarities.indptr],
        )
        flat_indices = ragged.get_row_indices(query_offsets) * np.int64(seed_weights.shape[1]) + item
        entry_seed_weights = sparse.create_value_lookup(
            sparse.get_flat_indices(seed_weights), seed_weights.data, seed_weights.shape
        )(flat_indices)
        # Positive floats sort like their bit patterns, so one maximum finds the largest seed weight and its index.
        packed_keys = entry_seed_weights.view(np.int32).astype(np.int64) << 32 | np.arange(len(entry_indices))
        anchors = np.maximum.reduceat(packed_keys, indptr[:-1]) & 0xFFFFFFFF
        distances = np.arange(-MAX_SESSION_LENGTH, MAX_SESSION_LENGTH)
        position_weights = settings.reach ** np.abs(distances) * np.where(distances < 0, settings.backward, 1)
        votes = (
            position_weights[np.arange(len(entry_indices)) + np.repeat(MAX_SESSION_LENGTH - anchors, lengths)]
            * self.event_weights[entry_indices]
        )
        # The product adds up each query's votes for an item, with no sorting.
        session_weight_components = (
            similarities.data.astype(float) ** settings.power,
            np.arange(similarities.nnz),
            similarities.indptr,
        )
        session_votes = sparse.build_csr(votes, item, indptr, seed_weights.shape[1])
        return sparse.multiply_matrices(
            sparse.build_csr(*session_weight_components, similarities.nnz), session_votes
        )


def _split_into_segments(events: Events) -> Events:
    """Return a row per segment of 2 to MAX_SESSION_LENGTH items, newest first."""
    starts = ragged.find_run_starts(events.row, events.recency_rank // MAX_SESSION_LENGTH)
    segments = events.take_indices(np.arange(len(events)), np.append(starts, len(events)))
    kept_segments = np.flatnonzero(np.diff(segments.indptr) > 1)
    last_events = segments.indptr[kept_segments + 1] - 1
    return segments.select_rows(
        kept_segments[np.lexsort((segments.order[last_events], segments.time[last_events]))[::-1]]
    )


def _keep_top_k(scores: csr_array, k: int) -> csr_array:
    """Keep each row's `k` largest entries, and those that tie with the last."""
    for start, stop in pairwise(scores.indptr.tolist()):
        if stop - start > k:
            row = scores.data[start:stop]
            row[row < top_k.get_kth_largest(row, k)] = 0
    scores.eliminate_zeros()
    scores.has_sorted_indices = False
    scores.sort_indices()  # fixes the summation order, whatever the batch
    return scores
