import json
import os
import subprocess

import networkx as nx
import numpy as np
import polars as pl
import pytest

from graphrec import GraphRec, GraphRecError, UsageError
from graphrec.models.embedding.gensim_process import get_python_command
from tests import datasets

LOAD_SCRIPT = """
import json, sys
from gensim.models import KeyedVectors

for path in sys.argv[1:]:
    if path.endswith(".kv"):
        vectors = KeyedVectors.load(path)
    else:
        vectors = KeyedVectors.load_word2vec_format(path, binary=path.endswith(".bin"))
    nearest = [key for key, _ in vectors.most_similar(vectors.index_to_key[0], topn=3)]
    print(json.dumps({"ids": vectors.index_to_key, "matrix": vectors.vectors.tolist(), "nearest": nearest}))
"""


def load_with_gensim(*paths):
    lines = subprocess.check_output([*get_python_command(), "-c", LOAD_SCRIPT, *paths]).splitlines()
    assert len(lines) == len(paths)
    return map(json.loads, lines)


def test_vectors_round_trip_in_every_format(g, tmp_path):
    datasets.PlantedClusters().ingest_into(g)
    g.train("deepwalk", dim=8, graph="user-item")
    vectors = g.vectors()
    readers = {
        "v.parquet": lambda path: dict(pl.read_parquet(path).rows()),
        "v.jsonl": lambda path: dict(pl.read_ndjson(path).rows()),
    }
    for name, read in readers.items():
        assert g.export("vectors", tmp_path / name) == 48
        np.testing.assert_allclose(read(tmp_path / name)["i2-3"], vectors["i2-3"], rtol=1e-6)
    assert [g.export("vectors", tmp_path / name) for name in ("v.txt", "v.bin", "v.kv")] == [48] * 3
    for loaded in load_with_gensim(tmp_path / "v.txt", tmp_path / "v.bin", tmp_path / "v.kv"):
        assert loaded["ids"] == vectors.ids
        np.testing.assert_array_equal(np.float32(loaded["matrix"]), vectors.matrix)
        assert loaded["nearest"] == datasets.get_item_ids(g.similar(vectors.ids[0], n=3))
    assert g.export("user-vectors", tmp_path / "users.parquet") == 120
    g.track("u0-0", "a b")
    g.train("deepwalk", dim=8)
    before = (tmp_path / "v.txt").read_bytes()
    with pytest.raises(GraphRecError, match="'a b'"):
        g.export("vectors", tmp_path / "v.txt")
    assert (tmp_path / "v.txt").read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 6


def test_exported_neighbors_match_similar_and_formulas_are_escaped(g, tmp_path):
    g.ingest(
        datasets.build_event_rows(
            {
                user: [item.replace("B", "=1+1") for item in items]
                for user, items in datasets.NESTED_HISTORIES.items()
            }
        )
    )
    g.train("swing")
    g.hide("C")
    assert g.export("neighbors", tmp_path / "n.parquet") == 4
    assert pl.read_parquet(tmp_path / "n.parquet").filter(item="A").rows() == [
        ("A", "=1+1", 1, g.similar("A")[0].score)
    ]
    g.export("neighbors", tmp_path / "n.csv")
    assert set(pl.read_csv(tmp_path / "n.csv")["neighbor"]) == {"A", "'=1+1"}
    with pytest.raises(UsageError, match="must end in"):
        g.export("neighbors", tmp_path / "n.doc")


@pytest.mark.parametrize("name", ["e.parquet", "e.csv", "e.jsonl"])
def test_exported_events_round_trip(g, tmp_path, name, clear_graph):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES | {"007": "AA"}, type="view", dwell=1.5))
    g.track(None, "A", session="s1", value=-2)
    g.ingest([{"user": "u1", "item": "D", "value": 1}], passed="value = 1")
    assert g.export("events", tmp_path / name) == 13
    assert g.ingest(tmp_path / name).already_stored == 13
    clear_graph()
    with GraphRec() as other_client:
        other_client.ingest(tmp_path / name)
        other_client.export("events", tmp_path / f"again-{name}")
    assert (tmp_path / f"again-{name}").read_bytes() == (tmp_path / name).read_bytes()


def test_signed_numeric_ids_are_not_escaped_in_csv(g, tmp_path):
    g.ingest(datasets.build_event_rows({"+4412": ["-5", "-5+1"]}))
    g.export("events", tmp_path / "e.csv")
    rows = pl.read_csv(tmp_path / "e.csv", infer_schema=False).select("user", "item").rows()
    assert rows == [("+4412", "-5"), ("+4412", "'-5+1")]


def test_export_preserves_symlink_and_mode_and_rejects_fifo(g, tmp_path):
    g.ingest(datasets.build_event_rows({"u": "AB"}))
    (target_path := tmp_path / "real").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(target_path)
    assert g.export("events", link) == len(pl.read_csv(target_path)) == 2
    assert (link.is_symlink(), target_path.stat().st_mode & 0o777) == (True, 0o600)
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(GraphRecError, match="Specify a regular file"):
        g.recommend_all(pipe)
    assert pipe.is_fifo()


def test_graph_exports_to_networkx_and_graphml(g, tmp_path):
    g.ingest(
        datasets.build_event_rows({"1": ["1", "2", "2"]}),
        items=[{"item": "1", "title": "<b>\x07", "tags": "x|y"}, {"item": "2", "tags": "x"}],
    )
    g.train("adamic-adar")
    graph = g.to_networkx()
    assert set(graph) == {"user:1", "item:1", "item:2", "attribute:tags=x", "attribute:tags=y"}
    assert graph.nodes["item:1"] == {"id": "1", "title": "<b>\x07", "tags": ["x", "y"], "node": "Item"}
    assert graph.edges["user:1", "item:2", 0]["count"] == 2
    g.export("graph", tmp_path / "g.graphml")
    loaded_graph = nx.read_graphml(tmp_path / "g.graphml")
    assert (set(loaded_graph), loaded_graph.number_of_edges()) == (set(graph), 5)


def test_vectors_export_to_external_node_properties(g, monkeypatch, workspace):
    g.ingest(datasets.build_event_rows({"u": ["7", "007", "x"], "v": ["7", "x"]}))
    g.train("deepwalk", dim=4)
    g.cypher(
        "UNWIND [7, '007', 'other'] AS sku CREATE (:`My``Product` {sku: sku, name: 'kept', sizes: [1, 2]})",
        write=True,
    )
    monkeypatch.setenv("NEO4J_URI", uri := workspace.start().uri)
    monkeypatch.setenv("NEO4J_PASSWORD", workspace.auth[1])
    for _ in range(2):
        assert g.export("vectors", to=uri, property="My`Product.sku:embedding") == 2
    rows = g.cypher("MATCH (p:`My``Product`) RETURN p.sku AS sku, p.embedding AS vector")
    assert {row["sku"]: row["vector"] for row in rows} == {
        7: g.vectors()[7].tolist(),
        "007": g.vectors()["007"].tolist(),
        "other": None,
    }
    for name in ("name", "sizes"):
        with pytest.raises(GraphRecError, match="not a vector"):
            g.export("vectors", to=uri, property=f"My`Product.sku:{name}")
    with pytest.raises(GraphRecError, match="No Thing node"):
        g.export("vectors", to=uri, property="Thing.sku:embedding")
