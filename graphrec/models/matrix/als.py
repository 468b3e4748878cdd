"""Implicit ALS (Hu, Koren and Volinsky, 2008): confidence-weighted least squares over all user-item pairs."""

from functools import cached_property, partial
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import check_memory, require_events
from graphrec.models.matrix.factor_model import FactorModel, create_dim_field
from graphrec.models.settings import Settings
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

CHUNK_COST = 100_000  # matrix entries per chunk, counting each row as ROW_COST entries
ROW_COST = 20
DIM_ALIGNMENT = 16  # rows are padded to a multiple of this, which fills whole SIMD registers on any CPU


class ALSSettings(Settings):
    dim: int = create_dim_field(64)
    epochs: int = Field(10, gt=0, description="Sweeps over the items and the users.")
    alpha: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="An event's confidence is 1 + alpha * its weight; by default higher on sparser data.",
    )
    l2: float | None = Field(
        None,
        ge=1e-6,
        le=1e9,
        description="The L2 penalty on each vector; by default derived from the event count.",
    )
    steps: int = Field(2, gt=0, description="Conjugate-gradient steps on each vector in a sweep.")


class ALS(FactorModel[ALSSettings]):
    ranges = {
        "dim": (16, 32, 64, 128, 256),
        "alpha": Range(0.5, 100, log=True),
        "l2": Range(0.1, 300, log=True),
    }

    alpha: float
    l2: float

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.transpose import transpose

        require_events(data, "als")
        settings, user_items = self.settings, data.matrix
        check_memory(
            12 * sum(user_items.shape) * (settings.dim + DIM_ALIGNMENT) + 32 * user_items.nnz,
            "als",
            "Lower dim.",
        )
        pair_count = np.count_nonzero(np.diff(user_items.indptr)) * float(np.count_nonzero(data.item_degrees))
        self.alpha = (
            0.4 * float(pair_count / user_items.nnz) ** 0.5 if settings.alpha is None else settings.alpha
        )
        self.l2 = settings.l2 or user_items.nnz**0.5 / 30
        users, items = _ALSFactors(user_items, self), _ALSFactors(transpose(user_items, run.threads), self)
        initial_vectors = (
            np.random.default_rng(run.seed).random((len(users.vectors), settings.dim), np.float32) - 0.5
        )
        users.vectors[:, : settings.dim] = (
            initial_vectors * (np.diff(user_items.indptr) > 0)[:, None] * settings.dim**-0.5
        )
        with threadpool_limits(1), track_progress("Training", settings.epochs, "sweeps") as update_progress:
            gram = users.vectors.T @ users.vectors
            for _ in range(settings.epochs):
                gram = users.update_vectors(
                    items, items.update_vectors(users, gram, run.threads), run.threads
                )
                update_progress(1)
        self.set_factors(data, items.vectors[:, : settings.dim], users.vectors[:, : settings.dim])

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        """Solve each history's least squares exactly, in the primal or the dual form, whichever is smaller."""
        matrix, dim = queries.matrix, self.settings.dim
        vectors, history_lengths = np.zeros((len(queries), dim)), np.diff(matrix.indptr)
        items, item_positions = np.unique(matrix.indices, return_inverse=True)
        whitened = self.factors[items] @ self._whitening
        for length in np.unique(history_lengths[history_lengths > 0]).tolist():
            rows = np.flatnonzero(history_lengths == length)  # histories of one length are solved in one call
            entries = matrix.indptr[rows, None] + np.arange(length)
            history_factors, extra_confidence = (
                whitened[item_positions[entries]],
                self.alpha * matrix.data[entries, None].astype(float),
            )
            if length < dim:
                solutions = history_factors.mT @ np.linalg.solve(
                    extra_confidence * (history_factors @ history_factors.mT) + np.eye(length),
                    1 + extra_confidence,
                )
            else:
                solutions = np.linalg.solve(
                    history_factors.mT @ (history_factors * extra_confidence) + np.eye(dim),
                    history_factors.mT @ (1 + extra_confidence),
                )
            vectors[rows] = solutions[..., 0]
        return vectors @ self._whitening.T

    @override
    def compute_contributions(self, query: Queries, items: np.ndarray) -> np.ndarray:
        """Decompose the folded-in vector as a weighted sum of the history's item vectors (section 5 of the paper)."""
        events = query.events.distinct
        history_factors, extra_confidence = (
            self.factors[events.item] @ self._whitening,
            self.alpha * events.weight.astype(float),
        )
        system = (history_factors.T * extra_confidence) @ history_factors + np.eye(self.settings.dim)
        return (
            np.linalg.solve(system, (self.factors[items] @ self._whitening).T).T
            @ history_factors.T
            * (1 + extra_confidence)
        )

    @cached_property
    def _whitening(self) -> np.ndarray:
        """The change of basis that maps the items' Gram matrix plus the L2 penalty to the identity."""
        factors = self.factors.astype(float)
        eigenvalues, rotation = np.linalg.eigh(factors.T @ factors)
        return rotation / np.sqrt(np.maximum(eigenvalues, 0) + self.l2)


