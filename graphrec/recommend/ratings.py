"""Rating prediction with a fallback and clipping to the scale. Serving and evaluation share this code."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.errors import UsageError
from graphrec.models.base import Queries
from graphrec.recommend.recommender import Recommender


def predict_candidate_ratings(
    recommender: Recommender, queries: Queries, candidates: csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return a rating within the scale for each entry of `candidates`, and a mask of those that the model predicted."""
    fitted, predicted = recommender.fitted, recommender.predict_ratings(queries, candidates)
    if fitted.rating_scale is None:
        raise UsageError(
            f"{fitted.kind} was trained on no ratings, or on ratings mixed with other values.",
            hint="Load ratings with --column value=RATING, or select them with --set events.types, and train again.",
        )
    model_indices = np.where(recommender.to_model_index < len(fitted.items), recommender.to_model_index, -1)
    histories = fitted.preprocess_history(queries.events.drop_retracted())
    return fitted.rating_scale.clip_and_fill(predicted, histories, candidates, model_indices), ~np.isnan(
        predicted
    )
