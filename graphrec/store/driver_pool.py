"""Keeps a driver's pooled connections in the process that opened them.

The driver has no public API for this, so `pyproject.toml` pins its minor version.
"""

from typing import Any
from weakref import WeakSet

import neo4j

from graphrec import fork
from graphrec.errors import UsageError

_registered_pools: WeakSet[Any] = WeakSet()


def register_driver(driver: neo4j.Driver) -> None:
    """Give `driver` an empty connection pool in each forked child."""
    pool = getattr(driver, "_pool", None)
    if not hasattr(pool, "connections"):
        raise UsageError(
            "driver is not a Bolt driver.",
            field="driver",
            hint="Pass the result of neo4j.GraphDatabase.driver() for a neo4j:// or bolt:// address.",
        )
    fork.reset_if_forked()
    if pool not in _registered_pools:
        _registered_pools.add(fork.register_reset(pool, _reset_pool))
        _discard_idle_connections(pool)  # a parent process may have opened them before this registration


def reset_bookmark_lock(bookmark_manager: Any) -> None:
    fork.reset_lock(bookmark_manager._lock)


def _reset_pool(pool: Any) -> None:
    for connections in pool.connections.values():
        for connection in connections:
            _close_descriptor(connection)
    fork.reset_lock(pool.pool_config._ssl_context_cache_lock)
    type(pool).__init__(pool, pool.opener, pool.pool_config, pool.workspace_config, pool.address)


def _discard_idle_connections(pool: Any) -> None:
    """The pool removes a closed connection when it next selects it."""
    with pool.lock:
        for connections in pool.connections.values():
            for connection in connections:
                if not connection.in_use:
                    _close_descriptor(connection)


def _close_descriptor(connection: Any) -> None:
    """Send no GOODBYE and call no `shutdown`: `close` and the finalizer do both, which affects every process."""
    connection._closed = True
    connection.socket._socket.close()
