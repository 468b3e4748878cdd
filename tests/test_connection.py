import logging
import traceback
from contextlib import suppress

import pytest

from graphrec import GraphRec
from graphrec.connection import Connection
from graphrec.errors import DatabaseError, GraphRecError, UsageError
from graphrec.jobs.admin import db
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.query_source import connect_other_store
from graphrec.jobs.ingest.tracking import track_event
from graphrec.neo4j_server.settings import find_free_ports
from graphrec.store import schema
from graphrec.store.driver import Store
from graphrec.store.write import event_writer
from tests.graphs import build_events, count_nodes, read_ordered_events


@pytest.fixture
def external_connection(connection, workspace, monkeypatch):
    """A connection to the test server, configured as an external server."""
    monkeypatch.setenv("NEO4J_URI", workspace.start().uri)
    monkeypatch.setenv("NEO4J_PASSWORD", workspace.auth[1])
    with Connection() as external:
        yield external


def test_environment_selects_external_server_unless_home_is_given(external_connection, workspace):
    assert external_connection.workspace is None
    assert Connection(home=workspace.home).workspace.home == workspace.home
    track_event(external_connection, "u", "A")
    assert len(read_ordered_events(external_connection.store)) == 1


def test_reading_writes_nothing(external_connection):
    assert count_nodes(external_connection.store) == 0


def test_database_with_foreign_data_requires_init(external_connection):
    external_connection.store.write("CREATE (:Invoice)")
    for write in (
        lambda: track_event(external_connection, "u", "A"),
        lambda: ingest_sources(external_connection, build_events(("u", "A"))),
    ):
        with pytest.raises(DatabaseError, match="graphrec db init"):
            write()
    assert count_nodes(external_connection.store) == 1
    assert (db.initialize_database(external_connection), db.initialize_database(external_connection)) == (
        True,
        False,
    )
    assert ingest_sources(external_connection, build_events(("u", "A"))).stored == 1
    assert external_connection.store.read("MATCH (n:Invoice) RETURN n")


def test_init_rejects_database_with_conflicting_labels(external_connection):
    external_connection.store.write("CREATE (:User {name: 'theirs'})")
    with pytest.raises(DatabaseError, match="labelled User"):
        db.initialize_database(external_connection)
    assert count_nodes(external_connection.store) == 1


def test_constraints_are_created_before_first_write(connection):
    for constraint in connection.store.read("SHOW CONSTRAINTS YIELD name"):
        connection.store.run(f"DROP CONSTRAINT {constraint['name']}")
    constraints = connection.get_writable_store().read("SHOW CONSTRAINTS YIELD labelsOrTypes, properties")
    assert {(record[0][0], *record[1]) for record in constraints} == {
        ("User", "id"),
        ("Item", "id"),
        ("Attribute", "kind", "value"),
        ("Model", "name"),
        ("Version", "uuid"),
        ("Graphrec", "format"),
        ("UserTombstone", "hash"),
        ("GraphrecReceipt", "key"),
        ("GraphrecReceipt", "expires", "key"),
    }


def test_newer_graph_format_is_rejected(store):
    store.write("MATCH (g:Graphrec) SET g.format = g.format + 1")
    try:
        with Connection() as new_connection, pytest.raises(DatabaseError, match="Upgrade graphrec"):
            new_connection.store.read("RETURN 1")
    finally:
        store.write("MATCH (g:Graphrec) DELETE g")


def test_wrong_password_raises_database_error(external_connection, monkeypatch):
    monkeypatch.setenv("NEO4J_PASSWORD", "not the password")
    with pytest.raises(DatabaseError, match="refused the login"):
        Connection().get_writable_store()
    assert external_connection.store.read("RETURN 1")


def test_unreachable_server_raises_database_error():
    unreachable_connection = Connection(f"bolt://127.0.0.1:{find_free_ports([0])[0]}")
    with pytest.raises(DatabaseError, match="Cannot reach"):
        unreachable_connection.get_writable_store()
    assert not db.get_server_status(unreachable_connection).running


def test_auth_without_uri_is_rejected():
    with pytest.raises(UsageError, match="uri"):
        Connection(auth=("neo4j", "secret"))


def test_empty_database_with_foreign_index_requires_init(external_connection):
    external_connection.store.run("CREATE INDEX theirs FOR (n:User) ON n.email")
    try:
        with pytest.raises(DatabaseError, match="graphrec db init"):
            track_event(external_connection, "u", "A")
    finally:
        external_connection.store.run("DROP INDEX theirs")


@pytest.mark.parametrize("was_initialized", [False, True])
def test_no_call_modifies_foreign_data(external_connection, clear_graph, was_initialized):
    def read_snapshot():
        query = "MATCH (n) RETURN labels(n), properties(n), COUNT { (n)--() } ORDER BY elementId(n)"
        return external_connection.store.read(query), external_connection.store.read(
            "SHOW INDEXES YIELD name"
        )

    with GraphRec() as g:
        if was_initialized:
            g.track("u", "A")
            clear_graph()
        external_connection.store.write(
            "CREATE (:User {id: 'u'})-[:BOUGHT]->(:Item {id: 'A'}), (:User {id: 'v'})"
        )
        before = read_snapshot()
        for call in (
            lambda: g.record("u", ["A"], "emailed"),
            lambda: g.hide("A"),
            lambda: g.forget("u"),
            lambda: g.merge_users("u", "v"),
            lambda: g.train("popular"),
            lambda: g.evaluate("popular"),
            lambda: g.rollback("popular"),
            lambda: g.cypher("MATCH (n) DETACH DELETE n"),
            lambda: g.track("u", "A"),
            lambda: g.ingest(items=[{"item": "A", "title": "Ours"}]),
        ):
            with suppress(GraphRecError):
                call()
            assert read_snapshot() == before


def test_password_appears_in_no_log_error_or_report(external_connection, workspace, caplog, tmp_path):
    password, address = workspace.auth[1], workspace.start().uri.removeprefix("bolt://")
    caplog.set_level(logging.DEBUG)
    with GraphRec() as g:
        g.ingest(build_events(("u", "A"), ("v", "A"), ("v", "B")))
        g.report(tmp_path / "report.html")
        outputs = [repr(db.get_server_status(g.connection)), (tmp_path / "report.html").read_text("utf-8")]
    for failing_call in (
        lambda: Connection(f"bolt://neo4j:{password}/x@{address}"),
        lambda: connect_other_store(f"bolt://neo4j:{password}@{address}"),
        lambda: Store(f"bolt://neo4j:{password}@{address}"),
        lambda: Store(f"bolt://{address}", ("nobody", password)),
    ):
        with pytest.raises(GraphRecError) as raised:
            failing_call()
        outputs += traceback.format_exception(raised.value)
    assert "LOGON" in caplog.text
    assert password not in "".join([*outputs, caplog.text])


def test_load_aborts_if_graph_is_replaced(connection, monkeypatch):
    def replace_graph(store, count):
        schema.mark_restored(store)
        return 0

    monkeypatch.setattr(event_writer, "reserve_event_orders", replace_graph)
    with pytest.raises(DatabaseError, match="replaced the graph"):
        ingest_sources(connection, build_events(("u", "A")))
    assert read_ordered_events(connection.store) == []
