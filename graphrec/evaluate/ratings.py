"""Evaluation of rating predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec import progress
from graphrec.data.ids import NO_TIME
from graphrec.data.splits.holdouts import Holdout
from graphrec.errors import GraphRecError
from graphrec.evaluate.ranking import build_user_batch, create_recommender
from graphrec.models.fitted import FittedModel
from graphrec.models.rating_scale import RatingScale
from graphrec.models.settings import EventSettings
from graphrec.recommend.ratings import predict_candidate_ratings


def evaluate_ratings(
    fitted_model: FittedModel | None, holdout: Holdout, types: Sequence[str] | None = None
) -> dict[str, Any]:
    """Return the error of the ratings that `predict` would serve, or of the item means if `fitted_model` is None.

    Only events of the model's `events.types`, or else of `types`, are ratings. Other events' values may be
    quantities.
    """
    rating_filter = EventSettings.parse(
        {"types": fitted_model.model.settings.events.types if fitted_model else types}
    )
    train_events, test_events = (
        rating_filter.filter_and_weight(events, NO_TIME)
        for events in (holdout.train.events, holdout.test_events)
    )
    scale, test_events = (
        RatingScale.from_dataset(holdout.train.with_events(train_events)),
        test_events.filter_by_mask(test_events.rating_mask),
    )
    if scale is None or not len(test_events):
        raise GraphRecError(
            "The events have no values to predict.",
            code="insufficient_data",
            field="ratings",
            hint="Load them with --column value=RATING.",
        )
    users = np.flatnonzero(np.diff(test_events.indptr))
    predicted, is_model_prediction = scale.means[test_events.item], np.ones(len(test_events), bool)
    if fitted_model:
        recommender, user_batch = (
            create_recommender(fitted_model, holdout.train),
            build_user_batch(fitted_model, holdout),
        )
        with progress.track_progress(f"Scoring {fitted_model.kind}", len(users), "users") as update_progress:
            for start in range(0, len(users), recommender.batch_size):
                batch_users = users[start : start + recommender.batch_size]
                batch_events, batch_start = (
                    test_events.select_rows(batch_users),
                    test_events.indptr[batch_users[0]],
                )
                candidates = csr_array(
                    (batch_events.weight, batch_events.item, batch_events.indptr),
                    shape=(len(batch_users), batch_events.n_items),
                )
                batch_slice = slice(batch_start, batch_start + len(batch_events))
                predicted[batch_slice], is_model_prediction[batch_slice] = predict_candidate_ratings(
                    recommender, user_batch.to_queries(batch_users, fitted_model.reference_time), candidates
                )
                update_progress(len(batch_users))
    errors = predicted - test_events.value
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.abs(errors).mean()),
        "predicted": float(is_model_prediction.mean()),
        "ratings": len(test_events),
        "users": len(users),
        "split": holdout.description,
    }
