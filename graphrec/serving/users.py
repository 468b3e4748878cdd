"""Lookups about a user: their history, and similar users."""

from typing import Any

from graphrec.data.ids import normalize_id
from graphrec.errors import NotFoundError, UsageError
from graphrec.recommend.options import parse_integer
from graphrec.recommend.request import MAX_LIST_LENGTH, RequestSubject
from graphrec.store.driver import Store
from graphrec.store.read import users
from graphrec.store.write.edits import find_missing_users

MAX_HISTORY_OFFSET = 2**31


def get_history(store: Store, user: object, session: object, n: int, offset: int) -> list[dict[str, Any]]:
    if user is None and session is None:
        raise UsageError("Specify `user` or `session`.", field="user")
    n, offset = (
        parse_integer("n", n, 1, MAX_LIST_LENGTH),
        parse_integer("offset", offset, 0, MAX_HISTORY_OFFSET),
    )
    user_ids = _resolve_users(store, list(RequestSubject.from_arguments(user, session).users))
    return users.read_history(store, user_ids, n, offset)


def find_similar_users(store: Store, user: object, n: int) -> list[dict[str, Any]]:
    [user_id] = _resolve_users(store, [normalize_id(user)])
    return users.read_similar_users(store, user_id, parse_integer("n", n, 1, MAX_LIST_LENGTH))


def _resolve_users(store: Store, user_ids: list[str]) -> list[str]:
    """Replace each merged id with its target, and drop unknown ids. Raise if none remains."""
    targets = find_missing_users(store, user_ids)
    if not (resolved_ids := [target for user in user_ids if (target := targets.get(user, user))]):
        raise NotFoundError(
            f"The graph has no user {user_ids[0].strip()!r}.",
            code="unknown_user",
            field="user",
            hint="Check the id.",
        )
    return resolved_ids
