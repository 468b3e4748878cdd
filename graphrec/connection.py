"""Select the Neo4j server, external or managed by the workspace, and connect to it lazily."""

import os
import threading
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

from graphrec import fork
from graphrec.errors import UsageError
from graphrec.neo4j_server.process import ServerRecord
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store import schema
from graphrec.store.driver import Driver, Store
from graphrec.store.driver_pool import register_driver
from graphrec.store.error_mapping import FailedServerError, UnreachableError, create_version_error

MIN_NEO4J_VERSION = (5, 26)


class Connection:
    """A lazy, thread-safe connection to one graph.

    Do not cache `store`: it is replaced when the workspace's server is.
    """

    def __init__(
        self,
        uri: str | None = None,
        auth: tuple[str, str] | None = None,
        database: str | None = None,
        driver: Driver | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        if sum(argument is not None for argument in (uri, driver, home)) > 1:
            raise UsageError("Specify only one of uri, driver and home.")
        environment_uri = os.environ.get("NEO4J_URI") or None
        if uri is None and driver is None and home is None:
            uri = environment_uri
        if uri and "@" in uri:
            raise UsageError(
                "The URI must not contain credentials.", hint="Set NEO4J_USERNAME and NEO4J_PASSWORD."
            )
        # The credentials in the environment belong to NEO4J_URI, and are sent to no other address.
        if uri is not None and environment_uri in (None, uri):
            database = database or os.environ.get("NEO4J_DATABASE") or None
            if auth is None and (password := os.environ.get("NEO4J_PASSWORD")):
                auth = (os.environ.get("NEO4J_USERNAME") or "neo4j", password)
        self.workspace = Workspace(home) if uri is None and driver is None else None
        if self.workspace and (auth or database):
            raise UsageError(
                "auth and database apply only to an external server.", hint="Specify its uri too."
            )
        self.uri = uri
        self._auth, self._database, self._driver = auth, database, driver
        if driver is not None:
            register_driver(driver)  # now, since the first call may come after a fork
        self._lock = fork.register_lock(threading.Lock())
        self._store: Store | None = None
        self._server: ServerRecord | None = None
        self._prepared_store: Store | None = None
        self._replaced_stores: list[Store] = []  # other threads may still be retrying on these

    @property
    def store(self) -> Store:
        """The store, for reading. Starts the workspace's server if it is not running."""
        if (store := self._store) and (self._server is None or self._server.is_current()):
            return store
        if self.workspace is None:
            return self._get_store(None)
        server = self.workspace.start()
        try:
            return self._get_store(server)
        except (FailedServerError, UnreachableError) as error:
            return self._restart_server(server, isinstance(error, FailedServerError))

    def _restart_server(self, server: ServerRecord, failed: bool) -> Store:
        """Reconnect after an error. Start a new server if `server` has exited or `failed` is true."""
        assert self.workspace
        if failed:
            self.workspace.kill_failed_server(server)
        return self._get_store(self.workspace.start())

    def _get_store(self, server: ServerRecord | None) -> Store:
        fork.reset_if_forked()
        with self._lock:
            if self._store is None or server != self._server:
                store = self._open_store(server)
                if self._store:
                    self._replaced_stores.append(self._store)
                self._store, self._server = store, server
            return self._store

    def get_arguments(self) -> dict[str, Any]:
        """Return the arguments with which another process can open this connection."""
        if self._driver is not None:
            raise UsageError(
                "A driver cannot be passed to another process.", hint="Create the client with a uri."
            )
        home = self.workspace and str(self.workspace.home)
        return {"uri": self.uri, "auth": self._auth, "database": self._database, "home": home}

    def has_graph(self) -> bool:
        """Return whether there is a graph to query. A new workspace is not started before its first write."""
        return self.workspace is None or self.workspace.store_files.has_data()

    def check_health(self) -> None:
        """Run a trivial query. Raise DatabaseError if Neo4j does not respond."""
        self.store.check_connection()

    def get_writable_store(self, *, recheck: bool = False) -> Store:
        """Return the store, after checking that the database belongs to graphrec and has its constraints."""
        store = self.store
        if recheck or self._prepared_store is not store:
            if not schema.is_prepared(store):
                # An offline import holds the workspace lock, and may replace the server before releasing it.
                with self.workspace.lock() if self.workspace else nullcontext():
                    store = self.store
                    schema.prepare_database(store, allow_foreign_data=self.workspace is not None)
            self._prepared_store = store
        return store

    def close(self) -> None:
        """Close the connection. The workspace's server keeps running."""
        fork.reset_if_forked()
        with self._lock:
            for store in filter(None, [*self._replaced_stores, self._store]):
                store.close()
            self._store, self._replaced_stores = None, []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _open_store(self, server: ServerRecord | None) -> Store:
        if server and self.workspace:
            store = Store(server.uri, self.workspace.auth, "neo4j", is_standalone=True)
        else:
            store = Store(self.uri, self._auth, self._database, self._driver)
        try:
            if store.server_version and store.server_version < MIN_NEO4J_VERSION:
                raise create_version_error("That server")
            schema.read_marker(store)
        except BaseException:
            store.close()
            raise
        if server:
            store.restart_server = partial(self._restart_server, server)
        return store
