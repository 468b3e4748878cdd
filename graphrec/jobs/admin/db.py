"""Manage the database: start, stop and reset the workspace's server, or adopt an external one."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from graphrec.connection import Connection
from graphrec.errors import DatabaseError, GraphRecError
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store import schema


@dataclass(frozen=True)
class ServerStatus:
    """The server in use. `pid`, `browser`, `home` and `password_file` are set only for a workspace's server."""

    running: bool
    pid: int | None = None
    uri: str | None = None
    browser: str | None = None
    home: str | None = None
    password_file: str | None = None
    problem: str | None = None  # the connection error of an external server


def get_server_status(connection: Connection) -> ServerStatus:
    """Return the server's status without starting it."""
    if workspace := connection.workspace:
        if server := workspace.get_running_server():
            home, password_file = str(workspace.home), str(workspace.password_file)
            return ServerStatus(True, server.pid, server.uri, server.browser_url, home, password_file)
        return ServerStatus(False, home=str(workspace.home))
    address = urlsplit(connection.uri or "")
    uri = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl() or None
    try:
        connection.check_health()
    except DatabaseError as error:
        return ServerStatus(False, uri=uri, problem=str(error))
    return ServerStatus(True, uri=uri)


def start_server(connection: Connection, *, wait_for_browser: bool) -> ServerStatus:
    """Start the workspace's server. With `wait_for_browser`, wait until Neo4j Browser is ready too."""
    workspace = require_workspace(connection, "start")
    server = workspace.start()
    if wait_for_browser:
        workspace.wait_for_log_message(server, "HTTP enabled on")
    return get_server_status(connection)


def initialize_database(connection: Connection) -> bool:
    """Mark the database as graphrec's, keeping its existing data. Return False if it was already marked."""
    if connection.workspace is None:
        return schema.adopt_database(connection.store)
    was_initialized = schema.read_marker(connection.store) is not None
    connection.get_writable_store(recheck=True)
    return not was_initialized


def require_workspace(connection: Connection, command: str) -> Workspace:
    """Return the workspace, for a `db` command that must never run against an external server."""
    if connection.workspace is None:
        raise GraphRecError(
            f"`db {command}` is for the workspace's server, and NEO4J_URI names an external one.",
            hint="Unset NEO4J_URI to use it.",
        )
    return connection.workspace
