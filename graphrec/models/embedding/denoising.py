"""Alibaba's event preprocessing: three noise filters, and weighting by dwell time (Wang et al., 2018)."""

import logging
from dataclasses import replace

import numpy as np
from pydantic import Field

from graphrec.data import times
from graphrec.data.dataset import Dataset
from graphrec.data.event_types import DENOISING_PURCHASE_TYPES
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.errors import GraphRecError, UsageError, format_unknown_name_error
from graphrec.models.embedding.settings import BiasedWalkSettings
from graphrec.models.settings import Duration, EventType, ListSetting

logger = logging.getLogger(__name__)

DWELL_BOUNDS_SECONDS = 1, 600  # dwell times are clipped to this range


class DenoisingSettings(BiasedWalkSettings):
    min_dwell: float = Field(
        1, ge=0, description="Drop clicks with a known dwell time below this many seconds."
    )
    max_clicks: int | None = Field(3500, gt=0, description="Drop users with more clicks within `period`.")
    max_purchases: int | None = Field(
        1000, gt=0, description="Drop users with more purchases within `period`."
    )
    period: Duration = Field("90d", description="The sliding window of `max_clicks` and `max_purchases`.")
    purchase: ListSetting[EventType] = Field(
        DENOISING_PURCHASE_TYPES, description="The event types that are purchases. All others are clicks."
    )
    edits: str | None = Field(None, description="A numeric column with each item's edit count.")
    max_edits: float = Field(10, ge=0, description="Drop the events and links of items with more edits.")
    dwell: bool = Field(False, description="Weight a transition by ln(1 + dwell seconds) on its target item.")


def denoise_events(data: Dataset, settings: DenoisingSettings) -> Dataset:
    """Return `data` without noisy events and links, and log how many were removed."""
    is_often_edited = _find_often_edited_items(data, settings)

    def count_partition(partition: Dataset) -> tuple[np.ndarray, ...]:
        events = partition.events.positive
        kept_events, brief_click_count, spammer_count = _filter_noise(events, settings, is_often_edited)
        log_dwell = _compute_log_dwell(kept_events)
        sums = np.array(
            [
                brief_click_count,
                spammer_count,
                np.nansum(log_dwell, dtype=float),
                np.count_nonzero(~np.isnan(log_dwell)),
            ]
        )
        return sums, *(
            np.bincount(subset.item, minlength=len(is_often_edited)) for subset in (events, kept_events)
        )

    (brief_click_count, spammer_count, log_dwell_sum, dwell_count), counts_before, counts_after = (
        data.sum_partitions(count_partition)
    )
    if counts_before.any() and not counts_after.any():
        raise GraphRecError(
            "The noise filters removed every event.",
            hint="Loosen min_dwell, max_clicks, max_purchases or max_edits.",
        )
    if counts_after.sum() < counts_before.sum() or is_often_edited.any():
        logger.info(
            f"Left out as noise: {brief_click_count:,.0f} brief clicks, "
            f"{spammer_count:,.0f} over-active users and {is_often_edited.sum():,} "
            "often-edited items. That leaves "
            f"{np.count_nonzero(counts_before[counts_after == 0]):,} items with no event."
        )
    if is_often_edited.any():
        links, edited_items = data.links, np.flatnonzero(is_often_edited)
        is_dropped = np.isin(links.source, edited_items) | np.isin(links.target, edited_items)
        data = replace(data, links=replace(links, weight=links.weight * ~is_dropped))

    def filter_partition(partition: Dataset) -> Dataset:
        kept_events = _filter_noise(partition.events.positive, settings, is_often_edited)[0]
        return partition.with_events(
            _weight_by_dwell(kept_events, float(log_dwell_sum / dwell_count))
            if settings.dwell and dwell_count
            else kept_events
        )

    return data.transform_events(filter_partition)


def _filter_noise(
    events: Events, settings: DenoisingSettings, is_often_edited: np.ndarray
) -> tuple[Events, int, int]:
    """Return the events that are not noise, and the numbers of brief clicks and of over-active users."""
    is_purchase = events.get_type_mask(settings.purchase)
    period = times.parse_duration(settings.period)
    is_brief = (events.dwell < settings.min_dwell) & ~is_purchase
    is_spammer = _find_rows_over_limit(events, ~is_purchase, settings.max_clicks, period)
    is_spammer |= _find_rows_over_limit(events, is_purchase, settings.max_purchases, period)
    return (
        events.filter_by_mask(~(is_brief | is_spammer[events.row] | is_often_edited[events.item])),
        is_brief.sum(),
        is_spammer.sum(),
    )


def _find_rows_over_limit(
    events: Events, is_counted: np.ndarray, max_count: int | None, period: int
) -> np.ndarray:
    """Return a mask of the rows with more than `max_count` counted events in any window of length `period`."""
    is_over_limit = np.zeros(events.n_rows, bool)
    if max_count is not None:
        has_timestamp = is_counted & (events.time != NO_TIME)
        row, time = events.row[has_timestamp], events.time[has_timestamp]
        is_over_limit[
            row[max_count:][
                (row[max_count:] == row[:-max_count]) & (time[max_count:] - time[:-max_count] <= period)
            ]
        ] = True
    return is_over_limit


def _find_often_edited_items(data: Dataset, settings: DenoisingSettings) -> np.ndarray:
    if settings.edits is None:
        return np.zeros(len(data.items), bool)
    if settings.edits not in data.item_numeric_columns:
        raise UsageError(
            format_unknown_name_error("number column", settings.edits, data.item_numeric_columns)
        )
    return data.item_numeric_columns[settings.edits] > settings.max_edits


def _compute_log_dwell(events: Events) -> np.ndarray:
    return np.log1p(np.clip(events.dwell, *DWELL_BOUNDS_SECONDS))


def _weight_by_dwell(events: Events, mean_log_dwell: float) -> Events:
    """Multiply weights by log dwell time over `mean_log_dwell`. The factor is 1 if the dwell time is unknown."""
    return replace(
        events, weight=events.weight * np.nan_to_num(_compute_log_dwell(events) / mean_log_dwell, nan=1)
    )
