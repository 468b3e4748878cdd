"""Classify driver errors as transient or permanent, and convert them to user-facing errors."""

from neo4j.exceptions import (
    AuthError,
    ConfigurationError,
    ConnectionPoolError,
    DriverError,
    ForbiddenOnReadOnlyDatabase,
    IncompleteCommit,
    Neo4jError,
    NotALeader,
    ServiceUnavailable,
    SessionExpired,
    UnsupportedServerProduct,
    WriteServiceUnavailable,
)

from graphrec.errors import DatabaseError
from graphrec.store.connection_errors import diagnose_connection_error

_DELETED_ENTITY_TITLE = "EntityNotFound"
_READ_ONLY_TITLES = {"Forbidden", "ForbiddenOnReadOnlyDatabase", "WriteOnReadOnlyAccessDatabase"}
_MEMORY_TITLES = {
    "MemoryPoolOutOfMemoryError",
    "TransactionMemoryLimit",
    "TransactionOutOfMemoryError",
    "OutOfMemoryError",
}
_BOOKMARK_TITLES = {"BookmarkTimeout", "InvalidBookmark", "InvalidBookmarkMixture"}
_UNKNOWN_OUTCOME = "so that write may or may not have been stored."


class RetryTransactionError(DatabaseError):
    """Raised inside a transaction to roll it back and retry it."""


class UnreachableError(DatabaseError):
    """The server does not respond."""


class FailedServerError(DatabaseError):
    """The server responds, but its database is unavailable until a restart."""


def _get_error_title(error: BaseException) -> str:
    """Return the last component of a server error's status code, or "" for any other error."""
    return (error.code or "").rpartition(".")[2] if isinstance(error, Neo4jError) else ""


def is_transient(error: BaseException, *, retry_on_deleted_node: bool, idempotent: bool = False) -> bool:
    """Return whether a retry is safe and may succeed. After an uncertain commit, only `idempotent` work is safe."""
    if isinstance(error, IncompleteCommit):
        return idempotent
    if _get_error_title(error) == _DELETED_ENTITY_TITLE:
        return retry_on_deleted_node
    if isinstance(error, ForbiddenOnReadOnlyDatabase):
        return True  # the leader changed, and the routing driver has removed this server from its writers
    if (
        _get_error_title(error) in _READ_ONLY_TITLES
        or _is_direct_write_to_follower(error)
        or is_bookmark_lost(error)
    ):
        return False
    is_retryable = isinstance(error, Neo4jError | DriverError) and error.is_retryable()
    return is_retryable or isinstance(error, RetryTransactionError) or is_database_failure(error)


def _is_direct_write_to_follower(error: BaseException) -> bool:
    """A `bolt://` driver has no other server to try, and replaces the server's error with its own."""
    return isinstance(error, WriteServiceUnavailable) and isinstance(
        error.__context__, NotALeader | ForbiddenOnReadOnlyDatabase
    )


def is_unreachable(error: BaseException) -> bool:
    return isinstance(error, ServiceUnavailable)


def is_database_failure(error: BaseException) -> bool:
    """Return whether the database rejected a transaction, as it does after a failed disk write until it is
    restarted.
    """
    title = _get_error_title(error)
    return title == "DatabaseUnavailable" or (title == "TransactionStartFailed" and "restart" in str(error))


def is_bookmark_lost(error: BaseException) -> bool:
    return _get_error_title(error) in _BOOKMARK_TITLES


def create_authentication_hint(variable_prefix: str) -> str:
    return f"Check {variable_prefix}USERNAME and {variable_prefix}PASSWORD."


def create_database_name_hint(variable_prefix: str) -> str:
    return f"Check {variable_prefix}DATABASE, or leave it unset to use the login's home database."


def create_version_error(server_name: str) -> DatabaseError:
    return DatabaseError(
        f"{server_name} is too old.", code="server_too_old", hint="graphrec needs Neo4j 5.26 or later."
    )


def convert_driver_error(error: DriverError, server_name: str) -> DatabaseError:
    """Return the user-facing error for a failure on the client's side of the connection."""
    if isinstance(error, IncompleteCommit):
        return DatabaseError(
            f"The connection to {server_name} broke during a commit, {_UNKNOWN_OUTCOME}",
            code="commit_outcome_unknown",
        )
    if _is_direct_write_to_follower(error):
        return DatabaseError(
            f"{server_name} does not accept writes to this database.",
            code="write_forbidden",
            hint="Use a database that may write. In a cluster, use neo4j:// so that writes go to the leader.",
        )
    if isinstance(
        error, ServiceUnavailable | SessionExpired | ConnectionPoolError | UnsupportedServerProduct
    ):
        code, reason, hint = diagnose_connection_error(error)
        return UnreachableError(f"Cannot reach {server_name}: {reason}.", code=code, hint=hint)
    if isinstance(error, ConfigurationError):  # the server's Bolt version lacks notification filters
        return create_version_error(server_name)
    return DatabaseError(f"The driver for {server_name} failed: {error}", code="driver_error")


def convert_server_error(error: Neo4jError, server_name: str) -> DatabaseError:
    """Return the user-facing error for a failure that the server reported."""
    title, reason = _get_error_title(error), (error.message or str(error)).splitlines()[0]
    if isinstance(error, AuthError) or title == "AuthenticationRateLimit":
        return DatabaseError(
            f"{server_name} refused the login.",
            code="authentication_failed",
            hint=create_authentication_hint("NEO4J_"),
        )
    if title == "CredentialsExpired":
        return DatabaseError(
            f"{server_name} requires a new password for this login.",
            code="password_expired",
            hint="Change the password in Neo4j Browser or cypher-shell.",
        )
    if title == "DatabaseNotFound":
        return DatabaseError(
            f"{server_name} has no such database: {reason}",
            code="database_not_found",
            hint=create_database_name_hint("NEO4J_"),
        )
    if is_database_failure(error):
        return FailedServerError(
            f"{server_name} cannot use its database: {reason}",
            code="database_unavailable",
            hint="Check its free disk space and its debug.log.",
        )
    if title in ("TransactionCommitFailed", "TransactionLogError"):
        return DatabaseError(
            f"{server_name} failed in a commit, {_UNKNOWN_OUTCOME}",
            code="commit_outcome_unknown",
            hint="Check its free disk space.",
        )
    if title == "AccessMode":
        return DatabaseError("That query writes.", code="query_writes", hint="Add --write to allow it.")
    if title in _READ_ONLY_TITLES:
        return DatabaseError(
            f"{server_name} does not allow this operation: {reason}",
            code="write_forbidden",
            hint="Use a login and a database that may write. Constraints and indexes need the architect role.",
        )
    if title in _MEMORY_TITLES:
        return DatabaseError(
            f"{server_name} ran out of memory: {reason}",
            code="database_out_of_memory",
            hint="Increase its heap size (GRAPHREC_HEAP).",
        )
    if title in _BOOKMARK_TITLES:
        return DatabaseError(
            f"{server_name} lacks this client's last writes: it lags, or was restored.",
            code="bookmark_rejected",
            hint="Try again.",
        )
    return DatabaseError(f"{server_name} returned an error: {reason}")
