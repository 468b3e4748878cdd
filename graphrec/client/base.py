"""The state that all groups of client methods share."""

from os import PathLike
from typing import Any, Self

from graphrec.connection import Connection
from graphrec.neo4j_server.non_blocking_workspace import NonBlockingWorkspace
from graphrec.resources import limit_library_threads
from graphrec.serving.model_cache import ModelCache

type FilePath = str | PathLike[str]


class BaseClient:
    """Owns the connection and the cache of loaded models."""

    def __init__(
        self,
        uri: str | None = None,
        auth: tuple[str, str] | None = None,
        database: str | None = None,
        *,
        driver: Any = None,
        home: FilePath | None = None,
        auto_start: bool = True,
    ) -> None:
        limit_library_threads()
        self.connection = Connection(uri, auth, database, driver, home)
        if self.connection.workspace and not auto_start:
            self.connection.workspace = NonBlockingWorkspace(home)
        self.model_cache = ModelCache(self.connection)

    def close(self) -> None:
        """Close the connection. The workspace's server keeps running until `stop_database` is called."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
