"""Store a batch of live events in one transaction, exactly once even if the commit is not acknowledged."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphrec.store import pair_encoding
from graphrec.store.driver import Store, Transaction
from graphrec.store.error_mapping import RetryTransactionError
from graphrec.store.locking import format_lock
from graphrec.store.tombstones import Tombstone, create_conflict_error, read_tombstones
from graphrec.store.write.edits import build_user_properties, format_item_merge, format_user_merge
from graphrec.store.write.event_ids import has_matching_type
from graphrec.store.write.receipts import Receipt

_MATCH_MARKER = "MATCH (g:Graphrec) WHERE g.format IS NOT NULL"
_LOCK_USERS = f"""
    {_MATCH_MARKER}
    CALL () {{ UNWIND $users AS user_properties {format_user_merge("user_properties")} RETURN collect(u) AS users }}"""

# Lock order in every writer: users, items, marker, each by id. Events are attached to the locked nodes themselves,
# so a concurrent deletion raises an error that retries the batch. A second MATCH would silently skip the node.
_APPEND_EVENTS = f"""
    {_LOCK_USERS}
    WITH g, users, any(pair IN $pairs WHERE NOT EXISTS {{ (:Item {{id: pair.item}}) }}) AS new_items
    UNWIND $pairs AS pair
    WITH g, new_items, pair, users[pair.user_index] AS u
    {format_item_merge("i", "pair.item")}
    WITH g, new_items, pair, u, i
    CALL (pair, u, i) {{
        WITH * WHERE pair.passed MERGE (u)-[r:PASSED]->(i) RETURN r
        UNION ALL
        WITH * WHERE NOT pair.passed MERGE (u)-[r:INTERACTED]->(i) RETURN r
    }}
    WITH g, new_items, collect({{r: r, pair: pair}}) AS rows, sum(toInteger(r.count IS NULL)) AS new_pairs
    SET g.order = g.order + $size, g.catalog = g.catalog + toInteger(new_items), g.pairs = g.pairs + new_pairs
    WITH rows, g.order - $size AS start, g.hash_keys AS hash_keys
    UNWIND rows AS row
    WITH row.r AS r, row.pair AS pair, start, hash_keys
    WITH r, pair, start, hash_keys, pair {{.*, order: [index IN pair.indices | start + index]}} AS new
    {pair_encoding.format_append("r", "new")}
    RETURN pair.user, pair.item, r.count AS count, start, hash_keys ORDER BY count DESC LIMIT 1"""

_READ_EVENT_IDS = f"""
    {_LOCK_USERS}
    CALL (users) {{
        UNWIND $pairs AS pair
        WITH pair, users[pair.user_index] AS u
        MATCH (u)-[r:INTERACTED|PASSED]->(:Item {{id: pair.item}})
        WITH pair, r.event_ids AS ids, r.types AS types
        UNWIND range(0, coalesce(size(ids), 0) - 1) AS index
        WITH pair, ids[index] AS id, types[index] AS type WHERE id IN pair.event_ids
        RETURN collect([pair.user, pair.item, id, CASE WHEN type <> '' THEN type END]) AS stored
    }}
    RETURN stored"""

_HAS_EVENT = """
    RETURN EXISTS {
        MATCH (u:User)-[r:INTERACTED|PASSED]->(:Item {id: $item}) WHERE u.id IN $users
        WITH r.order AS orders, r.times AS times
        WHERE any(index IN range(0, size(orders) - 1) WHERE orders[index] = $order AND times[index] = $time)
    }"""


class LiveEvent(NamedTuple):
    user: str
    item: str
    passed: bool
    # A value or None for each key of LIST_PROPERTIES, and for `event_id`. The time is never None.
    fields: dict[str, Any]


class EventCounts(NamedTuple):
    """`read` is the sum of `stored`, `already_stored` and `erased`."""

    read: int = 0
    stored: int = 0
    already_stored: int = 0
    erased: int = 0  # discarded, because `forget` erased their user
    redirected: int = 0  # of a merged user; also counted as stored or already stored


class EventWriteResult(NamedTuple):
    counts: EventCounts
    is_replay: bool = False  # the counts are those of an earlier request with the same idempotency key


class UnpreparedGraphError(Exception):
    """The graph has no marker, so nothing was stored."""


class _Commit(NamedTuple):
    """What an attempt tried to commit. A transaction is atomic, so its first event represents all of it."""

    event: LiveEvent
    order: int
    result: EventWriteResult


def add_events(store: Store, events: Sequence[LiveEvent], receipt: Receipt | None = None) -> EventWriteResult:
    """Store the `events` whose ids are new. If `receipt` is already stored, return its counts instead."""
    return store.transact(_EventWriter(events, receipt).write, retry_on_deleted_node=True, idempotent=True)


class _EventWriter:
    """The work of one transaction, and the state that its attempts share."""

    def __init__(self, events: Sequence[LiveEvent], receipt: Receipt | None) -> None:
        self._events, self._receipt = events, receipt
        self._tombstones: Mapping[str, Tombstone] = {}
        self._last_commit: _Commit | None = None

    def write(self, tx: Transaction) -> EventWriteResult:
        if commit := self._last_commit:
            if _is_committed(tx, commit):
                return commit.result
            self._last_commit = None
            raise RetryTransactionError(
                "The commit was lost.", hint="Try again."
            )  # releases the marker's lock
        if self._receipt:
            _require_row(tx, f"{_MATCH_MARKER} RETURN 1")
            if earlier_counts := self._receipt.lock(tx):
                return EventWriteResult(EventCounts(*earlier_counts), is_replay=True)
        owners = self._get_owners()
        events = [
            event._replace(user=owner) for event, owner in zip(self._events, owners, strict=True) if owner
        ]
        new_events = _drop_stored_events(tx, events)
        first_order = self._insert(tx, new_events, owners) if new_events else 0
        counts = EventCounts(
            read=len(owners),
            stored=len(new_events),
            already_stored=len(events) - len(new_events),
            erased=len(owners) - len(events),
            redirected=sum(
                owner not in (None, event.user) for event, owner in zip(self._events, owners, strict=True)
            ),
        )
        if self._receipt:
            self._receipt.save(tx, counts)
        result = EventWriteResult(counts)
        self._last_commit = _Commit(new_events[0], first_order, result) if new_events else None
        return result

    def _get_owners(self) -> list[str | None]:
        """Return the user that each event is stored on, or None if it was erased."""
        return [
            tombstone.get_owner(event.user, event.fields["time"])
            if (tombstone := self._tombstones.get(event.user))
            else event.user
            for event in self._events
        ]

    def _insert(self, tx: Transaction, events: Sequence[LiveEvent], owners: list[str | None]) -> int:
        """Append `events` and return the first one's order. Retry if a tombstone contradicts `owners`."""
        user, item, event_count, first_order, hash_keys = _require_row(
            tx, _APPEND_EVENTS, _build_parameters(events)
        )
        self._tombstones = read_tombstones(tx.run, {event.user for event in self._events}, hash_keys or ())
        if self._get_owners() != owners:
            raise create_conflict_error()
        if event_count > pair_encoding.MAX_PAIR_EVENTS:
            raise pair_encoding.create_pair_limit_error(user, item, event_count)
        return first_order


