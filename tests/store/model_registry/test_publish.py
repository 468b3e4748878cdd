"""Publishing: the switch is atomic, a failure affects no version, and a rollback is exact."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphrec import GraphRec, GraphRecError, NotFoundError, UsageError
from graphrec.store.model_registry import lease, publish, slots
from tests import datasets
from tests.datasets import get_item_ids


def read_published_state(g):
    """Return everything that a reader can observe of the eges model."""
    query = (
        "MATCH (m:Model {name: 'eges'}), (i:Item) RETURN m.version, m.index, i.id, i[m.vector] ORDER BY i.id"
    )
    with GraphRec() as new_client:
        return g.cypher(query), new_client.recommend("u0-0", model="eges").to_json()


def read_stored_artifacts(g):
    """Return the version count, the orphaned Weights count, the model property keys and the vector index count."""
    [row] = g.cypher(
        """RETURN COUNT { (:Version) } AS versions, COUNT { (w:Weights) WHERE NOT ()-->(w) } AS orphans,
        COLLECT { MATCH (i:Item) UNWIND keys(i) AS k WITH k WHERE k STARTS WITH '_'
                  RETURN DISTINCT k ORDER BY k } AS keys"""
    )
    return row["versions"], row["orphans"], row["keys"], len(g.cypher("SHOW VECTOR INDEXES"))


def test_rollback_restores_exactly_and_slots_rotate(g, planted_clusters):
    g.train("eges", dim=64)
    first_state = read_published_state(g)
    with pytest.raises(NotFoundError, match="no earlier version"):
        g.rollback("eges")
    g.train("eges", dim=128)
    assert (g.vectors().matrix.shape, g.similar("i0-0").version) == ((48, 128), 2)
    assert g.rollback() == {"model": "eges", "version": 1, "replaced": 2}
    assert read_published_state(g) == first_state
    assert g.similar("i0-0").version == 1
    assert g.train("eges", dim=8)[0].version == 3
    assert read_stored_artifacts(g) == (2, 0, ["_eges_a", "_eges_c"], 2)
    g.rollback()
    assert read_published_state(g) == first_state


def test_published_neighbor_ids_preserve_special_characters(g):
    special_ids = ["a\x01b", "a,b", "c\x02", "😀"]
    g.ingest(datasets.build_event_rows({"u": ["A", *special_ids], "v": ["A", *special_ids]}))
    g.train("swing")
    assert g.cypher("MATCH (m:Model), (i:Item {id: 'A'}) RETURN i[m.neighbors] AS ids") == [
        {"ids": special_ids}
    ]


def test_item_without_neighbors_has_empty_list(g, planted_clusters):
    g.train("swing")
    g.train("swing", settings={"events.types": "buy"})
    query = "MATCH (m:Model), (i:Item) WHERE i[m.neighbors] = i[m.scores] = [] RETURN count(i) AS empty"
    assert g.cypher(query) == [{"empty": 48}]
    g.rollback()
    assert g.cypher(query) == [{"empty": 0}]


KILLED_TRAINER_SCRIPT = """
import os
from graphrec import GraphRec
from graphrec.store.model_registry import lease, slots

lease.LEASE_MILLISECONDS, slots.VALUES_PER_WRITE = 2000, 24 * 8
write_batches = lease.Lease.write_batches

def write_one_batch_and_exit(self, query, batches):
    list(write_batches(self, query, [next(batches)]))
    os._exit(9)

