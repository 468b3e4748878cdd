"""The node properties that a version publishes for Cypher queries: vectors with their index, and neighbor lists."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec import progress
from graphrec.data.arrays import ragged
from graphrec.errors import GraphRecError
from graphrec.store.model_registry.lease import Lease
from graphrec.store.model_registry.versions import Slot
from graphrec.store.read.dataset import read_rows
from graphrec.store.read.lookups import read_vectors

VALUES_PER_WRITE = 100_000
NODES_PER_CLEAR = 5_000
MAX_DIMENSIONS = 4096  # the limit of Neo4j's vector index


@dataclass(frozen=True, eq=False)
class NodeVectors:
    label: str  # "Item" or "User"
    ids: list[str]
    matrix: np.ndarray

    def validate(self) -> None:
        if self.matrix.shape[0] != len(self.ids) or not 0 < self.matrix.shape[1] <= MAX_DIMENSIONS:
            raise GraphRecError(
                f"Cannot publish these vectors: Neo4j indexes up to {MAX_DIMENSIONS} dimensions."
            )
        with np.errstate(over="ignore"):
            norms = np.linalg.norm(self.matrix, axis=1)
        if (invalid_indices := np.flatnonzero(~np.isfinite(norms) | (norms == 0))).size:
            defect = "zero" if norms[invalid_indices[0]] == 0 else "not finite"
            node = f"{self.label.lower()} {self.ids[invalid_indices[0]]!r}"
            raise GraphRecError(f"The vector of {node} is {defect}, so nothing was published.")


def iterate_slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def write_neighbors(
    lease: Lease,
    neighbors_key: str,
    scores_key: str,
    items: list[str],
    neighbors: csr_array,
    selected_rows: np.ndarray | None = None,
) -> int:
    """Write each item's neighbors by descending score, then by id. Return the number of items that have any.

    `selected_rows` restricts the write to those items.
    """
    query = f"""
    UNWIND $rows AS row MATCH (i:Item {{id: row[0]}})
    SET i.`{neighbors_key}` = split(row[1], $separator), i.`{scores_key}` = row[2] RETURN count(i)
    """
    ids = np.array(items, object)
    neighbor_counts = np.diff(neighbors.indptr)
    # One string is transferred faster than a list of strings, so ids are joined by a character that none contains.
    used_characters = set("".join(items))
    separator = next(character for character in map(chr, count(1)) if character not in used_characters)

    def build_parameters(rows: np.ndarray) -> dict[str, Any]:
        batch_matrix = neighbors[rows]
        order = ragged.argsort_by_row_and_score(
            ragged.get_row_indices(batch_matrix.indptr), batch_matrix.indices, batch_matrix.data
        )
        neighbor_ids, scores = ids[batch_matrix.indices[order]].tolist(), batch_matrix.data[order].tolist()
        item_ranges = zip(ids[rows], pairwise(batch_matrix.indptr.tolist()), strict=True)
        query_rows = [
            [item, separator.join(neighbor_ids[start:stop]), scores[start:stop]]
            for item, (start, stop) in item_ranges
        ]
        return {"separator": separator, "rows": query_rows}

    # Empty lists let Cypher distinguish an item without neighbors from one that is newer than the model.
    empty_lists_query = (
        f"UNWIND $ids AS id MATCH (i:Item {{id: id}}) SET i.`{neighbors_key}` = [], i.`{scores_key}` = []"
    )
    written_rows = np.arange(len(items)) if selected_rows is None else selected_rows
    is_empty = neighbor_counts[written_rows] == 0
    isolated_ids, nonempty_rows = ids[written_rows[is_empty]].tolist(), written_rows[~is_empty]
    for batch_slice in iterate_slices(len(isolated_ids), NODES_PER_CLEAR):
        lease.write(empty_lists_query, ids=isolated_ids[batch_slice])
    row_batches = np.split(
        nonempty_rows, ragged.find_run_starts(neighbors.indptr[nonempty_rows] // VALUES_PER_WRITE)[1:]
    )
    return _write_with_progress(
        lease, query, map(build_parameters, row_batches), "Writing neighbours", len(nonempty_rows)
    )


def write_item_scores(lease: Lease, key: str, scores_by_id: Mapping[str, float]) -> None:
    query = f"UNWIND $rows AS row MATCH (i:Item {{id: row[0]}}) SET i.`{key}` = row[1]"
    lease.write(query, rows=sorted(scores_by_id.items()))


def write_vectors(lease: Lease, key: str, vectors: NodeVectors) -> int:
    """Set the float32 property `key` on the nodes that still exist, so that an erased user is not recreated."""
    query = f"""
    UNWIND range(0, size($ids) - 1) AS k
    MATCH (n:{vectors.label} {{id: $ids[k]}})
    CALL db.create.setNodeVectorProperty(n, $key, $rows[k])
    RETURN count(n)
    """
    batch_slices = iterate_slices(len(vectors.ids), VALUES_PER_WRITE // vectors.matrix.shape[1])
    batches = (
        {"key": key, "ids": vectors.ids[batch_slice], "rows": vectors.matrix[batch_slice].tolist()}
        for batch_slice in batch_slices
    )
    return _write_with_progress(
        lease, query, batches, f"Writing {vectors.label.lower()} vectors", len(vectors.ids)
    )


def _write_with_progress(
    lease: Lease, query: str, batches: Iterable[dict[str, Any]], label: str, total: int
) -> int:
    written_count = 0
    with progress.track_progress(label, total, "nodes") as update_progress:
        for node_count in lease.write_batches(query, batches):
            written_count += node_count
            update_progress(node_count)
    return written_count


def update_item_vectors(lease: Lease, key: str, vectors: NodeVectors, items_to_clear: list[str]) -> int:
    """Write those `vectors` that differ from the stored ones, and remove the vectors of `items_to_clear`."""
    vectors.validate()
    stored_by_id = dict(read_vectors(lease.store, "Item", key, vectors.ids + items_to_clear))
    changed_indices = [
        k
        for k, item in enumerate(vectors.ids)
        if not np.array_equal(stored_by_id.get(item, ()), vectors.matrix[k])
    ]
    cleared_ids = [item for item in items_to_clear if item in stored_by_id]
    lease.write(
        "UNWIND $ids AS id MATCH (i:Item {id: id}) SET i += $null_properties",
        ids=cleared_ids,
        null_properties={key: None},
    )
    if not changed_indices:
        return 0
    return write_vectors(
        lease,
        key,
        NodeVectors("Item", [vectors.ids[k] for k in changed_indices], vectors.matrix[changed_indices]),
    )


def create_vector_index(lease: Lease, slot: Slot, dimensions: int) -> None:
    lease.renew()
    # Quantization is on by default, and then the index misses true neighbours.
    lease.store.write(
        f"""CREATE VECTOR INDEX `{slot.index_name}` FOR (i:Item) ON i.`{slot.vector_property}` OPTIONS {{indexConfig: {{
            `vector.dimensions`: {dimensions}, `vector.similarity_function`: 'cosine',
            `vector.quantization.enabled`: false
        }}}}"""
    )


def wait_for_vector_index(lease: Lease, slot: Slot) -> None:
    query = "SHOW VECTOR INDEXES YIELD name, state, populationPercent WHERE name = $name"
    reported_percent = 0
    with progress.track_progress("Building the vector index", 100, "%") as update_progress:
        while (index := lease.store.read(query, name=slot.index_name)[0])["state"] == "POPULATING":
            percent = min(int(index["populationPercent"]), 99)
            update_progress(percent - reported_percent)
            reported_percent = percent
            lease.renew()
            time.sleep(0.1)
        if index["state"] != "ONLINE":
            raise GraphRecError(
                f"Neo4j could not build the index {slot.index_name}.", hint="See its debug.log for the cause."
            )
        update_progress(100 - reported_percent)


def clear_slot(lease: Lease, slot: Slot, list_properties: Sequence[str] = ()) -> None:
    """Remove a slot's index and properties, including the `list_properties` of its `PublishedLists`."""
    lease.renew()
    lease.store.write(f"DROP INDEX `{slot.index_name}` IF EXISTS")
    item_keys = [slot.vector_property, slot.neighbors_property, slot.scores_property, *list_properties]
    for label, keys in (("Item", item_keys), ("User", [slot.vector_property])):
        match_nodes = f"MATCH (a:{label}) WHERE any(key IN $keys WHERE a[key] IS NOT NULL)"
        ids = [row[0] for row in read_rows(lease.store, match_nodes, "a.id", keys=keys)]
        remove_query = f"UNWIND $ids AS id MATCH (n:{label} {{id: id}}) SET n += $null_properties"
        for batch_slice in iterate_slices(len(ids), NODES_PER_CLEAR):
            lease.write(remove_query, ids=ids[batch_slice], null_properties=dict.fromkeys(keys))
