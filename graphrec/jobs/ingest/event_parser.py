"""Parse live events with the same rules as file events, but one at a time and without polars."""

import math
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from graphrec.data.event_types import is_passed_event, normalize_event_type
from graphrec.data.ids import (
    IMPRESSION,
    INVALID_ID_REASON,
    MAX_ID_LENGTH,
    ROUNDED_ID_PATTERN,
    format_guest_id,
    normalize_id,
)
from graphrec.errors import format_unknown_name_error
from graphrec.readers.parsers import event_rules
from graphrec.readers.parsers.number_rules import OVERFLOW_REASON, is_overflow
from graphrec.readers.parsers.time_rules import FUTURE_REASON, is_future, parse_time
from graphrec.recommend.options import OptionError, to_list
from graphrec.store.write.live_events import LiveEvent

_OPTIONAL_FIELDS = ("time", "type", "value", "session", "dwell", "event_id")


def parse_events(
    user: object = None, item: object = None, impressions: object = None, **event: Any
) -> list[LiveEvent]:
    """Return an impression event for each other item in `impressions`, followed by the row's event.

    An impression's value is its 1-based position, so the missing position is that of `item`.
    """
    if unknown_names := event.keys() - set(_OPTIONAL_FIELDS):
        name = min(unknown_names)
        raise OptionError(
            format_unknown_name_error("event field", name, [*_OPTIONAL_FIELDS, "impressions"]), name
        )
    time = event["time"] = datetime.now(UTC) if event.get("time") is None else event["time"]
    impression_ids = (
        impressions.split(event_rules.IMPRESSION_SEPARATOR)
        if isinstance(impressions, str)
        else to_list(impressions)
    )
    item_id = _parse_id("item", item)
    other_ids = filter(None, (_parse_id("impressions", other) for other in impression_ids))
    shared_fields = {name: event.get(name) for name in ("session", "event_id")}
    impression_events = [
        _parse_event(user, other, type=IMPRESSION, time=time, value=position, **shared_fields)
        for position, other in enumerate(other_ids, event_rules.FIRST_IMPRESSION_POSITION)
        if other != item_id
    ]
    return (
        impression_events
        if impression_events and not item_id
        else [*impression_events, _parse_event(user, item_id, **event)]
    )


def _parse_event(
    user: object,
    item: str | None,
    *,
    time: datetime | date | str | float,
    type: str | None = None,
    value: float | None = None,
    session: object = None,
    dwell: float | None = None,
    event_id: object = None,
) -> LiveEvent:
    user_id, session_id = _parse_id("user", user), _parse_id("session", session)
    if not item:
        raise _create_violation_error(event_rules.MISSING_ITEM)
    if not user_id and not session_id:
        raise _create_violation_error(event_rules.MISSING_USER)
    type, value, dwell = _parse_id("type", type), _parse_number("value", value), _parse_number("dwell", dwell)
    if dwell is not None and event_rules.is_invalid_dwell(dwell):
        raise _create_violation_error(event_rules.INVALID_DWELL, dwell)
    fields = {
        "time": _parse_time(time),
        "type": normalize_event_type(type),
        "value": value,
        "session": session_id,
        "dwell": dwell,
        "event_id": _parse_id("event_id", str(event_id) if isinstance(event_id, UUID) else event_id),
    }
    return LiveEvent(user_id or format_guest_id(session_id), item, is_passed_event(type, value), fields)


def _create_violation_error(violation: event_rules.EventViolation, value: object = None) -> OptionError:
    return OptionError(violation.error_message.format(value), violation.field)


def _parse_id(name: str, value: object) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    try:
        parsed_id = normalize_id(value)
    except ValueError:
        raise OptionError(f"An event's {name} must be a string or an integer, not {value!r}.", name) from None
    if len(parsed_id) > MAX_ID_LENGTH or re.match(ROUNDED_ID_PATTERN, parsed_id):
        raise OptionError(f"An event's {name} {INVALID_ID_REASON}.", name)
    return parsed_id or None


def _parse_number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real | Decimal):
        raise OptionError(f"An event's {name} must be a number, not {value!r}.", name)
    if value != value:  # math.isnan overflows on a huge integer
        return None
    if is_overflow(value):
        raise OptionError(
            f"An event's {name} {OVERFLOW_REASON}.",
            name,
            code="number_out_of_range",
            hint="Use a larger unit.",
        )
    # Converting through a string keeps a float32 0.1 as 0.1.
    return float(str(value) if isinstance(value, np.floating) else value)


def _parse_time(time: Any) -> int:
    if (milliseconds := parse_time(time)) is None:
        hint = "Use a datetime, an ISO 8601 string or a Unix time."
        raise OptionError(f"Cannot read the time {time!r}.", "time", hint=hint)
    if is_future(milliseconds):
        hint = "Check the clock and the time unit."
        raise OptionError(f"The time {time!r} {FUTURE_REASON}.", "time", code="future_time", hint=hint)
    return milliseconds
