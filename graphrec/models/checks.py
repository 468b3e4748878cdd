"""Checks that fail a training early if the data or the available memory is insufficient, or if it diverges."""

import logging

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.ids import NO_TIME
from graphrec.data.low_ratings import RATING_TYPES, find_value_types
from graphrec.errors import GraphRecError
from graphrec.models.settings import EventSettings
from graphrec.resources import get_available_memory

logger = logging.getLogger(__name__)

DIVERGENCE_THRESHOLD = 1e3  # no component of a converged vector approaches this


def get_free_memory() -> int:
    return get_available_memory()


def check_memory(required_bytes: float, subject: str, hint: str) -> None:
    """Raise if `required_bytes` exceeds free memory.

    `subject` names the allocation, and `hint` a setting or a model that needs less.
    """
    if required_bytes > (free_bytes := get_free_memory()):
        raise GraphRecError(
            f"{subject} needs {required_bytes / 2**30:,.1f} GB, and {free_bytes / 2**30:.1f} GB is free.",
            code="insufficient_memory",
            hint=hint,
        )


def check_not_diverged(epoch: int, *matrices: np.ndarray) -> None:
    """Raise if a component of `matrices` is NaN or beyond DIVERGENCE_THRESHOLD. `epoch` counts from 0."""
    if not all(
        -DIVERGENCE_THRESHOLD < matrix.min(initial=0) <= matrix.max(initial=0) < DIVERGENCE_THRESHOLD
        for matrix in matrices
    ):
        raise GraphRecError(
            f"Training diverged in epoch {epoch + 1}.",
            code="training_diverged",
            field="learning_rate",
            hint="Lower learning_rate.",
        )


def require_events(data: Dataset, model_name: str) -> None:
    if not len(data.events.positive):
        raise GraphRecError(
            f"{model_name} needs events, and the graph has none.",
            code="insufficient_data",
            hint="For a graph with only links, try deepwalk.",
        )


def require_ratings(data: Dataset, model_name: str, alternative: str = "als") -> None:
    if not data.events.rating_mask.any():
        raise GraphRecError(
            f"{model_name} needs ratings, and the events have none.",
            code="insufficient_data",
            hint=f"Load with --column value=RATING, or try {alternative}.",
        )


def find_mixed_value_types(data: Dataset, settings: EventSettings) -> tuple[list[str], list[str]] | None:
    """Return the rating types and the other types with values, if `data` has both and `settings.types` is unset."""
    types = sorted(find_value_types(data) - {""}) if settings.types is None else []
    rating_types = [name for name in types if name.casefold() in RATING_TYPES]
    other_types = [name for name in types if name not in rating_types]
    return (rating_types, other_types) if rating_types and other_types else None


def require_unambiguous_ratings(data: Dataset, settings: EventSettings, model_name: str) -> None:
    """Raise if values such as quantities would be treated as ratings."""
    if mixed_types := find_mixed_value_types(data, settings):
        raise GraphRecError(
            f"{model_name} would also treat the values of {', '.join(mixed_types[1])} events as ratings.",
            code="ambiguous_ratings",
            field="events.types",
            hint=f"Specify the event types that are ratings: --set events.types={','.join(mixed_types[0])}.",
        )


def require_friends(data: Dataset, model_name: str, alternative: str) -> None:
    if not data.follows.nnz:
        raise GraphRecError(
            f"{model_name} needs links between users, and the graph has none.",
            code="insufficient_data",
            hint=f"Load some with `--links FILE --ends user,user`, or try {alternative}.",
        )


def require_sequences(data: Dataset, model_name: str, alternative: str = "ease") -> None:
    """Raise if no user has two events. Without timestamps, the load order is the event order."""
    require_events(data, model_name)
    if np.diff(data.events.positive.indptr).max() < 2:
        raise GraphRecError(
            f"{model_name} needs events in sequence, and no user has more than one.",
            code="insufficient_data",
            hint=f"Try {alternative}.",
        )
    if data.events.last_time == NO_TIME:
        logger.info(
            f"The events have no timestamps, so {model_name} uses their load order. "
            f"If that order is arbitrary, try {alternative}."
        )
