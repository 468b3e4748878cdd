"""Migrations between stored graph formats.

`MIGRATIONS[n]` converts the data of format n to format n + 1. It runs in the transaction that increments
`Graphrec.format`, so a killed process leaves either format complete. Readers must accept every format,
because only a write migrates.
"""

from collections.abc import Callable

from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock


def _drop_file_fingerprints(tx: Transaction) -> None:
    """Format 1 fingerprints ignore event ids and polarity, so they could hide a corrected file."""
    tx.run("MATCH (g:Graphrec) REMOVE g.loads, g.pairs, g.era").consume()


MIGRATIONS: dict[int, Callable[[Transaction], None]] = {1: _drop_file_fingerprints}
FORMAT = max(MIGRATIONS) + 1


def migrate(store: Store) -> None:
    """Apply the pending migrations, one transaction each. Concurrent callers apply each one once."""

    def apply_next_migration(tx: Transaction) -> bool:
        marker = tx.run(f"MATCH (g:Graphrec) {format_lock('g')} WITH g RETURN g.format").single()
        if marker is None or marker[0] not in MIGRATIONS:
            return False
        MIGRATIONS[marker[0]](tx)
        tx.run("MATCH (g:Graphrec) SET g.format = g.format + 1").consume()
        return True

    while store.transact(apply_next_migration):
        pass
