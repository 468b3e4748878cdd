"""A real server on a free loopback port, in this process, over the test workspace."""

import socket
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from graphrec.web import backend
from graphrec.web.app import create_app
from graphrec.web.scopes import API_KEY_VARIABLE


@contextmanager
def _run_server(max_missed_heartbeats=10_000, **environment):
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        # so that a slow machine is not reported as an outage
        patch.setattr(backend, "MAX_MISSED_HEARTBEATS", max_missed_heartbeats)
        with pytest.MonkeyPatch.context() as environment_patch:
            environment_patch.delenv(API_KEY_VARIABLE, raising=False)
            for name, value in environment.items():
                environment_patch.setenv(name, value)
            app = create_app()
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        limits = httpx.Limits(keepalive_expiry=1)
        try:
            with httpx.Client(base_url=url, timeout=300, trust_env=False, limits=limits) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="session")
def server_factory():
    """A context manager that runs a server with the given environment variables, and yields an HTTP client."""
    return _run_server


@pytest.fixture(scope="module")
def http(workspace):
    workspace.start()
    with _run_server() as client:
        yield client
