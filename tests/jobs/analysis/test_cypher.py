import json

import polars as pl
import pytest
from click.testing import CliRunner

from graphrec.cli import main
from graphrec.errors import DatabaseError, NotFoundError, UsageError
from graphrec.jobs.analysis.cypher import format_browser_query, parse_params, run_cypher
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.store import named_queries

REFERENCE_EVENTS = pl.DataFrame({"user": ["u1"] * 2 + ["u2"] * 3 + ["u3"] * 4, "item": list("ABABCABCD")})


def get_scores(connection, name, **params):
    return [(row["item"], round(row["score"], 6)) for row in run_cypher(connection, name, params)]


def test_named_queries_match_reference_scores(connection):
    ingest_sources(connection, REFERENCE_EVENTS)
    assert get_scores(connection, "swing", item="A") == [("B", 0.326103), ("C", 0.072169)]
    assert get_scores(connection, "swing", item="A", beta=0) == [("B", 0.916667), ("C", 0.25)]
    assert get_scores(connection, "swing", user="u1") == [("C", 0.144338)]
    assert get_scores(connection, "adamic-adar", item="A") == [
        ("B", 3.074282),
        ("C", 1.631587),
        ("D", 0.721348),
    ]
    assert get_scores(connection, "swing", item="D") == []
    with pytest.raises(NotFoundError, match="no item 'nowhere'"):
        get_scores(connection, "swing", item="nowhere")


def test_ties_break_by_id_as_text(connection):
    ingest_sources(connection, pl.DataFrame({"user": list("aaabbb"), "item": ["42", "9", "10"] * 2}))
    assert [item for item, _ in get_scores(connection, "swing", item=42)] == ["10", "9"]


@pytest.mark.parametrize(
    "item_id", ['a"} AS ask //', "back\\", "\\u0022 x", "two\nlines", "it's $x `y`;", "é\u2028\U000e0001!"]
)
def test_printed_query_runs_and_escapes_strings(connection, item_id):
    assert run_cypher(connection, f"RETURN {named_queries.format_literal([item_id, 1e21, None])} AS x") == [
        {"x": [item_id, 1e21, None]}
    ]
    create_query = """UNWIND ['u', 'v'] AS user UNWIND [$text, 'B'] AS item
    MERGE (u:User {id: user}) MERGE (i:Item {id: item}) CREATE (u)-[:INTERACTED]->(i)"""
    run_cypher(connection, create_query, {"text": item_id}, write=True)
    assert [
        row["item"] for row in run_cypher(connection, format_browser_query("swing", {"item": item_id}))
    ] == ["B"]


@pytest.mark.parametrize("name", named_queries.list_query_names())
def test_every_query_file_prints_and_runs_unmodified(connection, name):
    text = (named_queries.CYPHER_DIRECTORY / f"{name}.cypher").read_text()
    assert format_browser_query(name) == text
    assert bool(run_cypher(connection, text, write=True)) == (name == "statistics")


def test_write_requires_write_flag(connection):
    with pytest.raises(DatabaseError, match="--write"):
        run_cypher(connection, "CREATE (:Note)")
    run_cypher(connection, "CREATE (:Note)", write=True)
    assert run_cypher(connection, "MATCH (n:Note) RETURN count(n) AS notes") == [{"notes": 1}]


def test_rows_are_json_serializable(connection):
    query = """
    CREATE p = (a:Item {id: "A", sold: date("2024-05-31")})-[r:LINKED {weights: [0.0 / 0.0, 1.0]}]->(:Item {id: "B"})
    RETURN a, r, p, duration("P1D") AS day, point({x: 1, y: 2}) AS spot, $raw AS raw, {n: 1 / 0.0} AS map
    """
    [row] = run_cypher(connection, query, {"raw": b"\x00\xff"}, write=True)
    json.dumps(row, allow_nan=False)
    assert (
        row["a"]
        == row["p"]["nodes"][0]
        == {"labels": ["Item"], "properties": {"id": "A", "sold": "2024-05-31"}}
    )
    assert row["r"] == {"type": "LINKED", "start": "A", "end": "B", "properties": {"weights": [None, 1]}}
    assert (row["day"], row["spot"]["coordinates"], row["raw"], row["map"]) == (
        "P1D",
        [1, 2],
        "AP8=",
        {"n": None},
    )


def test_ids_parse_as_strings_and_other_parameters_as_json():
    pairs = [
        "item=007",
        "user=1e3",
        "items=1",
        "items=[2, 3.50]",
        "n=5",
        "max_users=none",
        "q=NaN",
        'code="7"',
        "min_items=3",
    ]
    expected = {"item": "007", "user": "1e3", "items": ["1", "2", "3.50"], "n": 5, "max_users": None}
    assert parse_params(pairs) == expected | {"q": "NaN", "code": "7", "min_items": 3}


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("swong", {}, "Did you mean 'swing'"),
        ("swing", {}, "swing needs item or user or items"),
        ("swing", {"itme": "A"}, "Did you mean 'item'"),
        ("swing", {"n": "ten"}, "n takes a whole number"),
        ("swing", {"n": -1}, "n takes a whole number"),
        ("swing", {"alpha": "x"}, "alpha takes a number"),
        ("swing", {"hidden": 3}, "hidden takes true or false"),
    ],
)
def test_invalid_name_or_parameter_raises_usage_error(connection, name, params, message):
    with pytest.raises(UsageError, match=message):
        run_cypher(connection, name, params)


def test_cypher_command_runs_lists_and_prints_queries(connection):
    ingest_sources(connection, REFERENCE_EVENTS)

    def run_command(*args):
        return CliRunner().invoke(main, ["cypher", *args], catch_exceptions=False)

    [row] = json.loads(run_command("swing", "--param", "item=A", "--param", "n=1", "--json").stdout)
    assert row["item"] == "B"
    assert "(:User u3)-[:INTERACTED]-(:Item D)" in run_command("neighborhood", "--param", "item=D").stdout
    assert "Adamic/Adar" in run_command().stdout
    assert 'item: "007",' in run_command("swing", "--param", "item=007", "--print").stdout
    assert (
        run_command("swing", "--param", "item").exit_code == run_command("RETURN 1", "--print").exit_code == 2
    )
    assert run_command("CREATE (:Note)").exit_code == 1
