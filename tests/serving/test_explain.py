"""Explanations through the client and the command line, on the three-user reference dataset."""

import json

import pytest
from click.testing import CliRunner

from graphrec.cli import main
from tests import datasets

ITEMS = [
    {"item": "A", "title": "Apple", "brand": "acme", "price": 5},
    {"item": "B", "title": "Bread", "brand": "bolt", "price": 15},
    {"item": "C", "title": "Cheese", "brand": "bolt", "price": 25},
    {"item": "D", "title": "Dates", "brand": "acme", "price": 35},
]
EXPECTED_CONTRIBUTION = pytest.approx(0.072169, abs=1e-6)


@pytest.fixture
def loaded_client(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES, type="buy"), items=ITEMS)
    return g


def get_labeled_edges(explanation):
    label_by_id = {node["id"]: node["label"] for node in explanation["graph"]["nodes"]}
    return {(label_by_id[edge["from"]], label_by_id[edge["to"]]) for edge in explanation["graph"]["edges"]}


def test_contributions_sum_to_served_score(loaded_client):
    untrained_explanation = loaded_client.explain("u1", "C")
    loaded_client.train("swing")
    for explanation in (
        untrained_explanation,
        loaded_client.explain("u1", "C"),
        loaded_client.explain(None, "C", items=["A", "B"]),
    ):
        assert explanation["score"] == loaded_client.recommend("u1")[0].score
        assert [(contribution["item"], contribution["score"]) for contribution in explanation["parts"]] == [
            ("A", EXPECTED_CONTRIBUTION),
            ("B", EXPECTED_CONTRIBUTION),
        ]
        assert (
            explanation["reason"],
            explanation["rank"],
            explanation["method"],
            explanation["remainder"],
        ) == (
            "recommended",
            1,
            "sum",
            0,
        )
    assert untrained_explanation["because"] == "Because you bought Bread"
    assert untrained_explanation["graph"]["role"] == "cause"
    assert get_labeled_edges(untrained_explanation) == {
        *(("this user", title) for title in ("Apple", "Bread")),
        *((title, "2 other users") for title in ("Apple", "Bread")),
        ("2 other users", "Cheese"),
    }
    assert not any(user in json.dumps(untrained_explanation) for user in datasets.NESTED_HISTORIES)
    assert loaded_client.explain("u1", "C", parts=1)["remainder"] == EXPECTED_CONTRIBUTION
    boosted = loaded_client.explain("u1", "C", boost="brand=bolt:2")
    assert boosted["score"] == pytest.approx(sum(contribution["score"] for contribution in boosted["parts"]))
    assert boosted["score"] == loaded_client.recommend("u1", boost="brand=bolt:2")[0].score


def test_explain_reports_why_item_is_not_recommended(loaded_client):
    def get_reason(item, user="u1", **rules):
        explanation = loaded_client.explain(user, item, **rules)
        return explanation["reason"], explanation["rule"] or explanation["rank"]

    loaded_client.train("swing", "adamic-adar")
    loaded_client.record("u1", "C", "emailed")
    assert get_reason("A") == ("seen", None)
    assert get_reason("Q") == ("unknown", None)
    assert get_reason("D") == ("fallback", 2)
    assert get_reason("D", n=1) == ("no evidence", 2)
    assert get_reason("C", where=["brand=bolt", "price<20"]) == ("filtered", "where price<20")
    assert get_reason("C", exclude="C") == ("filtered", "exclude")
    assert get_reason("C", exclude_events="emailed:28d") == ("filtered", "exclude-events emailed:28d")
    assert get_reason("D", "zz", max_per="brand=1") == ("filtered", "max-per brand=1")
    assert loaded_client.explain("zz", "A")["message"].startswith("Unknown user 'zz'.")
    outranked, (first, second) = (
        loaded_client.explain("u1", "D", model="adamic-adar", n=1),
        loaded_client.recommend("u1", model="adamic-adar"),
    )
    assert (outranked["reason"], outranked["rank"], outranked["gap"]) == (
        "rank",
        2,
        first.score - second.score,
    )
    loaded_client.track("u1", "D", type="dislike")
    loaded_client.hide("C")
    assert (get_reason("D", repeats=True), get_reason("C")) == (("passed", None), ("hidden", None))


def test_each_row_has_reason_that_names_no_hidden_item(loaded_client):
    def get_reasons(recommendations):
        return [row.fields["because"] for row in recommendations]

    assert get_reasons(loaded_client.recommend("u1", fields="because")) == [
        "Because you bought Bread",
        "Popular",
    ]
    assert get_reasons(loaded_client.recommend("u1", fields="because", offset=1)) == ["Popular"]
    assert get_reasons(loaded_client.recommend(items="A", fields="because", n=1)) == ["Because of Apple"]
    assert get_reasons(loaded_client.similar("A", fields="because", offset=1)) == ["Like Apple", "Popular"]
    loaded_client.hide("B")
    assert get_reasons(loaded_client.recommend("u1", fields="because", n=1)) == ["Because you bought Apple"]


def test_paths_of_embedding_score_are_marked_as_context(loaded_client):
    loaded_client.ingest(links=[{"from": "A", "to": "C", "kind": "goes with"}])
    loaded_client.train("item2vec", seed=1)
    explanation = loaded_client.explain("u1", "C")
    assert sum(contribution["score"] for contribution in explanation["parts"]) + explanation[
        "remainder"
    ] == pytest.approx(explanation["score"])
    assert explanation["graph"]["role"] == "context"
    assert {("Bread", "bolt"), ("bolt", "Cheese"), ("Apple", "Cheese")} <= get_labeled_edges(explanation)
    output = CliRunner().invoke(main, ["explain", "u1", "C"]).stdout
    assert all(
        fragment in output for fragment in ("Cheese is recommended", "as context", "brand bolt", "goes with")
    )
    assert json.loads(CliRunner().invoke(main, ["explain", "u1", "C", "--json"]).stdout) == explanation
    assert CliRunner().invoke(main, ["explain", "C"]).exit_code == 2
