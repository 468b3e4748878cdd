import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from graphrec.connection import Connection
from graphrec.errors import DatabaseError
from graphrec.jobs.ingest.tracking import track_event
from graphrec.neo4j_server.process import ServerRecord
from graphrec.neo4j_server.workspace import Workspace
from tests.graphs import read_ordered_events


def test_server_listens_on_loopback_only_and_does_not_leak_password(workspace):
    server = workspace.start()
    workspace.wait_for_log_message(server, "HTTP enabled on")
    process, password = psutil.Process(server.pid), workspace.auth[1]
    assert process.net_connections("udp") == []
    connections = process.net_connections("tcp")
    assert {
        tcp_connection.raddr.ip.removeprefix("::ffff:")
        for tcp_connection in connections
        if tcp_connection.raddr
    } <= {"127.0.0.1"}
    listen_addresses = [
        tcp_connection.laddr for tcp_connection in connections if tcp_connection.status == psutil.CONN_LISTEN
    ]
    assert {(address.ip.removeprefix("::ffff:"), address.port) for address in listen_addresses} == {
        ("127.0.0.1", server.bolt_port),
        ("127.0.0.1", server.http_port),
    }
    assert password not in " ".join(process.cmdline())
    assert not any(
        password in log_path.read_text(errors="replace") for log_path in workspace.directory.rglob("*.log")
    )
    assert (workspace.directory / ".gitignore").read_text() == "*\n"
    if os.name == "posix":
        assert workspace.password_file.stat().st_mode & 0o077 == 0
        assert os.getpgid(server.pid) != os.getpgid(0)  # so Ctrl-C does not reach it
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(server.browser_url) as page:
        assert (
            f"connect-src 'self' ws://127.0.0.1:{server.bolt_port}" in page.headers["Content-Security-Policy"]
        )


def test_telemetry_and_fleet_features_are_disabled(g):
    rows = g.cypher(
        "SHOW SETTINGS YIELD name, value WHERE name =~ '.*(fleet|telemetry|usage_report).*' "
        "AND value IN ['true', 'false'] RETURN name, value"
    )
    assert {row["name"]: row["value"] for row in rows} == {
        "client.allow_telemetry": "false",
        "dbms.fleet_manager.enabled": "false",
        "dbms.usage_report.enabled": "false",
        "server.bolt.telemetry.enabled": "false",
        "server.fleet_discovery.enabled": "false",
    }


def test_new_store_has_aligned_format(g):
    [database] = g.connection.store.read("SHOW DATABASE neo4j YIELD store")
    assert database["store"].startswith("record-aligned")


def test_finding_running_server_imports_no_heavy_modules(workspace):
    script = (
        "import sys, graphrec.neo4j_server.workspace as w; print(w.Workspace().start().pid, *sys.modules)"
    )
    server = workspace.start()
    pid, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert int(pid) == server.pid
    assert not {"filelock", "jgo", "rattler", "polars", "numpy"} & set(modules)


def test_process_with_reused_pid_is_not_terminated(tmp_path):
    workspace = Workspace(tmp_path)
    workspace.create_directories()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as unrelated_process:
        ServerRecord(
            unrelated_process.pid, "-Dgraphrec.server=0", str(workspace.directory), 1, 2, is_ready=True
        ).save()
        assert workspace.get_running_server() is None
        assert not workspace.stop()
        assert unrelated_process.poll() is None
        unrelated_process.communicate(b"\n")


def test_server_record_keeps_its_stored_keys(tmp_path):
    record = ServerRecord(1, "marker", str(tmp_path), 2, 3, is_ready=True)
    record.save()
    expected = {"pid": 1, "marker": "marker", "folder": str(tmp_path), "bolt": 2, "http": 3, "ready": True}
    assert json.loads((tmp_path / "server.json").read_bytes()) == expected
    assert ServerRecord.load(tmp_path) == record


def test_non_empty_home_gets_no_gitignore_and_keeps_its_files(tmp_path):
    (tmp_path / "data").mkdir()
    Workspace(tmp_path).create_directories()
    Workspace(tmp_path).reset()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "neo4j-5"]


def test_failed_start_reports_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHREC_HEAP", "lots")
    with pytest.raises(DatabaseError, match="did not start: Invalid maximum heap size"):
        Workspace(tmp_path).start()


def test_data_survives_crash_move_port_conflict_and_lost_password(tmp_path):
    workspace, moved_workspace, copied_workspace = (
        Workspace(tmp_path / name) for name in ("first", "moved", "copy")
    )
    try:
        with ThreadPoolExecutor(2) as pool:
            first_server, concurrent_server = pool.map(lambda _: Workspace(workspace.home).start(), range(2))
        assert first_server == concurrent_server
        with Connection(home=workspace.home) as connection:
            track_event(connection, "u", "A")
            first_server.terminate(graceful=False)
            workspace.password_file.unlink()
            with socket.create_server(("127.0.0.1", first_server.http_port)):
                track_event(connection, "u", "B")
        second_server = workspace.get_running_server()
        assert second_server.bolt_port == first_server.bolt_port
        assert second_server.http_port != first_server.http_port

        copied_workspace.create_directories()
        shutil.copy(workspace.directory / "server.json", copied_workspace.directory)
        assert copied_workspace.get_running_server() is None
        assert not copied_workspace.stop()

        if os.name != "posix":
            workspace.stop()  # Windows cannot move a directory that is in use
        workspace.home.rename(moved_workspace.home)
        with Connection(home=moved_workspace.home) as connection:
            assert [event[1] for event in read_ordered_events(connection.store)] == ["A", "B"]
        assert not second_server.is_alive()
        assert moved_workspace.stop()
        assert moved_workspace.get_running_server() is None
    finally:
        workspace.stop(graceful=False)
        moved_workspace.stop(graceful=False)
