"""The constraints, and the marker: the `Graphrec` node that identifies a graphrec database and holds its counters."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from graphrec.errors import DatabaseError
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock
from graphrec.store.migrations import FORMAT, migrate

RESERVED_LABELS = (
    "User",
    "Item",
    "Attribute",
    "Model",
    "Version",
    "Weights",
    "UserTombstone",
    "PendingErasure",
)
# A User property: the event counter at the last edit of the history. A stored vector is stale if this is >= its
# version's `order`.
EDIT_ORDER = "_edit_order"
GRAPH_REPLACED_MESSAGE = "Another command emptied or replaced the graph concurrently. Run this command again."

_UNIQUE_CONSTRAINTS = {
    "graphrec_user": "(n:User) REQUIRE n.id",
    "graphrec_item": "(n:Item) REQUIRE n.id",
    "graphrec_attribute": "(n:Attribute) REQUIRE (n.kind, n.value)",
    "graphrec_model": "(n:Model) REQUIRE n.name",
    "graphrec_version": "(n:Version) REQUIRE n.uuid",
    "graphrec_tombstone": "(n:UserTombstone) REQUIRE n.hash",
    "graphrec_receipt": "(n:GraphrecReceipt) REQUIRE n.key",
    "graphrec_receipt_expiry": "(n:GraphrecReceipt) REQUIRE (n.expires, n.key)",
    "graphrec_marker": "(n:Graphrec) REQUIRE n.format",
}


def read_marker(store: Store) -> dict[str, Any] | None:
    """Return the marker's properties without its long lists, or None. Raise DatabaseError if its format is too new."""
    records = store.read("MATCH (g:Graphrec) RETURN g {.*, loads: null, untimed_files: null} AS marker")
    if not records:
        return None
    marker = records[0]["marker"]
    if marker.get("format", FORMAT) > FORMAT:
        raise DatabaseError(
            f"This graph is in stored format {marker['format']}, and this graphrec supports up to {FORMAT}.",
            code="unsupported_graph_format",
            hint="Upgrade graphrec.",
        )
    return marker


def is_prepared(store: Store) -> bool:
    """Return whether the database is marked as graphrec's, in the current format, with its constraints."""
    return (read_marker(store) or {}).get("format") == FORMAT


def prepare_database(store: Store, *, allow_foreign_data: bool = False) -> None:
    """Initialize or migrate the database for writers. One with foreign nodes is rejected, unless
    `allow_foreign_data`.
    """
    if is_prepared(store):
        return
    # Read the marker again, because another process may have created it and written data in between.
    if not allow_foreign_data and _is_in_use(store) and read_marker(store) is None:
        raise DatabaseError(
            "This database holds data that is not graphrec's.",
            hint="Run `graphrec status` to see how to map it, `graphrec db init` to share it, "
            "or unset NEO4J_URI to use the workspace's own server.",
        )
    _create_constraints(store)
    # Writers test for `format`, so it is set last. An offline import creates a marker without it.
    store.write("MATCH (g:Graphrec) WHERE g.format IS NULL SET g.format = $format", format=FORMAT)
    if read_marker(store) is None:
        store.write(
            "MERGE (g:Graphrec {format: $format}) ON CREATE SET g.order = 0, g.catalog = 0, g.demo = false",
            format=FORMAT,
        )
    migrate(store)


def _is_in_use(store: Store) -> bool:
    """Return whether the database has any node, or an index that another application created."""
    foreign_indexes_query = "SHOW INDEXES WHERE type <> 'LOOKUP' AND NOT name STARTS WITH 'graphrec_'"
    return bool(store.read("MATCH (n) RETURN 1 LIMIT 1") or store.read(foreign_indexes_query))


def find_conflicting_labels(store: Store) -> list[str]:
    """Return the RESERVED_LABELS that are in use. In a database without the marker, they are another program's."""
    return [label for label in RESERVED_LABELS if store.read(f"MATCH (n:{label}) RETURN 1 LIMIT 1")]


