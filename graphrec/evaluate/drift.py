"""Embedding drift between two versions of a model. `new` and `old` have one row per item that both contain."""

import numpy as np

from graphrec.evaluate.nearest_neighbors import find_nearest_neighbors
from graphrec.models.embedding.vectors import normalize_rows

NEIGHBOR_COUNT = 10
SAMPLE_ITEM_COUNT = 500  # items whose neighbors are compared


def fit_rotation(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix that best aligns the directions of `new` with `old` (orthogonal Procrustes)."""
    left, _, right = np.linalg.svd(normalize_rows(new).T.astype(np.float64) @ normalize_rows(old))
    return left @ right


def compute_mean_cosine(new: np.ndarray, old: np.ndarray) -> float:
    return float(np.einsum("ij,ij->i", normalize_rows(new), normalize_rows(old)).mean(dtype=np.float64))


def compute_neighbor_overlap(new: np.ndarray, old: np.ndarray) -> float:
    """Return the mean fraction of an item's nearest neighbors that both versions share. It is rotation invariant."""
    rows = np.random.default_rng(0).choice(len(new), min(SAMPLE_ITEM_COUNT, len(new)), replace=False)
    new_neighbors, old_neighbors = (
        find_nearest_neighbors(vectors, rows, NEIGHBOR_COUNT) for vectors in (new, old)
    )
    return float((new_neighbors[:, :, None] == old_neighbors[:, None, :]).any(axis=2).mean())
