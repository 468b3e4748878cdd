"""Graph signal filtering of a history: GF-CF (Shen et al., 2021), sharpened as in BSPM (Choi et al., 2023)."""

from functools import cached_property, partial
from typing import Annotated, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import dense, ragged, sparse
from graphrec.data.arrays.matrices import replace_values
from graphrec.data.arrays.top_k import select_sparse_top_k, select_top_k
from graphrec.data.dataset import Dataset
from graphrec.models.base import ABSENT, Queries, Range, Run, Scores
from graphrec.models.candidates import (
    CandidateGenerator,
    SourceCandidates,
    TopCandidates,
    select_candidates,
    to_coordinates,
)
from graphrec.models.checks import check_memory, require_events
from graphrec.models.graph.base import NeighborSettings, create_neighbors_field
from graphrec.models.matrix.item_weights import (
    ItemWeightModel,
    compute_clipped_power,
    create_activity_field,
    normalize_by_activity,
)
from graphrec.models.matrix.truncated_svd import compute_truncated_svd
from graphrec.models.storage.schema import StoredAs

EVENTS_PER_COMPONENT = 2000
MAX_COMPONENT_COUNT = 384
LARGE_BASIS_SIZE = 4_000_000  # elements in the low-rank basis, above which an ensemble pools candidates
DENSE_COOCCURRENCE_THRESHOLD = 5  # mean users per item pair above which the low-rank term is off by default
PROBE_COMPONENT_COUNT = 32  # eigenvectors used to match the scales of the two terms
MAX_EIGENVALUE_RATIO = 2.5  # cap relative to the mean eigenvalue, so that leading components do not dominate
POPULARITY_EXPONENT = 0.4  # the low-rank term is scaled by an item's user count ^ this
HISTORY_LENGTH_EXPONENT = 0.4  # and by the history length ^ this
HEAD_ITEM_FRACTION = 0.05  # the items that the low-rank term alone can make candidates


class GraphFilterSettings(NeighborSettings):
    neighbors: int = create_neighbors_field(300)
    activity: float = create_activity_field(0.5)
    source: float = Field(0.7, ge=0, le=2, description="Divide a link by its history item's users ^ this.")
    target: float | None = Field(
        None,
        ge=0,
        le=2,
        description="Divide a link by its candidate's users ^ this; by default higher on denser data.",
    )
    power: float = Field(
        1.3, gt=0, le=4, description="Raise each link weight to this power; above 1 favors strong links."
    )
    dim: int | None = Field(
        None, ge=0, le=4000, description="The rank of the low-rank term; by default derived from the data."
    )
    low_pass: float = Field(
        1.0, ge=0, le=100, description="The gain of the low-pass filter on each eigenvector."
    )
    sharpen: float = Field(
        0.7,
        ge=0,
        le=100,
        description="The gain subtracted from each eigenvector, in proportion to its eigenvalue.",
    )
    epochs: int = Field(3, gt=0, description="Passes of subspace iteration.")


