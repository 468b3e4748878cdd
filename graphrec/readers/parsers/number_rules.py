"""The range of a stored number, for files and live events. It does not import polars."""

from typing import Any

MAX_NUMBER = 3.4028235e38  # the largest float32, in which models compute
FLOAT64_INTEGER_LIMIT = 2**53  # from this magnitude on, a float64 cannot represent every integer
OVERFLOW_REASON = "is outside the float32 range of -3.4e38 to 3.4e38"


def is_overflow(number: Any) -> Any:
    """Return whether `number` overflows float32. For a polars Series, return a Boolean mask."""
    return abs(number) > MAX_NUMBER
