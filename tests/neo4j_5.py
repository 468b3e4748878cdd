"""Neo4j 5.26: the oldest supported server, and the one that earlier releases ran for the workspace."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from graphrec.neo4j_server import fetch, settings
from graphrec.neo4j_server.java import build_java_command
from graphrec.neo4j_server.workspace import Workspace

VERSION = "5.26.30"
MANIFEST = Path(__file__).with_name("neo4j_5_jars.txt")
JAVA_FLAGS = ("-Xmx1g", "-XX:TieredStopAtLevel=1")  # in a short run, the optimizing compiler does not pay off


def start_server(workspace, java_flags=JAVA_FLAGS, plugin_directory=None):
    """Start Neo4j 5.26 as the server of `workspace`, with the jars in `plugin_directory` if given."""
    write_settings = settings.write_settings
    jar_directories = filter(None, [fetch.fetch_neo4j(VERSION, MANIFEST), plugin_directory])
    class_path = os.pathsep.join(str(directory / "*") for directory in jar_directories)

    def build_server_command(marker):
        command = build_java_command("org.neo4j.server.CommunityEntryPoint", marker, *java_flags)
        command[command.index("-cp") + 1] = class_path
        return command

    def write_compatible_settings(directory, *ports):
        write_settings(directory, *ports)
        with (directory / "conf" / "neo4j.conf").open("a", encoding="utf-8") as file:
            file.write("server.config.strict_validation.enabled=false\n")  # 5.26 has no fleet settings
            file.write("internal.dbms.bolt.netty_server_shutdown_quiet_period=0\n")
            if plugin_directory:
                file.write(f"server.directories.plugins={plugin_directory.as_posix()}\n")
                file.write("dbms.security.procedures.unrestricted=*\n")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphrec.neo4j_server.workspace.build_server_command", build_server_command)
        patch.setattr(settings, "write_settings", write_compatible_settings)
        return workspace.start()


@contextmanager
def run_server(home, **options):
    """Yield a Neo4j 5.26 server with an empty database under `home`, and its login."""
    workspace = Workspace(home)
    try:
        yield start_server(workspace, **options), workspace.auth
    finally:
        workspace.stop(graceful=False)
