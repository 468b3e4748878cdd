"""Rules for interpreting numbers as times, and a parser for a single time value. It does not import polars."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any

from graphrec.data.reference_time import MAX_CLOCK_SKEW_MILLISECONDS
from graphrec.data.times import get_current_time

# Unit -> its name, its length in milliseconds, and the epoch value that it reaches in the year 5138.
EPOCH_UNITS = {
    "s": ("seconds", 1e3, 1e11),
    "ms": ("milliseconds", 1.0, 1e14),
    "us": ("microseconds", 1e-3, 1e17),
    "ns": ("nanoseconds", 1e-6, 1e20),
}
MIN_TIME_MILLISECONDS = -62_135_596_800_000  # the year 1
MAX_TIME_MILLISECONDS = 7_258_118_400_000  # the year 2200
COMPACT_DATE_PATTERN = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?(\.0)?$"
COMPACT_HOUR_PATTERN = r"^20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([01]\d|2[0-3])(\.0)?$"
MIN_COMPACT_HOUR = 2_000_010_100

# The tolerance covers clock skew, and a local time with no zone, which is up to 14 hours ahead of UTC.
FUTURE_REASON = f"is more than {MAX_CLOCK_SKEW_MILLISECONDS // 3_600_000} hours in the future"


def is_future(milliseconds: Any) -> Any:
    """Return whether a UTC time is too late for an event. For a polars Series, return a Boolean mask."""
    return milliseconds > get_current_time() + MAX_CLOCK_SKEW_MILLISECONDS


def get_compact_pattern() -> str:
    """Return the regex for a date in digits. It includes YYYYMMDDHH while that is a future time in seconds."""
    return (
        f"{COMPACT_DATE_PATTERN}|{COMPACT_HOUR_PATTERN}"
        if is_future(MIN_COMPACT_HOUR * 1000)
        else COMPACT_DATE_PATTERN
    )


def parse_time(time: Any) -> int | None:
    """Return UTC milliseconds for a date, ISO text or number, or None if `time` is invalid. The default zone is UTC."""
    with suppress(ValueError, OverflowError, StopIteration):
        if MIN_TIME_MILLISECONDS <= (milliseconds := _convert_to_milliseconds(time)) <= MAX_TIME_MILLISECONDS:
            return milliseconds
    return None


def _convert_to_milliseconds(time: Any) -> int:
    if isinstance(time, str) and re.fullmatch(r"\s*-?\d+(\.\d*)?\s*", time):
        time = float(time) if "." in time else int(time)
    if isinstance(time, Real) and not isinstance(time, bool):
        return _parse_numeric_time(int(time) if isinstance(time, Integral) else float(time))
    if not isinstance(time, datetime):
        time = datetime.fromisoformat(str(time).strip())
    return math.floor(round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000, 3))


def _parse_numeric_time(number: float) -> int:
    if re.match(get_compact_pattern(), str(number)):
        return _convert_to_milliseconds(datetime.strptime(str(int(number)).ljust(14, "0"), "%Y%m%d%H%M%S"))
    scale = next(scale for _, scale, limit in EPOCH_UNITS.values() if abs(number) < limit)
    return round(number * scale) if scale >= 1 else int(number) // round(1 / scale)
