"""Writing vectors to item nodes, against a plain UNWIND ... SET of row maps. Neither builds an index."""

from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import harness
import neo4j
import numpy as np
import polars as pl

from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.store.driver import Store
from graphrec.store.model_registry import slots
from graphrec.store.model_registry.lease import acquire_lease
from graphrec.store.read.lookups import read_vectors

ITEM_COUNT = 20_000
DIM = 64
ROUND_COUNT = 7
PEER_BATCH_SIZE = 2000  # rows per transaction


def write_with_unwind(write: Callable[..., object], property_name: str, vectors: slots.NodeVectors) -> None:
    query = f"UNWIND $rows AS row MATCH (i:Item {{id: row.id}}) SET i.{property_name} = row.vector"
    for span in slots.iterate_slices(len(vectors.ids), PEER_BATCH_SIZE):
        batch = zip(vectors.ids[span], vectors.matrix[span].tolist(), strict=True)
        write(query, rows=[{"id": item, "vector": vector} for item, vector in batch])


def write_with_graphrec(store: Store, property_name: str, vectors: slots.NodeVectors) -> None:
    with acquire_lease(store, "vectors") as lease:
        slots.write_vectors(lease, property_name, vectors)


def benchmark_vector_writes(_: Path) -> None:
    """Time the writers in interleaved rounds, each writing a new property. The first two rounds are warm-up."""
    ids = sorted(f"i{index}" for index in range(ITEM_COUNT))
    property_names = (f"v{index}" for index in count())
    vectors = slots.NodeVectors(
        "Item", ids, np.random.default_rng(0).standard_normal((ITEM_COUNT, DIM), np.float32)
    )
    with harness.open_temporary_connection() as connection:
        ingest_sources(connection, items=pl.DataFrame({"item": ids}))
        store = connection.get_writable_store()
        with neo4j.GraphDatabase.driver(
            connection.workspace.start().uri, auth=connection.workspace.auth
        ) as driver:
            writers = (
                partial(write_with_graphrec, store),
                partial(write_with_unwind, driver.execute_query),
                partial(write_with_unwind, store.write),
            )
            rounds = [
                [
                    harness.measure_seconds(partial(writer, next(property_names), vectors))
                    for writer in writers
                ]
                for _ in range(ROUND_COUNT)
            ]
        stored_by_id = dict(read_vectors(store, "Item", "v0"))
    assert np.array_equal([stored_by_id[item] for item in ids], vectors.matrix)
    graphrec_seconds, driver_seconds, store_seconds = np.median(rounds[2:], axis=0)
    harness.report_speedup(
        f"{ITEM_COUNT:,} vectors of {DIM} numbers", "UNWIND ... SET", graphrec_seconds, driver_seconds, 2
    )
    harness.report_speedup(
        "The same", "UNWIND ... SET through graphrec's connection", graphrec_seconds, store_seconds
    )


if __name__ == "__main__":
    harness.main(__doc__, {"vectors": benchmark_vector_writes})
