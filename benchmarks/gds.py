"""Neo4j with the open edition of its Graph Data Science library, as a peer."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import jgo

from graphrec.connection import Connection
from tests import neo4j_5

VERSION = "2.13.9"  # for Neo4j 5.26; no published release supports the workspace's Neo4j
MODULES = ("proc", "opengds-extension", "open-write-services", "proc-sysinfo")


def download_jars() -> Path:
    """Return the directory of the GDS jars that the server lacks, downloading them on first use."""
    directory = harness.BENCHMARK_DIRECTORY / ".peers" / f"gds-{VERSION}"
    if not (directory / "complete").exists():
        directory.mkdir(parents=True, exist_ok=True)
        server_artifacts = {tuple(line.split(":")[:2]) for line in neo4j_5.MANIFEST.read_text().splitlines()}
        for artifact in jgo.resolve("+".join(f"org.neo4j.gds:{module}:{VERSION}" for module in MODULES)):
            if (artifact.groupId, artifact.artifactId) not in server_artifacts:
                shutil.copy(artifact.resolve(), directory)
        (directory / "complete").touch()
    return directory


@contextmanager
def connect_server() -> Iterator[Connection]:
    """Yield a connection to an empty Neo4j 5.26 that has the library loaded."""
    java_flags = ["-XX:MaxRAMPercentage=25", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
    with (
        TemporaryDirectory() as home,
        neo4j_5.run_server(home, java_flags=java_flags, plugin_directory=download_jars()) as (server, auth),
        Connection(server.uri, auth) as connection,
    ):
        yield connection
