"""The exception hierarchy. Callers branch on the class, `code` and `field`, never on the message."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import override


class GraphRecError(Exception):
    """An error that the user can correct. The command line prints it on one line and exits with 1.

    `message` states the cause, and `hint` the correction; `str(error)` joins the two. `code` is a stable
    snake_case identifier of the cause, which defaults to that of the class. `field` names the argument,
    option or request field at fault.
    """

    code = "operation_failed"

    def __init__(
        self, message: str, *, code: str | None = None, field: str | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.field = field
        self.hint = hint

    @override
    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message


class UsageError(GraphRecError, ValueError):
    """An invalid argument, such as an unknown model or setting. The command line exits with 2."""

    code = "invalid_argument"


class NotFoundError(GraphRecError, LookupError):
    """A user, item or trained model that the graph does not contain."""

    code = "not_found"


class DatabaseError(GraphRecError):
    """Neo4j was unreachable or rejected a request."""

    code = "database_error"


def create_unknown_name_error(
    kind: str, name: str, valid_names: Iterable[str], field: str | None
) -> UsageError:
    """Return the error for a `name` that is not in `valid_names`. Its code is `unknown_` followed by `kind`."""
    code = f"unknown_{kind.replace(' ', '_')}"
    return UsageError(
        f"Unknown {kind} {name!r}.", code=code, field=field, hint=_format_choices(name, valid_names)
    )


def format_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the text of `create_unknown_name_error`, for an error with another class, code or prefix."""
    return str(create_unknown_name_error(kind, name, valid_names, None))


def _format_choices(name: str, valid_names: Iterable[str]) -> str:
    choices = sorted(valid_names)
    matches = get_close_matches(name, choices, n=1)
    suggestion = f"Did you mean {matches[0]!r}? " if matches else ""
    return suggestion + (f"Choose from: {', '.join(choices)}." if choices else "There are none.")
