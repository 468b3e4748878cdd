"""item2vec's baseline: the SVD of the item co-occurrence matrix (Barkan and Koenigstein, 2016)."""

from collections.abc import Callable
from typing import override

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models.base import Run
from graphrec.models.checks import check_memory
from graphrec.models.embedding.item2vec import NO_PAIRS_MESSAGE
from graphrec.models.embedding.settings import VECTOR_RANGES, VectorSettings
from graphrec.models.embedding.vectors import CosineEmbeddingModel
from graphrec.progress import track_progress

OVERSAMPLING_DIM = 16  # extra basis vectors, which speed up convergence of the leading ones
MIN_NORM_FRACTION = 1e-5  # a vector below this fraction of the largest norm is rounding error


class ItemSVDSettings(VectorSettings):
    dim: int = Field(64, gt=0, le=4096, description="The embedding dimension.")
    epochs: int = Field(12, gt=0, description="The number of subspace iterations.")
    shrink: float = Field(
        100, ge=0, description="Added to each item's pair count, to down-weight rare items."
    )


class ItemSVD(CosineEmbeddingModel[ItemSVDSettings]):
    """Item vectors are the rows of U √S, for co-occurrence counts normalized by the square roots of item totals.

    The co-occurrence matrix is never materialized.
    """

    ranges = VECTOR_RANGES | {"dim": (32, 64, 128, 256), "shrink": (0, 10, 100, 1000)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        check_memory(
            8 * (4 * len(data.items) + len(data.users)) * (settings.dim + OVERSAMPLING_DIM),
            "item-svd",
            "Lower dim.",
        )
        baskets = data.matrix[np.diff(data.matrix.indptr) > 1].astype(np.float64)
        if not baskets.nnz:
            raise GraphRecError(NO_PAIRS_MESSAGE)
        items = np.unique(baskets.indices)
        baskets = baskets[:, items]
        totals = baskets.T @ baskets.sum(axis=1) - baskets.power(2).sum(axis=0)
        baskets = (baskets * np.maximum(totals + settings.shrink, 1e-30) ** -0.5).tocsr()
        diagonal = baskets.power(2).sum(axis=0)[:, None]
        with threadpool_limits(1):  # otherwise rounding depends on the thread count
            rows = self._factorize(lambda x: baskets.T @ (baskets @ x) - diagonal * x, len(items), run.seed)
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        vectors = np.zeros((len(data.items), settings.dim), np.float32)
        vectors[items, : rows.shape[1]] = rows * (norms > MIN_NORM_FRACTION * norms.max())
        self.impute_missing_vectors(vectors, data, "they share too few users with the rest")

    def _factorize(self, multiply: Callable[[np.ndarray], np.ndarray], size: int, seed: int) -> np.ndarray:
        """Return U √S of the symmetric operator `multiply`.

        Negative eigenvalues are clipped to 0, as they would separate items that co-occur.
        """
        settings = self.settings
        product = np.random.default_rng(seed).standard_normal(
            (size, min(size, settings.dim + OVERSAMPLING_DIM))
        )
        with track_progress("Training", settings.epochs, "passes") as update_progress:
            for _ in range(settings.epochs):
                basis = np.linalg.qr(product).Q
                product = multiply(basis)
                update_progress(1)
        eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ product)
        return ((basis @ eigenvectors) * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1][:, : settings.dim]