class _ALSFactors:
    """The user or the item vectors, with their interactions in the kernel's layout."""

    def __init__(self, matrix: csr_array, model: ALS) -> None:
        from graphrec.kernels.als import ENTRY_GROUP_SIZE
        from graphrec.kernels.neighbors import split_rows_by_cost

        self.settings, self.l2 = model.settings, np.float32(model.l2)
        self.vectors = np.zeros(
            (matrix.shape[0], -(-model.settings.dim // DIM_ALIGNMENT) * DIM_ALIGNMENT), np.float32
        )
        self.indptr = matrix.indptr.astype(np.int64)
        self.columns = np.pad(matrix.indices.astype(np.int32, copy=False), (0, 2 * ENTRY_GROUP_SIZE))
        self.extra_confidence = np.pad(np.float32(model.alpha) * matrix.data, (0, 2 * ENTRY_GROUP_SIZE))
        self.chunks = split_rows_by_cost(np.diff(self.indptr) + ROW_COST, CHUNK_COST)

    def update_vectors(self, fixed: "_ALSFactors", gram: np.ndarray, threads: int) -> np.ndarray:
        """Update every vector against `fixed`, whose Gram matrix is `gram`. Return the Gram matrix of the result."""
        dim = self.settings.dim
        eigenvalues, rotation = np.zeros(len(gram), np.float32), np.eye(len(gram), dtype=np.float32)
        eigenvalues[:dim], rotation[:dim, :dim] = np.linalg.eigh(gram[:dim, :dim])
        list(run_chunks(partial(fixed.rotate_chunk, rotation), fixed.chunks, threads))
        update_chunk = partial(self._update_chunk, fixed.vectors, np.maximum(eigenvalues, 0), rotation)
        return sum(run_chunks(update_chunk, self.chunks, threads), np.zeros(gram.shape))

    def rotate_chunk(self, rotation: np.ndarray, chunk: tuple[int, int]) -> np.ndarray:
        rows = self.vectors[slice(*chunk)]
        rows[:] = rows @ rotation
        return rows

    def _update_chunk(
        self, fixed_vectors: np.ndarray, eigenvalues: np.ndarray, rotation: np.ndarray, chunk: tuple[int, int]
    ) -> np.ndarray:
        from graphrec.kernels.als import solve_rows

        settings = self.settings
        rows = self.rotate_chunk(rotation, chunk)
        entries = self.indptr[chunk[0] : chunk[1] + 1], self.columns, self.extra_confidence
        solve_rows(
            rows,
            *entries,
            fixed_vectors,
            eigenvalues + self.l2,
            self.l2,
            settings.steps,
            np.empty((5, len(eigenvalues)), np.float32),
        )
        return rows.T @ rows
