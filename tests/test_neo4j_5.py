"""The results on a user's own Neo4j 5.26 equal those on the workspace's server, in Cypher 5 and 25."""

import json
from functools import partial

import pytest

from graphrec import GraphRec
from graphrec.errors import DatabaseError
from graphrec.neo4j_server.fetch import NEO4J_VERSION
from graphrec.store import named_queries
from tests import datasets, neo4j_5

ITEM, USER = "i1-1", "u2-3"

# A named query runs once for the item and once for the user, if it takes those, unless it is listed here.
QUERY_PARAMETERS = {
    "why": [{"item": "i1-2", "items": [ITEM, "i1-3"]}],
    "nearest": [{"item": ITEM}, {"item": ITEM, "kind": "size", "value": "small", "n": 20}],
    "top": [{"model": "popular"}, {"model": "newest"}],
    "link_similar": [{"write": True}, {"write": True, "model": "eges"}],
    "metapath": [
        {"item": ITEM, "measure": "pathsim", "max_degree": 5},
        {"user": USER, "paths": "user-follows-user-item,item-user-follows-user-item,item-city-item"},
    ],
}


@pytest.fixture(scope="module")
def old_client(tmp_path_factory):
    """A client of Neo4j 5.26, through the routing driver."""
    with (
        neo4j_5.run_server(tmp_path_factory.mktemp("neo4j_5")) as (server, auth),
        GraphRec(server.uri.replace("bolt:", "neo4j:"), auth) as g,
    ):
        yield g


def run_scenario(g):
    """Run an end-to-end scenario on an empty graph, and return the result of each step."""

    def run_lookups(model):
        lookup_results = g.similar(ITEM, model=model), g.recommend(USER, model=model, where=["size=small"])
        return [
            [result.version, [[row.item, row.score, row.source] for row in result]]
            for result in lookup_results
        ]

    datasets.PlantedClusters().ingest_into(g)
    g.track(USER, "i0-0", time=datasets.START_TIME, type="dislike")
    g.hide("i1-4")
    results = {f"{model}, untrained": run_lookups(model) for model in ("swing", "metapath")}
    for model, other_settings in (("swing", {"alpha": 5}), ("eges", {"dim": 8})):
        g.train(model, seed=1)
        results[model] = run_lookups(model)
        g.train(model, seed=1, **other_settings)
        results[f"{model}, retrained"] = run_lookups(model)
        g.rollback(model)
        assert run_lookups(model) == results[model] != results[f"{model}, retrained"]
    g.train("newest")
    for name in named_queries.list_query_names():
        parameter_defaults = named_queries.load_query(name).defaults
        subjects = [{key: id} for key, id in (("item", ITEM), ("user", USER)) if key in parameter_defaults]
        results[f"{name}.cypher"] = [
            g.cypher(name, **parameters) for parameters in QUERY_PARAMETERS.get(name, subjects or [{}])
        ]
        assert all(results[f"{name}.cypher"]), f"{name}.cypher returned no rows. Add it to QUERY_PARAMETERS."
    # The neighborhood rows are unordered, and their relationships identify attributes by server-specific ids.
    path_nodes = (row["path"]["nodes"] for row in results["neighborhood.cypher"][0])
    results["neighborhood.cypher"] = sorted(path_nodes, key=partial(json.dumps, sort_keys=True))
    results["forgotten"] = g.forget(USER)
    return results


def approximate_floats(value):
    if isinstance(value, dict):
        return {key: approximate_floats(element) for key, element in value.items()}
    if isinstance(value, list):
        return [approximate_floats(element) for element in value]
    return pytest.approx(value, abs=1e-6) if isinstance(value, float) else value


@pytest.fixture(scope="module")
def expected_results(old_client):
    return run_scenario(old_client)


@pytest.fixture(scope="module", params=[5, 25], ids="Cypher {}".format)
def scenario_run(workspace, clear_graph, request):
    """Yield the default Cypher version, a client, and the scenario's results under that version."""
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.connection.store.run(f"ALTER DATABASE neo4j SET DEFAULT LANGUAGE CYPHER {request.param}")
        try:
            yield request.param, g, run_scenario(g)
        finally:
            g.connection.store.run("ALTER DATABASE neo4j SET DEFAULT LANGUAGE CYPHER 5")


def test_servers_have_expected_version_and_default_language(scenario_run, old_client):
    language, g, _ = scenario_run
    for client, version in ((g, NEO4J_VERSION), (old_client, neo4j_5.VERSION)):
        assert [version] in [row["versions"] for row in client.cypher("CALL dbms.components()")]
    if language == 25:
        assert g.cypher("LET x = 1 RETURN x") == [{"x": 1}]
    else:
        with pytest.raises(DatabaseError, match="LET"):
            g.cypher("LET x = 1 RETURN x")


def test_scenario_results_equal_those_of_neo4j_5_26(scenario_run, expected_results):
    for step, result in scenario_run[2].items():
        assert result == approximate_floats(expected_results[step]), step


@pytest.mark.usefixtures("expected_results")
def test_vector_indexes_are_not_quantized(scenario_run, old_client):
    query = "SHOW VECTOR INDEXES YIELD options RETURN options.indexConfig[$key] AS value"
    assert scenario_run[1].cypher(query, key="vector.quantization.type") == [{"value": "NONE"}] * 2
    assert old_client.cypher(query, key="vector.quantization.enabled") == [{"value": False}] * 2
