import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphrec.downloads import download_once
from graphrec.errors import GraphRecError
from graphrec.neo4j_server import fetch

JAR = b"the bytes of a jar"
CHECKSUMS = {"org.example:thing:1.0:linux": hashlib.sha256(JAR).hexdigest()}


@pytest.fixture
def repository(monkeypatch):
    """A Maven repository on loopback. It sends each of `response_bodies` once, with the full jar's Content-Length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/org/example/thing/1.0/thing-1.0-linux.jar":
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(JAR)))
            self.end_headers()
            self.wfile.write(server.response_bodies.pop(0))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("GRAPHREC_MAVEN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download_jars(directory):
    return fetch.fetch_jars(CHECKSUMS, directory, "Neo4j")


def test_truncated_or_corrupt_download_is_retried(repository, tmp_path):
    repository.response_bodies = [JAR[:5], JAR.upper(), JAR]
    assert (download_jars(tmp_path / "jars") / "thing-1.0-linux.jar").read_bytes() == JAR


def test_jar_with_wrong_checksum_is_discarded_and_next_fetch_succeeds(repository, tmp_path):
    repository.response_bodies = [JAR.upper()] * 3 + [JAR]
    with pytest.raises(GraphRecError, match="wrong checksum"):
        download_jars(tmp_path / "jars")
    assert list((tmp_path / "jars").iterdir()) == []
    assert (download_jars(tmp_path / "jars") / "thing-1.0-linux.jar").read_bytes() == JAR


def test_resumed_fetch_skips_verified_jars(repository, tmp_path):
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars" / "thing-1.0-linux.jar").write_bytes(JAR)
    repository.response_bodies = [JAR]
    download_jars(tmp_path / "jars")
    assert repository.response_bodies == [JAR]


def test_concurrent_fetches_download_once(tmp_path):
    calls = []

    def populate_directory(directory):
        time.sleep(0.1)
        calls.append(directory.mkdir())

    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda _: download_once(tmp_path / "jars", "Neo4j", populate_directory, "MIRROR"), range(2)
            )
        )
    assert len(calls) == 1
