"""Export and import of a whole graph as JSON, which is independent of Neo4j's file formats.

`python -m tests.stored.export tests/stored/NAME.json.gz` writes a fixture with every registered model, trained on
simulated data. A released fixture represents the graphs that users have, so an existing file is never overwritten.
"""

import base64
import gzip
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from graphrec import GraphRec
from graphrec.models import registry
from tests import datasets

FIXTURE_DIRECTORY = Path(__file__).parent
ALL_MODELS_FIXTURE = FIXTURE_DIRECTORY / "format-1-all-models.json.gz"
USERS, ITEM = ["u0-0", "u2-7"], "i1-1"
# The only user who has these attribute values. No other user has an attribute of the kind `nickname`.
UNIQUE_USER, UNIQUE_ATTRIBUTES = "u1-5", {"employer": "Solitary Ltd", "nickname": "Zebedee"}
SMALL_SETTINGS = {"dim": 8, "epochs": 2}
# Published name -> registry name and settings, for stored fields that the default settings leave empty.
VARIANTS = {
    "user-paths": ("metapath", {"paths": "item-user-item,user-employer-user-item,user-follows-user-item"}),
    "typed-users": ("types", SMALL_SETTINGS | {"user_type": "employer,nickname"}),
    "nested-blend": (
        "blend",
        {"models": "user-cf,fm,swing/last", "each.fm.dim": 8, "each.fm.epochs": 2, "each.swing.neighbors": 5},
    ),
    "tree-ranker": (
        "ranker",
        {"models": "swing,item-svd,popular", "each.item-svd.dim": 8, "windows": 1, "trees": 10},
    ),
}


def export_graph(store):
    """Return the nodes, the relationships between node indices, the vector indexes and the constraints."""
    nodes = store.read("MATCH (n) RETURN elementId(n), labels(n)[0], properties(n)")
    node_indices = {node[0]: index for index, node in enumerate(nodes)}
    relationships = store.read("MATCH (a)-[r]->(b) RETURN elementId(a), type(r), elementId(b), properties(r)")
    index_query = """SHOW VECTOR INDEXES YIELD name, properties, options
        RETURN name, properties[0], options.indexConfig.`vector.dimensions` ORDER BY name"""
    return {
        "nodes": [[label, properties] for _, label, properties in nodes],
        "relationships": [
            [node_indices[source], kind, node_indices[target], properties]
            for source, kind, target, properties in relationships
        ],
        "indexes": [list(index) for index in store.read(index_query)],
        "constraints": sorted(row[0] for row in store.read("SHOW CONSTRAINTS YIELD createStatement")),
    }


def import_graph(store, graph):
    """Write the result of `export_graph` into an empty database, without using graphrec's writers."""
    for statement in graph["constraints"]:
        store.write(statement.replace(" FOR ", " IF NOT EXISTS FOR ", 1))
    element_ids = {}
    for label in {node[0] for node in graph["nodes"]}:
        rows = [[index, node[1]] for index, node in enumerate(graph["nodes"]) if node[0] == label]
        query = f"UNWIND $rows AS row CREATE (n:{label}) SET n = row[1] RETURN row[0], elementId(n)"
        element_ids.update(map(tuple, store.write(query, rows=rows)))
    for kind in {relationship[1] for relationship in graph["relationships"]}:
        rows = [
            [element_ids[source], element_ids[target], properties]
            for source, type, target, properties in graph["relationships"]
            if type == kind
        ]
        store.write(
            f"""UNWIND $rows AS row MATCH (a) WHERE elementId(a) = row[0] MATCH (b) WHERE elementId(b) = row[1]
                CREATE (a)-[r:{kind}]->(b) SET r = row[2]""",
            rows=rows,
        )
    for name, key, dimensions in graph["indexes"]:
        options = (
            f"{{indexConfig: {{`vector.dimensions`: {dimensions}, `vector.quantization.enabled`: false}}}}"
        )
        store.write(f"CREATE VECTOR INDEX `{name}` FOR (i:Item) ON i.`{key}` OPTIONS {options}")
    store.read("CALL db.awaitIndexes()")


