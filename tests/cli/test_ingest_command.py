import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphrec.cli import main

EVENTS_CSV = (
    "who,item,rating,time\nu1,A,5,1700000000\nu1,B,1,1700000001\n"
    "u2,A,4,1700000002\nu2,B,4,1700000003\nu3,,4,1\n"
)
COUNT_KEYS = ("read", "stored", "already_stored", "filtered", "rejected")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(EVENTS_CSV)
    Path("items.csv").write_text("item,title,brand\nA,\x1b[31mHat,acme\n")


def run_command(*arguments, expected_exit_code=0, **options):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == expected_exit_code, result.stderr
    return (
        result.stderr
        if expected_exit_code
        else json.loads(result.stdout)
        if "--json" in arguments
        else result.stdout
    )


def get_counts(report):
    return [report[name] for name in COUNT_KEYS]


def test_dry_run_previews_sources_without_database(tmp_path):
    arguments = (
        "ingest",
        "-",
        "--items",
        "items.csv",
        "--column",
        "user=who",
        "--passed",
        "rating <= 2",
        "--dry-run",
    )
    environment = {"GRAPHREC_HOME": str(tmp_path / "home")}
    preview = run_command(*arguments, "--json", input=EVENTS_CSV, env=environment)
    events, items = preview["sources"]
    assert get_counts(preview) == [5, 0, 0, 0, 1]
    assert events["rows"][1] | {"time": "2023-11-14T22:13:21Z", "passed": True} == events["rows"][1]
    assert items["attributes"] == [{"kind": "brand", "values": 1, "commonest": ["acme"]}]
    text = run_command(*arguments, input=EVENTS_CSV, env=environment)
    assert all(fragment in text for fragment in ("user=who", "seconds since 1970", "line 6: it has no item"))
    assert "\x1b" not in text
    assert not (tmp_path / "home").exists()


def test_repeated_ingest_stores_nothing(connection):
    arguments = ("ingest", "log.csv", "--column", "user=who", "--rejects", "bad.csv")
    assert get_counts(run_command(*arguments, "--json")) == [5, 4, 0, 0, 1]
    assert run_command(*arguments).splitlines()[1].split() == ["events", "5", "0", "4", "0", "1"]
    assert "it has no item" in Path("bad.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ((), 2, "nothing to load"),
        (("log.csv",), 1, "--column user=COLUMN"),
        (("none.csv",), 1, "There is no file none.csv"),
        (("--query", "RETURN 1"), 2, "--from"),
        (("--query", "RETURN 1", "--from", "neo4j://me:secret@localhost"), 2, "must not contain credentials"),
        (("--items", "items.csv", "--users", "log.csv", "--sep", ";"), 2, "describe one file"),
    ],
)
def test_invalid_arguments_print_one_line_error(arguments, code, message):
    [line] = run_command("ingest", *arguments, "--dry-run", expected_exit_code=code).splitlines()
    assert message in line
    assert "secret" not in line


def test_query_source_loads_rows_and_is_read_only(store, workspace):
    store.write("CREATE (:Product {sku: 7, brand: 'acme', tags: ['a', 'b']})")
    query_arguments = ("ingest", "--from", workspace.start().uri, "--query")
    credentials = {"OTHER_NEO4J_PASSWORD": workspace.auth[1]}
    query = (
        "MATCH (p:Product) RETURN 42 AS user, p.sku AS item, datetime('2023-11-15T06:13:20+08:00') AS time"
    )
    assert get_counts(run_command(*query_arguments, query, "--json", env=credentials)) == [1, 1, 0, 0, 0]
    run_command(*query_arguments, "MATCH (p:Product) RETURN p", "--as", "items", env=credentials)
    [row] = store.read("MATCH (u:User)-[r]->(i:Item) RETURN u.id, i.id, r.times, i.tags")
    assert list(row) == ["42", "7", [1700000000000], ["a", "b"]]

    assert "must be read-only" in run_command(
        *query_arguments, "MATCH (p:Product) DELETE p RETURN 1", env=credentials, expected_exit_code=1
    )
    assert store.read("MATCH (p:Product) RETURN count(p)")[0][0] == 1
    # NEO4J_PASSWORD is not sent to another URI.
    message = run_command(
        *query_arguments, query, "--dry-run", env={"NEO4J_PASSWORD": workspace.auth[1]}, expected_exit_code=1
    )
    assert "OTHER_NEO4J_PASSWORD" in message


PROJECT_TOML = """
[[sources]]
events = ["../log*.csv"]
column = { user = "who" }
time-format = "s"

[[sources]]
items = "../items.csv"

[models.liked]
model = "popular"
events.min_value = 5
"""


def test_run_loads_and_trains(connection):
    Path("job [1]").mkdir()
    Path("job [1]/graphrec.toml").write_text(PROJECT_TOML)
    result = run_command("run", "job [1]/graphrec.toml", "--json")
    assert [get_counts(report) for report in result["sources"]] == [[5, 4, 0, 0, 1], [1, 1, 0, 0, 0]]
    assert [(report["model"], report["version"]) for report in result["models"]] == [("liked", 1)]
    assert "liked" in run_command("run", "job [1]/graphrec.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("column", "colum", "source 1: Unknown source option 'colum'"),
        ("../items.csv", "none.csv", "source 2: There is no file"),
        ("items =", "users = 'log.csv'\nitems =", "exactly one of"),
        ('"popular"', '"populr"', "model liked: Unknown model"),
        ("events.min_value", "min_valeu", "min_valeu"),
        ("events.min_value = 5", "seed = 'x'", "seed must be an integer"),
        ("[models.", "[model.", "Unknown table 'model'"),
        ("[[sources]]", "[[sources]", "not TOML"),
    ],
)
def test_invalid_project_file_does_not_create_workspace(tmp_path, old, new, message):
    Path("graphrec.toml").write_text(PROJECT_TOML.replace(old, new).replace("../", ""))
    result = CliRunner().invoke(main, ["run"], env={"GRAPHREC_HOME": str(tmp_path / "home")})
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not (tmp_path / "home").exists()
