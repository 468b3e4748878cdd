"""What `content` learns from co-occurrences: the item embeddings that it predicts, and a weight for each feature."""

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from graphrec.data.arrays.matrices import binarize_matrix
from graphrec.data.events import Events
from graphrec.models.base import Run
from graphrec.models.content.content_map import select_training_items
from graphrec.models.embedding.vectors import normalize_rows

WINDOW_LENGTH = 5  # two items co-occur if they are at most this far apart in a history
MAX_PAIR_COUNT = 200_000  # users are sampled above this number of user-item pairs
MIN_ITEM_COUNT = 200  # with fewer co-occurring items, there are too few examples for a regression
MIN_ITEMS_PER_DIMENSION = 16
SVD_EPOCH_COUNT = 2
PRIOR_LIFT = 100  # the lift of a feature with no observation, which is typical of rare features


def count_cooccurrences(events: Events, seed: int) -> tuple[np.ndarray, csr_array] | None:
    """Return the indices of the most frequent items and their symmetric co-occurrence matrix.

    A pair at distance k counts 1 / k. Return None if fewer than MIN_ITEM_COUNT items co-occur with another.
    """
    events = events.distinct
    is_sampled = np.random.default_rng(seed).random(events.n_rows) * len(events) < MAX_PAIR_COUNT
    events = events.filter_by_mask(is_sampled[events.row])
    counts = csr_array((events.n_items, events.n_items), dtype=np.float32)
    for distance in range(1, WINDOW_LENGTH + 1):
        starts = np.flatnonzero(events.row[distance:] == events.row[:-distance])
        coordinates = events.item[starts], events.item[starts + distance]
        counts += csr_array((np.full(len(starts), 1 / distance, np.float32), coordinates), shape=counts.shape)
    counts += counts.T
    items = select_training_items(counts.sum(axis=0))
    return (items, counts[items][:, items]) if len(items) >= MIN_ITEM_COUNT else None


def compute_feature_weights(cooccurrences: csr_array, profiles: csr_array) -> np.ndarray:
    """Return sqrt(log(1 + lift)) for each column of `profiles`, relative to that of an unobserved feature.

    The lift is the ratio of the observed to the expected number of co-occurrences of two items that both have the
    feature. It is high for a product line's name, and low for a package size.
    """
    incidence, degrees = binarize_matrix(profiles), cooccurrences.sum(axis=0)
    observed = np.zeros(profiles.shape[1])
    for start in range(0, len(degrees), 1024):  # the whole product would be nearly dense for popular items
        rows = slice(start, start + 1024)
        observed += (cooccurrences[rows] @ incidence * incidence[rows]).sum(axis=0)
    expected = (degrees @ incidence) ** 2 / max(degrees.sum(), 1)
    lifts = (observed + 1) / (expected + 1 / PRIOR_LIFT)
    return np.sqrt(np.log1p(lifts) / np.log1p(PRIOR_LIFT)).astype(np.float32)


def embed_items(cooccurrences: csr_array, max_dimension: int, run: Run) -> np.ndarray:
    """Return centered unit rows of the leading eigenvectors of the normalized `cooccurrences`, times eigenvalues."""
    from graphrec.models.matrix.truncated_svd import compute_truncated_svd

    item_count = cooccurrences.shape[0]
    scales = diags_array(np.maximum(cooccurrences.sum(axis=0), 1) ** -0.5)
    # Adding the identity makes all eigenvalues non-negative, so that the singular vectors are in their order.
    shifted = (scales @ cooccurrences @ scales + eye_array(item_count)).tocsr()
    dimension = min(max_dimension, item_count // MIN_ITEMS_PER_DIMENSION)
    squared_eigenvalues, eigenvectors = compute_truncated_svd(shifted, dimension, SVD_EPOCH_COUNT, run)
    vectors = normalize_rows(
        eigenvectors * np.maximum(np.sqrt(squared_eigenvalues) - 1, 0).astype(np.float32)
    )
    return normalize_rows(vectors - vectors.mean(axis=0))
