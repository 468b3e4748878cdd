"""Validation of target event types against a log."""

from collections.abc import Sequence

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.errors import UsageError


def check_target_types(data: Dataset, target: Sequence[str] | None) -> None:
    """Raise unless `data` has a positive event of each type in `target`."""
    if not target:
        return

    def get_positive_types(partition: Dataset) -> set[str]:
        events = partition.events
        return {events.types[index] for index in np.flatnonzero(np.bincount(events.type[~events.passed]))}

    positive_types = set().union(*data.map_partitions(get_positive_types)) - {""}
    for name in target:
        if name not in positive_types:
            raise UsageError(
                f"The target {name!r} is not the type of any positive event.",
                code="unknown_event_type",
                field="target",
                hint=f"Choose from: {', '.join(sorted(positive_types))}."
                if positive_types
                else "The events have no types. Load them with --column type=COLUMN, or pass --target none.",
            )
