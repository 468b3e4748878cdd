"""Parse request options: one value or many, within limits, with errors that name the option."""

from collections.abc import Callable, Iterable
from itertools import islice
from numbers import Integral

from graphrec.data.ids import normalize_id
from graphrec.errors import UsageError

MAX_RULE_COUNT = 100  # of each kind
MAX_ID_COUNT = 100_000


class OptionError(UsageError):
    """An invalid value for the option that `field` names."""

    def __init__(
        self, message: str, field: str | None = None, *, code: str | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message, code=code, field=field, hint=hint)


class OptionErrorContext:
    """Converts a `ValueError` to an `OptionError` for `option`. A class, because `contextmanager` is slower per
    lookup.
    """

    def __init__(self, option: str) -> None:
        self._option = option

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError):
            period = "" if str(error).endswith((".", "?")) else "."
            raise OptionError(f"{self._option}: {error}{period}", self._option) from None


def to_list(values: object, max_count: int | None = None) -> list:
    """Return one value or an iterable as a list. A string is one value. Raise if there are over `max_count`."""
    if values is None:
        return []
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        return [values]
    collected = list(islice(values, None if max_count is None else max_count + 1))
    if max_count is not None and len(collected) > max_count:
        raise UsageError(f"Expected at most {max_count:,} values.")
    return collected


def parse_ids(option: str, values: object) -> tuple[str, ...]:
    with OptionErrorContext(option):
        return tuple(map(normalize_id, to_list(values, MAX_ID_COUNT)))


def parse_each[T](option: str, values: object, parse: Callable[[str], T]) -> tuple[T, ...]:
    """Apply `parse` to each value of an option that is one string or several."""
    if values is None:
        return ()
    with OptionErrorContext(option):
        return tuple(parse(parse_text(value)) for value in to_list(values, MAX_RULE_COUNT))


def parse_text(value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"Expected a string, got {value!r}.")
    return value.strip()


def parse_integer(option: str, value: object, minimum: int, maximum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not minimum <= int(value) <= maximum:
        raise OptionError(
            f"{option} must be an integer from {minimum} to {maximum:,}, not {value!r}.", option
        )
    return int(value)
