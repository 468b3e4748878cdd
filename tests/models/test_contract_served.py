"""Every registered model is trained, published and served through Neo4j with the scores of the fitted model."""

import numpy as np
import pytest

from graphrec import GraphRec
from graphrec.data.splits.holdouts import Holdout
from graphrec.evaluate.ranking import generate_ranked_lists
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.store.read.dataset import read_dataset
from tests import datasets
from tests.datasets import get_item_ids


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        datasets.PlantedClusters().ingest_into(g)
        yield g


@pytest.fixture(scope="module", params=registry.MODELS)
def report(g, request):
    return g.train(request.param, seed=3)[0]


def test_served_lists_match_evaluation_lists(g, report):
    data = read_dataset(g.connection.store)
    fitted_model = FittedModel.fit(report.model, registry.create_model(report.model), data, Run(seed=3))
    users = np.array([0, 50, 100])
    expected = generate_ranked_lists(
        fitted_model, Holdout(data, data.events, data.events, users, data.matrix[users], "")
    )
    served = g.recommend_many([data.users[user] for user in users], model=report.model)
    assert [get_item_ids(recommendations) for recommendations in served.values()] == np.array(
        data.items.keys
    )[expected].tolist()
    assert {(recommendations.model, recommendations.version) for recommendations in served.values()} == {
        (report.model, 1)
    }


def test_version_records_seed_settings_and_counts(g, report):
    [live_version] = [model for model in g.status()["models"] if model["model"] == report.model]
    assert live_version["seed"] == 3
    data_dependent_settings = {"dim": 4} if report.model == "cml" else {}
    defaults = registry.create_model(report.model).settings.model_dump(mode="json")
    assert live_version["settings"] == defaults | data_dependent_settings
    assert live_version["cut"] == datasets.PlantedClusters().events["time"].max()
    assert live_version["counts"] == {"users": 120, "items": 48, "events": 720, **report.written}


def test_reported_counts_match_graph(g, report):
    [actual_counts] = g.cypher(
        """MATCH (m:Model {name: $name})
        RETURN COUNT { (i:Item) WHERE i[m.vector] IS NOT NULL } AS item_vectors,
               COUNT { (u:User) WHERE u[m.vector] IS NOT NULL } AS user_vectors,
               COUNT { (i:Item) WHERE 0 < size(i[m.neighbors]) = size(i[m.scores]) } AS neighbor_lists""",
        name=report.model,
    )
    assert actual_counts == dict.fromkeys(actual_counts, 0) | report.written


def test_cypher_similar_items_match_client(g, report):
    recommendations = [row for row in g.similar("i1-1", model=report.model, n=5) if row.source != "fallback"]
    if "item_vectors" in report.written:
        query = """MATCH (m:Model {name: $name}), (i:Item {id: 'i1-1'})
        CALL db.index.vector.queryNodes(m.index, 48, i[m.vector]) YIELD node, score WHERE node <> i
        RETURN node.id AS item, 2 * score - 1 AS score LIMIT 5"""
    elif "neighbor_lists" in report.written:
        query = """MATCH (m:Model {name: $name}), (i:Item {id: 'i1-1'}) UNWIND range(0, 4) AS k
        RETURN i[m.neighbors][k] AS item, i[m.scores][k] AS score"""
    else:
        assert "i1-1" not in get_item_ids(recommendations)
        return
    rows = g.cypher(query, name=report.model)
    served_scores = {row.item: row.score for row in g.similar("i1-1", model=report.model, n=47)}
    # Items with identical vectors tie, and the index returns ties in any order.
    assert [served_scores[row["item"]] for row in rows] == pytest.approx(
        [row.score for row in recommendations], abs=1e-6
    )
    assert [row["score"] for row in rows] == pytest.approx([row.score for row in recommendations], abs=1e-6)


def test_unknown_user_gets_filtered_fallback(g, report):
    recommendations = g.recommend(
        "nobody", model=report.model, where=["city=city3", "size=small"], exclude="i3-1"
    )
    assert sorted(get_item_ids(recommendations)) == ["i3-11", "i3-3", "i3-5", "i3-7", "i3-9"]
    assert {row.source for row in recommendations} == {"fallback"}
