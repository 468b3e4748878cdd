"""Host faults against a server with a small heap. It has a separate workspace, because the tests restart it."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from graphrec import GraphRec
from graphrec.errors import DatabaseError
from graphrec.neo4j_server import settings
from graphrec.neo4j_server.java import get_admin_marker
from graphrec.neo4j_server.process import RUNNING_RECORD_FILE, STOPPED_RECORD_FILE, ServerRecord
from graphrec.neo4j_server.workspace import Workspace
from tests.faults import hubs


@pytest.fixture(scope="module")
def g(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, GraphRec(home=tmp_path_factory.mktemp("small")) as g:
        patch.setenv("GRAPHREC_HEAP", "256m")
        patch.setenv("GRAPHREC_PAGE_CACHE", "64m")
        yield g
        g.connection.workspace.stop(graceful=False)


def count_user_events(g, user):
    return g.cypher("MATCH (:User {id: $user})-[r]->() RETURN sum(r.count) AS n", user=user)[0]["n"]


def test_start_recovers_from_killed_first_start_and_port_conflict(g, monkeypatch):
    workspace, find_free_ports = g.connection.workspace, settings.find_free_ports
    with workspace.lock():
        first_server = workspace._launch_server()
        while not (workspace.data_directory / "databases" / "system" / "neostore").exists():
            time.sleep(0.005)
        first_server.terminate(graceful=False)
    with socket.create_server((settings.HOST, 0)) as conflicting_listener:
        occupied_port = conflicting_listener.getsockname()[1]
        stubbed_ports = [[occupied_port, first_server.http_port]]
        monkeypatch.setattr(
            settings,
            "find_free_ports",
            lambda preferred_ports: (
                stubbed_ports.pop() if stubbed_ports else find_free_ports(preferred_ports)
            ),
        )
        g.track("first", "A")
    assert workspace.get_running_server().bolt_port != occupied_port
    assert count_user_events(g, "first") == 1


def test_orphaned_constraint_index_is_repaired_after_crash(g):
    store = g.connection.get_writable_store()
    store.write("MATCH (g:Graphrec) REMOVE g.format")
    store.write("DROP CONSTRAINT graphrec_user")

    def crash_before_commit(tx):
        tx.run("CREATE CONSTRAINT graphrec_user FOR (n:User) REQUIRE n.id IS UNIQUE").consume()
        g.connection.workspace.get_running_server().terminate(graceful=False)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        store.transact(crash_before_commit)
    with GraphRec(home=g.connection.workspace.home) as new_client:
        owner_query = (
            "SHOW INDEXES YIELD name, owningConstraint AS owner WHERE name = 'graphrec_user' RETURN owner"
        )
        assert new_client.cypher(owner_query) == [{"owner": None}]
        new_client.track("later", "A")
        assert new_client.cypher(owner_query) == [{"owner": "graphrec_user"}]


def test_supernodes_are_loaded_read_and_erased_with_small_heap(g):
    server = g.connection.workspace.start()
    hubs.load_supernodes(g, user_count=10_000, item_count=50_000, batch_count=1)
    hubs.check_dataset(g, user_count=10_000, item_count=50_000)
    assert g.forget("robot") == 50_000
    assert g.connection.workspace.get_running_server() == server


def test_full_disk_loses_no_data_and_open_client_recovers(g):
    """RLIMIT_FSIZE fails the server's writes as a full disk does, and needs no privileges."""
    workspace = g.connection.workspace
    with GraphRec(workspace.start().uri, workspace.auth) as external_client:
        external_client.track("full", "A")
        psutil.Process(workspace.start().pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        with pytest.raises(DatabaseError, match="free disk space"):
            g.track("full", "B")
        with pytest.raises(DatabaseError, match="free disk space"):
            count_user_events(external_client, "full")
        g.track("full", "C")
        assert count_user_events(external_client, "full") == 2


def test_read_only_database_serves_reads_and_rejects_writes(g, monkeypatch):
    """Neo4j Community has no roles, so a read-only database simulates a read-only user."""
    write_settings = settings.write_settings

    def write_read_only_settings(directory, *ports):
        write_settings(directory, *ports)
        with (directory / "conf" / "neo4j.conf").open("a") as file:
            file.write("server.databases.default_to_read_only=true\n")

    g.track("reader", "A")
    g.connection.workspace.stop()
    monkeypatch.setattr(settings, "write_settings", write_read_only_settings)
    assert g.recommend("reader", model="popular", n=1, repeats=True)
    for write in (lambda: g.track("reader", "B"), lambda: g.ingest([{"user": "reader", "item": "B"}])):
        with pytest.raises(DatabaseError, match="a database that may write"):
            write()
    assert count_user_events(g, "reader") == 1


@contextmanager
def run_orphan_process(marker):
    """Run a process with `marker` on its command line, to simulate a JVM whose parent command was killed."""
    command = [sys.executable, "-c", "print(flush=True); input()", marker]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("interrupted_stage", ["launch", "stop", "offline tool"])
def test_next_command_terminates_orphaned_process(tmp_path, interrupted_stage):
    workspace = Workspace(tmp_path)
    workspace.create_directories()
    with run_orphan_process(marker := get_admin_marker(workspace.staging_directory)) as process:
        if interrupted_stage == "offline tool":
            workspace.staging_directory.mkdir()
        else:
            ServerRecord(
                0 if interrupted_stage == "launch" else process.pid, marker, str(workspace.directory), 1, 2
            ).save()
        if interrupted_stage == "stop":
            (workspace.directory / RUNNING_RECORD_FILE).rename(workspace.directory / STOPPED_RECORD_FILE)
        workspace.stop()
        assert process.poll() is not None
    assert not workspace.staging_directory.exists()
