"""Every list of one plain training, through the client, the command line, HTTP and Cypher, on a simulated grocer."""

import io
import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from graphrec import GraphRec
from graphrec.cli import main
from graphrec.errors import NotFoundError, UsageError
from tests.datasets import START_TIME, get_item_ids

DAY = 86_400_000
MEALS = (("pasta", "sauce"), ("buns", "sausage"), ("cereal", "milk"))
BRAND_COUNT, WEEK_COUNT = 3, 6
ITEMS = [
    {"item": f"{category}{brand}", "title": f"{category} {brand}", "category": category}
    for meal in MEALS
    for category in meal
    for brand in range(BRAND_COUNT)
]


def generate_events():
    """Each week, each user buys fuel and one meal, in brands that are mostly their own. One item arrives late."""
    rng, rows = np.random.default_rng(0), []
    for user in range(40):
        for week in range(WEEK_COUNT):
            brand = user % BRAND_COUNT if rng.random() < 0.8 else rng.integers(BRAND_COUNT)
            items = ["fuel", *(f"{category}{brand}" for category in MEALS[rng.integers(len(MEALS))])]
            items += ["pumpkin"] * (week == WEEK_COUNT - 1 and user > 30)
            time = START_TIME + week * 7 * DAY + user * 60_000
            rows += [{"user": f"u{user}", "item": item, "time": time, "type": "buy"} for item in items]
    basket_times = (START_TIME + week * 7 * DAY for week in range(WEEK_COUNT - 1))
    rows += [{"user": "regular", "item": "pasta1", "time": time, "type": "buy"} for time in basket_times]
    return [*rows, {"user": "regular", "item": "milk2", "time": START_TIME, "type": "buy"}]


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.ingest(generate_events(), items=ITEMS)
        g.train(seed=0)
        yield g