class GraphFilter(ItemWeightModel[GraphFilterSettings]):
    """The sum of a sparse local term, each item's strongest links, and a low-rank term on the leading eigenvectors."""

    has_sparse_candidates = True
    ranges = {
        "activity": Range(0.0, 1.0),
        "source": Range(0.3, 1.0),
        "target": Range(0.0, 0.7),
        "power": Range(0.7, 2.0),
        "low_pass": Range(0.0, 3.0),
        "sharpen": Range(0.0, 1.5),
        "history": (None, 5, 20, 100),
    }

    basis: np.ndarray  # (items, components)
    gains: np.ndarray  # per component
    item_scales: Annotated[np.ndarray, StoredAs("lifts")]  # per item; 0 for an item without events

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.neighbors import compute_top_k_product

        require_events(data, "graph-filter")
        settings, user_items = self.settings, data.matrix
        check_memory(
            8 * len(data.items) * min(settings.neighbors, len(data.items)), "graph-filter", "Lower neighbors."
        )
        item_totals = user_items.sum(axis=0)
        # The more users two items share by chance, the more a popular candidate must be damped.
        mean_cooccurrence = (np.diff(user_items.indptr) ** 2.0).sum() / np.count_nonzero(item_totals) ** 2
        target = (
            np.clip(0.45 + 0.08 * np.log(mean_cooccurrence), 0.15, 0.7)
            if settings.target is None
            else settings.target
        )
        item_users = normalize_by_activity(user_items, settings.activity)
        row_divisors, column_divisors = (
            compute_clipped_power(item_totals, settings.source),
            compute_clipped_power(item_totals, target),
        )
        self.weights = compute_top_k_product(
            item_users,
            user_items,
            settings.neighbors,
            run.threads,
            row_scale=row_divisors,
            column_scale=column_divisors,
        )
        self.weights.data /= self.weights.data.max(initial=1e-30)
        self.weights.data **= settings.power
        self.item_scales = compute_clipped_power(item_totals, POPULARITY_EXPONENT) * (item_totals > 0)
        default_dim = (
            min(user_items.nnz // EVENTS_PER_COMPONENT, MAX_COMPONENT_COUNT)
            if mean_cooccurrence < DENSE_COOCCURRENCE_THRESHOLD
            else 0
        )
        dim = default_dim if settings.dim is None else settings.dim
        self.basis, self.gains = np.zeros((len(item_totals), 0), np.float32), np.zeros(0, np.float32)
        if dim and (settings.low_pass or settings.sharpen):
            self._fit_low_rank_term(user_items, item_totals, dim, run)

    def _fit_low_rank_term(self, user_items: csr_array, item_totals: np.ndarray, dim: int, run: Run) -> None:
        settings = self.settings
        user_normalized = normalize_by_activity(user_items, 0.5).T.tocsr()
        normalized = replace_values(
            user_normalized,
            user_normalized.data * compute_clipped_power(item_totals, -0.5)[user_normalized.indices],
        )
        eigenvalues, basis = compute_truncated_svd(normalized, dim, settings.epochs, run)
        self.basis = np.ascontiguousarray(basis)
        # The scale of `weights` depends on every exponent, so measure their response on these eigenvectors.
        probe_columns = slice(None, None, -(-len(eigenvalues) // PROBE_COMPONENT_COUNT))
        probes = self.basis[:, probe_columns]
        probe_response = (
            probes
            * (self.weights @ (probes / compute_clipped_power(item_totals, POPULARITY_EXPONENT)[:, None]))
        ).sum(dtype=float)
        mean_history_length = user_items.nnz / np.count_nonzero(np.diff(user_items.indptr))
        scale = (
            abs(probe_response)
            / eigenvalues[probe_columns].sum()
            / mean_history_length**HISTORY_LENGTH_EXPONENT
        )
        sharpening = settings.sharpen * np.minimum(eigenvalues, MAX_EIGENVALUE_RATIO * eigenvalues.mean())
        self.gains = (scale * (settings.low_pass * eigenvalues.mean() - sharpening)).astype(np.float32)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        seed_weights = self.get_seed_weights(queries)
        local_scores = sparse.multiply_matrices(seed_weights, self.weights)
        if not len(self.gains):
            return local_scores
        scores = self._project_queries(seed_weights) @ self._scaled_basis
        scores.ravel()[sparse.get_flat_indices(local_scores)] += local_scores.data
        scores[:, self._unscored_items] = ABSENT
        scores[seed_weights @ self.item_scales == 0] = ABSENT
        return scores

    @property
    @override
    def prefers_candidate_pool(self) -> bool:
        return self.basis.size > LARGE_BASIS_SIZE

    def create_candidate_generator(self, candidate_count: int, popularity: np.ndarray) -> CandidateGenerator:
        return partial(self._generate_candidates, candidate_count=candidate_count)

    def _generate_candidates(self, queries: Queries, candidate_count: int) -> SourceCandidates:
        """Return the top items by local score, and the top head items, whose low-rank score can be large."""
        if not len(self.gains):
            return select_candidates(self.score(queries), candidate_count)
        seed_weights = self.get_seed_weights(queries)
        head_items, head_vectors = self._head
        local_scores = sparse.multiply_matrices(seed_weights, self.weights)
        query_vectors = self._project_queries(seed_weights)
        is_scorable = seed_weights @ self.item_scales > 0
        read_local_scores = sparse.create_value_lookup(
            sparse.get_flat_indices(local_scores), local_scores.data, local_scores.shape
        )

        def score_pairs(row: np.ndarray, item: np.ndarray) -> np.ndarray:
            items_by_query, item_scales = (
                np.split(item, ragged.compute_indptr(row, len(queries))[1:-1]),
                self.item_scales[item],
            )
            low_rank_scores = np.concatenate(
                [
                    self.basis[query_items] @ vector
                    for query_items, vector in zip(items_by_query, query_vectors, strict=True)
                ]
            )
            return np.where(
                is_scorable[row] & (item_scales > 0),
                low_rank_scores * item_scales + read_local_scores(row * local_scores.shape[1] + item),
                ABSENT,
            )

        head_scores = dense.compute_dot_products(query_vectors, head_vectors)
        head_row, head_item = to_coordinates(head_items[select_top_k(head_scores, candidate_count)])
        local_row, local_item = select_sparse_top_k(local_scores, 2 * candidate_count)
        return TopCandidates(np.append(head_row, local_row), np.append(head_item, local_item), score_pairs)

    def _project_queries(self, seed_weights: csr_array) -> np.ndarray:
        return (seed_weights @ self.basis) * self.gains * _compute_length_scales(seed_weights)

    @cached_property
    def _head(self) -> tuple[np.ndarray, np.ndarray]:
        squared_norms = np.einsum("ij,ij->i", self.basis, self.basis) * self.item_scales**2
        head_items = np.argsort(-squared_norms, kind="stable")[
            : max(int(HEAD_ITEM_FRACTION * len(squared_norms)), 1)
        ]
        return head_items, self.basis[head_items] * self.item_scales[head_items, None]

    @override
    def get_item_matrix(self) -> csr_array | None:
        return None if len(self.gains) else self.weights

    @cached_property
    def _scaled_basis(self) -> np.ndarray:
        """Shape (components, items): for a few queries, BLAS is twice as fast with this layout."""
        return np.multiply(self.basis.T, self.item_scales, order="C")

    @cached_property
    def _unscored_items(self) -> np.ndarray:
        return np.flatnonzero(self.item_scales == 0)

    @override
    def get_pair_weights(self, history: np.ndarray, items: np.ndarray, query: Queries) -> np.ndarray:
        gains = (
            self.gains * self.item_scales[items, None] * _compute_length_scales(self.get_seed_weights(query))
        )
        return (
            super().get_pair_weights(history, items, query)
            + (self.basis[items] * gains) @ self.basis[history].T
        )


def _compute_length_scales(seed_weights: csr_array) -> np.ndarray:
    history_lengths = np.bincount(
        ragged.get_row_indices(seed_weights.indptr), seed_weights.data, seed_weights.shape[0]
    )
    return (history_lengths**HISTORY_LENGTH_EXPONENT).astype(np.float32)[:, None]
