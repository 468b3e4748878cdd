"""The client's exports, its result types, and the methods that the command line and the HTTP server are built on."""

import inspect
import re
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pytest
from pydantic import TypeAdapter

import graphrec
from graphrec import DatabaseError, GraphRec, GraphRecError, TrainingBatchError, UsageError, Views, client
from tests import datasets

EVENTS = [
    {"user": f"u{user}", "item": f"i{item}", "value": 1 if (user + item) % 2 else 5}
    for user in range(20)
    for item in range(6)
    if item != user % 6
]


def assert_matches_type(result, result_type):
    """Assert that `result` is a dict with exactly the keys and value types that the TypedDict declares."""
    assert type(result) is dict
    assert TypeAdapter(result_type).validate_python(result, strict=True) == result


@pytest.fixture
def stopped_client(tmp_path):
    """A client of a workspace that has no server and no files."""
    with GraphRec(home=tmp_path / "home", auto_start=False) as stopped_client:
        yield stopped_client


@pytest.mark.parametrize("package", [graphrec, client])
def test_every_export_resolves(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
    assert not hasattr(package, "UnknownName")


def test_exports_are_imported_lazily():
    script = "import sys; from graphrec import GraphStatus, TrainingBatchError; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "neo4j", "polars", "pydantic"} & set(imported_modules)


@pytest.mark.parametrize("owner", [GraphRec, Views])
def test_every_public_method_is_documented(owner):
    page = (datasets.REPOSITORY_ROOT / "docs" / "client.md").read_text("utf-8")
    methods = {name for name, _ in inspect.getmembers(owner, inspect.isfunction) if not name.startswith("_")}
    assert methods - set(re.findall(r"`(\w+)[`(]", page)) == set()


def test_client_without_auto_start_never_starts_server(stopped_client):
    with pytest.raises(DatabaseError):
        stopped_client.check_health()
    assert not stopped_client.get_database_status().running
    assert not stopped_client.has_workspace_data()
    assert not stopped_client.stop_database()
    assert not stopped_client.home.exists()


def test_preview_ingest_needs_no_database(stopped_client):
    preview = stopped_client.preview_ingest([*EVENTS, {"user": "u0", "item": None, "value": 1}])
    assert_matches_type(preview, graphrec.IngestPreview)
    assert (preview["usable"], preview["rejected"], preview["stored"]) == (len(EVENTS), 1, 0)
    assert not stopped_client.home.exists()


def test_named_queries_need_no_database(stopped_client):
    summaries = stopped_client.list_named_queries()
    assert "swing" in [summary["name"] for summary in summaries]
    assert_matches_type(summaries[0], graphrec.NamedQuerySummary)
    parameters = stopped_client.parse_query_parameters(["item=007", "n=5"])
    assert parameters == {"item": "007", "n": 5}
    assert "007" in stopped_client.format_named_query("swing", parameters)


def test_reset_database_deletes_data_directory(stopped_client):
    stopped_client.connection.workspace.data_directory.mkdir(parents=True)
    assert stopped_client.reset_database()
    assert not stopped_client.connection.workspace.data_directory.exists()
    assert not stopped_client.reset_database()


def test_external_server_is_never_managed(store, workspace, tmp_path):
    with GraphRec(workspace.start().uri, workspace.auth) as g:
        g.check_health()
        assert (g.home, g.has_workspace_data(), g.get_database_status().running) == (None, False, True)
        assert not g.initialize_database()
        for method in (g.start_database, g.start_browser, g.stop_database, g.reset_database):
            with pytest.raises(GraphRecError, match="external"):
                method()
        for method in (g.create_backup, g.restore_backup):
            with pytest.raises(GraphRecError, match="external"):
                method(tmp_path / "graph.dump")


def test_track_events_stores_batch_once_per_idempotency_key(g):
    rows = [
        {"user": np.int64(7), "item": "A", "time": datetime(2024, 1, 1, tzinfo=UTC)},
        {"user": "u2", "item": "B", "impressions": np.array(["A", "B"])},
    ]
    first = g.track_events(iter(rows), idempotency_key="batch-1")
    assert (first.counts.stored, first.is_replay) == (3, False)
    assert g.track_events(rows, idempotency_key="batch-1") == (first.counts, True)
    with pytest.raises(GraphRecError):
        g.track_events(rows[:1], idempotency_key="batch-1")
    assert g.status()["events"] == 3


def test_track_events_stores_nothing_if_one_row_is_invalid(g):
    with pytest.raises(UsageError) as raised:
        g.track_events([{"user": "u1", "item": "A"}, {"user": "u1", "item": "B", "time": "never"}])
    assert raised.value.field == "[1].time"
    assert g.status()["events"] == 0


def test_upsert_items_keeps_other_fields(g):
    assert g.upsert_items([{"item": 1, "title": "Kettle", "price": 20}])["created"] == 1
    result = g.upsert_items([{"item": "1", "price": 25}])
    assert_matches_type(result, graphrec.UpsertResult)
    assert (result["stored"], result["created"]) == (1, 0)
    assert g.cypher("MATCH (i:Item) RETURN i.title AS title, i.price AS price") == [
        {"title": "Kettle", "price": 25}
    ]


def test_upsert_items_requires_item_key(stopped_client):
    with pytest.raises(UsageError) as raised:
        stopped_client.upsert_items([{"item": "A"}, {"title": "Kettle"}])
    assert raised.value.field == "[1].item"


def test_run_query_accepts_parameter_named_write(g):
    assert g.run_query("RETURN $write AS value", {"write": 3}) == [{"value": 3}]


def test_query_source_is_ingested(g, workspace, monkeypatch):
    monkeypatch.setenv("OTHER_NEO4J_PASSWORD", workspace.auth[1])
    source = g.create_query_source(
        "UNWIND ['A', 'B'] AS item RETURN 'u1' AS user, item", workspace.start().uri
    )
    assert g.ingest(source).stored == 2


def test_run_project_reports_sources_and_models(g, tmp_path):
    (tmp_path / "events.csv").write_text("user,item\nu1,A\nu1,B\nu2,A\n")
    project_file = tmp_path / "graphrec.toml"
    project_file.write_text('[[sources]]\nevents = "events.csv"\n[models.popular]\n')
    result = g.run_project(str(project_file))
    assert_matches_type(result, graphrec.ProjectResult)
    assert (result["sources"][0]["stored"], result["models"][0]["model"]) == (3, "popular")
    project_file.write_text("[models.popular]\n[models.bias-svd]\n")
    with pytest.raises(TrainingBatchError) as raised:
        g.run_project(project_file)
    assert list(raised.value.failures) == ["bias-svd"]


class TestTrainedModels:
    @pytest.fixture(scope="class")
    @staticmethod
    def g(workspace, clear_graph):
        clear_graph()
        with GraphRec(home=workspace.home) as g:
            g.ingest(EVENTS, items=[{"item": f"i{item}", "color": f"c{item % 2}"} for item in range(6)])
            g.train("item-cf", "slope-one", seed=1)
            yield g

    def test_predict_ratings_preserves_order(self, g):
        items = ["i1", "i0", "i1"]
        predictions = g.predict_ratings("u0", items, model="slope-one")
        assert_matches_type(predictions, graphrec.RatingPredictions)
        assert [(row["item"], row["rating"]) for row in predictions["items"]] == [
            (item, g.predict("u0", item, "slope-one")) for item in items
        ]

    def test_list_live_versions(self, g):
        assert [(row["model"], row["version"]) for row in g.list_live_versions()] == [
            ("item-cf", 1),
            ("slope-one", 1),
        ]

    def test_preload_model_rejects_unknown_name(self, g):
        g.preload_model("item-cf")
        with pytest.raises(UsageError):
            g.preload_model("no-such-model")

    def test_dict_results_match_their_types(self, g, tmp_path):
        assert_matches_type(g.status(), graphrec.GraphStatus)
        for item in ("i0", "i1", "unknown"):
            assert_matches_type(g.explain("u0", item, model="item-cf"), graphrec.Explanation)
        assert_matches_type(g.audience("i0", "item-cf"), graphrec.Audience)
        assert_matches_type(
            g.recommend_all(tmp_path / "all.csv", model="item-cf"), graphrec.BatchRecommendResult
        )
        assert_matches_type(g.report(tmp_path / "report.html"), graphrec.ReportResult)

    def test_views_match_lookups(self, g):
        assert g.views.build_overview()["counts"]["events"] == len(EVENTS)
        [column] = g.views.build_comparison_view("user", "u0", ["item-cf"])["columns"]
        assert [row["item"] for row in column["rows"]] == [
            row.item for row in g.recommend("u0", model="item-cf")
        ]
        assert g.views.list_vector_models() == {}
