"""`graphrec init`, and what a load reports about how it read its sources."""

import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphrec.cli import main

SALES_CSV = """\
t_dat,customer_id,article_id,activity,channel
2024-03-14,c1,0101,purchase,web
2024-03-15,c1,0102,purchase,web
2024-03-15,c2,0101,purchase,shop
2024-03-16,c2,0201,refund,shop
2024-03-16,c2,null,purchase,shop
"""
ROLES = {"user": "customer_id", "item": "article_id", "time": "t_dat", "type": "activity"}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_text(SALES_CSV)
    Path("range.csv").write_text("id,reference,name\n1,0101,Vest\n2,0102,Vest\n3,0201,Socks\n")
    Path("customers.csv").write_text("id,age\nc1,30\nc2,40\n")
    Path("similar.csv").write_text("source,target\n0101,0102\n")


def run_command(*arguments, expected_exit_code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.stderr
    return result


def test_load_reports_roles_unused_columns_types_and_warnings(connection):
    result = run_command("ingest", "sales.csv")
    assert result.stdout.splitlines()[-5:] == [
        "sales.csv (events)",
        "Roles: user=customer_id, item=article_id, time=t_dat, type=activity",
        "Unused columns: channel",
        "Interest: purchase (3)",
        "Passed: refund (1)",
    ]
    for flags in ((), ("--dry-run",)):
        report = json.loads(run_command("ingest", "sales.csv", "--json", *flags).stdout)
        assert (report["roles"], report["unused_columns"]) == (ROLES, ["channel"])
        assert [f"Warning: {warning}" in result.stderr for warning in report["warnings"]] == [True]
        assert report["sources"][0]["types"][1] == {"type": "refund", "passed": True, "events": 1}


def test_reload_does_not_duplicate_events_stored_without_an_inferred_role(connection):
    run_command("ingest", "sales.csv", "--column", "time=", "--column", "type=")
    Path("sales.csv").write_text(SALES_CSV + "2024-03-17,c3,0101,purchase,web\n")
    report = json.loads(run_command("ingest", "sales.csv", "--json").stdout)
    assert (report["stored"], report["already_stored"]) == (1, 4)
    assert "stored without time=t_dat, type=activity" in report["warnings"][1]

    Path("later.csv").write_text("t_dat,customer_id,article_id\n2024-03-18,c4,0101\n")
    assert json.loads(run_command("ingest", "later.csv", "--json").stdout)["roles"]["time"] == "t_dat"


def test_run_accepts_the_file_that_init_writes(connection):
    Path("job").mkdir()
    files = ("range.csv", "sal*.csv", "similar.csv", "customers.csv")
    run_command("init", *files, "--output", "job/graphrec.toml")
    text = Path("job/graphrec.toml").read_text()
    assert tomllib.loads(text)["sources"] == [
        {"events": "../sal*.csv", "column": ROLES},
        {"items": "../range.csv", "column": {"item": "reference", "title": "name"}},
        {"users": "../customers.csv", "column": {"user": "id"}},
        {"links": "../similar.csv", "column": {"from": "source", "to": "target"}},
    ]
    assert "# Types that are passed: refund\n# Unused columns: channel\n" in text
    result = json.loads(run_command("run", "job/graphrec.toml", "--json").stdout)
    assert [report["stored"] for report in result["sources"]] == [4, 3, 2, 1]
    assert [report["model"] for report in result["models"]] == ["auto"]


def test_init_keeps_options_and_treats_column_names_as_text():
    rows = [{"who": "u", 'a "b"\\ sku': "A", "rating": 1, "x\n[models.injected]": 1}]
    Path("log.json").write_text(json.dumps(rows))
    run_command("init", "log.json", "--column", "user=who", "--passed", "rating < 2")
    assert tomllib.loads(Path("graphrec.toml").read_text()) == {
        "sources": [
            {
                "events": "log.json",
                "passed": "rating < 2",
                "column": {"user": "who", "item": 'a "b"\\ sku', "value": "rating"},
            }
        ],
        "models": {"auto": {}},
    }


def test_init_takes_the_catalog_from_a_log_with_titles():
    Path("log.csv").write_text("user,item_id,item_name\nu,A,Hat\n")
    run_command("init", "log.csv")
    assert tomllib.loads(Path("graphrec.toml").read_text())["sources"][0]["item_columns"] == ["item_name"]


def test_init_never_overwrites_a_file_or_leaves_one_after_an_error():
    run_command("init", "sales.csv", "none.csv", expected_exit_code=1)
    run_command("init", "-", expected_exit_code=2)
    assert not Path("graphrec.toml").exists()
    Path("graphrec.toml").write_text("# mine\n")
    assert "already exists" in run_command("init", "sales.csv", expected_exit_code=1).stderr
    assert Path("graphrec.toml").read_text() == "# mine\n"
