"""The exclusive lease to publish one model. It expires, so a killed trainer blocks others only briefly."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from graphrec.errors import GraphRecError
from graphrec.parallel import run_chunks
from graphrec.store.driver import Record, Store, Transaction
from graphrec.store.locking import format_lock

logger = logging.getLogger(__name__)

LEASE_MILLISECONDS = 15_000
WRITER_THREAD_COUNT = 3

# Lock first, so that the lease holder is read at its current value and cannot change until the commit.
_ACQUIRE_CLAUSES = f"""
{format_lock("m")}
WITH m WHERE m.lease = $token OR ($take_if_expired AND coalesce(m.lease_until, 0) < timestamp())
SET m.lease = $token, m.lease_until = timestamp() + $length
RETURN m.name
"""


@dataclass(frozen=True)
class Lease:
    store: Store
    model: str
    token: str

    def write(self, query: str, /, **params: Any) -> list[Record]:
        """Renew the lease and run `query` in one transaction. Raise GraphRecError if another trainer holds the
        lease.
        """

        def run_fenced(tx: Transaction) -> list[Record]:
            self._renew_or_raise(tx)
            return list(tx.run(query, params, model=self.model))

        return self.store.transact(run_fenced)

    def write_batches(self, query: str, batches: Iterable[dict[str, Any]]) -> Iterator[int]:
        """Run `query` concurrently for each parameter map in `batches`, and yield the count that each run returns."""

        def run_fenced(params: dict[str, Any], tx: Transaction) -> int:
            count = tx.run(query, params).single(strict=True)[0]
            self._renew_or_raise(tx)  # last, so that batches wait for each other only while they commit
            return count

        return run_chunks(
            lambda params: self.store.transact(partial(run_fenced, params)), batches, WRITER_THREAD_COUNT
        )

    def _renew_or_raise(self, tx: Transaction) -> None:
        if not self.try_acquire(tx, take_if_expired=False):
            raise GraphRecError(
                f"Another training of {self.model} took over the lease. This one was not published."
            )

    def renew(self) -> None:
        self.write("RETURN 1")

    def try_acquire(self, tx: Transaction, take_if_expired: bool = True) -> bool:
        query = "MERGE (m:Model {name: $model}) ON CREATE SET m.created = timestamp()" + _ACQUIRE_CLAUSES
        result = tx.run(
            query,
            model=self.model,
            token=self.token,
            take_if_expired=take_if_expired,
            length=LEASE_MILLISECONDS,
        )
        return result.single() is not None


@contextmanager
def acquire_lease(store: Store, model: str) -> Iterator[Lease]:
    """Wait for the lease on `model`, yield it, and release it on exit."""
    lease = Lease(store, model, uuid4().hex)
    if not store.transact(lease.try_acquire):
        logger.info("Waiting for another training of %s to publish, or for its lease to expire.", model)
        while not store.transact(lease.try_acquire):
            time.sleep(0.5)
    try:
        yield lease
    finally:
        with suppress(GraphRecError):  # a lease that cannot be released expires
            lease.write("MATCH (m:Model {name: $model}) REMOVE m.lease, m.lease_until")
