"""Races: writers that wait for a user who is being deleted, and readers during a version switch."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.tracking import track_events
from graphrec.jobs.users.edit import merge_users
from graphrec.store.locking import format_lock
from graphrec.store.model_registry import versions
from tests import datasets
from tests.graphs import read_ordered_events

EVENTS = [{"user": "gone", "item": "B"}, {"user": "other", "item": "B"}]


def wait_for_blocked_writer(store, future):
    query = "SHOW TRANSACTIONS YIELD status WHERE status STARTS WITH 'Blocked' RETURN status"
    while not future.done() and not store.read(query):
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda c: track_events(c, EVENTS), [("gone", "B"), ("other", "A"), ("other", "B")]),
        (lambda c: ingest_sources(c, EVENTS), [("gone", "B"), ("other", "A"), ("other", "B")]),
        (lambda c: merge_users(c, "other", "gone"), [("gone", "A")]),
    ],
    ids=["track", "ingest", "merge"],
)
def test_user_deletion_during_lock_wait_loses_no_event(connection, write, expected):
    ingest_sources(connection, [{"user": "gone", "item": "A"}, {"user": "other", "item": "A"}])
    store = connection.store
    with ThreadPoolExecutor(1) as executor:

        def delete_user_node(tx):
            tx.run(f"MATCH (u:User {{id: 'gone'}}) {format_lock('u')}").consume()
            write_future = executor.submit(write, connection)
            wait_for_blocked_writer(store, write_future)
            tx.run("MATCH (u:User {id: 'gone'}) DETACH DELETE u").consume()
            return write_future

        store.transact(delete_user_node).result()
    assert sorted(tuple(event[:2]) for event in read_ordered_events(store)) == expected


def test_readers_see_both_versions_during_rollbacks(g):
    g.ingest(datasets.build_event_rows(datasets.EXAMPLE_HISTORIES))
    for neighbors in (1, 2):
        g.train("swing", neighbors=neighbors, force=True)
    store = g.connection.store
    with ThreadPoolExecutor(1) as executor:
        rollback_future = executor.submit(
            lambda: [versions.roll_back_model(store, "swing") for _ in range(30)]
        )
        while not rollback_future.done():
            assert len(versions.list_models(store)) == 1
            assert len(versions.list_retained_versions(store)) == 2
            assert g.cypher("similar", item="A")
        rollback_future.result()
