"""`pytest --own-server`: run the suite against an external Neo4j 5.26, through `NEO4J_URI` and the routing driver."""

import os
from contextlib import contextmanager

import pytest

from graphrec.connection import Connection
from graphrec.neo4j_server.workspace import Workspace
from tests import neo4j_5

# Fragments of the node ids of tests that need the workspace's managed server.
MANAGED_SERVER_TESTS = (
    "tests/neo4j_server/",
    "tests/faults/test_kills.py",
    "tests/faults/test_host_faults.py",
    "tests/cli/test_db.py",
    "tests/cli/test_signals.py",
    "tests/jobs/admin/test_backup.py",
    "tests/jobs/ingest/test_offline_import.py",
    "tests/serving/test_weights.py",
    "tests/test_browser.py",
    "tests/test_neo4j_5.py",
    "::test_environment_selects_external_server",
    "::test_auth_without_uri",
    "::test_demo_",
    "::test_crashed_workspace",
)


class ExternalServerWorkspace(Workspace):
    """A test workspace that redirects to the external server, except during `MANAGED_SERVER_TESTS`."""

    is_external = False
    _environment = {}

    @classmethod
    def configure_for_test(cls, test):
        cls.is_external = not any(fragment in test.nodeid for fragment in MANAGED_SERVER_TESTS)
        cls._set_environment()

    @classmethod
    def _set_environment(cls):
        for name, value in cls._environment.items():
            if cls.is_external:
                os.environ[name] = value
            else:
                os.environ.pop(name, None)

    @contextmanager
    def run_external_server(self, directory):
        original_init = Connection.__init__

        def init_redirected(connection, uri=None, auth=None, database=None, driver=None, home=None):
            home = None if self.is_external and home == self.home else home
            original_init(connection, uri, auth, database, driver, home)

        with (
            neo4j_5.run_server(directory) as (self._server, self._auth),
            pytest.MonkeyPatch.context() as patch,
        ):
            uri = self._server.uri.replace("bolt:", "neo4j:")
            patch.setattr(
                ExternalServerWorkspace, "_environment", {"NEO4J_URI": uri, "NEO4J_PASSWORD": self._auth[1]}
            )
            patch.setattr(Connection, "__init__", init_redirected)
            self._set_environment()
            yield

    def start(self):
        return self._server if self.is_external else super().start()

    @property
    def auth(self):
        return self._auth if self.is_external else super().auth
