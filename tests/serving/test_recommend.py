"""Lookups through the client on the three-user reference dataset, both live in Cypher and from a trained version."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from graphrec import NotFoundError, UsageError
from tests import datasets
from tests.datasets import get_item_ids

ITEMS = [
    {"item": "A", "title": "Apple", "brand": "acme", "price": 5, "tags": "red|sweet", "added": "2024-01-05"},
    {"item": "B", "title": "Bread", "brand": "acme", "price": 15, "tags": "plain", "added": "2024-02-05"},
    {
        "item": "C",
        "title": "Cheese",
        "brand": "Bolt",
        "price": 25,
        "tags": "sweet|old",
        "added": "2024-03-05",
    },
    {"item": "D", "title": "Dates", "brand": "acme", "price": 35, "tags": "sweet", "added": "2024-04-05"},
]


@pytest.fixture(params=["live", "trained"])
def loaded_client(g, request):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES, type="view"), items=ITEMS)
    if request.param == "trained":
        g.train("swing")
    return g


def test_scores_sources_and_lengths_match_reference(loaded_client):
    assert [(row.item, row.source) for row in loaded_client.recommend("u1", n=5)] == [
        ("C", "swing"),
        ("D", "fallback"),
    ]
    assert loaded_client.recommend("u1")[0].score == pytest.approx(0.144338, abs=1e-6)
    assert loaded_client.recommend(items=["A", "B"]) == loaded_client.recommend("u1")
    assert [row.score for row in loaded_client.similar("A")] == pytest.approx(
        [0.326103, 0.072169, 0], abs=1e-6
    )
    assert (
        get_item_ids(loaded_client.recommend(items="A"))
        == get_item_ids(loaded_client.similar("A"))
        == ["B", "C", "D"]
    )
    assert get_item_ids(loaded_client.recommend(items=["A"], exclude="B", n=1)) == ["C"]
    assert get_item_ids(loaded_client.similar("A", n=1, offset=1)) == ["C"]
    assert loaded_client.similar("A", model="adamic-adar")[2].score == pytest.approx(0.721348, abs=1e-6)
    assert [(row.item, row.score) for row in loaded_client.recommend("u1", model="popular")] == [
        ("C", 2),
        ("D", 1),
    ]


def test_unknown_users_and_seed_items_are_reported(loaded_client):
    recommendations = loaded_client.recommend("zz", n=3)
    assert [(row.item, row.source) for row in recommendations] == [(item, "fallback") for item in "ABC"]
    assert "Unknown user 'zz'." in recommendations.notes
    assert get_item_ids(partial_result := loaded_client.recommend(items=["A", "Q"])) == ["B", "C", "D"]
    assert "'Q'" in partial_result.notes[0]
    for call in (
        lambda: loaded_client.recommend("zz", strict=True),
        lambda: loaded_client.recommend(items="Q", strict=True),
        lambda: loaded_client.similar("Q"),
    ):
        with pytest.raises(NotFoundError, match="Unknown"):
            call()


def test_hidden_items_are_excluded_immediately_and_still_affect_scores(loaded_client):
    before = loaded_client.recommend("u1")
    loaded_client.hide("A")
    assert get_item_ids(loaded_client.recommend("zz")) == ["B", "C", "D"]
    assert loaded_client.recommend("u1") == before
    loaded_client.hide("A", hidden=False)
    assert get_item_ids(loaded_client.recommend("zz")) == ["A", "B", "C", "D"]


def test_repeats_are_allowed_per_request_and_event_type(loaded_client):
    assert loaded_client.recommend("u3") == []
    assert "already seen" in loaded_client.recommend("u3").notes[0]
    assert sorted(get_item_ids(loaded_client.recommend("u3", repeats=True))) == list("ABCD")
    loaded_client.track("u3", "A", type="buy")
    loaded_client.track("u3", "B", type="dislike")
    assert sorted(get_item_ids(loaded_client.recommend("u3", repeats="View"))) == ["C", "D"]
    assert sorted(get_item_ids(loaded_client.recommend("u3", repeats=True))) == ["A", "C", "D"]


def test_new_events_affect_next_lookup(loaded_client):
    loaded_client.track("u1", "C", type="impression")
    assert get_item_ids(loaded_client.recommend("u1")) == ["C", "D"]
    loaded_client.track("u1", "C")
    loaded_client.track(None, "C", session="s1")
    loaded_client.track("u9", "E")
    assert get_item_ids(loaded_client.recommend("u1")) == ["D", "E"]
    assert get_item_ids(loaded_client.recommend(session="s1"))[:2] == ["A", "B"]
    assert loaded_client.recommend("s1")[0].source == "fallback"


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("brand=bolt", "C"),
        ("BRAND=bolt", "C"),
        (["brand=Bolt", "brand=acme"], "BCD"),
        (["brand=acme", "price<20"], "B"),
        ("price >= 25.0", "CD"),
        ("price=15.0", "B"),
        ("tags!=sweet", "B"),
        ("tags=@", "CD"),
        ("price>@", "BCD"),
        ("added>2024-03-01", "CD"),
        ("brand=a' OR 1=1 //", ""),
    ],
)
def test_where_filters_items(g, where, expected):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES), items=ITEMS)
    assert get_item_ids(g.similar("A", where=where)) == list(expected)


def test_field_names_are_case_insensitive(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES), items=ITEMS)
    assert g.similar("A", fields=["Brand", "price"])[0].fields == {"Brand": "acme", "price": 15}


def test_invalid_options_raise_actionable_errors(g):
    with pytest.raises(NotFoundError, match="graphrec ingest"):
        g.recommend("u1")
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES), items=ITEMS)
    options_by_message = {
        "Did you mean 'brand'": {"where": "brnd=acme"},
        "Unknown field 'colour'": {"fields": "colour"},
        "Cannot parse the condition": {"where": "brand"},
        "holds numbers": {"where": "price<cheap"},
        "needs a seed item": {"where": "brand=@"},
        "Did you mean 'swing'": {"model": "swng"},
        "n must be": {"n": 0},
        "Unknown option 'limit'": {"limit": 3},
        "only_repeats must be": {"only_repeats": "yes"},
    }
    for message, options in options_by_message.items():
        with pytest.raises(UsageError, match=message):
            g.recommend("u1", **options)
    with pytest.raises(NotFoundError, match="graphrec train eges"):
        g.recommend("u1", model="eges")


def test_open_client_sees_catalog_changes(loaded_client):
    assert get_item_ids(loaded_client.similar("A", where="brand=bolt")) == ["C"]
    loaded_client.ingest(items=[{"item": "B", "brand": "bolt"}, {"item": "0", "brand": "bolt"}])
    assert get_item_ids(loaded_client.similar("A", where="brand=bolt")) == ["B", "C", "0"]
    assert loaded_client.similar("A", fields=["title", "tags"])[1].fields == {
        "title": "Cheese",
        "tags": ["sweet", "old"],
    }


@pytest.mark.parametrize("trained", [False, True])
def test_ids_are_strings_and_break_ties_lexicographically(g, trained):
    unusual_ids = [
        "007",
        "10",
        "7",
        "9",
        "9007199254740992",
        "9007199254740993",
        "NA",
        "a b",
        "a/b",
        "null",
        "\uff21",
        "😀",
    ]
    g.ingest(datasets.build_event_rows({"42": ["1", *unusual_ids], "1": ["1", *unusual_ids], "3": ["1"]}))
    if trained:
        g.train("swing")
    assert get_item_ids(g.similar(1, n=20)) == unusual_ids
    assert [row["item"] for row in g.cypher("swing", item=1, n=20)] == unusual_ids
    assert g.recommend(3) == g.recommend("3") == g.recommend(np.int64(3)) == g.recommend(3.0)
    assert g.recommend(3)[0].source == "swing"
    assert list(g.recommend_many([3, "3", 42])) == [3, "3", 42]
    with pytest.raises(UsageError, match="An id must be a string or an integer"):
        g.recommend(3.5)


def test_version_is_served_with_its_event_settings(g):
    events = datasets.build_event_rows(datasets.NESTED_HISTORIES, type="buy") + datasets.build_event_rows(
        {"u4": "A", "u5": "AD"}, type="view"
    )
    g.ingest(events)
    g.train("adamic-adar", name="bought", settings={"events.types": "buy"})
    assert g.similar("A", model="bought")[2].score == pytest.approx(0.721348, abs=1e-6)
    assert {row.source for row in g.recommend("u4", model="bought")} == {"fallback"}
    assert g.recommend(items="A").model == g.recommend(items="A")[0].source == "bought"


def test_graph_with_only_links_can_be_trained_and_served(g):
    g.ingest(links=[{"from": "A", "to": other} for other in "BCD"] + [{"from": "C", "to": "D"}])
    assert get_item_ids(g.recommend("zz", model="popular")) == list("ACDB")
    g.train("deepwalk", "popular")
    assert get_item_ids(g.recommend(items=[], model="popular")) == list("ACDB")
    assert {row.source for row in g.similar("C", model="deepwalk")} == {"deepwalk"}


def test_client_is_thread_safe(loaded_client):
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(loaded_client.recommend, ["u1", "u2"] * 10))
    assert [get_item_ids(recommendations) for recommendations in responses] == [["C", "D"], ["D"]] * 10
