"""BiasSVD (Koren, Bell and Volinsky, 2009): rating = global mean + user bias + item bias + factor product."""

from graphrec.models.base import Range
from graphrec.models.rating.factorization import BiasedFactorSettings, RatingFactorModel


class BiasSVD(RatingFactorModel[BiasedFactorSettings]):
    name = "bias-svd"
    required_inputs = frozenset()
    ranges = {**RatingFactorModel.ranges, "bias_shrink": Range(1.0, 20.0, log=True)}
