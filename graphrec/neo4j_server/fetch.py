"""Download Java and Neo4j into the user's cache on first use. Neo4j is GPL-licensed, so graphrec does not ship it."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from graphrec.downloads import download_once, get_cache_directory, install_conda_environment
from graphrec.progress import track_progress

JAVA_VERSION = "25.0.2"
NEO4J_VERSION = "2026.11.0"
MANIFEST = Path(__file__).with_name("jars.txt")
MAVEN_MIRROR_VARIABLE = "GRAPHREC_MAVEN_MIRROR"
MAX_ATTEMPTS = 3
DOWNLOAD_THREADS = 8
TIMEOUT_SECONDS = 600  # for one whole jar; the largest has 15 MB


def fetch_java() -> Path:
    """Return the path of the Java executable, downloading it on first use."""
    specs = [f"openjdk =={JAVA_VERSION}"]
    prefix = install_conda_environment(f"java-{JAVA_VERSION}", specs, f"Java {JAVA_VERSION}")
    return prefix / ("Library/lib/jvm/bin/java.exe" if os.name == "nt" else "lib/jvm/bin/java")


def fetch_neo4j(version: str = NEO4J_VERSION, manifest: Path = MANIFEST) -> Path:
    """Return the directory of the jars that `manifest` lists, downloading them on first use."""
    lines = manifest.read_text(encoding="utf-8").splitlines()
    checksums = dict(line.split() for line in lines if not line.startswith("#"))
    return fetch_jars(checksums, get_cache_directory() / f"neo4j-{version}", f"Neo4j {version}")


def fetch_jars(checksums: dict[str, str], directory: Path, description: str) -> Path:
    """Return `directory`, with one jar per Maven coordinate in `checksums`, each verified by its SHA-256."""
    download = partial(_download_jars, checksums, description)
    return download_once(directory, description, download, MAVEN_MIRROR_VARIABLE)


def _download_jars(checksums: dict[str, str], description: str, directory: Path) -> None:
    # rattler's client uses the system's trust store. jgo's uses certifi, and a conda Python has its own too.
    import asyncio

    import tenacity
    from jgo.constants import MAVEN_CENTRAL_URL
    from rattler import Client
    from rattler.package_streaming import download_bytes

    repository_url = (os.environ.get(MAVEN_MIRROR_VARIABLE) or MAVEN_CENTRAL_URL).rstrip("/")
    client = Client(timeout=TIMEOUT_SECONDS)

    @tenacity.retry(
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS), wait=tenacity.wait_exponential(0.2), reraise=True
    )
    def download_jar(coordinate: str) -> None:
        group, artifact, version, *classifier = coordinate.split(":")
        jar = directory / ("-".join([artifact, version, *classifier]) + ".jar")
        if jar.exists() and hashlib.sha256(jar.read_bytes()).hexdigest() == checksums[coordinate]:
            return
        url = "/".join([repository_url, *group.split("."), artifact, version, jar.name])
        content = asyncio.run(download_bytes(client, url))
        if hashlib.sha256(content).hexdigest() != checksums[coordinate]:
            raise OSError(f"{jar.name} has the wrong checksum")
        jar.write_bytes(content)

    directory.mkdir(exist_ok=True)
    with (
        track_progress(f"Fetching {description} (once)", len(checksums), "files") as update_progress,
        ThreadPoolExecutor(DOWNLOAD_THREADS) as pool,
    ):
        for _ in pool.map(download_jar, checksums):
            update_progress(1)
