"""Live changes to items and users: hide, delete, forget and merge."""

from graphrec.connection import Connection
from graphrec.data.ids import GUEST_PREFIX, format_guest_id, normalize_id
from graphrec.errors import NotFoundError, UsageError
from graphrec.recommend.options import to_list
from graphrec.store.tombstones import Tombstone, read_tombstones
from graphrec.store.write import edits


def hide_items(connection: Connection, items: object, hidden: bool = True) -> int:
    """Exclude one or several `items` from all lists, or unhide them if `hidden` is false. Return their count."""
    ids = set(map(normalize_id, to_list(items)))
    edits.set_hidden(connection.get_writable_store(), list(ids), hidden)
    return len(ids)


def delete_item(connection: Connection, item: object) -> None:
    edits.clear_item(connection.get_writable_store(), normalize_id(item))


def forget_user(connection: Connection, user: object, *, guest: bool = False) -> int:
    """Erase a user, or a session's `guest`, with all their data. Return the number of deleted events."""
    from graphrec.jobs.users import erasure  # imported late: only erasure needs the models and polars

    user_id = _get_stored_id(user, guest)
    if (event_count := erasure.erase_user(connection, user_id)) is None:
        raise _create_not_found_error(connection, user_id)
    return event_count


def merge_users(connection: Connection, guest_or_user: object, into: object, *, guest: bool = False) -> int:
    """Move the data of a user or a session's `guest` to the user `into`, who may be new. Count the events.

    Later events of the source go to `into` as well. A merged session can be reassigned to another user.
    """
    if not (target := normalize_id(into)):
        raise UsageError("The user to merge into is blank.", field="into")
    source = _get_stored_id(guest_or_user, guest)
    if source == target:
        raise UsageError(f"User {target!r} cannot be merged into itself.", field="into")
    exists = bool(edits.find_users(connection.store, [source]))
    if not exists and (
        not source.startswith(GUEST_PREFIX)
        or _read_tombstone(connection, source).merged_into in (None, target)
    ):
        raise _create_not_found_error(connection, source)
    return edits.merge_user(connection.get_writable_store(), source, target, require_source=exists)


def _get_stored_id(name: object, guest: bool) -> str:
    """Return the id of a user or of a session's guest. A session id may equal another person's user id."""
    if isinstance(name, str) and name.startswith(GUEST_PREFIX):
        name, guest = name.removeprefix(GUEST_PREFIX), True
    return format_guest_id(name) if guest else normalize_id(name)


def _read_tombstone(connection: Connection, user: str) -> Tombstone:
    return read_tombstones(connection.store.read, [user]).get(user, Tombstone())


def _create_not_found_error(connection: Connection, user: str) -> NotFoundError:
    name, tombstone = user.removeprefix(GUEST_PREFIX), _read_tombstone(connection, user)
    if tombstone.merged_into is not None:
        code, hint = "user_merged", f"It was merged into user {tombstone.merged_into!r}."
    elif tombstone.erased is not None:
        code, hint = "user_erased", "It was already erased."
    elif name == user and edits.find_users(connection.store, [format_guest_id(name)]):
        code, hint = "unknown_user", "For the guest session of that name, add --guest (guest=True)."
    else:
        code, hint = "unknown_user", "Check the id."
    kind = "user" if name == user else "guest session"
    return NotFoundError(f"The graph has no {kind} {name!r}.", code=code, field="user", hint=hint)
