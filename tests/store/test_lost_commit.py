"""Live events whose commit, or its acknowledgement, is lost in a TCP proxy on loopback."""

import socket
import socketserver
import threading
from contextlib import suppress
from select import select
from urllib.parse import urlsplit

import pytest

from graphrec.connection import Connection
from graphrec.jobs.ingest.tracking import track_event, track_events
from graphrec.jobs.users.edit import merge_users
from tests.graphs import BASE_TIME, read_ordered_events

BOLT_COMMIT = b"\x00\x02\xb0\x12\x00\x00"


class FaultyProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream_port = upstream_port
        # For each of the next commits: whether it reaches Neo4j, and a function to call before the client notices.
        self.faults = []


class ProxyHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream,
            suppress(OSError),
        ):
            peers = {self.request: upstream, upstream: self.request}
            while data := (sender := select(list(peers), [], [])[0][0]).recv(65536):
                if sender is self.request and data.endswith(BOLT_COMMIT) and self.server.faults:
                    is_delivered, callback = self.server.faults.pop(0)
                    if is_delivered:
                        upstream.sendall(data)
                        upstream.recv(65536)
                    upstream.close()
                    callback()
                    return
                peers[sender].sendall(data)


@pytest.fixture
def proxy(store, workspace):
    with FaultyProxy(urlsplit(workspace.start().uri).port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()
        assert proxy.faults == []


@pytest.fixture
def proxied(proxy, workspace):
    with Connection(f"bolt://127.0.0.1:{proxy.server_address[1]}", workspace.auth) as connection:
        yield connection


@pytest.mark.parametrize("deliveries", [[True], [False], [False, True, True]], ids=str)
@pytest.mark.parametrize("idempotency_key", [None, "key"])
def test_uncertain_commit_stores_events_once(store, proxy, proxied, deliveries, idempotency_key):
    row = {"user": "u", "item": "A", "time": BASE_TIME}
    track_event(proxied, **row)
    proxy.faults += [(is_delivered, lambda: None) for is_delivered in deliveries]
    result = track_events(
        proxied, [row, row | {"item": "B", "event_id": "e1"}], idempotency_key=idempotency_key
    )
    assert (result.counts.stored, result.is_replay) == (2, False)
    assert [event[1] for event in read_ordered_events(store)] == ["A", "A", "B"]


def test_other_event_with_the_lost_order_is_not_taken_for_the_lost_one(connection, proxy, proxied):
    proxy.faults.append((False, lambda: track_event(connection, "u", "A", time=BASE_TIME + 1)))
    track_event(proxied, "u", "A", time=BASE_TIME)
    assert [event[3] for event in read_ordered_events(connection.store)] == [BASE_TIME + 1, BASE_TIME]


def test_commit_is_recognized_after_a_merge(connection, proxy, proxied):
    proxy.faults.append((True, lambda: merge_users(connection, "s", "u", guest=True)))
    track_event(proxied, None, "A", session="s")
    assert [event[:2] for event in read_ordered_events(connection.store)] == [("u", "A")]
