"""End-to-end tests of the commands, against a real Neo4j."""

import json
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import polars as pl
import pytest
from click.testing import CliRunner

from graphrec.cli import COMMANDS, main
from graphrec.models import registry
from tests import datasets


def run_command(command_line, expected_exit_code=0):
    result = CliRunner().invoke(main, shlex.split(command_line), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result


def run_json_command(command_line):
    return json.loads(run_command(f"{command_line} --json").stdout)


@pytest.fixture
def loaded_connection(connection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame(datasets.build_event_rows(datasets.NESTED_HISTORIES)).write_csv("events.csv")
    (tmp_path / "items.csv").write_text(
        "item,title,genres\nA,Alpha,x|y\nB,Beta,x\nC,\x1b[2JGamma,y\nD,Delta,x|y\n"
    )
    counts = run_json_command("ingest events.csv --items items.csv")
    assert [counts[key] for key in ("read", "stored", "already_stored", "filtered", "rejected")] == [
        9,
        9,
        0,
        0,
        0,
    ]
    return connection


def test_ingest_train_lookup_evaluate_and_rollback(loaded_connection):
    untrained_result = run_json_command("similar A --model swing")
    assert (untrained_result["model"], untrained_result["version"]) == ("swing", None)
    assert untrained_result["items"][0] == {
        "item": "B",
        "score": pytest.approx(0.326103, abs=1e-6),
        "source": "swing",
        "title": "Beta",
    }
    reports = run_json_command("train swing eges --set dim=16 --seed 1")
    assert [(report["model"], report["version"], list(report["seconds"])) for report in reports] == [
        (model, 1, ["read", "fit", "publish"]) for model in ("swing", "eges")
    ]
    assert run_json_command("similar A")["items"] == untrained_result["items"]
    assert [
        row["item"] for row in run_json_command("recommend u1 --model eges --where genres=x")["items"]
    ] == ["D"]
    assert [row["item"] for row in run_json_command("recommend --items A --exclude B -n 1")["items"]] == ["C"]
    assert run_json_command(
        "cypher \"MATCH (m:Model {name: 'eges'}), (i:Item) RETURN DISTINCT size(i[m.vector]) AS dim\""
    ) == [{"dim": 16}]
    results = run_json_command("evaluate --split last")
    assert [row["model"] for row in results] == ["popular", "eges", "swing"]
    assert {"ndcg@10", "recall@10", "hit@10", "coverage", "users"} <= set(results[0])
    assert "1 to" in run_command("evaluate swing --split last --groups").stdout
    run_command("train swing")
    assert "version 1" in run_command("rollback swing").stdout
    assert "9 events" in run_command("status").stdout


def test_results_go_to_stdout_and_diagnostics_to_stderr(loaded_connection):
    train_result = run_command("train")
    assert train_result.stdout.split()[:2] == ["model", "version"]
    assert "Reading the graph: 9 pairs" in train_result.stderr
    assert run_command("--quiet train").stderr == ""
    recommend_result = run_command("recommend zz")
    assert [line.split()[0] for line in recommend_result.stdout.splitlines()] == ["item", *"ABCD"]
    assert "Unknown user 'zz'" in recommend_result.stderr
    assert "\x1b" not in recommend_result.output


def test_hide_merge_users_and_forget(loaded_connection):
    run_command("hide A B")
    run_command("hide B --undo")
    assert run_json_command("merge-users u1 u2") == {"events": 2}
    assert run_json_command("forget u3") == {"events": 4}
    assert [row["item"] for row in run_json_command("recommend u3")["items"]] == ["B", "C", "D"]


def test_invalid_commands_print_one_line_and_change_nothing(loaded_connection):
    before = run_json_command("status")
    cases = [
        ("ingest missing.csv", 1, "missing.csv"),
        ("train swong", 2, "Did you mean 'swing'"),
        ("train swing eges --set dims=3", 2, "Unknown setting 'dims'"),
        ("train eges --set dim=big", 2, "dim='big'"),
        ("train eges --set dim", 2, "NAME=VALUE"),
        ("train popular --engine gensim", 2, "no gensim engine"),
        ("train --threads 0", 2, "threads"),
        ("recommend", 2, "Specify either"),
        ("recommend u1 -n x", 2, "not a valid integer"),
        ("recommend u1 --model eges", 1, "graphrec train eges"),
        ("similar Q", 1, "Unknown item 'Q'"),
        ("evaluate --split never", 2, "Unknown split"),
        ("evaluate swing --split links", 2, "no item vectors"),
        ("rollback swing", 1, "swing has no published version"),
        ("export vectors v.parquet", 2, "graphrec train eges"),
        ("cypher 'MATCH (n) DETACH DELETE n'", 1, "--write"),
        ("recomend u1", 2, "No such command"),
    ]
    for command_line, expected_exit_code, message in cases:
        result = run_command(f"--quiet {command_line}", expected_exit_code)
        assert (result.stdout, result.stderr.count("\n")) == ("", 1), command_line
        assert message in result.stderr
    assert run_json_command("status") == before


def test_wrong_password_and_unreachable_server_are_reported(loaded_connection, monkeypatch):
    monkeypatch.setenv("NEO4J_URI", run_json_command("db status")["uri"])
    monkeypatch.setenv("NEO4J_PASSWORD", "not-the-password")
    stderr = run_command("status", 1).stderr
    assert "NEO4J_PASSWORD" in stderr
    assert "not-the-password" not in stderr
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("NEO4J_URI", f"bolt://127.0.0.1:{unused_socket.getsockname()[1]}")
        assert run_command("recommend u1", 1).stderr.startswith("Error: Cannot reach")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def start_command(*arguments):
    # A test run in the background may inherit an ignored SIGINT.
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import graphrec.__main__"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_sigint_terminates_query_on_server(loaded_connection):
    long_query = "UNWIND range(1, 1000000) AS a UNWIND range(1, 1000000) AS b RETURN sum(a % b)"

    def find_running_query():
        return loaded_connection.store.read(
            "SHOW TRANSACTIONS YIELD currentQuery WHERE currentQuery = $text", text=long_query
        )

    with start_command("cypher", long_query) as process:
        wait_until(find_running_query)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    wait_until(lambda: not find_running_query())


def test_sigint_stops_training_and_keeps_live_version(loaded_connection):
    run_command("train deepwalk")
    with start_command("train", "deepwalk", "--set", "walks=10000000") as process:
        assert any("left" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert run_json_command("similar A --model deepwalk")["version"] == 1


def test_demo_beats_popularity_and_blocks_real_data(connection, tmp_path):
    text = run_command("demo --events 15000").stdout
    assert "simulated" in text
    for line in text.split("Try next:\n")[1].splitlines()[:2]:
        assert "fallback" not in run_command(line.split("#")[0].replace("graphrec", "", 1)).stdout
    second_result = run_json_command("demo --events 15000")
    assert second_result["ingest"]["stored"] == 0
    popular, *others = (row["ndcg@10"] for row in second_result["evaluate"])
    assert min(others) > 1.5 * popular
    (tmp_path / "real.csv").write_text("user,item\nu,i\n")
    assert "graphrec db reset" in run_command(f"ingest {tmp_path / 'real.csv'}", 1).stderr


def test_models_lists_registry_and_settings():
    assert [row["model"] for row in run_json_command("models")] == ["auto", *registry.MODELS]
    assert "events.half_life" in run_command("models eges").stdout


def test_help_has_example_and_imports_no_heavy_module():
    for name in COMMANDS:
        assert f"  graphrec {name}" in run_command(f"{name} --help").stdout
    script = "import sys; from graphrec.cli import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "neo4j", "polars", "pydantic"} & set(imported_modules)
