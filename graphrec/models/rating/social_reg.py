"""Social regularization (Ma et al., 2011): a user's vector is pulled toward each friend's, by rating similarity."""

from typing import override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, replace_values, subtract_row_means
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries
from graphrec.models.rating.factorization import SocialStep
from graphrec.models.rating.social import (
    SocialFactorModel,
    SocialSettings,
    create_social_field,
    normalize_trust,
)

BLOCK_RATING_COUNT = 2_000_000  # ratings of linked users that are compared at once


class SocialRegSettings(SocialSettings):
    social: float = create_social_field(0.5)


class SocialReg(SocialFactorModel[SocialRegSettings]):
    """Adds social * sum over links of T_uv * similarity(u, v) * |p_u - p_v|^2."""

    name = "social-reg"

    @override
    def create_social_step(self, rated: csr_array, data: Dataset, rng: np.random.Generator) -> SocialStep:
        link_weights = self.settings.social * weight_by_rating_similarity(
            normalize_trust(data.follows), rated, rated
        )
        endpoints = np.column_stack(
            (ragged.get_row_indices(link_weights.indptr), link_weights.indices)
        ).ravel()
        signed_weights = np.outer(np.sqrt(link_weights.data), (1, -1)).ravel()
        indptr = np.arange(0, len(endpoints) + 1, 2)
        return self.create_smoothing_step(
            csr_array((signed_weights, endpoints, indptr), shape=(link_weights.nnz, link_weights.shape[0]))
        )

    @override
    def compute_friend_weights(
        self, queries: Queries, trust: csr_array, friend_queries: Queries
    ) -> csr_array:
        return self.settings.social * weight_by_rating_similarity(
            trust,
            self.get_standardized_ratings(queries.events),
            self.get_standardized_ratings(friend_queries.events),
        )


def weight_by_rating_similarity(
    trust: csr_array, source_ratings: csr_array, target_ratings: csr_array
) -> csr_array:
    """Multiply each link by (1 + Pearson) / 2 over the items that both users rated, or by 0.5 if there are none."""
    source_ratings, target_ratings = subtract_row_means(source_ratings), subtract_row_means(target_ratings)
    source, target = ragged.get_row_indices(trust.indptr), trust.indices
    cumulative_cost = (
        np.diff(source_ratings.indptr)[source] + np.diff(target_ratings.indptr)[target]
    ).cumsum()
    pearson = np.zeros(trust.nnz)
    for links in np.split(
        np.arange(trust.nnz), np.flatnonzero(np.diff(cumulative_cost // BLOCK_RATING_COUNT)) + 1
    ):
        a, b = source_ratings[source[links]], target_ratings[target[links]]
        a, b = a.multiply(binarize_matrix(b)), b.multiply(binarize_matrix(a))
        norm_products = np.sqrt(a.multiply(a).sum(axis=1) * b.multiply(b).sum(axis=1))
        pearson[links] = a.multiply(b).sum(axis=1) / np.maximum(norm_products, 1e-6)
    return replace_values(trust, trust.data * (1 + pearson.clip(-1, 1)) / 2)
