"""API keys and their scopes. A route that is not listed here requires `admin`."""

import os
from enum import StrEnum

from fastapi import Request

from graphrec.client import RecommendationRequest
from graphrec.errors import GraphRecError, UsageError

API_KEY_VARIABLE = "GRAPHREC_API_KEY"
SCOPED_KEYS_VARIABLE = "GRAPHREC_SCOPED_KEYS"
GRANTED_SCOPES_KEY = "graphrec.scopes"  # in the ASGI scope
MIN_API_KEY_LENGTH = 16


class KeyScope(StrEnum):
    LISTS = "lists"
    HISTORY = "history"
    EVENTS = "events"
    METRICS = "metrics"
    ADMIN = "admin"  # includes the others


ALL_SCOPES = frozenset(KeyScope)

_SCOPE_BY_PATH = {
    **dict.fromkeys(("/recommend", "/recommend/batch", "/similar", "/rank"), KeyScope.LISTS),
    **dict.fromkeys(("/history", "/explain", "/predict"), KeyScope.HISTORY),
    "/events": KeyScope.EVENTS,
    "/metrics": KeyScope.METRICS,
}


class MissingScopeError(GraphRecError):
    code = "missing_scope"

    def __init__(self, scope: KeyScope, field: str) -> None:
        super().__init__(f"The API key lacks the scope {scope.value!r}.", field=field)


def get_api_key() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


def read_scopes_by_key() -> dict[str, frozenset[KeyScope]]:
    """Return the keys that the environment configures. No message names a key, because it would be logged."""
    scopes_by_key = {}
    for number, entry in enumerate(os.environ.get(SCOPED_KEYS_VARIABLE, "").split(), 1):
        names, _, key = entry.partition("=")
        if not set(names.split(",")) <= ALL_SCOPES or len(key) < MIN_API_KEY_LENGTH or key in scopes_by_key:
            raise UsageError(
                f"Entry {number} of {SCOPED_KEYS_VARIABLE} is invalid.",
                hint=f"Write SCOPE,SCOPE=KEY, with scopes from {', '.join(KeyScope)} "
                f"and a distinct key of {MIN_API_KEY_LENGTH} characters or more.",
            )
        scopes = frozenset(map(KeyScope, names.split(",")))
        scopes_by_key[key] = ALL_SCOPES if KeyScope.ADMIN in scopes else scopes
    if admin_key := get_api_key():
        if admin_key in scopes_by_key:
            raise UsageError(f"{API_KEY_VARIABLE} must differ from each of {SCOPED_KEYS_VARIABLE}.")
        scopes_by_key[admin_key] = ALL_SCOPES
    return scopes_by_key


def get_required_scope(path: str) -> KeyScope:
    return _SCOPE_BY_PATH.get(path, KeyScope.ADMIN)


def require_scope(request: Request, scope: KeyScope, field: str) -> None:
    if scope not in request.scope[GRANTED_SCOPES_KEY]:
        raise MissingScopeError(scope, field)


def require_history_scope(request: Request, options: RecommendationRequest) -> None:
    """Require the history scope if `options` make a user's list reveal items of their history."""
    for field, reveals_history in (
        ("only_repeats", options.only_repeats),
        ("repeats", options.repeats),
        ("fields", "because" in options.fields),
    ):
        if reveals_history:
            require_scope(request, KeyScope.HISTORY, field)
