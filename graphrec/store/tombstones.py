"""Tombstones: keyed hashes of user ids that were erased or merged into another user.

    (:UserTombstone {hash, erased})-[:MERGED_INTO {since}]->(:User)

`hash` is the HMAC-SHA256 of the id under one of `Graphrec.hash_keys`. The first erasure or merge creates the
key, so writers on a graph without `hash_keys` skip all lookups. A restored backup can add further keys.

A tombstone is written while its user is locked. A writer that reads tombstones after locking its users
therefore cannot miss a concurrent erasure or merge.
"""

import hmac
import secrets
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

from graphrec.data.ids import NO_TIME
from graphrec.errors import DatabaseError
from graphrec.store.driver import Store, Transaction
from graphrec.store.error_mapping import RetryTransactionError
from graphrec.store.locking import format_lock
from graphrec.store.schema import GRAPH_REPLACED_MESSAGE

BATCH_SIZE = 20_000
MIN_SCAN_USER_COUNT = 500  # from here on, reading a few tombstones is faster than looking up each user

# `Store.read` or `Transaction.run`.
type RunQuery = Callable[..., Iterable[Any]]

_READ_TOMBSTONES = """
    UNWIND $hashes AS hash MATCH (t:UserTombstone {hash: hash})
    RETURN hash, t.erased, [(t)-[m:MERGED_INTO]->(u) | [m.since, u.id]]"""


@dataclass
class Tombstone:
    """The history of one user id. Times are UTC milliseconds."""

    erased: int | None = None  # events up to this time, and undated events, are discarded
    merges: list[tuple[int, str]] = field(default_factory=list)  # (since, target id), ascending

    def get_intervals(self, user: str) -> list[tuple[int, str | None]]:
        """Return ascending (start time, owner of the events from then on). An owner of None discards them.

        The first merge also covers earlier events. There are several when a session id is shared.
        """
        owners: list[tuple[int, str | None]] = [*self.merges] or [(NO_TIME, user)]
        if self.erased is None:
            return [(NO_TIME, owners[0][1]), *owners[1:]]
        first = max(bisect_right(owners, self.erased + 1, key=lambda owner: owner[0]) - 1, 0)
        return [(NO_TIME, None), (self.erased + 1, owners[first][1]), *owners[first + 1 :]]

    def get_owner(self, user: str, time: int) -> str | None:
        """Return the user who owns an event of `user` at `time`, or None if it was erased."""
        intervals = self.get_intervals(user)
        return intervals[bisect_right(intervals, time, key=lambda interval: interval[0]) - 1][1]

    @property
    def merged_into(self) -> str | None:
        """The target of the latest merge."""
        return self.merges[-1][1] if self.merges else None


def hash_user_id(hash_key: str, user: str) -> str:
    return hmac.digest(hash_key.encode(), user.encode(errors="surrogatepass"), "sha256").hex()


def read_hash_keys(run_query: RunQuery) -> list[str]:
    return [key for record in run_query("MATCH (g:Graphrec) RETURN g.hash_keys") for key in record[0] or ()]


def ensure_hash_keys(store: Store) -> list[str]:
    """Return the hash keys, after creating the first if there is none. New tombstones use the first."""
    if not (hash_keys := read_hash_keys(store.read)):
        query = (
            f"MATCH (g:Graphrec) {format_lock('g')} WITH g SET g.hash_keys = coalesce(g.hash_keys, [$key])"
        )
        store.write(query, key=secrets.token_hex(32))
        if not (hash_keys := read_hash_keys(store.read)):
            raise DatabaseError(GRAPH_REPLACED_MESSAGE)
    return hash_keys


def add_hash_keys(store: Store, hash_keys: Sequence[str]) -> list[str]:
    """Append the missing `hash_keys` of another graph, and return all the keys."""
    query = """
        MATCH (g:Graphrec) WITH g, coalesce(g.hash_keys, []) AS stored
        SET g.hash_keys = stored + [key IN $keys WHERE NOT key IN stored] RETURN g.hash_keys"""
    return store.write(query, keys=list(hash_keys))[0][0]


def read_tombstones(
    run_query: RunQuery, users: Collection[str], hash_keys: Sequence[str] | None = None
) -> dict[str, Tombstone]:
    """Return the tombstones of those `users` that have one. `hash_keys` saves a query if already known."""
    if not len(users) or not (hash_keys := read_hash_keys(run_query) if hash_keys is None else hash_keys):
        return {}
    stored_hashes = _read_all_hashes(run_query, len(users)) if len(users) >= MIN_SCAN_USER_COUNT else None
    tombstones: dict[str, Tombstone] = defaultdict(Tombstone)
    for batch in batched(users, BATCH_SIZE, strict=False):
        user_by_hash = {hash_user_id(key, user): user for user in batch for key in hash_keys}
        hashes = list(user_by_hash if stored_hashes is None else stored_hashes.intersection(user_by_hash))
        for user_hash, erased, merges in run_query(_READ_TOMBSTONES, hashes=hashes) if hashes else ():
            tombstone = tombstones[user_by_hash[user_hash]]
            tombstone.merges = sorted([*tombstone.merges, *map(tuple, merges)])
            if erased is not None:
                tombstone.erased = max(erased, tombstone.erased or NO_TIME)
    return dict(tombstones)


