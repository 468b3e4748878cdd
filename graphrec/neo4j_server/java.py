"""Build the Java command lines for the Neo4j server and `neo4j-admin`."""

import os
import re
import sys
from pathlib import Path

MAX_REASON_LENGTH = 600

# `neo4j-admin` ends with this block. The trace file that it names is deleted with the staging directory.
_ADMIN_REPORT = re.compile(
    r"^Command Failed$(.*?)^(?:Full exception details|-{10})", re.MULTILINE | re.DOTALL
)
_OPENED_PACKAGES = ("java.nio", "java.io", "sun.nio.ch", "java.util.concurrent", "jdk.internal.platform")
_FLAGS = [
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
    "--enable-native-access=ALL-UNNAMED",
    "--sun-misc-unsafe-memory-access=allow",
    "-Dorg.neo4j.shaded.lucene9.vectorization.upperJavaFeatureVersion=25",
    "-XX:+UseParallelGC",
    *(["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else []),
    # Less inlining halves the work of the JIT compiler, which competes with a new server for CPU.
    "-XX:MaxInlineLevel=9",
    "-XX:FreqInlineSize=120",
    "-XX:InlineSmallCode=1000",
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # the jars are checked by SHA-256 instead
    "-Dfile.encoding=UTF-8",
    "-Djava.awt.headless=true",
    "-Dlog4j2.disable.jmx=true",
]


def build_java_command(main_class: str, *flags: str) -> list[str]:
    """Return the command that runs `main_class` with the extra JVM `flags`. Append program arguments to it."""
    from graphrec.neo4j_server import fetch

    return [str(fetch.fetch_java()), *_FLAGS, *flags, "-cp", str(fetch.fetch_neo4j() / "*"), main_class]


def build_server_command(marker: str) -> list[str]:
    """Return the server's command. `marker` is a JVM argument that identifies the process."""
    heap = os.environ.get("GRAPHREC_HEAP")
    return build_java_command(
        "org.neo4j.server.Neo4jCommunity",
        marker,
        # MaxRAMPercentage respects a container's memory limit, unlike a fraction of the host's total memory.
        f"-Xmx{heap}" if heap else "-XX:MaxRAMPercentage=25",
        "--add-modules=jdk.incubator.vector",  # SIMD for the vector index
    )


def get_admin_marker(directory: Path) -> str:
    return f"-Dgraphrec.admin={directory}"


def build_admin_command(directory: Path) -> list[str]:
    """Return the `neo4j-admin` command for `directory`. The importer allocates its tables off-heap."""
    return build_java_command(
        "org.neo4j.cli.AdminTool",
        get_admin_marker(directory),
        "-Xms384m",
        "-XX:MaxRAMPercentage=25",
        "-Xmn256m",
    )


def extract_failure_reason(output: str) -> str:
    """Return the cause of a failure from the output of the server or of `neo4j-admin`, on one line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    reports = [" ".join(report.split()) for report in _ADMIN_REPORT.findall(output)]
    causes = [line.removeprefix("Caused by: ") for line in lines if line.startswith("Caused by: ")]
    errors = [line for line in lines if re.search(r"error\b|invalid", line, re.IGNORECASE)]
    last_lines = [line for line in lines[-1:] if not re.search(r" INFO |WARN|^(NOTE: )?Picked up ", line)]
    reasons = (
        reports
        or causes[-1:]
        or errors
        or last_lines
        or ["the process logged no error, so it may have been killed"]
    )
    return reasons[0][:MAX_REASON_LENGTH].rstrip(".") + "."
