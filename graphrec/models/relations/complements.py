"""Score complements: the probability that a basket with one item has another, corrected for popularity.

A pair's lift is its count divided by the count that independent items would have in baskets of the same sizes. Most
pairs are rare, so a lift is shrunk toward the lift between the two items' families, which are clusters of substitutes.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import filter_entries, replace_values
from graphrec.kernels.neighbors import compute_top_k_by_blocks, compute_top_k_product
from graphrec.models.base import Run
from graphrec.models.relations.contexts import Baskets
from graphrec.models.relations.sparse_rows import keep_top_entries, scale_columns, scale_rows

PAIRS_PER_ITEM = 60
PAIRS_PER_FAMILY = 150
CANDIDATES_PER_FAMILY = 40
FAMILY_NEIGHBOR_COUNT = 10
# An item adopts a neighbor's family only if their score reaches this fraction of that neighbor's highest score.
MIN_FAMILY_SCORE_FRACTION = 0.5
LABEL_PROPAGATION_ROUNDS = 5
MEMBERS_PER_FAMILY = 10  # the most purchased members, which are the candidates
CANDIDATE_POPULARITY_EXPONENT = 0.3  # pairs are truncated by count / popularity to this power
ITEM_SHRINKAGE, FAMILY_SHRINKAGE = 8.0, 10.0  # in weighted pairs
GAMMA_PRIOR_SHAPE = 3.0
HALF_WEIGHT_LIFT = 2.5
MIN_LIFT = 1.25


class PairCounts(NamedTuple):
    """Weighted counts of the ordered pairs of basket entries, by item or by family."""

    counts: csr_array  # each row's largest counts
    totals: np.ndarray  # each row's sum, before truncation
    grand_total: float

    def read_counts(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed and the expected count of each pair."""
        observed = self.counts[rows, columns] if len(rows) else np.zeros(0)
        return observed, self.totals[rows] * self.totals[columns] / self.grand_total


def score_complements(
    baskets: Baskets, substitutes: csr_array, trends: np.ndarray, correction: float, count: int, run: Run
) -> csr_array:
    """Return each item's top `count` complements, with scores up to 1.

    A complement's score is multiplied by its `trends`, and by the popularity correction to the power `correction`.
    A pair whose lift is below MIN_LIFT times `correction` is omitted.
    """
    item_count = baskets.items.shape[1]
    if not baskets.items.nnz:
        return csr_array((item_count, item_count), dtype=np.float32)
    families = _cluster_into_families(substitutes, run)
    membership = ragged.build_incidence_matrix(
        np.arange(item_count), families, (item_count, families.max() + 1)
    )
    item_pairs = _count_pairs(baskets.items, baskets.weights, PAIRS_PER_ITEM, run)
    family_pairs = _count_pairs(baskets.items @ membership, baskets.weights, PAIRS_PER_FAMILY, run)
    pair_fractions = item_pairs.totals * trends / item_pairs.grand_total
    family_candidates = _find_family_candidates(family_pairs, membership, pair_fractions, correction, run)

    def score_block(block: slice) -> csr_array:
        pairs = item_pairs.counts[block] + family_candidates[families[block]]
        seeds, items = ragged.get_row_indices(pairs.indptr) + block.start, pairs.indices
        family_counts = family_pairs.read_counts(families[seeds], families[items])
        family_lifts = _shrink_lifts(*family_counts, 1, FAMILY_SHRINKAGE)
        observed, expected = item_pairs.read_counts(seeds, items)
        fractions = pair_fractions[items] * _shrink_lifts(observed, expected, family_lifts, ITEM_SHRINKAGE)
        # The gamma-Poisson posterior mean is more conservative: a few baskets do not give a high lift.
        posterior_lifts = (observed + GAMMA_PRIOR_SHAPE) / (expected + GAMMA_PRIOR_SHAPE / family_lifts)
        lifts = np.sqrt(posterior_lifts * family_lifts)
        scores = np.where(
            lifts >= MIN_LIFT * correction, fractions * _compute_lift_weights(lifts) ** correction, 0
        )
        return replace_values(pairs, scores / (1 + scores))

    row_costs = np.diff(item_pairs.counts.indptr) + np.diff(family_candidates.indptr)[families]
    return compute_top_k_by_blocks(score_block, row_costs, count, run.threads)


