"""The Neo4j driver wrapper: sessions, transactions and retries."""

import logging
import re
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, override

import neo4j
from neo4j.exceptions import ConfigurationError, DriverError, Neo4jError

from graphrec import fork
from graphrec.errors import DatabaseError
from graphrec.store import driver_pool, error_mapping
from graphrec.store.connection_errors import BOLT_PORT_HINT

Driver = neo4j.Driver
Record = neo4j.Record

_MAX_FULL_REPR_LENGTH = 16


class RetryPolicy(NamedTuple):
    """Retry until `timeout_seconds` has elapsed and at least `min_attempts` were made."""

    timeout_seconds: float
    min_attempts: int


WRITE_RETRY_POLICY = RetryPolicy(timeout_seconds=15, min_attempts=5)
# Long enough for a new connection or routing table, and short because reads serve online requests.
READ_RETRY_POLICY = RetryPolicy(timeout_seconds=1, min_attempts=3)
CONNECT_RETRY_POLICY = RetryPolicy(timeout_seconds=1, min_attempts=2)

# The driver logs each lost connection, and a logger with no handler would print that.
logging.getLogger("neo4j").addHandler(logging.NullHandler())


class _ShortReprList(list):
    @override
    def __repr__(self) -> str:
        return f"<{len(self)} values>"


class _ShortReprBytes(bytes):
    @override
    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"


_SHORT_REPR_TYPES: dict[type, type] = {list: _ShortReprList, bytes: _ShortReprBytes}


def _shorten_parameter_reprs(params: dict[str, Any]) -> dict[str, Any]:
    """Wrap long lists and bytes in subclasses with a short `repr`.

    The driver calls `repr` on every parameter even with debug logging off, which takes longer than sending it.
    """
    return {
        name: _SHORT_REPR_TYPES[type(value)](value)
        if type(value) in _SHORT_REPR_TYPES and len(value) > _MAX_FULL_REPR_LENGTH
        else value
        for name, value in params.items()
    }


def _create_bookmark_manager() -> neo4j.api.BookmarkManager:
    return fork.register_reset(neo4j.GraphDatabase.bookmark_manager(), driver_pool.reset_bookmark_lock)


class Transaction(NamedTuple):
    """The transaction that `Store.transact` passes to its callback."""

    driver_transaction: neo4j.Transaction

    def run(self, query: str, params: dict[str, Any] | None = None, /, **keyword_params: Any) -> neo4j.Result:
        return self.driver_transaction.run(query, _shorten_parameter_reprs((params or {}) | keyword_params))


