"""Publish a model version: write it into the free slot, verify it, and switch to it in one transaction."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import numpy as np
from scipy.sparse import csr_array

from graphrec import progress
from graphrec.errors import GraphRecError
from graphrec.models.storage.migrations import get_latest_version
from graphrec.store.driver import Store
from graphrec.store.model_registry import slots
from graphrec.store.model_registry.lease import Lease, acquire_lease
from graphrec.store.model_registry.published_lists import PublishedLists
from graphrec.store.model_registry.slots import NodeVectors
from graphrec.store.model_registry.versions import SET_LIVE_VERSION, SLOT_LETTERS, Slot

PART_BYTES = 4 * 2**20

_STAGE_VERSION = """
MATCH (m:Model {name: $model}) MERGE (m)-[:STAGED]->(v:Version {uuid: $uuid, slot: $slot})
SET v.list_properties = nullIf($list_properties, [])
"""


@dataclass(frozen=True, eq=False)
class ModelArtifact:
    weights: bytes
    metadata: dict[str, Any]  # properties of the Version node; a mapping is stored as JSON
    items: list[str]
    neighbors: csr_array | None = None
    item_vectors: NodeVectors | None = None
    user_vectors: NodeVectors | None = None
    lists: PublishedLists = field(default_factory=PublishedLists)

    def validate(self) -> None:
        for vectors in filter(None, (self.item_vectors, self.user_vectors)):
            vectors.validate()
        items, users = self.item_vectors, self.user_vectors
        if items and users and users.ids and items.matrix.shape[1] != users.matrix.shape[1]:
            raise GraphRecError(
                f"The vector of user {users.ids[0]!r} differs in length from the items' vectors."
            )
        if (
            self.neighbors is not None
            and (invalid_indices := np.flatnonzero(~np.isfinite(self.neighbors.data))).size
        ):
            item = self.items[np.searchsorted(self.neighbors.indptr, invalid_indices[0], "right") - 1]
            raise GraphRecError(f"A score of item {item!r} is not finite, so nothing was published.")


def publish_version(store: Store, model: str, artifact: ModelArtifact) -> tuple[int, dict[str, int]]:
    """Make a new version live, and return its number and the written counts. A failure is invisible to readers."""
    artifact.validate()
    with acquire_lease(store, model) as lease:
        return publish_with_lease(lease, artifact)


def publish_with_lease(lease: Lease, artifact: ModelArtifact) -> tuple[int, dict[str, int]]:
    """Like `publish_version`, for a caller that holds `lease` and has validated `artifact`."""
    slot = delete_stale_versions(lease)
    uuid = uuid4().hex
    written_counts = {}
    property_names = artifact.lists.get_property_names(slot)
    # Create the staged node first, so that the partial writes of a killed trainer can be found and deleted.
    lease.write(_STAGE_VERSION, uuid=uuid, slot=slot.letter, list_properties=list(property_names.values()))
    if vectors := artifact.item_vectors:
        property_names |= {"vector": slot.vector_property, "index": slot.index_name}
        written_counts["item_vectors"] = slots.write_vectors(lease, slot.vector_property, vectors)
        # The index populates while the remaining data is written.
        slots.create_vector_index(lease, slot, vectors.matrix.shape[1])
    part_count = _write_weights(lease, uuid, artifact.weights)
    if artifact.neighbors is not None:
        property_names |= {"neighbors": slot.neighbors_property, "scores": slot.scores_property}
        written_counts["neighbor_lists"] = slots.write_neighbors(
            lease, slot.neighbors_property, slot.scores_property, artifact.items, artifact.neighbors
        )
    artifact.lists.write_properties(lease, slot, artifact.items)
    if artifact.user_vectors:
        property_names["vector"] = slot.vector_property
        written_counts["user_vectors"] = slots.write_vectors(
            lease, slot.vector_property, artifact.user_vectors
        )
    _verify_item_counts(lease, slot, artifact)
    if artifact.item_vectors:
        slots.wait_for_vector_index(lease, slot)
    metadata = (
        artifact.metadata
        | {"counts": artifact.metadata["counts"] | written_counts, "parts": part_count}
        | property_names
    )
    metadata["auxiliary"] = artifact.lists.auxiliary_kinds or None
    metadata["schema_version"] = get_latest_version()
    version_number = _switch_live_version(lease, uuid, _encode_metadata(metadata))
    # The version is already live, and the next training repeats this cleanup.
    with suppress(GraphRecError):
        delete_stale_versions(lease)
    return version_number, written_counts


def replace_weights(lease: Lease, version: dict[str, Any], weights: bytes) -> None:
    """Replace the weights of a live or previous `version`. It gets a new uuid, because readers cache by uuid."""
    uuid = uuid4().hex
    lease.write(_STAGE_VERSION, uuid=uuid, slot=version["slot"], list_properties=[])
    metadata = version | {"uuid": uuid, "parts": _write_weights(lease, uuid, weights)}
    del metadata["version"]  # `parse_version` adds this alias of `number`
    lease.write(
        "MATCH (v:Version {uuid: $uuid}) SET v += $metadata", uuid=uuid, metadata=_encode_metadata(metadata)
    )
    switch_query = """
    MATCH (m:Model {name: $model})-[staged:STAGED]->(v:Version {uuid: $uuid})
    MATCH (old:Version {uuid: $old})
    CALL (m, old, v) { MATCH (m)-[r:LIVE]->(old) DELETE r CREATE (m)-[:LIVE]->(v) SET m.live = v.uuid }
    CALL (m, old, v) { MATCH (m)-[r:PREVIOUS]->(old) DELETE r CREATE (m)-[:PREVIOUS]->(v) }
    DELETE staged CREATE (m)-[:STAGED]->(old)
    """
    lease.write(switch_query, old=version["uuid"], uuid=uuid)


def delete_stale_versions(lease: Lease) -> Slot:
    """Delete every version that is neither live nor previous, with its properties and index. Return a free slot."""
    query = """
    MATCH (m:Model {name: $model})
    RETURN [(m)-[:LIVE|PREVIOUS]->(v) | v.slot] AS used,
        [(m)-[:STAGED]->(v) | [v.uuid, v.slot, coalesce(v.list_properties, [])]] AS staged
    """
    [(used_letters, staged_versions)] = lease.write(query)
    for uuid, letter, list_properties in staged_versions:
        if letter not in used_letters:  # it is in use after `replace_weights`
            slots.clear_slot(lease, Slot(lease.model, letter), list_properties)
        delete_parts_query = (
            "MATCH (:Version {uuid: $uuid})-[:PART]->(w) WITH w LIMIT 4 DETACH DELETE w RETURN 1"
        )
        while lease.write(delete_parts_query, uuid=uuid):
            pass
        lease.write("MATCH (v:Version {uuid: $uuid}) DETACH DELETE v", uuid=uuid)
    return Slot(lease.model, next(letter for letter in SLOT_LETTERS if letter not in used_letters))


def _encode_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: json.dumps(value) if isinstance(value, dict) else value for name, value in metadata.items()}


def _write_weights(lease: Lease, uuid: str, weights: bytes) -> int:
    query = (
        "MATCH (v:Version {uuid: $uuid}) MERGE (v)-[:PART]->(w:Weights {number: $number}) SET w.data = $data"
    )
    part_slices = list(slots.iterate_slices(len(weights), PART_BYTES))
    with progress.track_progress("Saving the model", len(weights), "bytes") as update_progress:
        for number, part_slice in enumerate(part_slices):
            lease.write(query, uuid=uuid, number=number, data=weights[part_slice])
            update_progress(part_slice.stop - part_slice.start)
    return len(part_slices)


def _verify_item_counts(lease: Lease, slot: Slot, artifact: ModelArtifact) -> None:
    """Raise GraphRecError unless the counts of stored item vectors and neighbor lists match `artifact`."""
    query = f"MATCH (i:Item) RETURN count(i.`{slot.vector_property}`), count(i.`{slot.neighbors_property}`)"
    vector_count = len(artifact.item_vectors.ids) if artifact.item_vectors else 0
    list_count = 0 if artifact.neighbors is None else len(artifact.items)
    if tuple(lease.store.read(query)[0]) != (vector_count, list_count):
        raise GraphRecError(
            f"Items were removed while {lease.model} was trained, so nothing was published.",
            hint="Train again.",
        )


def _switch_live_version(lease: Lease, uuid: str, metadata: dict[str, Any]) -> int:
    # A reader can see a partial commit, so the version is completed before anything points to it.
    metadata_query = """
    MATCH (m:Model {name: $model})-[:STAGED]->(v:Version {uuid: $uuid})
    SET v += $metadata, v.model = m.name, v.number = coalesce(m.published, 0) + 1 RETURN v.number
    """
    [(version_number,)] = lease.write(metadata_query, uuid=uuid, metadata=metadata)
    query = f"""
    MATCH (m:Model {{name: $model}})-[staged:STAGED]->(v:Version {{uuid: $uuid}})
    CALL (m) {{ MATCH (m)-[r:PREVIOUS]->(old) DELETE r CREATE (m)-[:STAGED]->(old) }}
    CALL (m) {{ MATCH (m)-[r:LIVE]->(old) DELETE r CREATE (m)-[:PREVIOUS]->(old) }}
    DELETE staged CREATE (m)-[:LIVE]->(v)
    SET m.published = v.number
    {SET_LIVE_VERSION}
    """
    lease.write(query, uuid=uuid)
    return version_number