def _shrink_lifts(
    observed: np.ndarray, expected: np.ndarray, prior_lifts: np.ndarray | float, shrinkage: float
) -> np.ndarray:
    """Interpolate between `prior_lifts` and `observed / expected`, whose weight grows with the pair's counts."""
    evidence = observed + expected * prior_lifts
    weights = np.square(evidence / (evidence + shrinkage))
    return weights * observed / np.where(expected > 0, expected, 1) + (1 - weights) * prior_lifts


def _compute_lift_weights(lifts: np.ndarray) -> np.ndarray:
    """Return the popularity correction: a weight that rises from 0 to 1, and is 0.5 at HALF_WEIGHT_LIFT."""
    return 1 - 1 / (1 + np.square(np.square(lifts / HALF_WEIGHT_LIFT)))


def _cluster_into_families(substitutes: csr_array, run: Run) -> np.ndarray:
    """Return each item's family index, by label propagation over its best `substitutes`."""
    item_count = substitutes.shape[0]
    graph = keep_top_entries(substitutes, FAMILY_NEIGHBOR_COUNT, run.threads)
    highest_scores = graph.max(axis=1).toarray()
    graph = filter_entries(graph, graph.data >= MIN_FAMILY_SCORE_FRACTION * highest_scores[graph.indices])
    labels, generator = np.arange(item_count), np.random.default_rng(run.seed)
    for _ in range(LABEL_PROPAGATION_ROUNDS):
        # Updating one half at a time keeps two items from exchanging their labels in every round.
        for items in np.array_split(generator.permutation(item_count), 2):
            rows = graph[items]
            votes = csr_array((rows.data, labels[rows.indices], rows.indptr), shape=rows.shape)
            winners = keep_top_entries(votes, 1, run.threads)
            labels[items[np.diff(winners.indptr) > 0]] = winners.indices
    return np.unique(labels, return_inverse=True)[1]


def _count_pairs(
    entry_counts: csr_array, basket_weights: np.ndarray, max_row_length: int, run: Run
) -> PairCounts:
    """Count the pairs of columns in `entry_counts`, which has the number of each basket's entries per column."""
    weighted_columns = scale_rows(entry_counts, basket_weights).T.tocsr()
    totals = weighted_columns @ (entry_counts.sum(axis=1, dtype=float) - 1)
    damping = (totals + 1) ** CANDIDATE_POPULARITY_EXPONENT
    damped_counts = compute_top_k_product(
        weighted_columns, entry_counts, max_row_length, run.threads, column_scale=damping
    )
    diagonal = replace_values(entry_counts, entry_counts.data * (entry_counts.data - 1)).T @ basket_weights
    counts = scale_columns(damped_counts, damping) + diags_array(diagonal)
    return PairCounts(counts.sorted_indices(), totals, totals.sum())


def _find_family_candidates(
    family_pairs: PairCounts, membership: csr_array, pair_fractions: np.ndarray, correction: float, run: Run
) -> csr_array:
    """Return the (families, items) matrix of the best complements of an item that has no counts of its own."""
    pairs = family_pairs.counts
    counts = family_pairs.read_counts(ragged.get_row_indices(pairs.indptr), pairs.indices)
    lifts = _shrink_lifts(*counts, 1, FAMILY_SHRINKAGE)
    weights = replace_values(pairs, (lifts * _compute_lift_weights(lifts) ** correction).astype(np.float32))
    members = keep_top_entries(
        scale_columns(membership.T.tocsr(), pair_fractions), MEMBERS_PER_FAMILY, run.threads
    )
    return compute_top_k_product(weights, members, CANDIDATES_PER_FAMILY, run.threads, include_diagonal=True)
