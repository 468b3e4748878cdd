"""Why a connection failed, derived from the exceptions that the driver chains to its own."""

import socket
import ssl
from collections.abc import Iterator
from typing import NamedTuple

from neo4j._exceptions import BoltHandshakeError, BoltProtocolError, BoltSecurityError
from neo4j.exceptions import ConnectionAcquisitionTimeoutError, SessionExpired

BOLT_PORT_HINT = "Use the Bolt port, 7687 by default, as in neo4j://host:7687."
ADDRESS_HINT = "Check that it is running and that the address is correct."


class ConnectionDiagnosis(NamedTuple):
    code: str
    reason: str
    hint: str


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its explicit causes. The routing driver groups one cause for each router."""
    if error is not None:
        yield error
        for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]:
            yield from iterate_causes(cause)


def diagnose_connection_error(error: BaseException) -> ConnectionDiagnosis:
    causes = list(iterate_causes(error))

    def find_cause[E](exception_type: type[E]) -> E | None:
        return next((cause for cause in causes if isinstance(cause, exception_type)), None)

    def has_driver_message(text: str) -> bool:
        """The driver reports some handshake failures in no other way."""
        return any(text in str(cause) for cause in causes)

    if certificate_error := find_cause(ssl.SSLCertVerificationError):
        return ConnectionDiagnosis(
            "tls_certificate_untrusted",
            f"its TLS certificate failed verification ({certificate_error.verify_message.rstrip('.')})",
            "Use the host name in the certificate, and trust its issuer in the system or with SSL_CERT_FILE. "
            "neo4j+ssc:// encrypts without verification.",
        )
    if find_cause(BoltSecurityError):
        return ConnectionDiagnosis(
            "tls_handshake_failed",
            "the address requires TLS, and the server did not complete a TLS handshake",
            "If the server has no TLS, use neo4j:// or bolt:// without +s or +ssc. Otherwise check the port.",
        )
    if has_driver_message("looks like HTTP"):
        return ConnectionDiagnosis("wrong_port", "that port serves HTTP, not Bolt", BOLT_PORT_HINT)
    if find_cause(ConnectionRefusedError):
        return ConnectionDiagnosis("connection_refused", "the connection was refused", ADDRESS_HINT)
    if dns_error := find_cause(socket.gaierror):
        return ConnectionDiagnosis(
            "host_not_found", f"the host name did not resolve ({dns_error.strerror})", "Check the address."
        )
    if (
        find_cause(TimeoutError)
        or find_cause(ConnectionAcquisitionTimeoutError)
        or has_driver_message("Timed out")
    ):
        return ConnectionDiagnosis(
            "connection_timeout",
            "the connection timed out",
            "Check the address, the firewall and the server's load.",
        )
    if has_driver_message("handshake response"):
        return ConnectionDiagnosis(
            "bolt_handshake_rejected",
            "it closed the connection during the Bolt handshake, as a server that requires TLS does",
            "For TLS use neo4j+s://, or neo4j+ssc:// with a self-signed certificate. "
            "Otherwise check the port, and that the server has finished starting.",
        )
    if find_cause(BoltHandshakeError) or find_cause(BoltProtocolError):
        return ConnectionDiagnosis(
            "wrong_port", "that port does not serve a supported Bolt version", BOLT_PORT_HINT
        )
    if isinstance(error, SessionExpired) and has_driver_message("Failed to obtain connection towards"):
        return ConnectionDiagnosis(
            "routing_failed",
            "no address in its routing table is reachable",
            "Correct server.bolt.advertised_address, or use bolt:// for a single server.",
        )
    return ConnectionDiagnosis(
        "connection_lost", str(causes[-1]).partition("\n")[0].rstrip("."), ADDRESS_HINT
    )
