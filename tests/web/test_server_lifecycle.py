"""The server's lifecycle: multiple workers, and database outages."""

import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import polars as pl
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from graphrec.errors import DatabaseError
from graphrec.neo4j_server.non_blocking_workspace import NonBlockingWorkspace
from graphrec.web.scopes import API_KEY_VARIABLE
from tests import datasets

API_KEY = "a-key-for-these-tests"
EVENT_BATCH = [{"user": "u1", "item": "C"}]


@pytest.fixture
def ingested_events(g):
    g.ingest(pl.DataFrame(datasets.build_event_rows(datasets.NESTED_HISTORIES)))


def parse_metric_samples(text):
    families = text_string_to_metric_families(text)
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def wait_until(condition):
    while not condition():  # bounded by pytest's timeout
        time.sleep(0.1)


def test_workers_aggregate_metrics_and_exit_with_the_command(g, ingested_events, tmp_path):
    g.train("popular")
    command = [sys.executable, "-m", "graphrec", "serve", "--port", "0", "--workers", "2", "--json"]
    environment = os.environ | {API_KEY_VARIABLE: API_KEY, "TMPDIR": str(tmp_path)}
    with psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = json.loads("".join(next(server.stdout) for _ in range(4)))["url"]
            headers = {"authorization": f"Bearer {API_KEY}", "connection": "close"}
            http = httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)
            request_count = 0
            while len(list(tmp_path.glob("*/counter_*"))) < 2:
                time.sleep(0.1)
            while len(list(tmp_path.glob("*/histogram_*"))) < 2:  # until each worker has answered
                assert http.get("/recommend?user=u1&n=1").status_code == 200
                request_count += 1
            assert http.post("/events", json=EVENT_BATCH).status_code == 200
            assert http.get("/u1/secret").status_code == 404
            counts = parse_metric_samples(http.get("/metrics").text)
            child_processes = server.children(recursive=True)
            assert API_KEY not in " ".join(
                word for process in (server, *child_processes) for word in process.cmdline()
            )
        finally:
            server.terminate()
        assert server.communicate() == ("", "")
    assert counts["graphrec_requests_total", "/recommend", "200", "GET"] == request_count
    assert counts["graphrec_request_seconds_count", "/recommend"] == request_count
    assert counts["graphrec_rows_total", "model", "popular"] == request_count
    assert counts["graphrec_requests_total", "404", "GET", "other"] == 1
    assert counts["graphrec_events_stored_total",] == counts["graphrec_model_version", "popular"] == 1
    assert server.returncode == 0
    assert list(tmp_path.iterdir()) == []


class OutageProxy:
    """A loopback TCP proxy to the test Neo4j, whose `state` is "up", "disconnected" or "unresponsive"."""

    def __init__(self, port):
        self.state, self._port = "up", port
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay_connection, args=self.listener.accept()[:1], daemon=True
                ).start()

    def _relay_connection(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as upstream:
            while self.state != "disconnected":
                ready = select.select([client, upstream], [], [], 0.05)[0]
                if self.state != "up":
                    time.sleep(0.05)
                    continue
                for source in ready:
                    if not (data := source.recv(65536)):
                        return
                    (upstream if source is client else client).sendall(data)


@pytest.mark.parametrize("failure", ["disconnected", "unresponsive"])
def test_outage_returns_503_until_database_recovers(g, ingested_events, workspace, server_factory, failure):
    proxy = OutageProxy(workspace.start().bolt_port)
    uri = f"bolt://127.0.0.1:{proxy.listener.getsockname()[1]}"
    with proxy.listener, server_factory(2, NEO4J_URI=uri, NEO4J_PASSWORD=workspace.auth[1]) as http:
        wait_until(lambda: http.get("/recommend?user=u1").status_code == 200)
        proxy.state = failure
        try:
            for path in ("/recommend?user=u1", "/health", "/user?id=u1"):
                assert http.get(path).status_code == 503
            assert "127.0.0.1" not in http.get("/health").text
            response = http.post("/events", json=EVENT_BATCH)
            assert (response.status_code, response.headers["retry-after"]) == (503, "1")
            assert response.json()["error"].endswith("Nothing was stored.")
            assert parse_metric_samples(http.get("/metrics").text)["graphrec_database_up",] == 0
        finally:
            proxy.state = "up"
        wait_until(lambda: http.get("/recommend?user=u1").status_code == 200)
    assert g.status()["events"] == 9


def test_crashed_workspace_server_is_restarted(ingested_events, workspace, http):
    assert http.get("/health").status_code == 200
    with workspace.lock():  # blocks the restart
        workspace.start().terminate(graceful=False)
        assert http.get("/recommend?user=u1").status_code == 503
    wait_until(lambda: http.get("/recommend?user=u1").status_code == 200)


def test_stopped_workspace_server_is_not_restarted(tmp_path):
    with pytest.raises(DatabaseError, match="graphrec db start"):
        NonBlockingWorkspace(tmp_path).start()
    assert not NonBlockingWorkspace._restart_lock.locked()
    assert list(tmp_path.iterdir()) == []
