"""FunkSVD (Funk, 2006): a rating is the overall mean plus a product of factors, with no biases."""

from graphrec.models.rating.factorization import (
    RatingFactorModel,
    RatingFactorSettings,
    create_penalty_field,
    create_shrink_field,
)


class FunkSVDSettings(RatingFactorSettings):
    # The factors must also model the biases, so they are regularized less.
    penalty: float = create_penalty_field(0.06)
    shrink: float = create_shrink_field(3)


class FunkSVD(RatingFactorModel[FunkSVDSettings]):
    name = "funk-svd"
    required_inputs = frozenset()
