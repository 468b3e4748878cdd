"""Each connection failure names its cause. Servers are the test Neo4j, or TLS listeners on loopback."""

import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import neo4j
import pytest
from neo4j.exceptions import Neo4jError, WriteServiceUnavailable

from graphrec import GraphRec
from graphrec.errors import DatabaseError, UsageError
from graphrec.jobs.ingest.query_source import connect_other_store, create_query_source
from graphrec.store.driver import Store

SCHEMES = pytest.mark.parametrize("scheme", ["bolt", "neo4j"])


def get_connection_error(*arguments):
    with pytest.raises(DatabaseError) as raised:
        Store(*arguments)
    assert raised.value.hint
    assert "\n" not in str(raised.value)
    return raised.value


@pytest.fixture(scope="module")
def tls_port(tmp_path_factory):
    """A listener that requires TLS, with a self-signed certificate."""
    directory = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "certificate.pem", directory / "key.pem")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                context.wrap_socket(self.request, server_side=True).close()

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_address[1]
        server.shutdown()


@SCHEMES
def test_untrusted_certificate_is_diagnosed(tls_port, scheme):
    error = get_connection_error(f"{scheme}+s://127.0.0.1:{tls_port}")
    assert error.code == "tls_certificate_untrusted"
    assert "self-signed" in error.message


@SCHEMES
def test_plaintext_address_for_a_tls_server(tls_port, scheme):
    error = get_connection_error(f"{scheme}://127.0.0.1:{tls_port}")
    assert error.code == "bolt_handshake_rejected"
    assert "neo4j+s://" in error.hint


@SCHEMES
def test_refused_connection(scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert (
            get_connection_error(f"{scheme}://127.0.0.1:{reserved.getsockname()[1]}").code
            == "connection_refused"
        )


@SCHEMES
def test_wrong_settings_for_a_running_server(workspace, scheme):
    server, auth = workspace.start(), workspace.auth
    workspace.wait_for_log_message(server, "HTTP enabled on")
    bolt, http = f"127.0.0.1:{server.bolt_port}", f"127.0.0.1:{server.http_port}"
    assert get_connection_error(f"{scheme}+ssc://{bolt}", auth).code == "tls_handshake_failed"
    assert get_connection_error(f"{scheme}://{http}", auth).code == "wrong_port"
    assert get_connection_error(f"http://{http}", auth).code == "invalid_address"
    assert get_connection_error(f"{scheme}://{bolt}", ("nobody", "wrong")).code == "authentication_failed"
    assert get_connection_error(f"{scheme}://{bolt}").code == "authentication_failed"
    assert get_connection_error(f"{scheme}://{bolt}", auth, "missing").code == "database_not_found"


def test_hints_for_another_server_name_its_variables(workspace, monkeypatch):
    uri = workspace.start().uri
    with pytest.raises(DatabaseError, match="Check OTHER_NEO4J_USERNAME and OTHER_NEO4J_PASSWORD") as raised:
        connect_other_store(uri)
    assert raised.value.code == "authentication_failed"
    monkeypatch.setenv("OTHER_NEO4J_PASSWORD", workspace.auth[1])
    with pytest.raises(DatabaseError) as raised:
        list(create_query_source("CREATE (n:Note) RETURN n", uri).rows)
    assert (raised.value.code, raised.value.hint) == ("query_writes", "A source query must be read-only.")
    monkeypatch.setenv("OTHER_NEO4J_DATABASE", "missing")
    with pytest.raises(DatabaseError, match="Check OTHER_NEO4J_DATABASE"):
        connect_other_store(uri)


def create_read_only_error():
    """Community Edition has no cluster, so tests raise the error that a former leader sends."""
    return Neo4jError._hydrate_neo4j(code="Neo.ClientError.General.ForbiddenOnReadOnlyDatabase", message="No")


def test_write_is_retried_after_a_leader_change(store):
    pending_errors = [create_read_only_error()]

    def create_note(transaction):
        transaction.run("CREATE (:Note)").consume()
        if pending_errors:
            raise pending_errors.pop()

    store.transact(create_note)
    assert store.read("MATCH (n:Note) RETURN count(n)")[0][0] == 1


def test_direct_write_to_a_follower_is_refused_without_a_retry(store):
    attempts = []

    def reject_write(transaction):
        attempts.append(transaction)
        try:
            raise create_read_only_error()
        except Neo4jError:
            store._driver._pool.on_write_failure(address=None, database=None)  # as the driver does

    with pytest.raises(DatabaseError) as raised:
        store.transact(reject_write)
    assert isinstance(raised.value.__cause__, WriteServiceUnavailable)
    assert (raised.value.code, len(attempts)) == ("write_forbidden", 1)


def test_caller_driver_logs_notifications_only_for_its_own_queries(connection, workspace, caplog):
    query = "MATCH (n:NoSuchLabel) RETURN n"
    with neo4j.GraphDatabase.driver(workspace.start().uri, auth=workspace.auth) as driver:
        with GraphRec(driver=driver) as client:
            assert client.connection.store.read(query) == []
        assert "NoSuchLabel" not in caplog.text
        driver.execute_query(query)
        assert "NoSuchLabel" in caplog.text


def test_object_that_is_not_a_driver_is_refused():
    with pytest.raises(UsageError) as raised:
        GraphRec(driver="neo4j://127.0.0.1")
    assert raised.value.field == "driver"
