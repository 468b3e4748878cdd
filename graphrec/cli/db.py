"""The `db` commands, which manage the workspace's Neo4j server."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.output import json_option, print_output

if TYPE_CHECKING:
    from graphrec.client import ServerStatus


@click.group()
def db() -> None:
    """Start, stop, inspect, back up or reset the workspace's Neo4j.

    \b
    graphrec db browser
    graphrec db stop
    """


@db.command()
@json_option
def start(as_json: bool) -> None:
    """Start the server. Other commands start it on demand."""
    _print_status(create_client().start_database(wait_for_browser=True), as_json)


@db.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the server. The graph is kept on disk."""
    stopped = create_client().stop_database()
    print_output(
        as_json,
        {"running": False, "stopped": stopped},
        "Stopped Neo4j." if stopped else "Neo4j was not running.",
    )


@db.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the server is running, and its address."""
    _print_status(create_client().get_database_status(), as_json)


@db.command()
@click.option("--no-open", is_flag=True, help="Print the URL without opening a browser.")
@json_option
def browser(no_open: bool, as_json: bool) -> None:
    """Open Neo4j Browser and print the login instructions."""
    import webbrowser

    server_status = create_client().start_browser()
    text = (
        f"Neo4j Browser: {server_status.browser}\nLog in as neo4j, "
        f"with the password in {server_status.password_file}"
    )
    print_output(as_json, asdict(server_status), text)
    if server_status.browser and not (no_open or as_json):
        webbrowser.open(server_status.browser)


@db.command()
@click.option("-y", "--yes", is_flag=True, help="Skip the confirmation prompt.")
@json_option
def reset(yes: bool, as_json: bool) -> None:
    """Delete the workspace's graph: events, catalog, models and rejects files."""
    client = create_client()
    if client.has_workspace_data() and not yes:
        click.confirm(f"Delete every event, item and model in {client.home}?", abort=True, err=True)
    existed = client.reset_database()
    text = f"Deleted the graph in {client.home}." if existed else f"There is no graph in {client.home}."
    print_output(as_json, {"deleted": existed, "home": str(client.home)}, text)


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@json_option
def backup(file: Path, overwrite: bool, as_json: bool) -> None:
    """Write the graph and its models to FILE. The server keeps running.

    \b
    graphrec db backup shop.dump
    """
    byte_count = create_client().create_backup(file, overwrite=overwrite)
    print_output(
        as_json, {"file": str(file), "bytes": byte_count}, f"Wrote {file} ({byte_count / 2**20:,.1f} MB)."
    )


@db.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-y", "--yes", is_flag=True, help="Skip the confirmation prompt.")
@json_option
def restore(file: Path, yes: bool, as_json: bool) -> None:
    """Replace the workspace's graph with the backup in FILE.

    \b
    graphrec db restore shop.dump
    """
    client = create_client()
    if client.has_workspace_data() and not yes:
        click.confirm(f"Replace every event, item and model in {client.home}?", abort=True, err=True)
    counts = client.restore_backup(file)
    text = f"Restored {file}."
    if counts.erased_users or counts.merged_users:
        text += f" Users erased again: {counts.erased_users:,}. Users merged again: {counts.merged_users:,}."
    print_output(as_json, {"restored": str(file), "home": str(client.home), **asdict(counts)}, text)


@db.command()
@json_option
def init(as_json: bool) -> None:
    """Initialize an external database that contains other data, so that graphrec can write to it."""
    adopted = create_client().initialize_database()
    text = "Initialized the database for graphrec." if adopted else "The database is already initialized."
    print_output(as_json, {"adopted": adopted}, text)


def _print_status(server_status: "ServerStatus", as_json: bool) -> None:
    if server_status.home is None:
        text = server_status.problem or f"The external Neo4j is reachable at {server_status.uri}."
    elif server_status.running:
        text = (
            f"Neo4j is running at {server_status.uri} (pid {server_status.pid}) "
            f"for {server_status.home}.\nBrowser: {server_status.browser}"
        )
    else:
        text = f"Neo4j is not running for {server_status.home}. Run `graphrec db start`."
    print_output(as_json, asdict(server_status), text)
