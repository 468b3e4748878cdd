"""Configure a workspace's Neo4j before it starts: ports, `neo4j.conf` and the initial password."""

import hashlib
import os
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"
USERNAME = "neo4j"
# In block format, Community's Cypher runtime scans a dense node's relationships for each property that it reads
# from one of them. Reading a history is then quadratic in its length.
STORE_FORMAT = "aligned"

FIXED_SETTINGS = {
    "server.default_listen_address": HOST,
    "server.default_advertised_address": HOST,
    "server.http_enabled_modules": "BROWSER",
    "server.http.x_forward.enabled": "false",  # there is no proxy in front of it
    "dbms.usage_report.enabled": "false",
    "dbms.fleet_manager.enabled": "false",
    "server.fleet_discovery.enabled": "false",  # by default it broadcasts on the local network
    "server.bolt.telemetry.enabled": "false",
    "client.allow_telemetry": "false",
    "server.directories.import": "import",  # LOAD CSV reads no file outside it
    "db.query.default_language": "CYPHER_5",  # the same in a new workspace as in one that 5.26 created
    "db.format": STORE_FORMAT,
    "db.tx_log.preallocate": "false",
    "db.tx_log.rotation.retention_policy": "keep_none",
    "internal.dbms.dump_diagnostics": "false",  # logs several pages at every start
    "internal.dbms.bolt.netty_server_shutdown_quiet_period_duration": "0s",  # otherwise a stop takes 10 s
}


def find_free_ports(preferred_ports: list[int]) -> list[int]:
    """Return `preferred_ports`, with an ephemeral port replacing each one that is in use or is 0."""
    ports = []
    with ExitStack() as listeners:
        for port in preferred_ports:
            try:
                listener = socket.create_server((HOST, port))
            except OSError:
                listener = socket.create_server((HOST, 0))
            ports.append(listeners.enter_context(listener).getsockname()[1])
    return ports


def write_settings(directory: Path, bolt_port: int, http_port: int) -> None:
    """Write `conf/neo4j.conf`. It contains no absolute path, so `directory` can be moved."""
    settings = FIXED_SETTINGS | {
        "server.bolt.listen_address": f":{bolt_port}",
        "server.bolt.advertised_address": f":{bolt_port}",
        "server.http.listen_address": f":{http_port}",
        "server.http.advertised_address": f":{http_port}",
        # Neo4j Browser contacts external hosts even with telemetry disabled. This policy blocks those requests.
        "dbms.security.http_static_content_security_policy_header": (
            "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; base-uri 'none'; "
            f"object-src 'none'; frame-ancestors 'none'; connect-src 'self' ws://{HOST}:{bolt_port}"
        ),
    }
    if page_cache := os.environ.get("GRAPHREC_PAGE_CACHE"):
        settings["server.memory.pagecache.size"] = page_cache
    (directory / "conf").mkdir(exist_ok=True)
    text = "".join(f"{key}={value}\n" for key, value in settings.items())
    (directory / "conf" / "neo4j.conf").write_text(f"# Rewritten at every start.\n{text}", encoding="utf-8")


def write_initial_password(directory: Path, password: str) -> None:
    """Write the salted hash from which a new server takes its initial password.

    `neo4j-admin dbms set-initial-password` writes the same file, but exposes the password on its command line.
    """
    salt = secrets.token_bytes(32)
    rounds = 1024
    digest = salt + password.encode()
    for _ in range(rounds):
        digest = hashlib.sha256(digest).digest()
    path = directory / "data" / "dbms" / "auth.ini"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_private_file(path, f"{USERNAME}:SHA-256,{digest.hex()},{salt.hex()},{rounds}:\n")


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file that only its owner can read."""
    temporary_path = path.with_suffix(".draft")
    temporary_path.touch(mode=0o600)
    temporary_path.write_text(text, encoding="utf-8", newline="\n")
    rename_file(temporary_path, path)


def rename_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`. On Windows, retry while another process has either file open."""
    import tenacity

    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(PermissionError),
        wait=tenacity.wait_fixed(0.02),
        stop=tenacity.stop_after_delay(2 if os.name == "nt" else 0),
        reraise=True,
    )(source.replace, target)
