"""Receipts: the result of each request with an idempotency key, committed in that request's transaction."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Self

from graphrec.errors import UsageError
from graphrec.store.driver import Transaction
from graphrec.store.error_mapping import RetryTransactionError
from graphrec.store.schema import GRAPH_REPLACED_MESSAGE

RETENTION_HOURS = 24
MAX_EXPIRED_PER_REQUEST = 100

# The uniqueness constraint makes a concurrent request with the same key wait here for this transaction.
_LOCK_RECEIPT = """
    MERGE (receipt:GraphrecReceipt {key: $key})
    ON CREATE SET receipt.digest = $digest, receipt.expires = timestamp() + $retention
    RETURN receipt.digest, receipt.counts"""

_SAVE_RECEIPT = """
    MATCH (receipt:GraphrecReceipt {key: $key}) SET receipt.counts = $counts
    WITH timestamp() AS now
    MATCH (expired:GraphrecReceipt) WHERE expired.expires < now AND expired.key IS NOT NULL
    WITH expired LIMIT $limit DELETE expired"""


class Receipt(NamedTuple):
    """SHA-256 digests of an idempotency key and of the request that it was sent with."""

    key: str
    digest: str

    @classmethod
    def from_request(cls, idempotency_key: str, body: str) -> Self:
        """The key salts the body's digest and is not stored, so a receipt reveals no user id."""
        key = idempotency_key.encode()
        return cls(hashlib.sha256(key).hexdigest(), hashlib.sha256(key + b"\0" + body.encode()).hexdigest())

    def lock(self, tx: Transaction) -> list[int] | None:
        """Return the counts of an earlier request with this key. If there is none, reserve the key."""
        result = tx.run(_LOCK_RECEIPT, self._asdict(), retention=RETENTION_HOURS * 3_600_000)
        digest, counts = result.single(strict=True)
        if digest is None:  # it expired, and another transaction deleted it
            raise RetryTransactionError(GRAPH_REPLACED_MESSAGE)
        if digest != self.digest:
            raise UsageError(
                "This key was already used with different events. Nothing was stored.",
                code="idempotency_key_reused",
                field="Idempotency-Key",
                hint="Use a new key for each new batch.",
            )
        return counts

    def save(self, tx: Transaction, counts: Sequence[int]) -> None:
        """Record the request's `counts`, and delete some expired receipts."""
        tx.run(_SAVE_RECEIPT, key=self.key, counts=list(counts), limit=MAX_EXPIRED_PER_REQUEST).consume()