def adopt_database(store: Store) -> bool:
    """Mark a database that holds other data, unless it uses RESERVED_LABELS. Return False if it was already marked."""
    if read_marker(store) is not None:
        prepare_database(store)
        return False
    if conflicting_labels := find_conflicting_labels(store):
        raise DatabaseError(
            f"This database already has nodes labelled {', '.join(conflicting_labels)}, which graphrec reserves.",
            hint="Use another database. `graphrec status` prints the command that syncs this one into a workspace.",
        )
    prepare_database(store, allow_foreign_data=True)
    return True


def _create_constraints(store: Store) -> None:
    def create_all(tx: Transaction) -> None:
        for name, definition in _UNIQUE_CONSTRAINTS.items():
            tx.run(f"CREATE CONSTRAINT {name} IF NOT EXISTS FOR {definition} IS UNIQUE").consume()

    # Neo4j commits a constraint's index first. A crash in between leaves one that blocks the constraint.
    orphan_indexes_query = (
        "SHOW INDEXES YIELD name, owningConstraint "
        "WHERE name IN $constraint_names AND owningConstraint IS NULL"
    )
    for record in store.read(orphan_indexes_query, constraint_names=list(_UNIQUE_CONSTRAINTS)):
        with suppress(DatabaseError):  # another process has completed that constraint concurrently
            store.write(f"DROP INDEX {record['name']} IF EXISTS")
    store.transact(create_all)


def has_data(store: Store) -> bool:
    """Return whether the graph has any user, item or attribute."""
    query = "RETURN EXISTS { (:User) } OR EXISTS { (:Item) } OR EXISTS { (:Attribute) } AS found"
    return store.read(query)[0]["found"]


def set_demo(store: Store, demo: bool) -> None:
    """Record whether the graph holds the synthetic demo data."""
    store.write("MATCH (g:Graphrec) SET g.demo = $demo", demo=demo)


def add_rejects_files(store: Store, paths: Sequence[str]) -> None:
    """Record the absolute `paths` of rejects files, so that an erasure can redact them."""
    store.write(
        f"MATCH (g:Graphrec) {format_lock('g')} WITH g, coalesce(g.rejects_files, []) AS stored "
        "SET g.rejects_files = stored + [path IN $paths WHERE NOT path IN stored]",
        paths=list(paths),
    )


def delete_marker_if_empty(store: Store) -> int | None:
    """Delete the marker if it is the only node, and return its `catalog` counter. No writer can commit afterwards."""
    if store.read(
        "SHOW INDEXES WHERE type <> 'LOOKUP' AND NOT name IN $constraint_names",
        constraint_names=list(_UNIQUE_CONSTRAINTS),
    ):
        return None
    records = store.write(
        f"""MATCH (g:Graphrec) {format_lock("g")}
            WITH g, g.catalog AS catalog WHERE NOT EXISTS {{ (n) WHERE n <> g }}
            DELETE g RETURN catalog"""
    )
    return records[0]["catalog"] if records else None


def reserve_event_orders(store: Store, count: int) -> int:
    """Reserve `count` consecutive `order` values from the event counter, and return the first."""
    return store.transact(lambda tx: _increment_counter(tx, "order", count)) - count


def touch_marker(tx: Transaction, *, catalog_changed: bool) -> None:
    """Lock the marker, and increment `catalog` if `catalog_changed`. Call this last, to avoid deadlocks."""
    _increment_counter(tx, "catalog", int(catalog_changed))


def check_write_access(store: Store) -> None:
    """Raise the error that a later write would raise, for example for a read-only login."""
    store.transact(lambda tx: touch_marker(tx, catalog_changed=False))


def mark_restored(store: Store) -> None:
    """Invalidate the catalogs that clients have cached, and the internal node ids of loads in progress."""
    store.write("MATCH (g:Graphrec) SET g.catalog = g.catalog + timestamp() REMOVE g.identity")


def _increment_counter(tx: Transaction, name: str, step: int) -> int:
    query = f"MATCH (g:Graphrec) WHERE g.format IS NOT NULL SET g.{name} = g.{name} + $step RETURN g.{name}"
    record = tx.run(query, step=step).single()
    if record is None or record[0] is None:
        raise DatabaseError(GRAPH_REPLACED_MESSAGE)
    return record[0]
