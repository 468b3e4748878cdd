"""Store live events, for the client's `track` and `track_events`."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphrec.connection import Connection
from graphrec.errors import DatabaseError
from graphrec.jobs.ingest.event_parser import parse_events
from graphrec.recommend.options import OptionError
from graphrec.store.write.live_events import (
    EventCounts,
    EventWriteResult,
    LiveEvent,
    UnpreparedGraphError,
    add_events,
)
from graphrec.store.write.receipts import Receipt


def track_event(connection: Connection, user: object, item: object, **event: Any) -> None:
    """Store one event, now unless `time` is given. With no `user`, it belongs to the guest of `session`."""
    _store_events(connection, parse_events(user, item, **event))


def track_events(
    connection: Connection, rows: Sequence[Mapping[str, Any]], *, idempotency_key: str | None = None
) -> EventWriteResult:
    """Store all `rows` atomically. A repeated `idempotency_key` stores nothing.

    Each of a row's `impressions` adds an impression event before the row's own event.
    """
    events: list[LiveEvent] = []
    for row_index, row in enumerate(rows):
        try:
            events += parse_events(**row)
        except OptionError as error:
            raise create_row_error(
                row_index, error.field, error.message, code=error.code, hint=error.hint
            ) from None
    if idempotency_key is not None:
        receipt = Receipt.from_request(
            idempotency_key, json.dumps(rows, sort_keys=True, default=_encode_value)
        )
        return _store_events(connection, events, receipt)
    return _store_events(connection, events) if events else EventWriteResult(EventCounts())


def create_row_error(
    row_index: int, field: str | None, message: str, *, code: str | None = None, hint: str | None = None
) -> OptionError:
    """Return the error that rejects a whole batch because `field` is invalid in the row at `row_index`."""
    path = f"[{row_index}].{field}"
    return OptionError(f"{path}: {message} Nothing was stored.", path, code=code, hint=hint)


def _encode_value(value: Any) -> Any:
    """Return a JSON value for the digest of a row: a list for a collection such as an array, otherwise a string."""
    return list(value) if isinstance(value, Collection) else str(value)


def _store_events(
    connection: Connection, events: list[LiveEvent], receipt: Receipt | None = None
) -> EventWriteResult:
    # The second attempt covers a graph that was emptied or replaced since this connection last checked it.
    for recheck in (False, True):
        with suppress(UnpreparedGraphError):
            return add_events(connection.get_writable_store(recheck=recheck), events, receipt)
    raise DatabaseError("The graph was emptied while the event was being stored.", hint="Track it again.")
