"""k-NN label voting: genre consistency and likely mislabels (Barkan and Koenigstein, 2016).

`vectors` and `labels` have one row per item. Every item has a vector and at least one label.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.evaluate.nearest_neighbors import find_nearest_neighbors

DEFAULT_NEIGHBOR_COUNT = 8
UNPOPULAR_USER_THRESHOLD = 15  # an item with fewer users is unpopular
MAX_UNPOPULAR_SAMPLE_SIZE = 10_000
POPULARITY_CUTOFFS = 100, 500, 2500, 10_000, 20_000


class NeighborVotes(NamedTuple):
    """Per item: its neighbors' most common label, that label's votes, and the most votes for a label of the item."""

    label: np.ndarray
    votes: np.ndarray
    assigned_label_votes: np.ndarray
    is_consistent: np.ndarray  # whether `label` is one of the item's labels
    neighbor_count: int


def count_neighbor_votes(
    vectors: np.ndarray, labels: csr_array, rows: np.ndarray, k: int = DEFAULT_NEIGHBOR_COUNT
) -> NeighborVotes:
    """Count one vote per label of each of the `k` nearest neighbors. Ties go to the label of the nearer neighbors."""
    neighbors = find_nearest_neighbors(vectors, rows, k)
    k = neighbors.shape[1]
    # The tie-breaking terms sum to less than one vote.
    vote_weights = np.tile(1 + 0.25 / 2.0 ** np.arange(k), len(rows))
    vote_matrix = csr_array(
        (vote_weights, neighbors.ravel(), k * np.arange(len(rows) + 1)), shape=(len(rows), len(vectors))
    )
    vote_totals = (vote_matrix @ labels).sorted_indices()
    winning_entries = np.lexsort((-vote_totals.data, ragged.get_row_indices(vote_totals.indptr)))[
        vote_totals.indptr[:-1]
    ]
    assigned_label_votes = vote_totals.multiply(labels[rows]).max(axis=1).toarray()
    label = vote_totals.indices[winning_entries]
    return NeighborVotes(
        label,
        vote_totals.data[winning_entries].astype(int),
        assigned_label_votes.astype(int),
        labels[rows, label] > 0,
        k,
    )


def compute_consistency(
    vectors: np.ndarray, labels: csr_array, user_counts: np.ndarray, k: int = DEFAULT_NEIGHBOR_COUNT
) -> list[dict[str, Any]]:
    """Return the fraction of items whose neighbors vote for one of their labels, grouped by `user_counts`."""
    by_popularity = np.argsort(-user_counts, kind="stable")
    unpopular = np.random.default_rng(0).permutation(np.flatnonzero(user_counts < UNPOPULAR_USER_THRESHOLD))[
        :MAX_UNPOPULAR_SAMPLE_SIZE
    ]
    groups = {
        f"top {cutoff:,}": by_popularity[:cutoff]
        for cutoff in POPULARITY_CUTOFFS
        if cutoff < len(by_popularity)
    }
    groups |= {"all": by_popularity} if len(by_popularity) <= POPULARITY_CUTOFFS[-1] else {}
    groups |= {"unpopular": unpopular} if len(unpopular) else {}
    rows, is_consistent = np.unique(np.concatenate(list(groups.values()))), np.zeros(len(vectors), bool)
    is_consistent[rows] = count_neighbor_votes(vectors, labels, rows, k).is_consistent
    return [
        {"group": name, "items": len(items), "consistency": float(is_consistent[items].mean())}
        for name, items in groups.items()
    ]


def find_mislabels(votes: NeighborVotes) -> np.ndarray:
    """Return the indices at which a majority label outvotes the item's labels, by descending margin."""
    margin = votes.votes - votes.assigned_label_votes
    indices = np.flatnonzero((2 * votes.votes > votes.neighbor_count) & (margin > 0))
    return indices[np.argsort(-margin[indices], kind="stable")]
