"""A client that was used before `fork`. Each scenario runs in a subprocess, so that its children exit normally."""

import os
import subprocess
import sys

import pytest

from tests import datasets

pytestmark = pytest.mark.timeout(300)

PRELUDE = """
import ctypes, gc, os, signal, sys, threading
import neo4j

URI, AUTH = os.environ["TEST_URI"], ("neo4j", os.environ["TEST_PASSWORD"])

def run_children(function, child_count=1, fork=os.fork):
    process_ids = []
    for _ in range(child_count):
        if not (process_id := fork()):
            signal.alarm(100)
            function()
            sys.exit()
        process_ids.append(process_id)
    assert [os.waitpid(process_id, 0)[1] for process_id in process_ids] == [0] * child_count

def check_results(client):
    for index in range(50):
        token = f"{os.getpid()}-{index}"
        assert client.cypher("RETURN $token AS token", token=token) == [{"token": token}]

def get_connection_id(client):
    query = "SHOW TRANSACTIONS YIELD connectionId, parameters WHERE parameters.pid = $pid RETURN connectionId"
    return client.connection.store.read(query, pid=os.getpid())[0][0]
"""
CLIENTS = {
    "workspace": "GraphRec()",
    "routing": "GraphRec(URI.replace('bolt', 'neo4j'), AUTH)",
    "driver": "GraphRec(driver=neo4j.GraphDatabase.driver(URI, auth=AUTH))",
}


def run_script(script, **variables):
    environment = os.environ | {"TEST_URI": "", "TEST_PASSWORD": ""} | variables
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.fixture
def server_variables(g, workspace):
    for row in datasets.build_event_rows(datasets.NESTED_HISTORIES):
        g.track(row["user"], row["item"])
    return {"TEST_URI": workspace.start().uri, "TEST_PASSWORD": workspace.auth[1]}


@pytest.mark.parametrize(
    ("client", "fork"),
    [
        *((name, "os.fork") for name in CLIENTS),
        ("routing", "ctypes.PyDLL(None).fork"),
    ],  # the last case forks from C, as uWSGI does
)
def test_children_open_new_connections_and_parent_keeps_its_connection(server_variables, client, fork):
    script = f"""
from graphrec import GraphRec
client = {CLIENTS[client]}
connection_id = get_connection_id(client)

def use_client():
    check_results(client)
    assert get_connection_id(client) != connection_id

def drop_client():
    del globals()["client"]
    gc.collect()

run_children(use_client, 3, {fork})
for function in (client.close, lambda: None):
    run_children(function, 1, {fork})
run_children(drop_client)
assert get_connection_id(client) == connection_id
"""
    run_script(script, **server_variables)


def test_driver_that_was_used_before_graphrec_was_imported(server_variables):
    script = """
driver = neo4j.GraphDatabase.driver(URI, auth=AUTH)
driver.execute_query("RETURN 1")

def use_driver():
    from graphrec import GraphRec
    check_results(GraphRec(driver=driver))

run_children(use_driver, 3)
with driver.session() as session:  # no retry
    assert session.run("RETURN 2").single()[0] == 2
"""
    run_script(script, **server_variables)


def test_locks_held_by_another_thread_do_not_block_the_child(server_variables):
    script = f"""
from graphrec import GraphRec
client = {CLIENTS["routing"]}
expected = client.recommend("u1").to_json()
store = client.connection.store
pool = store._driver._pool
locks = client.model_cache._lock, client.connection._lock, store._bookmarks._lock, pool.lock, pool.refresh_lock
thread = threading.Thread(target=lambda: [lock.acquire() for lock in locks] and acquired.set() or released.wait())
acquired, released = threading.Event(), threading.Event()
thread.start()
acquired.wait()

def use_client():
    assert client.recommend("u1").to_json() == expected
    client.close()

try:
    run_children(use_client)
finally:
    released.set()
"""
    run_script(script, **server_variables)


def test_openmp_runs_in_the_child_and_again_in_the_parent():
    run_script("""
import faiss, numpy as np, graphrec.fork
faiss.omp_set_num_threads(2)
vectors = np.random.default_rng(0).random((2000, 8), np.float32)
index = faiss.IndexFlatL2(8)
index.add(vectors)

def search_index():
    assert index.search(vectors[:10], 1)[1].ravel().tolist() == list(range(10))

search_index()
run_children(search_index)
search_index()
""")


def test_polars_works_in_a_child_unless_the_parent_ran_a_query(server_variables, tmp_path):
    script = f"""
import polars as pl
from graphrec import GraphRec, GraphRecError, fork
client, path = GraphRec(), {str(tmp_path / "events.csv")!r}

def export_events():
    assert client.export("events", path) == 9

def expect_errors():
    fork.POLARS_TIMEOUT_SECONDS = 0.2
    for call in (export_events, lambda: client.ingest(path), lambda: client.recommend_all(path)):
        try:
            call()
        except GraphRecError as error:
            assert error.code == "polars_used_before_fork"
        else:
            raise AssertionError("polars now works after fork: remove check_polars_threads")
    assert client.recommend("u1")

run_children(export_events)
export_events()
run_children(expect_errors)
"""
    run_script(script, **server_variables)
