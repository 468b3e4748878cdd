"""Rules for a whole event, which files and live events share. It does not import polars.

A predicate takes one value, or a polars Series for which it returns a Boolean mask. `number_rules.py`,
`time_rules.py` and `data/ids.py` have the rules for single numbers, times and ids.
"""

from typing import Any, NamedTuple

IMPRESSION_SEPARATOR = "|"
FIRST_IMPRESSION_POSITION = 1  # an impression's `value` is its position in the list


class EventViolation(NamedTuple):
    """The texts of a violated rule. `{}` stands for the invalid value."""

    field: str
    reject_reason: str  # for a rejected row of a file
    error_message: str  # for a live event


MISSING_ITEM = EventViolation("item", "it has no item", "An event needs an item.")
MISSING_USER = EventViolation(
    "user", "it has no user or session", "An event needs a user, or a session if it is a guest's."
)
INVALID_DWELL = EventViolation(
    "dwell", "dwell {} is negative", "An event's dwell must be 0 or more seconds, not {}."
)


def is_invalid_dwell(seconds: Any) -> Any:
    return seconds < 0