class Store:
    """One database of one Neo4j server. Thread-safe.

    `is_standalone` disables bookmarks, which only a cluster needs for read-your-writes consistency.
    """

    def __init__(
        self,
        uri: str | None = None,
        auth: tuple[str, str] | None = None,
        database: str | None = None,
        driver: Driver | None = None,
        *,
        is_standalone: bool = False,
    ) -> None:
        self.database = database
        # Set by an owner that can restart the server. It receives whether the database has failed, and returns the
        # store for the next attempt.
        self.restart_server: Callable[[bool], Store] | None = None
        self._server_name = f"Neo4j at {uri.rpartition('@')[2]}" if uri else "Neo4j"
        self._owns_driver = driver is None
        self._bookmarks = None if is_standalone else _create_bookmark_manager()
        self._idle_sessions: dict[str, list[neo4j.Session]] = {neo4j.READ_ACCESS: [], neo4j.WRITE_ACCESS: []}
        self._driver = driver or self._create_driver(uri or "", auth, is_standalone)
        driver_pool.register_driver(self._driver)
        try:
            with self._convert_errors():
                agent = self._run_with_retries(Store._get_server_agent, CONNECT_RETRY_POLICY)
        except BaseException:
            self.close()
            raise
        version_match = re.match(r"Neo4j/(\d+)\.(\d+)", agent)
        self.server_version = tuple(map(int, version_match.groups())) if version_match else None

    def _create_driver(self, uri: str, auth: tuple[str, str] | None, is_standalone: bool) -> Driver:
        if uri.lower().startswith(("http://", "https://")):
            raise DatabaseError(
                f"Cannot use the address of {self._server_name}: graphrec connects over Bolt, not HTTP.",
                code="invalid_address",
                hint=BOLT_PORT_HINT,
            )
        try:
            return neo4j.GraphDatabase.driver(
                uri,
                auth=auth,
                connection_timeout=10,
                # Aura and load balancers drop connections that are old or idle.
                max_connection_lifetime=50 * 60,
                liveness_check_timeout=None if is_standalone else 30,
                telemetry_disabled=True,
            )
        except (ConfigurationError, ValueError):
            # Not chained, because the driver's message contains the address with its credentials.
            raise DatabaseError(
                f"Cannot use the address of {self._server_name}.",
                code="invalid_address",
                hint="Write it as neo4j://host:7687.",
            ) from None

    def _get_server_agent(self) -> str:
        with self._acquire_session(neo4j.READ_ACCESS) as session:
            return session.run("RETURN 1").consume().server.agent or ""

    def close(self) -> None:
        """Close the sessions, and the driver unless the caller supplied it."""
        fork.reset_if_forked()
        self._close_sessions()
        if self._owns_driver:
            self._driver.close()

    def check_connection(self) -> None:
        """Raise `DatabaseError` unless the server answers a trivial query."""
        self.read("RETURN 1")

    def read(self, query: str, /, **params: Any) -> list[Record]:
        """Run a query in read access mode, in one round trip. Transient errors are retried by READ_RETRY_POLICY."""

        def run_query(store: Store) -> list[Record]:
            with store._acquire_session(neo4j.READ_ACCESS) as session:
                return list(session.run(query, _shorten_parameter_reprs(params)))

        with self._convert_errors():
            return self._run_with_retries(run_query, READ_RETRY_POLICY, retry_on_deleted_node=True)

    def stream(self, query: str, /, **params: Any) -> Iterator[Record]:
        """Like `read`, but yield the records as they arrive, without retries."""
        with self._convert_errors(), self._acquire_session(neo4j.READ_ACCESS) as session:
            yield from session.run(query, params)

    def write(self, query: str, /, **params: Any) -> list[Record]:
        """Run one query in its own transaction, and retry it after a deadlock or a lost connection."""
        return self.transact(lambda tx: list(tx.run(query, params)))

    def transact[T](
        self,
        work: Callable[[Transaction], T],
        *,
        retry_on_deleted_node: bool = False,
        idempotent: bool = False,
    ) -> T:
        """Run `work` in one write transaction. It may be retried, so it must have no other side effects.

        Transactions on users set `retry_on_deleted_node`, to retry if a node was deleted while they waited for its
        lock. A commit with an unknown outcome is retried only if `work` is `idempotent`; the retry's result is
        returned.
        """
        with self._convert_errors():
            return self._run_with_retries(
                lambda store: store._run_transaction(work),
                WRITE_RETRY_POLICY,
                retry_on_deleted_node,
                idempotent,
            )

    def _run_with_retries[T](
        self,
        attempt: Callable[["Store"], T],
        policy: RetryPolicy,
        retry_on_deleted_node: bool = False,
        idempotent: bool = False,
    ) -> T:
        """Call `attempt`, and retry it according to `policy` while its errors are transient."""
        is_retryable = partial(
            error_mapping.is_transient, retry_on_deleted_node=retry_on_deleted_node, idempotent=idempotent
        )
        try:
            return attempt(self)
        except Exception as error:
            if not is_retryable(error):
                raise
            store = self._recover_from_error(error)
        import tenacity  # deferred, to keep the import out of lookup latency

        def prepare_retry(state: tenacity.RetryCallState) -> None:
            nonlocal store
            # Restart at most once: this query may be what crashes the server.
            if store is self and state.outcome:
                store = self._recover_from_error(state.outcome.exception())

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_retryable),
            wait=tenacity.wait_random_exponential(0.02, max=policy.timeout_seconds / 15),
            stop=tenacity.stop_after_delay(policy.timeout_seconds)
            & tenacity.stop_after_attempt(policy.min_attempts - 1),
            before_sleep=prepare_retry,
            reraise=True,
        )(lambda: attempt(store))

    def _recover_from_error(self, error: Any) -> "Store":
        """Return the store for the next attempt, after restarting the server if `error` requires that."""
        database_failed = error_mapping.is_database_failure(error)
        return (
            self.restart_server(database_failed)
            if self.restart_server and (database_failed or error_mapping.is_unreachable(error))
            else self
        )

    def _run_transaction[T](self, work: Callable[[Transaction], T]) -> T:
        # Not `execute_write`, and no `with` on the transaction. After a server error, the driver returns the
        # connection to its pool and those two then read from it, though another thread may have it by then.
        # Closing the session rolls back only a transaction that still has its connection.
        with self._acquire_session(neo4j.WRITE_ACCESS) as session:
            tx = session.begin_transaction()
            result = work(Transaction(tx))
            tx.commit()
            return result

    def run(self, query: str, /, **params: Any) -> list[Record]:
        """Run an auto-commit write, as `IN TRANSACTIONS` requires. It is never retried."""
        self.check_connection()  # detects a dead connection while a retry is still safe
        with self._convert_errors(), self._acquire_session(neo4j.WRITE_ACCESS) as session:
            return list(session.run(query, params))

    @contextmanager
    def _acquire_session(self, access_mode: str) -> Iterator[neo4j.Session]:
        """Yield a pooled session. It is reused unless it raised: it holds no connection, and a new one is slow to
        create.
        """
        fork.reset_if_forked()
        try:
            session = self._idle_sessions[access_mode].pop()
        except IndexError:
            session = self._driver.session(
                database=self.database,
                default_access_mode=access_mode,
                bookmark_manager=self._bookmarks,
                notifications_min_severity="OFF",
            )
        try:
            yield session
        except KeyboardInterrupt:
            # Closing would wait for the query. A cancelled session drops its socket instead, and the
            # server then ends the query.
            session.__exit__(CancelledError, CancelledError(), None)
            raise
        except BaseException:
            session.close()
            raise
        self._idle_sessions[access_mode].append(session)

    def _close_sessions(self) -> None:
        for sessions in self._idle_sessions.values():
            with suppress(IndexError):
                while True:
                    sessions.pop().close()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            raise error_mapping.convert_driver_error(error, self._server_name) from error
        except Neo4jError as error:
            # otherwise every later query would also wait for that bookmark
            if error_mapping.is_bookmark_lost(error):
                self._bookmarks = _create_bookmark_manager()
                self._close_sessions()
            raise error_mapping.convert_server_error(error, self._server_name) from error