def _read_all_hashes(run_query: RunQuery, max_count: int) -> set[str] | None:
    """Return the hash of every tombstone, or None if there are over `max_count`."""
    query = "CALL () { MATCH (t:UserTombstone) RETURN t.hash AS hash LIMIT $limit } RETURN collect(hash)"
    [(hashes,)] = run_query(query, limit=max_count + 1)
    return set(hashes) if len(hashes) <= max_count else None


@contextmanager
def guard_tombstones(tx: Transaction, users: Sequence[str]) -> Iterator[dict[str, Tombstone]]:
    """Yield the tombstones of `users` to a block that locks them. Retry the transaction if those then differ."""
    tombstones = read_tombstones(tx.run, users)
    yield tombstones
    if read_tombstones(tx.run, users) != tombstones:
        raise create_conflict_error()


def create_conflict_error() -> RetryTransactionError:
    return RetryTransactionError("A user of this write was erased or merged concurrently.", hint="Try again.")


def resolve_undated_ids(run_query: RunQuery, tombstones: Mapping[str, Tombstone]) -> dict[str, str | None]:
    """Map ids for profiles, links and sends. The result omits ids that stay as they are.

    A merged id maps to its target. An erased id maps to None, unless a later event started a new history.
    """
    query = "UNWIND $ids AS id MATCH (:User {id: id}) RETURN id"
    existing = {record[0] for record in run_query(query, ids=list(tombstones))} if tombstones else ()
    return {
        user: tombstone.merged_into
        for user, tombstone in tombstones.items()
        if tombstone.merges or user not in existing
    }


def record_erasure(tx: Transaction, hash_key: str, user: str, time: int) -> None:
    """Mark the locked `user`, and every id that was merged into it, as erased at `time`."""
    query = """
        MERGE (tombstone:UserTombstone {hash: $hash})
        WITH tombstone, COLLECT { MATCH (alias)-[:MERGED_INTO]->(:User {id: $user}) RETURN alias } AS aliases
        UNWIND [tombstone] + aliases AS t
        SET t.erased = CASE WHEN t.erased > $time THEN t.erased ELSE $time END
        WITH DISTINCT t MATCH (t)-[m:MERGED_INTO]->() DELETE m"""
    tx.run(query, hash=hash_user_id(hash_key, user), user=user, time=time).consume()


def record_merge(tx: Transaction, hash_keys: Sequence[str], source: str, target: str, time: int) -> None:
    """Redirect `source`, and every id that was merged into it, to the existing user `target`."""
    statements = (
        # An earlier merge in the opposite direction would form a cycle.
        "MATCH (t:UserTombstone)-[m:MERGED_INTO]->() WHERE t.hash IN $target_hashes DELETE m",
        """MATCH (t)-[m:MERGED_INTO]->(:User {id: $source}), (u:User {id: $target})
           CREATE (t)-[:MERGED_INTO {since: m.since}]->(u) DELETE m""",
        """MATCH (u:User {id: $target}) MERGE (t:UserTombstone {hash: $hash})
           CREATE (t)-[:MERGED_INTO {since: $time}]->(u)""",
    )
    parameters = {
        "source": source,
        "target": target,
        "time": time,
        "hash": hash_user_id(hash_keys[0], source),
        "target_hashes": [hash_user_id(key, target) for key in hash_keys],
    }
    for statement in statements:
        tx.run(statement, parameters).consume()


def export_erasures(store: Store) -> dict[str, int]:
    """Return the erasure time for each hash."""
    query = "MATCH (t:UserTombstone) WHERE t.erased IS NOT NULL RETURN t.hash, t.erased"
    return {record[0]: record[1] for record in store.stream(query)}


def export_merges(store: Store) -> dict[str, list[tuple[int, str]]]:
    """Return the ascending (since, target id) pairs for each hash."""
    merges = defaultdict(list)
    query = (
        "MATCH (t:UserTombstone)-[m:MERGED_INTO]->(u) RETURN t.hash, m.since AS since, u.id ORDER BY since"
    )
    for user_hash, since, target in store.stream(query):
        merges[user_hash].append((since, target))
    return dict(merges)


def import_tombstones(store: Store, tombstones: Mapping[str, Tombstone]) -> None:
    """Overwrite the stored state of each hash in `tombstones`. The merge targets must exist."""
    query = """
        UNWIND $rows AS row MERGE (t:UserTombstone {hash: row[0]}) SET t.erased = coalesce(row[1], t.erased)
        WITH t, row CALL (t) { MATCH (t)-[m:MERGED_INTO]->() DELETE m }
        UNWIND row[2] AS merge MATCH (u:User {id: merge[1]})
        CREATE (t)-[:MERGED_INTO {since: merge[0]}]->(u)"""
    rows = ([user_hash, value.erased, value.merges] for user_hash, value in tombstones.items())
    for batch in batched(rows, BATCH_SIZE, strict=False):
        store.write(query, rows=list(batch))
