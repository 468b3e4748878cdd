"""Candidate generation for `content` in a large catalog, where thousands of items may have identical attributes."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, filter_entries, truncate_rows
from graphrec.data.arrays.top_k import Coordinates, select_sparse_top_k
from graphrec.models.candidates import PairScorer

QUERY_ATTRIBUTE_COUNT = 6  # the top attributes of a user profile, whose postings are read
QUERY_TERM_COUNT = 16  # likewise for text terms, whose postings are much shorter
ITEMS_PER_ATTRIBUTE = 100
GROUPS_PER_ATTRIBUTE = 400


class AttributeInvertedIndex:
    """Maps each attribute to items and to item groups. Postings are sorted by descending popularity.

    A group is a set of items with identical attributes, which therefore have equal scores. The columns of `profiles`
    from `attribute_count` on are text terms, and are indexed like attributes.
    """

    def __init__(
        self, profiles: csr_array, attribute_count: int, popularity: np.ndarray, candidate_count: int
    ) -> None:
        self.attribute_count, self.candidate_count = attribute_count, candidate_count
        self.is_shared = np.bincount(profiles.indices, minlength=profiles.shape[1]) > 1
        popularity_order = np.argsort(-popularity, kind="stable")
        attribute_hashes = binarize_matrix(profiles, float) @ np.random.default_rng(0).random(
            profiles.shape[1]
        )
        _, first_indices, group_indices = np.unique(
            attribute_hashes[popularity_order], return_index=True, return_inverse=True
        )
        self.item_postings = _build_postings(
            profiles[popularity_order], popularity_order, ITEMS_PER_ATTRIBUTE, len(popularity_order)
        )
        representatives = popularity_order[np.sort(first_indices)]  # the most popular item of each group
        self.group_postings = _build_postings(
            profiles[representatives], representatives, GROUPS_PER_ATTRIBUTE, len(popularity_order)
        )
        membership = ragged.build_incidence_matrix(
            np.arange(len(popularity_order)),
            popularity_order[first_indices[group_indices]],
            (len(popularity_order),) * 2,
        )
        # maps a representative to the items of its group
        self.group_members = _build_postings(
            membership, popularity_order, candidate_count, len(popularity_order)
        )

    def retrieve_candidates(self, user_profiles: csr_array, score_pairs: PairScorer) -> Coordinates:
        """Return the top attributes' popular items, plus the best groups' items up to at least `candidate_count`."""
        item_count, top_attributes = self.group_members.shape[1], self._select_top_columns(user_profiles)
        popular_items, groups = (
            _gather_postings(self.item_postings, *top_attributes),
            _gather_postings(self.group_postings, *top_attributes),
        )
        row, representative = np.divmod(np.unique(groups[0] * np.int64(item_count) + groups[1]), item_count)
        representative = representative[
            ragged.argsort_by_row_and_score(row, representative, score_pairs(row, representative))
        ]
        group_sizes = (
            self.group_members.indptr[representative + 1] - self.group_members.indptr[representative]
        )
        start_offsets = group_sizes.cumsum() - group_sizes
        is_needed = start_offsets - start_offsets[row.searchsorted(row)] < self.candidate_count
        top_group_items = _gather_postings(self.group_members, row[is_needed], representative[is_needed])
        return np.append(popular_items[0], top_group_items[0]), np.append(
            popular_items[1], top_group_items[1]
        )

    def _select_top_columns(self, user_profiles: csr_array) -> Coordinates:
        """Return each row's top attributes and top terms, among those that several items have."""
        is_shared, is_term = (
            self.is_shared[user_profiles.indices],
            user_profiles.indices >= self.attribute_count,
        )
        selections = [
            select_sparse_top_k(filter_entries(user_profiles, is_shared & mask), count)
            for mask, count in ((~is_term, QUERY_ATTRIBUTE_COUNT), (is_term, QUERY_TERM_COUNT))
        ]
        rows, columns = map(np.concatenate, zip(*selections, strict=True))
        return rows, columns


def _build_postings(incidence: csr_array, items: np.ndarray, max_length: int, item_count: int) -> csr_array:
    """Return, for each column of `incidence`, its first `max_length` rows mapped through `items`."""
    postings = truncate_rows(incidence.T.tocsr(), max_length)
    return csr_array(
        (postings.data, items[postings.indices], postings.indptr), shape=(incidence.shape[1], item_count)
    )


def _gather_postings(postings: csr_array, row: np.ndarray, keys: np.ndarray) -> Coordinates:
    indptr, entries = ragged.gather_rows(postings.indptr, keys)
    return row.repeat(indptr[1:] - indptr[:-1]), postings.indices[entries]
