"""PureSVD (Cremonesi, Koren and Turrin, 2010): a history projected onto the leading right singular vectors."""

from typing import Literal, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import replace_values
from graphrec.data.dataset import Dataset
from graphrec.errors import UsageError
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import require_events, require_ratings, require_unambiguous_ratings
from graphrec.models.graph.similarity import build_rating_matrix
from graphrec.models.matrix.factor_model import FactorModel, create_dim_field
from graphrec.models.matrix.truncated_svd import compute_truncated_svd
from graphrec.models.rating_scale import RatingScale
from graphrec.models.settings import Settings

MIN_NORM_FRACTION = 1e-6  # a vector below this fraction of the largest norm is rounding error


class PureSVDSettings(Settings):
    dim: int | None = create_dim_field(None, "The size of a vector; by default derived from the item count.")
    fill: Literal["zero", "mean"] = Field(
        "zero",
        description="The value of missing entries; `mean` uses the item's mean and factorizes ratings.",
    )
    epochs: int = Field(4, gt=0, description="Passes of subspace iteration.")


class PureSVD(FactorModel[PureSVDSettings]):
    """With `fill=mean`, it factorizes the ratings minus the item means, which keeps the matrix sparse."""

    required_inputs = frozenset()
    ranges = {"dim": Range(4, 512, log=True)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings, means = self.settings, None
        if settings.fill == "mean":
            require_ratings(data, "pure-svd with fill=mean", "fill=zero")
            require_unambiguous_ratings(data, settings.events, "pure-svd with fill=mean")
            scale = RatingScale.from_dataset(data)
            assert scale
            means = self.bias = scale.means[:-1].astype(np.float32)
        else:
            require_events(data, "pure-svd")
        matrix = self._build_input_matrix(Queries(data.events))
        vectors = compute_truncated_svd(
            matrix, settings.dim or self._get_default_dim(matrix), settings.epochs, run
        )[1]
        if not vectors.shape[1]:  # every rating is its item's mean
            vectors = np.zeros((len(vectors), 1), np.float32)
        norms = np.linalg.norm(vectors, axis=1)
        self.set_factors(data, vectors, bias=means, is_trained=norms > MIN_NORM_FRACTION * norms.max())

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        return self._build_input_matrix(queries) @ self.factors

    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        if self.settings.fill != "mean":
            raise UsageError("pure-svd predicts ratings only when trained with --set fill=mean.")
        return self.score_pairs(self.fold_in(queries), candidates)

    def _build_input_matrix(self, queries: Queries) -> csr_array:
        if self.bias is None:
            return queries.matrix
        rated = build_rating_matrix(queries.events)
        return replace_values(rated, (rated.data - self.bias[rated.indices]).astype(np.float32))

    def _get_default_dim(self, matrix: csr_array) -> int:
        """`dim` is the only regularization: with too many factors, the model just reproduces each history."""
        return int(np.clip(np.count_nonzero(matrix.count_nonzero(axis=0)) // 100, 4, 256))
