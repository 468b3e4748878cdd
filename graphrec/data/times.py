"""Parsing and formatting of timestamps and durations. All values are milliseconds, and timestamps are UTC."""

import re
import time
from datetime import UTC, datetime, timedelta

import numpy as np

MAX_HALF_LIVES = 60  # caps time decay, so that a weight stays above zero in float32

_MILLISECONDS_PER_UNIT = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION_PATTERN = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])")


def get_current_time() -> int:
    return round(time.time() * 1000)


def parse_duration(text: str) -> int:
    """Return the milliseconds in a duration such as 30m, 12h or 90d."""
    match = _DURATION_PATTERN.fullmatch(text.strip().lower())
    if not match or not (milliseconds := round(float(match[1]) * _MILLISECONDS_PER_UNIT[match[2]])):
        raise ValueError(f"{text!r} is not a duration such as 30m, 12h or 90d")
    return milliseconds


def parse_timestamp(text: str, now: int = 0) -> int:
    """Return UTC milliseconds for an ISO date, or for a duration counted back from `now`."""
    if _DURATION_PATTERN.fullmatch(text.strip().lower()):
        return now - parse_duration(text)
    try:
        parsed_time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is neither a date such as 2024-05-31 nor a duration such as 90d"
        ) from None
    return round(parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp() * 1000)


def format_timestamp(timestamp: int) -> str:
    """Format `timestamp` as ISO 8601. `fromtimestamp` is avoided, because on Windows it fails before 1970."""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=timestamp / 1000)).isoformat(
        timespec="seconds"
    )


def compute_fraction_later(sorted_timestamps: np.ndarray, query_times: np.ndarray) -> np.ndarray:
    """Return the fraction of `sorted_timestamps` that is later than each of `query_times`."""
    sort_order = query_times.argsort()
    earlier_counts = np.empty(len(query_times), np.int64)
    earlier_counts[sort_order] = sorted_timestamps.searchsorted(
        query_times[sort_order], "right"
    )  # sorted queries avoid a cache miss per search
    return 1 - earlier_counts / len(sorted_timestamps)
