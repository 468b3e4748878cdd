"""Ranking metrics. `ranked_lists` has shape (queries, k) and is padded with -1. Accuracy metrics are per query."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import replace_values

Z_95 = 1.959964
MAX_CHUNK_ENTRY_COUNT = 4_000_000  # item feature entries summed per chunk


def mask_hits(ranked_lists: np.ndarray, targets: csr_array) -> np.ndarray:
    """Return a mask of the entries of `ranked_lists` that are in their row of `targets`."""
    item_count = targets.shape[1]
    target_keys = ragged.get_row_indices(targets.indptr).astype(np.int64) * item_count + targets.indices
    # The sentinel keeps every searchsorted result in bounds.
    target_keys = np.append(np.sort(target_keys), len(ranked_lists) * item_count)
    ranked_keys = np.arange(len(ranked_lists))[:, None] * item_count + ranked_lists
    return (target_keys[np.searchsorted(target_keys, ranked_keys)] == ranked_keys) & (ranked_lists >= 0)


def compute_accuracy(hit_mask: np.ndarray, target_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return per-query nDCG, recall, hit rate and reciprocal rank from the result of `mask_hits`."""
    k = hit_mask.shape[1]
    discounts = 1 / np.log2(np.arange(2, k + 2))
    has_hit = hit_mask.any(axis=1)
    return {
        "ndcg": hit_mask @ discounts / discounts.cumsum()[np.minimum(target_counts, k) - 1],
        "recall": hit_mask.sum(axis=1) / target_counts,
        "hit": has_hit.astype(float),
        "mrr": has_hit / (hit_mask.argmax(axis=1) + 1),
    }


def compute_margin_of_error(values: np.ndarray) -> float:
    """Return the half-width of the 95% confidence interval of the mean of `values`."""
    return float(Z_95 * values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0


def compute_coverage(ranked_lists: np.ndarray, n_items: int) -> float:
    """Return the fraction of the catalog that appears in any list."""
    return int(np.count_nonzero(np.bincount(ranked_lists[ranked_lists >= 0]))) / n_items


def compute_novelty(ranked_lists: np.ndarray, degrees: np.ndarray, n_users: int) -> float:
    """Return the mean self-information of the recommended items in bits. An item with degree 0 counts as degree 1."""
    recommended_items = ranked_lists[ranked_lists >= 0]
    return (
        float(-np.log2(np.maximum(degrees[recommended_items], 1) / max(n_users, 1)).mean())
        if len(recommended_items)
        else 0.0
    )


def compute_diversity(ranked_lists: np.ndarray, features: csr_array) -> float:
    """Return 1 - the mean pairwise cosine within a list, using the items' rows of the binary `features`."""
    list_lengths = (ranked_lists >= 0).sum(axis=1)
    ranked_lists, list_lengths = ranked_lists[list_lengths > 1], list_lengths[list_lengths > 1]
    if not len(ranked_lists):
        return 0.0
    feature_counts = np.diff(features.indptr)
    unit_features = replace_values(features, np.repeat(np.maximum(feature_counts, 1) ** -0.5, feature_counts))
    list_items = ragged.build_incidence_matrix(
        np.nonzero(ranked_lists >= 0)[0],
        ranked_lists[ranked_lists >= 0],
        (len(ranked_lists), len(feature_counts)),
    )
    # A list of very popular items has nearly every user as a feature, so lists are processed in chunks.
    chunks = np.split(
        np.arange(len(ranked_lists)),
        ragged.find_run_starts(np.cumsum(list_items @ feature_counts) // MAX_CHUNK_ENTRY_COUNT)[1:],
    )
    squared_norms = np.concatenate(
        [(list_items[chunk] @ unit_features).power(2).sum(axis=1) for chunk in chunks]
    )
    # The squared norm of a sum of unit vectors is their count plus the cosines of all ordered pairs.
    cosine_sums = squared_norms - list_items @ (feature_counts > 0)
    return float(1 - np.mean(cosine_sums / (list_lengths * (list_lengths - 1))))
