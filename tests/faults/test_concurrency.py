"""Concurrent writers and readers, and connections that break while a client is open."""

import os
import select
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from graphrec import GraphRec
from graphrec.connection import Connection
from graphrec.errors import DatabaseError
from graphrec.store.write import batch_writer
from tests.faults.fault_fixture import FaultFixture, get_event_key
from tests.graphs import count_nodes, read_ordered_events


def test_concurrent_ingest_training_rollback_and_tracking_keep_reads_consistent(
    connection, workspace, monkeypatch
):
    monkeypatch.setattr(batch_writer, "BATCH_ROWS", 100)
    fixture = FaultFixture(workspace.home, seed=1)
    initial_events = fixture.generate_events(400)
    events = fixture.generate_events(900)
    neighbor_counts = {}
    observed = set()
    stop_event = threading.Event()

    def run_with_new_client(task):
        with GraphRec() as g:
            return task(g)

    def train_versions(g, *neighbor_settings):
        for count in neighbor_settings:
            neighbor_counts[g.train("swing", neighbors=count, threads=1, force=True)[0].version] = count

    def read_repeatedly(g):
        while not stop_event.wait(0.01):
            result = g.similar("i0", model="swing")
            observed.add((result.version, sum(row.source == "swing" for row in result)))
            assert g.recommend("u0", model="swing", repeats=True).version
            assert len(g.status()["models"]) == 1

    def roll_back_repeatedly(g):
        while not stop_event.wait(0.1):
            g.rollback("swing")

    with fixture.g, ThreadPoolExecutor(7) as pool:
        fixture.g.ingest(initial_events)
        train_versions(fixture.g, 1, 2)
        background_futures = [
            pool.submit(run_with_new_client, task)
            for task in (read_repeatedly, read_repeatedly, roll_back_repeatedly)
        ]
        try:
            with fixture.use_in_background(None, expect_outage=False):
                ingest_futures = [
                    pool.submit(run_with_new_client, lambda g, event_slice=event_slice: g.ingest(event_slice))
                    for event_slice in (events[:600], events[300:])
                ]
                training_futures = [
                    pool.submit(run_with_new_client, lambda g, k=k: train_versions(g, k, k + 1))
                    for k in (3, 5)
                ]
                assert sum(ingest_future.result().stored for ingest_future in ingest_futures) == len(events)
                for training_future in training_futures:
                    training_future.result()
        finally:
            stop_event.set()
        for future in background_futures:
            future.result()
        fixture.acknowledged_events += Counter(map(get_event_key, initial_events + events))
        fixture.check_events()
    assert sorted(neighbor_counts) == [1, 2, 3, 4, 5, 6]
    assert observed <= set(neighbor_counts.items())
    assert connection.store.read("MATCH (v:Version) RETURN count(v)")[0][0] == 2


@pytest.fixture
def break_connections(workspace):
    """Return a function that shuts down this process's connections to the test server without notifying the driver."""
    port = workspace.start().bolt_port

    def shut_down_sockets(drop_response_port=None):
        for tcp_connection in psutil.Process().net_connections("tcp"):
            if (
                tcp_connection.raddr
                and tcp_connection.raddr.port == port
                and tcp_connection.status == psutil.CONN_ESTABLISHED
            ):
                with socket.socket(fileno=os.dup(tcp_connection.fd)) as duplicate_socket:
                    if tcp_connection.laddr.port == drop_response_port:  # receive the response and discard it
                        select.select([duplicate_socket], [], [])
                        duplicate_socket.recv(65536)
                    duplicate_socket.shutdown(socket.SHUT_RDWR)

    return shut_down_sockets


@pytest.mark.parametrize("scheme", ["bolt", "neo4j"])
def test_call_succeeds_after_idle_connection_breaks(connection, workspace, break_connections, scheme):
    with GraphRec(workspace.start().uri.replace("bolt", scheme), workspace.auth) as g:
        g.track("u", "A")
        break_connections()
        g.track("u", "B")
        break_connections()
        assert g.cypher("MATCH (i:Item) SET i.seen = true RETURN count(i) AS n", write=True) == [{"n": 2}]
        break_connections()
        assert [event[1] for event in read_ordered_events(g.connection.store)] == ["A", "B"]


def test_write_is_retried_if_connection_breaks_before_commit(store, break_connections):
    attempts = []

    def create_note(tx):
        attempts.append(tx.run("CREATE (:Note)").consume())
        if len(attempts) == 1:
            break_connections()

    store.transact(create_note)
    assert (len(attempts), count_nodes(store)) == (2, 2)  # the note and the marker


def test_commit_with_lost_response_raises_and_is_not_retried(store, break_connections):
    def create_note(tx):
        tx.run("CREATE (:Note)").consume()
        bolt_connection = tx.driver_transaction._connection
        fetch_all = bolt_connection.fetch_all

        def drop_response_and_fetch():
            break_connections(bolt_connection.local_port)
            fetch_all()

        bolt_connection.fetch_all = drop_response_and_fetch

    with pytest.raises(DatabaseError, match="may or may not have been stored"):
        store.transact(create_note)
    assert count_nodes(store) == 2


def test_invalid_bookmark_fails_only_one_call(connection, workspace):
    with Connection(workspace.start().uri, workspace.auth) as new_connection:
        new_connection.store._bookmarks.update_bookmarks([], ["FB:of another server"])
        with pytest.raises(DatabaseError, match="was restored"):
            new_connection.store.read("RETURN 1")
        assert new_connection.store.read("RETURN 1")
