"""Workspaces and backups that the released version wrote with Neo4j 5.26."""

import gzip
import json
import tarfile
import time

import psutil
import pytest

from graphrec import GraphRec
from graphrec.jobs.admin.backup import create_backup, restore_backup
from graphrec.neo4j_server.fetch import NEO4J_VERSION
from graphrec.neo4j_server.workspace import Workspace
from tests import neo4j_5
from tests.stored.workspace import get_fixture_paths, read_contents

BACKUP_PATH, ARCHIVE_PATH, CONTENTS_PATH = get_fixture_paths(1)
EXPECTED = json.loads(gzip.decompress(CONTENTS_PATH.read_bytes()))


@pytest.fixture
def old_workspace(tmp_path):
    """A workspace whose 5.26 server was killed, with commits that are only in the transaction log."""
    workspace = Workspace(tmp_path / "home")
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(workspace.home, filter="data")
    yield workspace
    workspace.stop(graceful=False)


def assert_contents(workspace, expected, version=NEO4J_VERSION):
    with GraphRec(home=workspace.home) as g:
        assert [version] in [row["versions"] for row in g.cypher("CALL dbms.components()")]
        contents = read_contents(g)
    assert contents["events"] == expected["events"]
    assert contents["lists"] == {
        name: [[item, pytest.approx(score, abs=1e-6)] for item, score in rows]
        for name, rows in expected["lists"].items()
    }


def test_killed_workspace_is_upgraded_despite_kills_during_the_upgrade(old_workspace):
    debug_log = old_workspace.directory / "logs" / "debug.log"
    with old_workspace.lock():
        server = old_workspace._launch_server()
        while not (debug_log.exists() and b"Recovery required" in debug_log.read_bytes()):
            assert psutil.pid_exists(server.pid)
            time.sleep(0.01)
        server.terminate(graceful=False)
    assert_contents(old_workspace, EXPECTED["workspace"])

    # The first write upgrades the transaction log's version, and migrates the graph.
    with GraphRec(home=old_workspace.home) as g:
        g.hide("i3-0", hidden=False)
    old_workspace.stop(graceful=False)
    assert_contents(old_workspace, EXPECTED["workspace"])


def test_running_old_server_is_used_until_a_clean_stop_and_can_be_backed_up(old_workspace, tmp_path):
    old_server = neo4j_5.start_server(old_workspace)
    assert_contents(old_workspace, EXPECTED["workspace"], neo4j_5.VERSION)
    assert old_workspace.get_running_server() == old_server

    assert create_backup(old_workspace, tmp_path / "graph.dump") > 0
    assert old_server.is_alive()
    old_workspace.stop()
    assert old_workspace.start().uri == old_server.uri
    assert_contents(old_workspace, EXPECTED["workspace"])


def test_old_backup_is_restored(tmp_path):
    workspace = Workspace(tmp_path)
    try:
        restore_backup(workspace, BACKUP_PATH)
        assert_contents(workspace, EXPECTED["backup"])
    finally:
        workspace.stop(graceful=False)
