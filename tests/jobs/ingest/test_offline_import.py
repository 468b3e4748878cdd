"""The offline importer. These tests use a separate workspace, because the importer restarts the server."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from graphrec.connection import Connection
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.jobs.ingest import offline_import
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.tracking import track_event
from graphrec.neo4j_server import offline
from graphrec.store.write import event_log, file_loads
from tests.graphs import (
    BASE_TIME,
    build_events,
    read_marker_properties,
    read_node_properties,
    read_ordered_events,
    read_relationships,
)

EDGE_CASE_EVENTS = build_events(
    ('say "hi", ok', "two\nlines", BASE_TIME, None, 1e-7, 'a;b,"c"', 0.1),
    ('say "hi", ok', "two\nlines", None, "buy"),
    ('say "hi", ok', "two\nlines", BASE_TIME + 1, None, 1e30, "é\\"),
    ("007", "7", None, "skip"),
    ("007", "007"),
    ("007", "007"),
    (None, "null", BASE_TIME, None, -0.5, "s 1"),
)

INGEST_SCRIPT = """
import sys
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.connection import Connection
from graphrec.jobs.ingest.bulk_load import ingest_sources
ingest_sources(Connection(home=sys.argv[1]), SyntheticShop(60_000).generate_events())
"""


@pytest.fixture(scope="module")
def isolated_connection(tmp_path_factory):
    with Connection(home=tmp_path_factory.mktemp("first load (é)")) as connection:
        yield connection
        connection.workspace.stop(graceful=False)


@pytest.fixture
def importer_calls(monkeypatch):
    """Lower the importer's thresholds to one event, and return a list with one entry per importer call."""
    calls, run_importer = [], offline.run_importer
    monkeypatch.setattr(offline_import, "MIN_EVENTS_IF_STOPPED", 1)
    monkeypatch.setattr(offline_import, "MIN_EVENTS_IF_RUNNING", 1)

    def record_call(*arguments):
        calls.append(1)
        run_importer(*arguments)

    monkeypatch.setattr(offline, "run_importer", record_call)
    return calls


def read_snapshot(store):
    return (
        read_ordered_events(store),
        read_node_properties(store, "User"),
        read_node_properties(store, "Item"),
        read_relationships(store, "HAS"),
    )


def test_import_after_killed_import_matches_bolt_load(isolated_connection, connection, request, monkeypatch):
    isolated_connection.workspace.reset()
    process = subprocess.Popen([sys.executable, "-c", INGEST_SCRIPT, isolated_connection.workspace.home])
    while not (isolated_connection.workspace.directory / "staging" / "data").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.wait()

    monkeypatch.setattr(event_log, "PARTITION_ROW_COUNT", 1000)
    shop = SyntheticShop(3000)
    sources = {
        "events": [shop.generate_events()[:2000], EDGE_CASE_EVENTS, shop.generate_events()[1000:]],
        "items": shop.build_catalog(),
    }
    bolt_report = ingest_sources(connection, **sources, demo=True)
    importer_calls = request.getfixturevalue("importer_calls")
    assert ingest_sources(isolated_connection, **sources, demo=True) == bolt_report
    assert importer_calls == [1]
    assert read_snapshot(isolated_connection.store) == read_snapshot(connection.store)
    assert read_marker_properties(isolated_connection.store)["demo"]
    assert (
        file_loads.read_valid_fingerprints(isolated_connection.store)
        == file_loads.read_valid_fingerprints(connection.store)
        != set()
    )
    assert not (isolated_connection.workspace.directory / "staging").exists()

    assert ingest_sources(isolated_connection, EDGE_CASE_EVENTS.reverse(), demo=True).stored == 0
    assert importer_calls == [1]


def test_import_stores_event_ids_and_file_numbers(isolated_connection, importer_calls):
    isolated_connection.store.write("MATCH (n) DETACH DELETE n")
    monday = build_events(("u", "milk"), ("u", "eggs"), ("u", "jam"), ("u", "oil"))
    tuesday = build_events(("u", "milk"), ("u", "tea"))
    orders = build_events(("v", "A", BASE_TIME), ("v", "A", BASE_TIME + 1), ("v", "B", BASE_TIME))
    orders = orders.with_columns(event_id=pl.Series(['e,"1"', 'e,"1"', None]))
    assert ingest_sources(isolated_connection, [monday, tuesday, orders]).stored == 8
    assert importer_calls == [1]
    track_event(isolated_connection, "v", "A", event_id='e,"1"')
    assert ingest_sources(isolated_connection, pl.concat([tuesday, build_events(("u", "eggs"))])).stored == 1
    assert len(read_ordered_events(isolated_connection.store)) == 9
    [database] = isolated_connection.store.read("SHOW DATABASE neo4j YIELD store")
    assert database["store"].startswith("record-aligned")


def test_concurrent_connection_survives_import_without_data_loss(isolated_connection, importer_calls):
    isolated_connection.store.write("MATCH (n) DETACH DELETE n")
    with (
        Connection(home=isolated_connection.workspace.home) as other_connection,
        ThreadPoolExecutor(1) as pool,
    ):
        other_connection.get_writable_store()
        future = pool.submit(ingest_sources, isolated_connection, EDGE_CASE_EVENTS)
        while not importer_calls and not future.done():
            time.sleep(0.05)
        track_event(other_connection, "during", "A")
        assert future.result().stored == EDGE_CASE_EVENTS.height
        assert importer_calls == [1]
        assert len(read_ordered_events(other_connection.store)) == EDGE_CASE_EVENTS.height + 1


def test_text_that_csv_cannot_encode_is_loaded_through_bolt(isolated_connection, importer_calls):
    isolated_connection.store.write("MATCH (n) DETACH DELETE n")
    ingest_sources(isolated_connection, pl.DataFrame({"user": ["u"], "item": ["A"], "session": ["a\x1fb"]}))
    assert importer_calls == []
    assert read_ordered_events(isolated_connection.store)[0][6] == "a\x1fb"
