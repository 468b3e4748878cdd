"""The base class of rating models: standardization of ratings, and ranking from predicted ratings.

Predicted ratings alone rank poorly: the highest go to obscure items with a few enthusiastic raters, and they do not
indicate what a user would choose. A score is therefore the predicted rating minus a penalty for low similarity to
the history.
"""

from abc import abstractmethod
from typing import Annotated, ClassVar, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.arrays.matrices import replace_values
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models.base import ABSENT, Model, Queries, Run, Scores
from graphrec.models.capabilities import HasItemVectors
from graphrec.models.checks import require_ratings, require_unambiguous_ratings
from graphrec.models.graph.similarity import SimilarityNormalizer, build_rating_matrix
from graphrec.models.settings import Settings
from graphrec.models.storage.schema import StoredAs

SIMILAR_ITEM_COUNT = 50  # related items kept for each item
COSINE_SHRINKAGE = 10  # added to the denominator of their cosine
POPULARITY_FAMILIARITY_WEIGHT = (
    0.01  # the familiarity of the most popular item, if no history item is similar to it
)
MAX_Z_SCORE = 10  # no rating exceeds this, but a quantity or a play count may


class RatingSettings(Settings):
    familiar: float = Field(
        0.5,
        ge=0,
        le=100,
        description="The weight of similarity to the history in the ranking; 0 ranks by rating alone.",
    )


class RatingModel[S: RatingSettings](Model[S]):
    """Subclasses implement `fit_ratings` and `predict_standardized`. Both use z-scores, so any rating scale works."""

    is_top_n_model = False

    name: ClassVar[str]

    mean: float
    standard_deviation: Annotated[float, StoredAs("spread")]
    popularity: np.ndarray  # each item's user count, as a fraction of the maximum
    item_similarities: Annotated[
        csr_array, StoredAs("company")
    ]  # (items, items): the cosine of their user sets

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        require_ratings(data, self.name)
        require_unambiguous_ratings(data, self.settings.events, self.name)
        rated = build_rating_matrix(data.events)
        if not np.ptp(rated.data):
            raise GraphRecError(
                f"{self.name} needs ratings that differ, and all are the same.", hint="Try als."
            )
        self.mean, self.standard_deviation = float(rated.data.mean()), float(rated.data.std())
        self.fit_ratings(self._standardize(rated), data, run)
        self.popularity = (data.item_degrees / max(data.item_degrees.max(), 1)).astype(np.float32)
        # A model without vectors also uses `item_similarities` for `score_similar_items`.
        if self.settings.familiar or not isinstance(self, HasItemVectors):
            self.item_similarities = _compute_item_similarities(data, run)

    @abstractmethod
    def fit_ratings(self, rated: csr_array, data: Dataset, run: Run) -> None:
        """Fit on `rated`, the standardized (users, items) ratings."""

    @abstractmethod
    def predict_standardized(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Return finite (queries, items) z-scores, and a mask of the predictions that the data supports."""

    def predict_ratings(self, queries: Queries, candidates: csr_array) -> np.ndarray:
        coordinates = ragged.get_row_indices(candidates.indptr), candidates.indices
        predicted, is_supported = self.predict_standardized(queries)
        return np.where(
            is_supported[coordinates],
            self.mean + self.standard_deviation * predicted[coordinates].astype(float),
            np.nan,
        )

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        scores, familiar_items = self.predict_standardized(queries)[0], self.get_familiar_items(queries)
        if self.settings.familiar:
            familiarity = (
                sparse.multiply_matrices(familiar_items, self.item_similarities).astype(np.float32).toarray()
            )
            familiarity /= familiarity.max(axis=1, keepdims=True, initial=1e-30)
            familiarity += POPULARITY_FAMILIARITY_WEIGHT * np.maximum(self.popularity, 1e-30)
            scores += self.settings.familiar * np.log(familiarity, out=familiarity)
        scores *= self.standard_deviation
        scores += self.mean
        scores[:, self.popularity == 0] = ABSENT
        scores[familiar_items @ self.popularity == 0] = ABSENT
        return scores

    def get_familiar_items(self, queries: Queries) -> csr_array:
        """Return the (queries, items) weights of the items that familiarity is measured against."""
        return queries.matrix

    def get_standardized_ratings(self, events: Events) -> csr_array:
        """Return the (rows, items) matrix of each pair's latest rating, as z-scores."""
        return self._standardize(build_rating_matrix(events))

    def _standardize(self, rated: csr_array) -> csr_array:
        z_scores = ((rated.data - self.mean) / self.standard_deviation).astype(np.float32)
        return replace_values(rated, z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE))


def _compute_item_similarities(data: Dataset, run: Run) -> csr_array:
    from graphrec.kernels.neighbors import compute_top_k_product

    # Skip items with one user: their similarities are noise, and they are most of a sparse dataset.
    user_items, degrees = data.matrix.copy(), data.item_degrees
    user_items.data[:] = degrees[user_items.indices] > 1
    user_items.eliminate_zeros()
    normalizer = SimilarityNormalizer.from_similarity("cosine", degrees, degrees, COSINE_SHRINKAGE)
    return compute_top_k_product(
        user_items.T.tocsr(), user_items, SIMILAR_ITEM_COUNT, run.threads, **normalizer._asdict()
    )
