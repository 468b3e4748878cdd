"""Infer how a log's histories are ordered, which determines how the log can be split."""

from typing import Literal

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.data.reference_time import get_max_outlier_count
from graphrec.errors import UsageError

HistoryOrder = Literal["times", "sequence", "unordered"]

MIN_TRANSITION_COUNT = 200  # with fewer, the transitions may follow id order by chance
# A log counts as sorted by item id if this fraction of its transitions is monotonic in id.
SORTED_TRANSITION_FRACTION = 0.95


def infer_history_order(data: Dataset, explicit_order: HistoryOrder | None = None) -> HistoryOrder:
    """Return `explicit_order` if set, else infer how histories are ordered. Histories sorted by item id are
    unordered.
    """
    events = data.events.distinct
    if explicit_order == "times" and events.last_time == NO_TIME:
        raise UsageError(
            "order=times requires timestamps, but the log has none.",
            code="missing_timestamps",
            field="order",
            hint="Use order=sequence or order=unordered.",
        )
    if explicit_order:
        return explicit_order
    if _has_varying_times(events):
        return "times"
    ids = data.items.keys
    numeric_id_ranks = np.argsort(np.argsort([len(item) for item in ids], kind="stable"))
    for id_ranks in (events.item, numeric_id_ranks[events.item]):
        is_ascending = (np.diff(id_ranks) > 0)[events.recency_rank[:-1] > 0]
        if (
            len(is_ascending) >= MIN_TRANSITION_COUNT
            and max(is_ascending.mean(), 1 - is_ascending.mean()) >= SORTED_TRANSITION_FRACTION
        ):
            return "unordered"
    return "sequence"


def _has_varying_times(events: Events) -> bool:
    """Return whether more than a few events differ from the median time, which is NO_TIME in an undated log."""
    if not len(events):
        return False
    median_time = np.partition(events.time, len(events) // 2)[len(events) // 2]
    return bool(np.count_nonzero(events.time != median_time) > get_max_outlier_count(len(events)))
