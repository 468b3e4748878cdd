"""Shared fixtures. Each test process has one real Neo4j in a temporary workspace, started on first use."""

import os
from contextlib import nullcontext

import pytest

from graphrec import GraphRec
from graphrec.connection import Connection
from graphrec.neo4j_server import settings
from graphrec.neo4j_server.workspace import Workspace
from tests import datasets
from tests.external_server import ExternalServerWorkspace

# A restart discards the shared server's compiled code, so the files that cause one run last.
SERVER_RESTARTING_FILES = ("test_backup.py", "test_kills.py", "test_server_lifecycle.py")


def pytest_addoption(parser):
    parser.addoption("--own-server", action="store_true", help="Use Neo4j 5.26, as the user's own server.")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name in SERVER_RESTARTING_FILES)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.config.getoption("--own-server"):
        ExternalServerWorkspace.configure_for_test(item)


@pytest.fixture(scope="session", autouse=True)
def workspace(tmp_path_factory, pytestconfig):
    """Point graphrec, in this process and its children, at the test workspace only."""
    use_external_server = pytestconfig.getoption("--own-server")
    workspace = (ExternalServerWorkspace if use_external_server else Workspace)(
        tmp_path_factory.mktemp("workspace")
    )
    with pytest.MonkeyPatch.context() as environment:
        for name in [name for name in os.environ if name.startswith("NEO4J_")]:
            environment.delenv(name)
        environment.setenv("GRAPHREC_HOME", str(workspace.home))
        environment.setenv("GRAPHREC_HEAP", "768m")
        environment.setenv("GRAPHREC_PAGE_CACHE", "256m")
        # Only the shared server runs long enough for the optimizing JIT compiler to save more than it costs.
        environment.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
        try:
            with (
                workspace.run_external_server(tmp_path_factory.mktemp("external"))
                if use_external_server
                else nullcontext()
            ):
                yield workspace
        finally:
            workspace.stop(graceful=False)


@pytest.fixture(scope="session")
def shared_server(workspace):
    """Start the server without replanning. Each test replaces the graph, which would make every query plan stale."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAVA_TOOL_OPTIONS")
        patch.setitem(settings.FIXED_SETTINGS, "dbms.cypher.min_replan_interval", "1h")
        with Connection(home=workspace.home) as connection:
            connection.check_health()


@pytest.fixture(scope="session")
def clear_graph(workspace, shared_server):
    """Return a function that deletes the graph, for fixtures with a wider scope than one test."""

    def delete_all():
        (workspace.home / "erasures.json").unlink(missing_ok=True)  # a restore would repeat these
        with Connection(home=workspace.home) as connection:
            store = connection.store
            for index in store.read("SHOW VECTOR INDEXES YIELD name"):
                store.run(f"DROP INDEX `{index['name']}` IF EXISTS")
            store.run("MATCH (n) CALL (n) { DETACH DELETE n } IN TRANSACTIONS OF 2000 ROWS")

    return delete_all


@pytest.fixture
def connection(workspace, clear_graph):
    """A connection to an empty graph."""
    clear_graph()
    with Connection(home=workspace.home) as connection:
        yield connection


@pytest.fixture
def store(connection):
    """The empty graph, ready for writing."""
    return connection.get_writable_store()


@pytest.fixture
def g(connection, workspace):
    """A client of the empty graph."""
    with GraphRec(home=workspace.home) as g:
        yield g


@pytest.fixture
def planted_clusters(g):
    """Load `datasets.PlantedClusters` into the graph."""
    datasets.PlantedClusters().ingest_into(g)
