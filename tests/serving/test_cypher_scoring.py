"""The queries in cypher/ compared with the native kernels, on a real Neo4j."""

import logging

import numpy as np
import polars as pl
import pytest

from graphrec.connection import Connection
from graphrec.errors import UsageError
from graphrec.jobs.analysis.cypher import run_cypher
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.rules import ListRules
from graphrec.serving.cypher_scoring import create_cypher_model, fit_in_database
from graphrec.store import named_queries
from graphrec.store.read.dataset import read_dataset

START_TIME = 1_700_000_000_000
HIDDEN_ITEM = "3"
MODEL_VARIANTS = [
    ("adamic-adar", {}),
    ("adamic-adar", {"max_users": 5, "neighbors": 4, "history": 2, "damping": 0.5, "damp_from": 6}),
    ("swing", {}),
    ("swing", {"max_users": 7, "neighbors": 4, "history": 3, "damping": 1, "damp_from": 6}),
    ("swing", {"alpha": 5, "beta": 0.35, "offset": 5, "min_items": 4, "max_items": 9, "max_users": None}),
    ("swing", {"beta": 0, "neighbors": 3, "history": None}),  # many equal sums
]


@pytest.fixture(scope="module")
def random_graph(workspace, clear_graph):
    """A random log with repeats, equal times, undated events, dislikes, impressions and a hidden item."""
    rng, event_count = np.random.default_rng(0), 420
    events = pl.DataFrame(
        {
            "user": rng.integers(0, 45, event_count).astype(str),
            "item": (rng.random(event_count) ** 2 * 30).astype(int).astype(str),
            "time": START_TIME + 1000 * rng.integers(0, 20, event_count),
            "type": rng.choice(["view", "dislike", "impression"], event_count, p=[0.8, 0.1, 0.1]),
        }
    )
    clear_graph()
    with Connection(home=workspace.home) as connection:
        ingest_sources(connection, events[:400])
        ingest_sources(connection, events[400:].drop("time"))
        connection.get_writable_store().write("MATCH (i:Item {id: $id}) SET i.hidden = true", id=HIDDEN_ITEM)
        yield connection, read_dataset(connection.store)


def fit_model(kind, settings, data):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run()).model


def are_scores_equal(actual, expected):
    return actual.nnz == expected.nnz > 0 and abs(actual - expected).max() < 1e-9


@pytest.mark.parametrize("kind", ["adamic-adar", "swing"])
def test_query_defaults_match_model_defaults(kind):
    model = registry.create_model(kind)
    assert (
        model.get_cypher_parameters().items()
        <= named_queries.load_query(model.cypher_query_name).defaults.items()
    )


@pytest.mark.parametrize(("kind", "settings"), MODEL_VARIANTS)
def test_live_and_in_database_scores_match_kernel(random_graph, kind, settings):
    connection, data = random_graph
    native_model, cypher_model = (
        fit_model(kind, settings, data),
        create_cypher_model(connection.store, kind, data.items, settings),
    )
    items, users = np.array([4, 0, 4, 17]), Queries(data.events.select_rows(np.array([7, 2, 30])))
    assert are_scores_equal(cypher_model.score_similar_items(items), native_model.score_similar_items(items))
    assert are_scores_equal(cypher_model.score(users), native_model.score(users))
    in_database = registry.create_model(kind, settings)
    fit_in_database(connection.store, kind, in_database, data, Run())
    assert are_scores_equal(in_database.neighbors, native_model.neighbors)


@pytest.mark.parametrize("cut", [None, START_TIME + 12_000])
@pytest.mark.parametrize(("kind", "settings"), MODEL_VARIANTS)
def test_query_recommendations_match_model(random_graph, kind, settings, cut):
    connection, data = random_graph
    if cut:
        data = data.with_events(data.events.filter_by_mask(data.events.time < cut))
    model = fit_model(kind, settings, data)
    scores, blocked = (
        model.score(Queries(data.events.drop_retracted())),
        ListRules().get_blocking_events(data.events),
    )
    for user in range(0, len(data.users), 4):
        excluded = {HIDDEN_ITEM, "5", *(data.items[item] for item in blocked.item[blocked.row == user])}
        row = scores[[user]]
        ranked = sorted(zip(-row.data, (data.items[item] for item in row.indices), strict=True))
        expected = [(item, pytest.approx(-score)) for score, item in ranked if item not in excluded][:6]
        parameters = {
            "user": data.users[user],
            "n": 6,
            "cut": cut,
            "exclude": [5],
        } | model.get_cypher_parameters()
        assert [(row["item"], row["score"]) for row in run_cypher(connection, kind, parameters)] == expected


def test_cut_accepts_iso_date(random_graph):
    connection, _ = random_graph
    cuts = ("2023-11-14T22:13:32Z", START_TIME + 12_000, None)
    by_date, by_timestamp, without_cut = (
        run_cypher(connection, "swing", {"item": 0, "cut": cut}) for cut in cuts
    )
    assert by_date == by_timestamp != without_cut


def test_items_parameter_is_ordered_oldest_first(random_graph):
    connection, _ = random_graph
    latest = run_cypher(connection, "swing", {"items": [1, "nowhere", 2], "history": 1})
    assert latest == run_cypher(connection, "swing", {"item": 2, "exclude": [1]}) != []


def test_max_users_is_reported_when_exceeded(random_graph, caplog):
    connection, data = random_graph
    with caplog.at_level(logging.INFO, "graphrec"):
        create_cypher_model(connection.store, "swing", data.items).score_similar_items(np.array([0]))
        assert not caplog.text
        create_cypher_model(connection.store, "swing", data.items, {"max_users": 4}).score_similar_items(
            np.array([0])
        )
    assert "1 item was scored from a sample of 4 users" in caplog.text
    assert {row["capped"] for row in run_cypher(connection, "swing", {"item": 0, "max_users": 4})} == {True}


def test_empty_history_has_no_scores(random_graph):
    connection, data = random_graph
    empty_queries = Queries(data.events.filter_by_mask(np.zeros(len(data.events), bool)))
    assert create_cypher_model(connection.store, "swing", data.items).score(empty_queries).nnz == 0


@pytest.mark.parametrize(
    "setting", [{"events.types": "view"}, {"events.group": "session"}, {"events.min_value": 0}]
)
def test_settings_unsupported_in_cypher_are_rejected(random_graph, setting):
    connection, data = random_graph
    with pytest.raises(UsageError, match=f"Cypher cannot apply {next(iter(setting))}"):
        create_cypher_model(connection.store, "swing", data.items, setting)