def _require_row(tx: Transaction, query: str, parameters: dict[str, Any] | None = None) -> Any:
    if (record := tx.run(query, parameters).single()) is None:
        raise UnpreparedGraphError
    return record


def _is_committed(tx: Transaction, commit: _Commit) -> bool:
    """Return whether `commit` took effect. It holds the marker's lock until it has ended either way."""
    _require_row(tx, f"{_MATCH_MARKER} {format_lock('g')} RETURN 1")
    user, item, _, fields = commit.event
    tombstone = read_tombstones(tx.run, [user]).get(user, Tombstone())
    users = [user, *(target for _, target in tombstone.merges)]
    result = tx.run(_HAS_EVENT, users=users, item=item, order=commit.order, time=fields["time"])
    return result.single(strict=True)[0]


def _drop_stored_events(tx: Transaction, events: Sequence[LiveEvent]) -> Sequence[LiveEvent]:
    """Drop each event whose id is in the graph, or on an earlier event of the batch with its type and value."""
    if not (events_with_ids := [event for event in events if event.fields["event_id"]]):
        return events
    parameters = _build_parameters(events_with_ids, locked_events=events)
    stored_types = defaultdict(list)
    for user, item, event_id, event_type in _require_row(tx, _READ_EVENT_IDS, parameters)[0]:
        stored_types[user, item, event_id].append(event_type)
    new_events, batch_keys = [], set()
    for event in events:
        if event_id := event.fields["event_id"]:
            key, event_type = (event.user, event.item, event_id), event.fields["type"]
            batch_key = (*key, event_type, event.fields["value"])
            if batch_key in batch_keys or has_matching_type(event_type, stored_types[key]):
                continue
            batch_keys.add(batch_key)
        new_events.append(event)
    return new_events


def _build_parameters(events: Sequence[LiveEvent], locked_events: Sequence[LiveEvent] = ()) -> dict[str, Any]:
    """Group `events` by pair. `users` lists the users of `events` and `locked_events`, in lock order."""
    indices_by_pair: dict[tuple[str, str, bool], list[int]] = defaultdict(list)
    for index, event in enumerate(events):
        indices_by_pair[event.item, event.user, event.passed].append(index)
    users = sorted({event.user for event in (*events, *locked_events)})
    user_indices = {user: index for index, user in enumerate(users)}
    return {
        "size": len(events),
        "users": [build_user_properties(user) for user in users],
        "pairs": [
            {
                "user": user,
                "user_index": user_indices[user],
                "item": item,
                "passed": passed,
                "indices": indices,
            }
            | pair_encoding.build_lists([events[index].fields for index in indices])
            for (item, user, passed), indices in sorted(indices_by_pair.items())
        ],
    }
