"""Airbnb's models through a real Neo4j, on the simulated travel site."""

import json

import pytest
from click.testing import CliRunner

from graphrec import GraphRec, GraphRecError
from graphrec.cli import main
from graphrec.data.travel import Travel

TRAVEL_SITE = Travel(400)


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.ingest(
            TRAVEL_SITE.generate_events(), items=TRAVEL_SITE.build_catalog(), users=TRAVEL_SITE.build_users()
        )
        g.train("listing", "types", seed=0)
        yield g


def test_new_listing_is_embedded_on_ingest(g):
    [most_popular] = g.cypher(
        "MATCH (i:Item) RETURN i.id AS id ORDER BY COUNT { (i)<-[:INTERACTED]-() } DESC LIMIT 1"
    )
    listing = TRAVEL_SITE.build_catalog().filter(item=most_popular["id"]).row(0, named=True)
    g.ingest(items=[listing | {"item": "next door"}, listing | {"item": "at sea", "latitude": -40.0}])
    rows = g.cypher(
        """MATCH (m:Model), (i:Item) WHERE i.id IN ['next door', 'at sea'] AND i[m.vector] IS NOT NULL
        RETURN m.name + ': ' + i.id AS vector ORDER BY vector"""
    )
    assert [row["vector"] for row in rows] == ["listing: next door", "types: at sea", "types: next door"]
    similar_items = g.similar("next door", model="listing", n=10, fields=["market"])
    assert listing["item"] in [row.item for row in similar_items]
    assert {row.fields["market"] for row in similar_items} == {listing["market"]}
    type_scores = {row.item: row.score for row in g.similar("next door", model="types", n=100)}
    assert type_scores[listing["item"]] == pytest.approx(1)


def test_user_with_only_attributes_gets_recommendations(g):
    g.ingest(users=[TRAVEL_SITE.build_users().row(0, named=True) | {"user": "newcomer"}])
    assert {row.source for row in g.recommend("newcomer", model="types")} == {"types"}


def test_client_and_cli_give_same_booking_evaluation(g, workspace):
    results = g.evaluate(booked="book", cut=0.7, seed=0)
    assert sorted(result["model"] for result in results) == ["listing", "popular", "types"]
    assert all(1 < result["rank"] < result["candidates"] for result in results)
    command = ["evaluate", "--booked", "book", "--cut", "0.7", "--seed", "0"]
    runner = CliRunner(env={"GRAPHREC_HOME": str(workspace.home)})
    assert json.loads(runner.invoke(main, [*command, "--json"]).stdout) == results
    text = runner.invoke(main, [*command, "--groups"]).stdout
    assert f"among what the session was shown. {results[0]['bookings']} bookings." in text
    assert "clicks_left" in text
    for conflicting_option in ({"split": "last"}, {"negatives": 5}):
        with pytest.raises(GraphRecError, match="--booked"):
            g.evaluate(booked="book", **conflicting_option)
