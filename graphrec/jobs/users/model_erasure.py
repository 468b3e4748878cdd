"""Erases a user from the graph and from the saved weights of every live and previous version.

An erasure deletes the user, increments the erasure count, and then rewrites each model under its lease. A training
publishes only if the count, read under that lease, is one that its weights account for. Whichever of the two takes
the lease second therefore removes the user's data.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from safetensors import SafetensorError

from graphrec.connection import Connection
from graphrec.data.dataset import Attribute, Dataset
from graphrec.errors import GraphRecError
from graphrec.models.registry import HISTORY_KINDS
from graphrec.models.storage.encoding import get_attributes, iter_schema_versions, read_header
from graphrec.models.storage.erasure import ERASED_VALUE, erase_user_data
from graphrec.models.storage.migrations import check_supported
from graphrec.serving import weights
from graphrec.store import pending_erasures
from graphrec.store.driver import Store
from graphrec.store.model_registry import publish, versions
from graphrec.store.model_registry.lease import Lease, acquire_lease
from graphrec.store.model_registry.publish import ModelArtifact
from graphrec.store.read.dataset import read_dataset
from graphrec.store.write import edits


def delete_from_graph(connection: Connection, user: str) -> int:
    """Delete `user`, and leave their erasure pending for `erase_from_models`. Return the number of their events."""
    store = connection.get_writable_store()
    pending_erasures.create_pending_erasure(store, user)
    return edits.delete_user(store, user)


def erase_from_models(connection: Connection, users: Collection[str]) -> int | None:
    """Complete the pending erasures of `users`. Return the number of their events, or None if none is pending.

    If a version cannot be rewritten, the others still are. The erasures then stay pending, and this raises.
    """
    store = connection.get_writable_store()
    if (event_orders := pending_erasures.read_event_orders(store, users)) is None:
        return None
    versions.increment_erasure_count(store)
    eraser = _WeightsEraser(store, lambda: np.fromiter(event_orders, np.int64))
    failures = [
        failure for name in versions.list_model_names(store) for failure in eraser.rewrite_model(name)
    ]
    failures += [f"{path} could not be deleted." for path in weights.delete_stale_files(connection)]
    if failures:
        raise GraphRecError(
            f"The user was deleted from the graph, but saved models may still hold their data. {' '.join(failures)}",
            code="erasure_incomplete",
            hint="Run forget again with a release that loads these versions, or after training each model twice.",
        )
    pending_erasures.delete_pending_erasures(store, users)
    return len(event_orders)


def publish_without_erased_users(
    connection: Connection, name: str, artifact: ModelArtifact, data: Dataset, erasure_count: int
) -> tuple[int, dict[str, int]]:
    """Publish a model without the users erased since `erasure_count` was read, which was before `data` was."""
    store = connection.get_writable_store()
    artifact.validate()
    while True:
        with acquire_lease(store, name) as lease:
            current_count = versions.read_erasure_count(store)
            if current_count == erasure_count:
                return publish.publish_with_lease(lease, artifact)
        erasure_count = current_count
        artifact = replace(artifact, weights=_erase_deleted_users(store, artifact.weights, data))


def _erase_deleted_users(store: Store, serialized: bytes, data: Dataset) -> bytes:
    eraser = _WeightsEraser(store, lambda: np.setdiff1d(data.events.order, read_dataset(store).events.order))
    return (
        eraser.erase(read_header(lambda start, stop: serialized[start:stop]), lambda: serialized)
        or serialized
    )


class _WeightsEraser:
    """Erases the histories that some event orders mark, and every attribute value that the graph no longer has.

    That includes the values that a user had at training and replaced before they were erased.
    """

    def __init__(self, store: Store, read_event_orders: Callable[[], np.ndarray]) -> None:
        self._store = store
        self._read_event_orders = cache(read_event_orders)
        self._used_attributes: set[Attribute] = set()

    def rewrite_model(self, name: str) -> list[str]:
        """Rewrite the live and previous versions of a model. Return a message for each one that failed."""
        failures = []
        with acquire_lease(self._store, name) as lease:
            for _, version, uuid in versions.list_retained_versions(self._store, name):
                try:
                    self._rewrite_version(lease, uuid)
                except (GraphRecError, SafetensorError, ValueError, LookupError) as error:
                    reason = (
                        error.message if isinstance(error, GraphRecError) else f"Damaged weights: {error}."
                    )
                    failures.append(f"{name} version {version}: {reason}")
            publish.delete_stale_versions(
                lease
            )  # deletes the replaced weights, and any that a killed training left
        return failures

    def erase(self, header: dict[str, Any], load_weights: Callable[[], bytes]) -> bytes | None:
        """Return the erased weights, or None if they are unchanged. They are loaded only if `header` requires it."""
        holds_histories = False
        for kind, schema_version in iter_schema_versions(header):
            check_supported(kind, schema_version)
            holds_histories |= kind in HISTORY_KINDS
        candidates = {
            pair for pair in get_attributes(header) if pair[1] != ERASED_VALUE
        } - self._used_attributes
        unused_attributes = pending_erasures.find_unused_attributes(self._store, candidates)
        self._used_attributes |= candidates - unused_attributes
        if not holds_histories and not unused_attributes:
            return None
        event_orders = self._read_event_orders() if holds_histories else np.zeros(0, np.int64)
        return erase_user_data(load_weights(), event_orders, unused_attributes)

    def _rewrite_version(self, lease: Lease, uuid: str) -> None:
        @cache
        def load_version() -> tuple[dict[str, Any], bytes]:
            if (loaded := versions.load_version(self._store, uuid)) is None:
                raise LookupError("a part is missing")
            return loaded

        header = read_header(versions.create_range_reader(self._store, uuid))
        if erased_weights := self.erase(header, lambda: load_version()[1]):
            publish.replace_weights(lease, load_version()[0], erased_weights)