def run_command(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--fields", "because", "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def get_scored_rows(recommendations):
    return [
        {"item": row.item, "score": pytest.approx(row.score)}
        for row in recommendations
        if row.source != "fallback"
    ]


def run_query(g, name, **parameters):
    return [{"item": row["item"], "score": row["score"]} for row in g.cypher(name, **parameters)]


def count_list_properties(g):
    query = "MATCH (i:Item) UNWIND keys(i) AS key WITH key WHERE key STARTS WITH '_auto' RETURN DISTINCT key"
    return len(g.cypher(query))


@pytest.mark.parametrize(
    ("command", "parameters"),
    [
        ("recommend regular --only-repeats", {"user": "regular", "only_repeats": True}),
        ("recommend regular --items buns0", {"user": "regular", "items": ["buns0"]}),
        ("recommend --model trending", {"model": "trending"}),
        ("recommend --model popular", {"model": "popular"}),
        ("similar pasta0 --relation substitutes", {"item": "pasta0", "relation": "substitutes"}),
        (
            "similar pasta0 --relation complements --user regular --repeats",
            {"item": "pasta0", "relation": "complements", "user": "regular", "repeats": True},
        ),
    ],
)
def test_client_command_and_http_return_the_same_list(g, http, command, parameters):
    name = command.split()[0]
    expected = getattr(g, name)(**parameters, fields="because").to_json()
    assert expected["items"][0]["score"] > 0
    assert run_command(*command.split()) == expected
    assert http.get(f"/{name}", params=parameters | {"fields": "because"}).json() == expected


def test_only_repeats_lists_the_history_with_reasons(g):
    recommendations = g.recommend("regular", only_repeats=True, fields="because")
    assert [(row.item, row.fields["because"]) for row in recommendations] == [
        ("pasta1", "You buy this often"),
        ("milk2", "You bought this before"),
    ]
    assert run_query(g, "repeats", user="regular", model="auto") == [
        {"item": "pasta1", "score": WEEK_COUNT - 1},
        {"item": "milk2", "score": 1},
    ]
    output = io.BytesIO()
    g.recommend_all(output, format="jsonl", only_repeats=True)
    rows = pl.read_ndjson(output.getvalue())
    for user in ("regular", "u7"):
        assert rows.filter(user=user)["item"].to_list() == get_item_ids(g.recommend(user, only_repeats=True))


@pytest.mark.parametrize(("relation", "category"), [("substitutes", "pasta"), ("complements", "sauce")])
def test_relations_differ_and_match_cypher(g, relation, category):
    recommendations = g.similar("pasta0", relation=relation)
    assert (recommendations.model, recommendations.version) == ("auto", 1)
    assert recommendations[0].item.startswith(category)
    assert run_query(g, "similar", item="pasta0", model="auto", relation=relation) == get_scored_rows(
        recommendations
    )


def test_substitutes_are_not_padded(g):
    assert {row.source for row in g.similar("pasta0", relation="substitutes", n=100)} == {"auto"}


def test_user_personalizes_product_page_and_basket(g):
    def list_substitutes(**options):
        return get_item_ids(g.similar("pasta0", relation="substitutes", **options))

    assert "pasta1" in list_substitutes()
    assert "pasta1" not in list_substitutes(user="regular")
    plain, personalized = (
        g.similar("pasta0", relation="substitutes", **options)[0]
        for options in ({}, {"user": "regular", "repeats": True})
    )
    assert plain.item == personalized.item == "pasta1"
    assert personalized.score > plain.score
    assert list_substitutes(user="nobody") == list_substitutes()
    recommendations = g.recommend("regular", items=["buns0"], n=100)
    assert not {"buns0", "pasta1", "milk2"} & set(get_item_ids(recommendations))
    explanation = g.explain("regular", recommendations[0].item, items=["buns0"])
    assert (explanation["rank"], explanation["score"]) == (1, recommendations[0].score)
    parts = explanation["parts"] + explanation["remainder_parts"]
    assert sum(part["score"] for part in parts) == pytest.approx(explanation["score"], rel=1e-3)


@pytest.mark.parametrize(
    ("model", "first_item"),
    [("popular", "fuel"), ("trending", None), ("rising", "pumpkin"), ("newest", "pumpkin")],
)
def test_list_without_user_has_scores_and_matches_cypher(g, model, first_item):
    recommendations = g.recommend(model=model)
    assert (recommendations[0].source, recommendations.notes) == (model, [])
    assert first_item in (None, recommendations[0].item)
    assert run_query(g, "top", model=model) == get_scored_rows(recommendations)


def test_no_reason_names_the_item_that_everyone_buys(g):
    lists = g.recommend_many([f"u{user}" for user in range(10)], fields="because").values()
    reasons = {row.fields["because"] for recommendations in lists for row in recommendations}
    assert any(reason.startswith("Because you bought") for reason in reasons)
    assert "Because you bought fuel" not in reasons


def test_invalid_requests_name_their_field(g, http):
    for field, call in (
        ("user", g.recommend),
        ("user", lambda: g.recommend(model="auto")),
        ("only_repeats", lambda: g.recommend(model="trending", only_repeats=True)),
        ("only_repeats", lambda: g.similar("pasta0", only_repeats=True)),
        ("relation", lambda: g.similar("pasta0", relation="substitute")),
        ("relation", lambda: g.cypher("similar", item="pasta0", model="auto", relation="substitute")),
    ):
        with pytest.raises(UsageError) as error:
            call()
        assert error.value.field == field
    with pytest.raises(NotFoundError) as error:
        g.similar("pasta0", relation="substitutes", model="swing")
    assert error.value.code == "relation_unavailable"
    response = http.get("/similar?item=pasta0&relation=substitute")
    assert (response.status_code, response.json()["field"]) == (422, "relation")


def test_live_item_counts_at_once_and_after_retraining(g):
    g.upsert_items([{"item": "live", "title": "pasta deluxe", "category": "pasta"}])
    assert g.similar("live", relation="substitutes")[0].item.startswith("pasta")
    assert "live" in get_item_ids(g.similar("pasta0", relation="substitutes"))
    for item in ("live", "pasta0"):
        expected = get_scored_rows(g.similar(item, relation="substitutes"))
        assert run_query(g, "similar", item=item, model="auto", relation="substitutes") == expected
    property_counts = [count_list_properties(g)]
    for version in (1, 2, 3):
        if version > 1:
            g.train(seed=0, force=True)
            property_counts.append(count_list_properties(g))
        recommendations = g.recommend(model="newest", n=2)
        assert (get_item_ids(recommendations), recommendations.version) == (["live", "pumpkin"], version)
        assert run_query(g, "top", model="newest", n=2) == get_scored_rows(recommendations)
    # Only the live and the previous version keep their lists.
    assert property_counts[1] == property_counts[2] == 2 * property_counts[0]
    g.rollback("auto")
    assert g.recommend(model="trending").version == 2