lease.Lease.write_batches = write_one_batch_and_exit
GraphRec().train("eges", dim=8)
"""


def test_killed_trainer_leaves_versions_intact_and_next_training_cleans_up(g, planted_clusters):
    g.train("eges", seed=1)
    first_state = read_published_state(g)
    g.train("eges", seed=2)
    second_state = read_published_state(g)
    assert subprocess.run([sys.executable, "-c", KILLED_TRAINER_SCRIPT]).returncode == 9
    assert g.cypher("MATCH (i:Item) RETURN count(i._eges_c) AS written") == [{"written": 24}]
    assert read_published_state(g) == second_state
    g.rollback()
    assert read_published_state(g) == first_state
    assert g.train("eges")[0].version == 3
    assert read_stored_artifacts(g) == (2, 0, ["_eges_a", "_eges_c"], 2)


@pytest.mark.parametrize(
    ("invalid_value", "message"), [(np.nan, "not finite"), (np.inf, "not finite"), (0, "zero")]
)
def test_invalid_vector_error_names_the_item(store, invalid_value, message):
    vectors = slots.NodeVectors("Item", ["A", "B"], np.array([[1, 0], [invalid_value, 0]], np.float32))
    with pytest.raises(GraphRecError, match=f"item 'B' is {message}"):
        publish.publish_version(
            store, "m", publish.ModelArtifact(b"x", {"counts": {}}, ["A", "B"], item_vectors=vectors)
        )
    assert store.read("MATCH (n:Model|Version) RETURN n") == []


def test_dimension_mismatch_error_names_the_user(store):
    items, users = (
        slots.NodeVectors(label, ["x"], np.ones((1, dim), np.float32))
        for label, dim in (("Item", 2), ("User", 3))
    )
    with pytest.raises(GraphRecError, match="user 'x' differs in length"):
        publish.publish_version(store, "m", publish.ModelArtifact(b"x", {}, ["x"], None, items, users))


def test_divergence_and_invalid_names_publish_nothing(g, planted_clusters):
    with pytest.raises(GraphRecError, match="epoch"):
        g.train("eges", learning_rate=1e6)
    for name in ("Bad Name", "x`y", "popular"):
        with pytest.raises(UsageError):
            g.train("swing", name=name)
    with pytest.raises(UsageError, match="Unknown model 'nope'"):
        g.train("swing", "nope")
    assert g.cypher("MATCH (n:Model|Version) RETURN n") == []


def test_trainer_that_lost_its_lease_cannot_write(store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_MILLISECONDS", 1)
    with lease.acquire_lease(store, "m") as expired_lease, lease.acquire_lease(store, "m") as current_lease:
        current_lease.renew()
        with pytest.raises(GraphRecError, match="took over"):
            expired_lease.write("CREATE (:Item {id: 'x'})")
        with pytest.raises(GraphRecError, match="took over"):
            list(expired_lease.write_batches("CREATE (:Item {id: 'x'}) RETURN 1", [{}]))
    assert store.read("MATCH (i:Item) RETURN i") == []


def test_readers_see_complete_versions_during_concurrent_publishing(g, planted_clusters, monkeypatch):
    monkeypatch.setattr(publish, "PART_BYTES", 4096)
    g.train("swing", neighbors=1)
    done, observations = threading.Event(), []

    def read_until_done():
        while not done.is_set():
            with GraphRec() as new_client:
                recommendations = new_client.similar("i0-0")
            observations.append(
                (recommendations.version, sum(row.source == "swing" for row in recommendations))
            )

    with ThreadPoolExecutor(3) as executor:
        reader = executor.submit(read_until_done)
        try:
            neighbor_count_by_version = {
                report.version: k
                for k, [report] in zip(
                    range(2, 8),
                    executor.map(lambda k: g.train("swing", neighbors=k), range(2, 8)),
                    strict=True,
                )
            }
        finally:
            done.set()
        reader.result()
    assert sorted(neighbor_count_by_version) == list(range(2, 8))
    assert observations
    assert set(observations) <= set((neighbor_count_by_version | {1: 1}).items())


def test_new_item_gets_a_vector_at_ingest(g, planted_clusters):
    g.train("eges")
    initial_vectors = g.vectors()
    g.ingest(items=[{"item": "new", "city": "city2", "size": "small"}, {"item": "bare", "city": "nowhere"}])
    recommendations = g.similar("new", n=3)
    assert all(item.startswith("i2-") for item in get_item_ids(recommendations))
    assert "attribute-only" in recommendations.notes[0]
    assert [row.item for row in g.similar("i2-1", n=60) if row.attribute_only] == ["new"]
    assert "has no vector" in g.similar("bare").notes[0]
    assert {row.source for row in g.similar("bare")} == {"fallback"}
    query = "MATCH (m:Model), (i:Item {id: $id}) RETURN i[m.vector] AS vector"
    assert g.cypher(query, id="new")[0]["vector"] == g.vectors()["new"].tolist()
    assert g.cypher(query, id="bare") == [{"vector": None}]
    np.testing.assert_array_equal(g.vectors()["i0-0"], initial_vectors["i0-0"])
    g.ingest(items=[{"item": "new", "city": "nowhere", "size": "huge"}])
    assert g.cypher(query, id="new") == [{"vector": None}]


def test_user_vector_is_deleted_with_the_user(g, planted_clusters):
    g.train("deepwalk", graph="user-item")
    assert len(g.vectors(of="user")) == 120
    g.forget("u0-0")
    assert "u0-0" not in g.vectors(of="user").ids
    assert g.recommend("u0-0")[0].source == "fallback"
