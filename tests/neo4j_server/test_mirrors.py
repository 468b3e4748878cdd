"""Downloads from an HTTPS mirror on loopback, whose certificate only the system's trust store can contain."""

import hashlib
import io
import json
import os
import ssl
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from rattler import Subdir

CONTENT = b"file content"
DOWNLOADS = {
    "GRAPHREC_MAVEN_MIRROR": (
        "from graphrec.neo4j_server.fetch import fetch_jars, get_cache_directory;"
        f"fetch_jars({{'example:data:1': '{hashlib.sha256(CONTENT).hexdigest()}'}}, "
        "get_cache_directory() / 'example', 'Example')"
    ),
    "GRAPHREC_CONDA_MIRROR": (
        "from graphrec.downloads import install_conda_environment;"
        "install_conda_environment('example', ['data'], 'Example')"
    ),
}


def write_repositories(root):
    """Write a Maven repository and a conda channel, each of which provides the file `data-1.jar`."""
    for name in ("example/data/1", "noarch", str(Subdir.current())):
        (root / name).mkdir(parents=True)
    (root / "example/data/1/data-1.jar").write_bytes(CONTENT)
    record = {"name": "data", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    members = {
        "info/index.json": json.dumps(record).encode(),
        "info/files": b"data-1.jar\n",
        "data-1.jar": CONTENT,
    }
    package = root / "noarch/data-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    record["sha256"] = hashlib.sha256(package.read_bytes()).hexdigest()
    (root / "noarch/repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    (root / str(Subdir.current()) / "repodata.json").write_text(json.dumps({"packages": {}}))


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """Yield the mirror's URL, which contains a login, and the path of its self-signed certificate."""
    root = tmp_path_factory.mktemp("mirror")
    write_repositories(root / "repository")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem "
        "-subj /CN=mirror -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(command.split(), cwd=root, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(root / "cert.pem", root / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"https://user:secret@127.0.0.1:{server.server_port}/repository", root / "cert.pem"
        server.shutdown()


@pytest.mark.parametrize("variable", DOWNLOADS)
def test_mirror_is_verified_against_the_system_trust_store(mirror, tmp_path, variable):
    def download(**variables):
        environment = os.environ | {variable: url, "GRAPHREC_CACHE": str(tmp_path)} | variables
        command = [sys.executable, "-c", DOWNLOADS[variable]]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    url, certificate = mirror
    untrusted = download()
    message = untrusted.stderr.splitlines()[-1]
    assert "Could not fetch Example" in message
    assert variable in message
    assert "secret" not in untrusted.stderr
    assert not (tmp_path / "example/data-1.jar").exists()

    trusted = download(SSL_CERT_FILE=str(certificate))  # OpenSSL's location of the system's trust store
    assert trusted.returncode == 0, trusted.stderr
    assert (tmp_path / "example/data-1.jar").read_bytes() == CONTENT
