"""Public logs in a real Neo4j, and the baselines that lookups are compared with.

If GRAPHREC_HOME is set, each log's workspace is kept in that directory, and is ingested and trained only once.
"""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import httpx
import logs
import neo4j
import numpy as np

from graphrec import GraphRec

GRAPHREC_EXECUTABLE = Path(sys.executable).with_name("graphrec")
IMPORT_COMMAND = [sys.executable, "-c", "import neo4j, numpy, scipy.sparse"]
# The fastest history query found: one record of columns, in an auto-commit transaction.
HISTORY_QUERY = """
MATCH (:User {id: $user})-[r:INTERACTED]->(i) RETURN collect(i.id) AS items, collect(r.times) AS times
"""


@contextmanager
def open_workspace(data_directory: Path, name: str, models: Iterable[str] = ()) -> Iterator[GraphRec]:
    """Yield a client whose workspace has log `name` ingested and `models` trained. Stop its server on exit."""
    with (
        TemporaryDirectory() as temporary_directory,
        GraphRec(home=Path(os.getenv("GRAPHREC_HOME", temporary_directory), name)) as g,
    ):
        try:
            if not g.connection.workspace.data_directory.exists():
                logs.ingest_log(g, data_directory, name)
            published_names = {
                row["name"] for row in g.cypher("MATCH (m:Model)-[:LIVE]->() RETURN m.name AS name")
            }
            for model in models:
                if model not in published_names:
                    g.train(model)
            yield g
        finally:
            g.connection.workspace.stop()


def sample_users(g: GraphRec, count: int) -> list[str]:
    [users] = g.cypher(
        "MATCH (u:User) WHERE u.guest IS NULL WITH u ORDER BY u.id RETURN collect(u.id) AS ids"
    )
    return np.random.default_rng(0).choice(users["ids"], count).tolist()


def measure_latencies(call: Callable[[str], object], users: Iterable[str]) -> np.ndarray:
    timestamps = [time.perf_counter()]
    for user in users:
        call(user)
        timestamps.append(time.perf_counter())
    return np.diff(timestamps)


@contextmanager
def open_history_query(g: GraphRec) -> Iterator[Callable[[str], object]]:
    """Yield a function that fetches a user's history with the Neo4j driver alone."""
    workspace = g.connection.workspace
    driver_options = {"notifications_min_severity": "OFF", "telemetry_disabled": True}
    with neo4j.GraphDatabase.driver(workspace.start().uri, auth=workspace.auth, **driver_options) as driver:

        def query_history(user: str) -> object:
            with driver.session(database="neo4j", default_access_mode=neo4j.READ_ACCESS) as session:
                return session.run(HISTORY_QUERY, user=user).single()

        yield query_history


def build_environment(g: GraphRec | None) -> dict[str, str]:
    """Return the environment variables for a command in `g`'s workspace, with bytecode caching enabled."""
    excluded_pattern = re.compile("NEO4J_|GRAPHREC_HOME|PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not excluded_pattern.match(name)}
    return inherited | ({"GRAPHREC_HOME": str(g.connection.workspace.home)} if g else {})


def create_command_runner(g: GraphRec | None, command: list) -> Callable[[], object]:
    return partial(subprocess.run, command, env=build_environment(g), check=True, capture_output=True)


@contextmanager
def run_http_server(command: list, environment: dict[str, str], worker_count: int) -> Iterator[int]:
    """Start a server on a free loopback port, and yield the port. Terminate the server on exit."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    full_command = [*command, "--port", str(port), "--workers", str(worker_count)]
    with subprocess.Popen(full_command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    httpx.get(f"http://127.0.0.1:{port}/openapi.json", timeout=60, trust_env=False)
                    break
                except httpx.TransportError:
                    time.sleep(0.1)
            yield port
        finally:
            server.terminate()


@contextmanager
def run_servers(g: GraphRec, worker_count: int) -> Iterator[tuple[int, int]]:
    """Yield the ports of `graphrec serve`, and of a bare FastAPI route that runs only the history query."""
    workspace = g.connection.workspace
    baseline_environment = {
        "NEO4J_URI": workspace.start().uri,
        "NEO4J_PASSWORD": workspace.auth[1],
        "QUERY": HISTORY_QUERY,
    }
    baseline_command = [
        sys.executable,
        "-m",
        "uvicorn",
        "bare_fastapi:app",
        "--app-dir",
        harness.BENCHMARK_DIRECTORY / "peers",
    ]
    with (
        run_http_server([GRAPHREC_EXECUTABLE, "serve"], build_environment(g), worker_count) as graphrec_port,
        run_http_server(
            [*baseline_command, "--log-level", "warning"],
            build_environment(None) | baseline_environment,
            worker_count,
        ) as baseline_port,
    ):
        yield graphrec_port, baseline_port


def create_request_sender(http: httpx.Client, port: int) -> Callable[..., object]:
    """Return a function that sends a request to loopback `port`: `method` with a `json` body if given, otherwise
    GET.
    """

    def send_request(path: str, json: object = None, method: str = "POST", **params: object) -> object:
        url = f"http://127.0.0.1:{port}{path}"
        return http.request(
            "GET" if json is None else method, url, params=params, json=json
        ).raise_for_status()

    return send_request
