"""A linear map from content features to an embedding space that was learned from events."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.models.content.features import ContentFeatures
from graphrec.models.embedding.vectors import normalize_rows

MAX_TRAINING_ITEM_COUNT = 20_000
MIN_FEATURE_ITEM_COUNT = 2  # a sparse feature of fewer training items gets no weights
RIDGE_PENALTY = 2
SOLVER_ITERATION_COUNT = 6


@dataclass(frozen=True, eq=False)
class ContentMap:
    """A ridge regression that predicts an item's embedding, so that it applies to items with no events."""

    sparse_columns: np.ndarray  # the columns of `ContentFeatures.profiles` that have weights
    weights: np.ndarray  # a row for each of `sparse_columns`, then for each dense feature

    @classmethod
    def fit(cls, features: ContentFeatures, targets: np.ndarray) -> "ContentMap":
        """Fit on one row of `targets` per row of `features`, by conjugate gradients on the dual problem."""
        item_counts = np.bincount(features.profiles.indices, minlength=features.profiles.shape[1])
        sparse_columns = np.flatnonzero(item_counts >= MIN_FEATURE_ITEM_COUNT)
        profiles, vectors = features.profiles[:, sparse_columns], features.vectors
        postings = profiles.T.tocsr()

        coefficients, residuals, directions = np.zeros_like(targets), targets.copy(), targets.copy()
        squared_residuals = _multiply_columns(residuals, residuals)
        for _ in range(SOLVER_ITERATION_COUNT):
            images = profiles @ (postings @ directions) + vectors @ (vectors.T @ directions)
            images += RIDGE_PENALTY * directions
            step_sizes = squared_residuals / _multiply_columns(directions, images)
            coefficients += step_sizes * directions
            residuals -= step_sizes * images
            previous, squared_residuals = squared_residuals, _multiply_columns(residuals, residuals)
            directions = residuals + squared_residuals / previous * directions
        weights = np.vstack((postings @ coefficients, vectors.T @ coefficients))
        return cls(sparse_columns, weights.astype(np.float16))  # halves the size of the saved model

    def predict_vectors(self, features: ContentFeatures) -> np.ndarray:
        """Return the predicted embedding of each row of `features`, or zeros if none of its features has weights."""
        profiles = features.profiles[:, self.sparse_columns]
        used_rows, columns = np.unique(
            profiles.indices, return_inverse=True
        )  # a lookup converts only these rows
        profiles = csr_array((profiles.data, columns, profiles.indptr), shape=(len(features), len(used_rows)))
        sparse_weights, dense_weights = self.weights[used_rows], self.weights[len(self.sparse_columns) :]
        return profiles @ sparse_weights.astype(np.float32) + features.vectors @ dense_weights.astype(
            np.float32
        )

    def predict_directions(self, features: ContentFeatures) -> np.ndarray:
        return normalize_rows(self.predict_vectors(features))


def select_training_items(popularity: np.ndarray) -> np.ndarray:
    """Return the ascending indices of at most MAX_TRAINING_ITEM_COUNT items with the highest positive `popularity`."""
    top_items = np.argsort(-popularity, kind="stable")[:MAX_TRAINING_ITEM_COUNT]
    return np.sort(top_items[popularity[top_items] > 0])


def _multiply_columns(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of columns, with a positive lower bound so that it can be a divisor."""
    return np.maximum(np.einsum("ij,ij->j", left, right), np.float32(1e-20))
