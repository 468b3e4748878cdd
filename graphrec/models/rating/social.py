"""The base class of social rating models: BiasSVD with a loss term over `FOLLOWS`, and a prior from friends."""

from dataclasses import replace
from typing import Any, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import normalize_row_sums, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import require_friends, require_ratings
from graphrec.models.rating.factorization import (
    USER_BIAS_OFFSET,
    BiasedFactorSettings,
    RatingFactorModel,
    SocialStep,
)


def create_social_field(default: float) -> Any:
    return Field(default, gt=0, description="The weight of the social term, relative to 1 for a rating.")


class SocialSettings(BiasedFactorSettings):
    social: float = create_social_field(2)


class SocialFactorModel[S: SocialSettings](RatingFactorModel[S]):
    """Subclasses implement `create_social_step`."""

    required_inputs = frozenset({"state", "friends"})
    friend_hop_count = 1
    ranges = {**RatingFactorModel.ranges, "social": Range(0.1, 10.0, log=True)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        require_ratings(data, self.name, "sbpr")
        require_friends(data, self.name, "bias-svd")
        super().fit(data, run)

    def compute_friend_weights(
        self, queries: Queries, trust: csr_array, friend_queries: Queries
    ) -> csr_array:
        """Return the (queries, friends) weight of each friend in each query's prior."""
        return self.settings.social * normalize_row_sums(trust)

    @override
    def compute_prior(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        if queries.friends is None or queries.friend_queries is None or not queries.friends.nnz:
            return super().compute_prior(queries)
        friend_queries = replace(queries.friend_queries, friends=None, friend_queries=None)
        vectors = self.compute_user_vectors(friend_queries)
        biases = self.compute_user_biases(
            self.get_residual_ratings(friend_queries), vectors, super().compute_prior(friend_queries)
        )
        friend_weights = self.compute_friend_weights(
            queries, normalize_trust(queries.friends), friend_queries
        )
        return friend_weights.sum(axis=1), friend_weights @ np.column_stack((vectors, biases))

    @override
    def get_familiar_items(self, queries: Queries) -> csr_array:
        """Add the friends' items, with a total weight equal to one of the user's own items."""
        if queries.friends is None or queries.friend_queries is None:
            return queries.matrix
        return queries.matrix + normalize_row_sums(
            normalize_trust(queries.friends) @ queries.friend_queries.matrix
        )

    def create_smoothing_step(self, differences: csr_array) -> SocialStep:
        """Return the gradient step for the term |differences @ users|^2, over both vectors and biases."""
        column_count, linked_users = self.settings.dim + USER_BIAS_OFFSET + 1, np.unique(differences.indices)
        differences = differences[:, linked_users].astype(np.float32)
        transposed = differences.T.tocsr()
        # A bound on each user's curvature. Dividing by it keeps a user with thousands of followers stable.
        curvature_bounds = abs(transposed) @ abs(differences).sum(axis=1)

        def apply_step(users: np.ndarray, learning_rate: float) -> None:
            parameters = users[linked_users, :column_count]
            users[linked_users, :column_count] = parameters - (
                learning_rate / (1 + learning_rate * curvature_bounds)
            )[:, None] * (transposed @ (differences @ parameters))

        return apply_step


def normalize_trust(follows: csr_array) -> csr_array:
    """Keep the links with positive weight, scaled so that each user's maximum is 1. Distrust is ignored."""
    trust = replace_values(follows, np.maximum(follows.data, 0, dtype=float)).copy()
    trust.eliminate_zeros()
    max_weights, rows = np.zeros(trust.shape[0]), ragged.get_row_indices(trust.indptr)
    np.maximum.at(max_weights, rows, trust.data)
    return replace_values(trust, trust.data / max_weights[rows])
