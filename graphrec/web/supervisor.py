"""Run the HTTP server: the listening socket, the worker processes, and their shared metrics directory."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from uvicorn import Config
from uvicorn.supervisors import Multiprocess

from graphrec.client import GraphRec
from graphrec.errors import GraphRecError, UsageError
from graphrec.web.scheduler import run_scheduler
from graphrec.web.scopes import API_KEY_VARIABLE, MIN_API_KEY_LENGTH, read_scopes_by_key
from graphrec.web.security import is_loopback

BACKLOG = 2048


def check_bind_address(host: str) -> None:
    """Raise UsageError if `host` is not loopback and the API key is missing or shorter than MIN_API_KEY_LENGTH."""
    shortest_key_length = min(map(len, read_scopes_by_key()), default=0)
    if not is_loopback(host) and shortest_key_length < MIN_API_KEY_LENGTH:
        raise UsageError(
            f"Other machines can reach {host!r}. Set {API_KEY_VARIABLE} to a secret of {MIN_API_KEY_LENGTH} characters "
            "or more, such as the output of `openssl rand -hex 24`."
        )


def run_server(
    host: str, port: int, workers: int, project_file: Path, on_listening: Callable[[str], None]
) -> None:
    """Serve until interrupted. `on_listening` is called with the URL once the socket accepts connections."""
    check_bind_address(host)
    with (
        _create_listener(host, port) as listener,
        TemporaryDirectory(prefix="graphrec-metrics-", ignore_cleanup_errors=True) as metrics_directory,
    ):
        with GraphRec() as g:
            if g.home is not None:
                g.start_database()
        # Workers are new processes, which read these as they import.
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # requests already run concurrently
        config = Config(
            "graphrec.web.app:create_app",
            factory=True,
            workers=workers,
            backlog=BACKLOG,
            log_level="warning",
            access_log=False,  # URLs contain user ids
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=20,
            timeout_worker_healthcheck=120,  # a worker on a loaded machine must not be killed
        )
        # Fail here on an import error, which would otherwise restart the workers indefinitely.
        config.load_app()
        supervisor = Multiprocess(config, sockets=[listener])
        on_listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        with run_scheduler(project_file):
            supervisor.run()


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0].rstrip(".")
        raise GraphRecError(
            f"Cannot listen on {host}:{port}. {reason}; try another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
