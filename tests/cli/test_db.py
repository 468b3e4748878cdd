import json

import pytest
from click.testing import CliRunner

from graphrec.cli import main
from graphrec.neo4j_server.workspace import Workspace


def run_db_command(*arguments, **options):
    return CliRunner().invoke(main, ["db", *arguments], **options)


@pytest.fixture
def stopped_workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHREC_HOME", str(tmp_path / "home"))
    return Workspace()


def test_start_status_and_browser_report_same_server(workspace):
    started = json.loads(run_db_command("start", "--json").stdout)
    assert started == json.loads(run_db_command("status", "--json").stdout)
    assert (started["running"], started["pid"]) == (True, workspace.get_running_server().pid)
    output = run_db_command("browser", "--no-open").stdout
    assert started["browser"] in output
    assert str(workspace.password_file) in output
    assert workspace.auth[1] not in output


def test_status_and_stop_do_not_create_workspace(stopped_workspace):
    assert json.loads(run_db_command("status", "--json").stdout)["running"] is False
    assert run_db_command("stop").stdout == "Neo4j was not running.\n"
    assert not stopped_workspace.home.exists()


def test_reset_requires_confirmation(stopped_workspace):
    stopped_workspace.data_directory.mkdir(parents=True)
    assert run_db_command("reset", input="n\n").exit_code == 1
    assert run_db_command("reset", input="").exit_code == 1
    assert stopped_workspace.data_directory.exists()
    assert run_db_command("reset", "--yes").exit_code == 0
    assert not stopped_workspace.data_directory.exists()


@pytest.mark.parametrize("command", [["reset", "--yes"], ["stop"], ["start"]])
def test_external_server_is_never_managed(store, workspace, command):
    result = run_db_command(*command, env={"NEO4J_URI": workspace.start().uri})
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert store.read("MATCH (g:Graphrec) RETURN g")