def collect_scores(g, models):
    """Return the scores of a few lookups per model. Ranks are not compared: rounding elsewhere may swap near ties."""

    def get_scores(recommendations):
        return {row.item: row.score for row in recommendations if row.source != "fallback"}

    scores_by_query = {}
    for model in models:
        scores_by_query |= {
            f"{model} for {user}": get_scores(g.recommend(user, model=model, n=100)) for user in USERS
        }
        scores_by_query[f"{model} like {ITEM}"] = get_scores(g.similar(ITEM, model=model, n=100))
        if model in registry.MODELS and "ratings" in registry.MODELS[model].required_inputs:
            scores_by_query[f"{model} rating"] = {ITEM: g.predict(USERS[0], ITEM, model=model)}
    for name in ("similar", "nearest"):
        scores_by_query[f"{name}.cypher"] = {
            row["item"]: row["score"] for row in g.cypher(name, item=ITEM, n=100)
        }
    scores_by_query["swing, less what was sent"] = get_scores(
        g.recommend(USERS[0], model="swing", exclude_events="emailed:99999d")
    )
    g.rollback("swing")
    scores_by_query["the previous swing"] = get_scores(g.similar(ITEM, model="swing", n=100))
    g.rollback("swing")
    return scores_by_query


def _build_graph(g):
    datasets.PlantedClusters().ingest_into(g)
    g.ingest(items=[{"item": f"i0-{k}", "title": f"Thing {k}", "price": 2.5 * k} for k in range(12)])
    for seed in (1, 2):  # enough events for a ranker's validation window
        events = datasets.PlantedClusters(seed).events.drop("passed")
        g.ingest(events.with_columns(pl.col("user", "session") + f"-seed{seed}"))
    users = datasets.PlantedClusters().events["user"].unique(maintain_order=True)
    g.ingest(users=[{"user": user, "employer": "Acme" if user < "u2" else "Umbrella"} for user in users])
    g.ingest(users=[{"user": UNIQUE_USER, **UNIQUE_ATTRIBUTES}])
    g.ingest(users=[{"user": user, "country": "FR"} for user in USERS])
    g.ingest(links=[{"from": "i0-0", "to": "i0-1", "kind": "part", "weight": 2}])
    g.track(USERS[0], "i3-3", type="dislike", time=datasets.START_TIME)
    g.track(None, ITEM, session="a visit", time=datasets.START_TIME)
    g.hide("i1-4")
    g.train("swing", neighbors=3, seed=0, threads=1)
    for name, (kind, settings) in VARIANTS.items():
        g.train(kind, name=name, settings=settings, seed=0, threads=1, force=True)
    for kind in registry.TRAINABLE_MODELS:
        declared = registry.get_trainable_class(kind).settings_class.model_fields
        settings = {name: value for name, value in SMALL_SETTINGS.items() if name in declared}
        g.train(kind, settings=settings, seed=0, threads=1, force=True)
    g.record(USERS[0], [g.recommend(USERS[0], model="swing")[0].item], "emailed")
    g.evaluate("popular")


def read_fixture(path):
    def decode_bytes(value):
        return base64.b64decode(value["$bytes"]) if "$bytes" in value else value

    return json.loads(gzip.decompress(path.read_bytes()), object_hook=decode_bytes)


def main(output_path):
    if output_path.exists():
        sys.exit(f"{output_path} exists, and a fixture is never overwritten. Pass a new file name.")
    with TemporaryDirectory() as home, GraphRec(home=home) as g:
        try:
            _build_graph(g)
            expected = collect_scores(g, [*registry.TRAINABLE_MODELS, *VARIANTS])
            saved = {"answers": expected, "status": g.status(), **export_graph(g.connection.store)}
        finally:
            g.connection.workspace.stop(graceful=False)
    text = json.dumps(saved, default=lambda data: {"$bytes": base64.b64encode(data).decode()})
    output_path.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
