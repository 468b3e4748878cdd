"""Graph migrations run on the first write, once, and atomically."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphrec import GraphRec
from graphrec.store import migrations
from tests.graphs import BASE_TIME, build_events, read_marker_properties, read_ordered_events


@pytest.fixture
def format_1_client(g, workspace):
    """A new client of a graph with one event, whose marker and constraints are those of format 1."""
    g.ingest(build_events(("u", "A", BASE_TIME)))
    g.cypher("MATCH (g:Graphrec) SET g.format = 1, g.loads = ['fingerprint']", write=True)
    g.connection.store.write("DROP CONSTRAINT graphrec_tombstone")
    with GraphRec(home=workspace.home) as client:
        yield client


def test_reads_do_not_migrate_and_first_write_does(format_1_client):
    g, store = format_1_client, format_1_client.connection.store
    assert [row.item for row in g.recommend("new user", model="popular")] == ["A"]
    assert g.status()["events"] == 1
    assert read_marker_properties(store)["format"] == 1
    g.track("u", "B")
    assert (read_marker_properties(store)["format"], read_marker_properties(store).get("loads")) == (
        migrations.FORMAT,
        None,
    )
    assert store.read("SHOW CONSTRAINTS YIELD name WHERE name = 'graphrec_tombstone'")
    assert [event[1] for event in read_ordered_events(store)] == ["A", "B"]


def test_interrupted_migration_changes_nothing_and_is_repeated(format_1_client, monkeypatch):
    g, store, migration = format_1_client, format_1_client.connection.store, migrations.MIGRATIONS[1]
    expected = read_marker_properties(store)

    def interrupt(tx):
        migration(tx)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setitem(migrations.MIGRATIONS, 1, interrupt)
        with pytest.raises(KeyboardInterrupt):
            g.track("u", "B")
    assert read_marker_properties(store) == expected
    g.track("u", "B")
    assert read_marker_properties(store)["format"] == migrations.FORMAT


def test_concurrent_writers_apply_migration_once(format_1_client, monkeypatch):
    store = format_1_client.connection.store
    count_calls = "MATCH (g:Graphrec) SET g.call_count = coalesce(g.call_count, 0) + 1"
    monkeypatch.setitem(migrations.MIGRATIONS, 1, lambda tx: tx.run(count_calls).consume())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(migrations.migrate, [store] * 4))
    assert (read_marker_properties(store)["format"], read_marker_properties(store)["call_count"]) == (
        migrations.FORMAT,
        1,
    )
