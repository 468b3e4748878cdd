"""Run the offline `neo4j-admin` tools (import, dump and load) in the workspace's staging directory."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphrec.errors import DatabaseError
from graphrec.neo4j_server.java import build_admin_command, extract_failure_reason
from graphrec.neo4j_server.settings import STORE_FORMAT
from graphrec.neo4j_server.workspace import Workspace
from graphrec.resources import get_available_memory

DUMP_FILE_NAME = "neo4j.dump"  # the file name that `dump` writes and `load` reads

_SETTINGS = "db.tx_log.preallocate=false\nserver.memory.pagecache.size=256m\n"


@contextmanager
def create_staging_directory(workspace: Workspace) -> Iterator[Path]:
    """Yield an empty staging directory, and delete it on exit. The caller must hold the workspace lock."""
    workspace.staging_directory.mkdir()
    try:
        yield workspace.staging_directory
    finally:
        workspace.clear_staging()


def run_importer(directory: Path, arguments: list[str]) -> None:
    """Build a database under `directory` from the files in it that `arguments` name."""
    # The default is 90% of free memory, which excludes reclaimable file cache and so can be 0 in a container.
    command = [
        "import",
        "full",
        "neo4j",
        f"--format={STORE_FORMAT}",
        f"--max-off-heap-memory={get_available_memory() // 2}",
        *arguments,
    ]
    _run_admin_tool(directory, directory, command, "importer failed, and nothing was stored")


def dump_database(workspace: Workspace, directory: Path) -> Path:
    """Dump the database of a cleanly stopped server into `directory`, and return the dump's path."""
    _run_admin_tool(
        directory, workspace.directory, ["dump", "neo4j", f"--to-path={directory}"], "dump failed"
    )
    return directory / DUMP_FILE_NAME


def load_dump(directory: Path) -> Workspace:
    """Load the dump in `directory` into a new workspace there, so that it can be verified before use."""
    staging_workspace = Workspace(directory)
    staging_workspace.create_directories()
    _run_admin_tool(
        directory,
        staging_workspace.directory,
        ["load", "neo4j", f"--from-path={directory}"],
        "loader cannot read that file",
    )
    return staging_workspace


def _run_admin_tool(directory: Path, neo4j_home: Path, arguments: list[str], failure_message: str) -> None:
    (directory / "neo4j.conf").write_text(_SETTINGS, encoding="utf-8")
    command = [*build_admin_command(directory), "database", *arguments]
    environment = os.environ | {"NEO4J_HOME": str(neo4j_home), "NEO4J_CONF": str(directory)}
    log_path = directory.with_name("admin.log")
    with log_path.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        if exit_code := process.wait():
            if exit_code < 0:
                reason = f"it was terminated by signal {-exit_code}, as happens when memory runs out."
            else:
                reason = extract_failure_reason(log_path.read_text(encoding="utf-8", errors="replace"))
            raise DatabaseError(f"Neo4j's {failure_message}: {reason} See {log_path}.")
    finally:
        process.kill()
        process.wait()
