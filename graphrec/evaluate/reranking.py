"""Evaluate reranking of logged slates by the reciprocal rank of the selected item."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrec import progress
from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.slates import (
    Slates,
    attribute_events,
    extract_slates,
    get_start_positions,
    mask_entries_with_outcome,
)
from graphrec.data.splits.holdouts import get_test_windows
from graphrec.errors import GraphRecError
from graphrec.evaluate import metrics
from graphrec.evaluate.point_in_time import PointInTimeQueries, parse_event_types
from graphrec.models.fitted import FittedModel
from graphrec.recommend.rerank import argsort_slates, score_slates

ANY_EVENT_TYPE = "any"


@dataclass(frozen=True, eq=False)
class SlateHoldout:
    """Each query is a slate that was shown after the cut and had an entry selected."""

    train: Dataset
    events: Events  # all events, one row per user; a query's history ends before its slate
    slates: Slates
    start_positions: np.ndarray  # per slate, as an index into `events`
    selected_mask: np.ndarray  # per entry
    description: str


def hold_out_slates(
    data: Dataset, outcome_types: str = ANY_EVENT_TYPE, cut: float | str = 0.9, window_count: int = 1
) -> list[SlateHoldout]:
    """Split `data` by time. `outcome_types` is a comma-separated list of the event types that select, or `any`."""
    events = data.events
    slates, event_positions = extract_slates(events)
    if not len(slates) or events.last_time == NO_TIME:
        raise GraphRecError(
            "Evaluation on logged result lists requires timestamps and impressions.",
            code="insufficient_data",
            field="shown",
            hint="Load them with --column impressions=COLUMN.",
        )
    outcome_mask = ~events.passed & (
        outcome_types == ANY_EVENT_TYPE or events.get_type_mask(parse_event_types(outcome_types, events))
    )
    is_selected = mask_entries_with_outcome(
        attribute_events(events, event_positions), outcome_mask, len(event_positions)
    )
    holdouts = []
    for start, end in get_test_windows(data, cut, window_count):
        test_slates = np.flatnonzero(
            slates.reduce_any(is_selected) & (slates.time >= start) & (end is None or slates.time < end)
        )
        description = f"lists shown after {times.format_timestamp(start)}"
        if not len(test_slates):
            raise GraphRecError(
                f"No item was selected from the {description}.",
                code="insufficient_data",
                field="cut",
                hint="Try an earlier --cut.",
            )
        train = data.with_events(events.filter_by_mask(events.time < start))
        selected_mask = is_selected[ragged.gather_rows(slates.indptr, test_slates)[1]]
        holdouts.append(
            SlateHoldout(
                train,
                events,
                slates.select_rows(test_slates),
                get_start_positions(slates, event_positions)[test_slates],
                selected_mask,
                description,
            )
        )
    return holdouts


def score_holdout_slates(fitted_model: FittedModel | None, holdout: SlateHoldout) -> np.ndarray:
    """Return each entry's score as `rank` computes it. Without a model, all scores tie and the logged order is kept."""
    if fitted_model is None:
        return np.zeros(len(holdout.selected_mask))
    point_in_time, scores = PointInTimeQueries(fitted_model, holdout.train, holdout.events), []
    with progress.track_progress(
        f"Scoring {fitted_model.kind}", len(holdout.slates), "lists"
    ) as update_progress:
        for batch_indices, queries in point_in_time.iterate_batches(
            holdout.events.row[holdout.start_positions], holdout.start_positions
        ):
            scores.append(
                score_slates(point_in_time.recommender, queries, holdout.slates.select_rows(batch_indices))
            )
            update_progress(len(batch_indices))
    return np.concatenate(scores)


def compute_reciprocal_ranks(scores: np.ndarray, holdout: SlateHoldout) -> np.ndarray:
    """Return, for each slate sorted by `scores`, 1 / the rank of its first selected entry."""
    slates = holdout.slates
    return np.maximum.reduceat(
        holdout.selected_mask[argsort_slates(slates, scores)] / (slates.position + 1), slates.indptr[:-1]
    )


def evaluate_slates(fitted_model: FittedModel | None, holdout: SlateHoldout) -> dict[str, Any]:
    """Return the mean reciprocal rank for a model fitted on `holdout.train`, or for the logged order if it is None."""
    values = compute_reciprocal_ranks(score_holdout_slates(fitted_model, holdout), holdout)
    return {
        "mrr": float(values.mean()),
        "lists": len(values),
        "split": holdout.description,
        "intervals": {"mrr": metrics.compute_margin_of_error(values)},
    }
