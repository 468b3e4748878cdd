"""cypher/metapath.cypher compared with the native kernel, on a real Neo4j."""

import logging

import numpy as np
import polars as pl
import pytest

from graphrec import GraphRec
from graphrec.data.metapath_graph import MetaPathGraph
from graphrec.errors import UsageError
from graphrec.jobs.analysis.cypher import format_browser_query
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.cypher_scoring import create_cypher_model
from graphrec.serving.metapath_scoring import fit_in_database
from graphrec.store import named_queries
from graphrec.store.read import path_schema
from graphrec.store.read.dataset import read_dataset
from tests.metapath_graph import PATHS_BY_MEASURE, START_TIME, MetapathTestGraph

LIMIT_SETTINGS = [{}, {"max_degree": 3, "neighbors": 5, "history": 3}]


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        MetapathTestGraph().ingest_into(g)
        yield g


@pytest.fixture(scope="module")
def data(g):
    return read_dataset(g.connection.store)


def fit_model(data, settings):
    return FittedModel.fit("metapath", registry.create_model("metapath", settings), data, Run()).model


def create_weighted_settings(measure, paths):
    return {"measure": measure, "paths": paths, "weights": [1 + k / 7 for k in range(len(paths))]}


def get_approximate_scores(rows):
    return [(row.item, pytest.approx(row.score, abs=1e-8)) for row in rows if row.source != "fallback"]


def test_query_defaults_match_model_defaults():
    assert (
        registry.create_model("metapath").get_cypher_parameters().items()
        <= named_queries.load_query("metapath").defaults.items()
    )


def test_database_and_dataset_schemas_match(g, data):
    store = g.connection.store
    schema = path_schema.build_path_schema(
        path_schema.read_fan_outs(store), path_schema.count_relationships(store)
    )
    assert schema.cardinalities == MetaPathGraph(data).schema.cardinalities


@pytest.mark.parametrize("limits", LIMIT_SETTINGS)
@pytest.mark.parametrize("measure", PATHS_BY_MEASURE)
def test_in_database_neighbors_match_kernel(g, data, measure, limits):
    settings = create_weighted_settings(measure, PATHS_BY_MEASURE[measure]) | limits
    model = registry.create_model("metapath", settings)
    fit_in_database(g.connection.store, model, data, Run())
    expected = fit_model(data, settings).neighbors
    assert model.neighbors.nnz == expected.nnz > 0
    assert abs(model.neighbors - expected).max() < 1e-8


@pytest.mark.parametrize(
    ("limits", "cut"),
    [(LIMIT_SETTINGS[0], None), (LIMIT_SETTINGS[1], None), (LIMIT_SETTINGS[1], START_TIME + 12_000)],
)
@pytest.mark.parametrize("measure", PATHS_BY_MEASURE)
def test_query_recommendations_match_model(g, data, measure, limits, cut):
    if cut:
        data = data.with_events(data.events.filter_by_mask(data.events.time < cut))
    settings = create_weighted_settings(measure, PATHS_BY_MEASURE[measure]) | limits
    users = np.array([0, 3, 11, 20])
    user_queries = UserBatch(data.events, data.user_attributes, data.follows).to_queries(users, 0)
    scores = fit_model(data, settings).score(user_queries).toarray() * (user_queries.matrix.toarray() == 0)
    for user, row in zip(users, scores, strict=True):
        actual_rows = g.cypher("metapath", user=data.users[user], n=100, cut=cut, **settings)
        expected = {data.items[item]: row[item] for item in np.flatnonzero(row)}
        assert {row["item"]: row["score"] for row in actual_rows} == pytest.approx(expected, abs=1e-7)


def test_untrained_lookups_match_trained_lookups_of_both_engines(g):
    def run_lookups():
        return g.similar("1", model="metapath"), g.recommend("2", model="metapath")

    untrained = run_lookups()
    assert [(response.version, response[0].source) for response in untrained] == [(None, "metapath")] * 2
    for engine in ("native", "cypher"):
        g.train("metapath", engine=engine)
        for response, expected in zip(run_lookups(), untrained, strict=True):
            assert response.version
            assert [(row.item, row.score) for row in response] == get_approximate_scores(expected)


@pytest.mark.parametrize("engine", ["native", "cypher"])
def test_trained_user_path_reads_current_follows_and_attributes(g, engine):
    settings = {"paths": "user-follows-user-item,user-city-user-item", "weights": "1,0.5"}
    g.train("metapath", name="social", engine=engine, settings=settings)
    rows = g.cypher("metapath", user="2", **settings)
    assert (
        [(row["item"], row["score"]) for row in rows]
        == get_approximate_scores(g.recommend("2", model="social"))
        != []
    )


def test_max_degree_is_reported_when_exceeded(g, data, caplog):
    with caplog.at_level(logging.INFO, "graphrec"):
        create_cypher_model(g.connection.store, "metapath", data.items).score_similar_items(np.array([0]))
        assert not caplog.text
        create_cypher_model(
            g.connection.store, "metapath", data.items, {"max_degree": 2}
        ).score_similar_items(np.array([0]))
    assert "Only 2 of a hub's edges" in caplog.text
    assert {row["capped"] for row in g.cypher("metapath", item="0", max_degree=2)} == {True}
    assert {row["capped"] for row in g.cypher("metapath", item="0")} == {False}


def test_named_query_rejects_path_outside_schema(g):
    with pytest.raises(UsageError, match="Valid paths: item-user-item"):
        g.cypher("metapath", item="0", paths="item-director-item")


def test_printed_query_accepts_comma_separated_paths(g):
    params = {"item": "0", "paths": "item-tag-item,user-item-sequel-item", "weights": "1,0.5"}
    assert g.cypher(format_browser_query("metapath", params)) == g.cypher("metapath", **params) != []


def test_attribute_kind_cannot_inject_cypher(g):
    kind = "t`ag'}) DETACH DELETE a //"
    g.ingest(links=pl.DataFrame({"from": ["A", "A", "B"], "to": ["t1", "t2", "t1"]}), ends=("item", kind))
    for measure, score in (("count", 1), ("pathsim", 2 / 3)):
        [row] = g.cypher("metapath", item="A", paths=[f"item-{kind}-item"], measure=measure)
        assert (row["item"], row["score"]) == ("B", pytest.approx(score))
