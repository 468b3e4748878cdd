"""The `sync` and `write-back` commands, for a user's own graph."""

from dataclasses import asdict
from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.options import rule_options
from graphrec.cli.output import format_table, json_option, print_output


@click.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option(
    "--from",
    "uri",
    metavar="URI",
    help="The Neo4j that holds the graph. Default: graphrec's own. Login: OTHER_NEO4J_USERNAME, OTHER_NEO4J_PASSWORD.",
)
@click.option(
    "--column", multiple=True, metavar="ROLE=PROPERTY", help="Map a property to ROLE, as in `ingest`."
)
@click.option("--keep", metavar="EXPR", help="Load only the events that match this SQL condition.")
@click.option("--passed", metavar="EXPR", help="SQL condition that marks negative feedback.")
@click.option("--time-format", metavar="FORMAT", help="s, ms, us, ns, or a pattern like '%d/%m/%Y'.")
@click.option("--timezone", metavar="ZONE", help="Time zone of times that have no offset. Default: UTC.")
@click.option("--full", is_flag=True, help="Reread every event and item, not only the new and changed ones.")
@click.option("--remove", is_flag=True, help="Stop syncing each PATTERN. Its events are kept.")
@json_option
def sync(patterns: tuple[str, ...], remove: bool, as_json: bool, **options: Any) -> None:
    """Load new events and changed items from a graph of your own.

    A PATTERN is a path from a user to an item. It is remembered, so later runs need no argument.
    `graphrec status` suggests one.

    \b
    graphrec sync '(:Customer)-[:BOUGHT|VIEWED]->(:Product {sku})'
    graphrec sync
    """
    client = create_client()
    if remove:
        removed = client.unmap(*patterns)
        print_output(as_json, {"removed": removed}, f"Patterns removed: {len(removed)}.")
        return
    report = client.sync(*patterns, **options)
    reports = report.events | ({"changed items": report.items} if report.items else {})
    rows = [
        {
            "rows of": name,
            "read": counts.read,
            "stored": counts.stored,
            "already stored": counts.already_stored,
            "rejected": counts.rejected,
            "roles": ", ".join(f"{role}={column}" for role, column in counts.roles.items()),
        }
        for name, counts in reports.items()
    ]
    lines = [format_table(rows)]
    lines += {
        f"Rejected rows are in {counts.rejects_file}." for counts in reports.values() if counts.rejects_file
    }
    if report.hidden:
        lines.append(f"Items hidden because their nodes were deleted: {report.hidden:,}.")
    print_output(as_json, report.to_json(), "\n".join(lines))


@click.command()
@rule_options
@click.option("--remove", is_flag=True, help="Delete the relationships instead.")
@json_option
def write_back(remove: bool, as_json: bool, **options: Any) -> None:
    """Write the lists as relationships between the nodes of the synced graph.

    The types are GRAPHREC_RECOMMENDED (user to item) and GRAPHREC_SIMILAR (item to item).
    Each run replaces them. The rules apply to the recommendations.

    \b
    graphrec write-back -n 20 --where 'stock>0'
    """
    client = create_client()
    if remove:
        client.remove_written_results()
        print_output(as_json, {"removed": True}, "Deleted the relationships.")
        return
    result = client.write_back(**options)
    text = (
        f"Wrote {result.recommended:,} GRAPHREC_RECOMMENDED and {result.similar:,} GRAPHREC_SIMILAR "
        f"relationships from {result.model} version {result.version}."
    )
    print_output(as_json, asdict(result), text)
