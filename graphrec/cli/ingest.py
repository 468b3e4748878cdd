"""The `ingest` and `run` commands."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH
from graphrec.cli.options import source_options
from graphrec.cli.output import format_cell, format_table, json_option, print_output
from graphrec.cli.reading_format import format_readings, format_roles
from graphrec.cli.result_formats import format_training_reports
from graphrec.errors import UsageError

SOURCE_KINDS = ("events", "items", "users", "links")
COUNT_KEYS = ("read", "stored", "already_stored", "filtered", "rejected")
OPTIONAL_COUNT_KEYS = ("erased", "redirected")  # columns that are printed only if a count is not zero


@click.command()
@click.argument("events", type=UNCHECKED_PATH, nargs=-1, metavar="[EVENTS]...")
@click.option(
    "--items",
    type=UNCHECKED_PATH,
    metavar="FILE",
    help="Item catalog: one row per item, with its title and attributes.",
)
@click.option("--users", type=UNCHECKED_PATH, metavar="FILE", help="User attributes: one row per user.")
@click.option(
    "--links",
    type=UNCHECKED_PATH,
    metavar="FILE",
    help="Links between items, between users, or to attributes.",
)
@click.option("--query", metavar="CYPHER", help="Load the result of this query on the Neo4j at --from.")
@click.option(
    "--from",
    "uri",
    metavar="URI",
    help="Neo4j for --query. Credentials: OTHER_NEO4J_USERNAME and OTHER_NEO4J_PASSWORD.",
)
@click.option(
    "--as",
    "holds",
    type=click.Choice(SOURCE_KINDS),
    metavar="WHAT",
    help="What --query returns: events, items, users or links.",
)
@source_options
@click.option(
    "--ends", metavar="A,B", help="Node types of the links' endpoints, such as user,user or item,category."
)
@click.option("--directed/--undirected", default=None, help="Whether links are directed.")
@click.option(
    "--text", metavar="A,B,...", help="Item or user columns in which every value becomes an attribute."
)
@click.option("--plain", metavar="A,B,...", help="Item or user columns to store without creating attributes.")
@click.option("--drop", metavar="A,B,...", help="Item or user columns to ignore.")
@click.option(
    "--no-continuation",
    "continuation",
    flag_value=False,
    default=None,
    help="Do not copy the fields of an order's or a product's first row to its later rows.",
)
@click.option(
    "--split",
    multiple=True,
    metavar="COLUMN=SEP",
    help="Split a column's cells into lists; > reads category paths.",
)
@click.option(
    "--item-columns",
    metavar="A,B,...",
    help="Event columns to store on the items, such as a title and a price; auto selects them.",
)
@click.option(
    "--append", is_flag=True, help="Store duplicates of stored events too, unless their event_id matches."
)
@click.option(
    "--rejects", type=click.Path(dir_okay=False, path_type=Path), help="Output file for rejected rows."
)
@click.option("--dry-run", is_flag=True, help="Show how the files would be parsed, without storing anything.")
@json_option
def ingest(
    query: str | None,
    uri: str | None,
    holds: str | None,
    append: bool,
    rejects: Path | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Load events, items, users and links. Loading is idempotent.

    A source is a CSV, TSV, Parquet, JSON Lines or xlsx file (optionally compressed), a glob pattern,
    or - for standard input.
    The roles of an event's columns are user, item, time, type, value, session, dwell, impressions, event_id,
    guest and label. They are inferred from the columns' names and values; --column overrides one.
    The file format options apply to EVENTS if given, otherwise to the only other file.

    \b
    graphrec ingest events.csv --items items.csv
    graphrec ingest 'logs/*.csv.gz' --column item=sku --keep "country = 'FR'" --dry-run
    graphrec ingest ratings.dat --names user,item,value,time --passed "value <= 2"
    graphrec ingest --links friends.tsv --ends user,user
    """
    sources = {name: options.pop(name) for name in SOURCE_KINDS}
    sources["events"] = list(sources["events"]) or None
    if (query is None) != (uri is None) or (holds and query is None):
        raise UsageError("A query source requires both --query CYPHER and --from URI.")
    client = create_client()
    if query is not None and uri is not None:
        if sources[holds := holds or "events"] is not None:
            raise UsageError(f"Specify the {holds} either as a file or with --query, not both.")
        sources[holds] = client.create_query_source(query, uri)
    if dry_run:
        dry_run_report = client.preview_ingest(**sources, rejects=rejects, **options)
        print_output(
            as_json,
            dry_run_report,
            "\n\n".join([*map(_format_source_preview, dry_run_report["sources"]), "Nothing was stored."]),
        )
    else:
        report = client.ingest(**sources, append=append, rejects=rejects, **options).to_json()
        print_output(as_json, report, _format_ingest_reports([report]))


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default="graphrec.toml")
@click.option(
    "--force", is_flag=True, help="Publish even if the live version validates significantly better."
)
@json_option
def run(file: Path, force: bool, as_json: bool) -> None:
    """Load the sources and train the models configured in graphrec.toml.

    \b
    graphrec run

    Example graphrec.toml:

    \b
    [[sources]]
    events = "logs/*.csv.gz"
    column = { item = "sku" }

    \b
    [[sources]]
    items = "catalog.xlsx"

    \b
    [models.swing]
    [models.eges]
    dim = 128
    """
    from graphrec.client import TrainingBatchError

    def print_result(result: Mapping[str, Any]) -> None:
        tables = [_format_ingest_reports(result["sources"]), format_training_reports(result["models"])]
        print_output(as_json, result, "\n\n".join(filter(None, tables)))

    try:
        print_result(create_client().run_project(file, force=force))
    except TrainingBatchError as error:
        models = [report.to_json() for report in error.reports]
        print_result({"sources": error.sources, "models": models, "failures": error.describe_failures()})
        raise


def _format_ingest_reports(reports: list[dict[str, Any]]) -> str:
    sources = [(kind, report[kind]) for report in reports for kind in SOURCE_KINDS if report[kind]]
    count_keys = [
        *COUNT_KEYS,
        *(name for name in OPTIONAL_COUNT_KEYS if any(counts[name] for _, counts in sources)),
    ]
    rows = [
        {"rows of": kind, **{name.replace("_", " "): counts[name] for name in count_keys}}
        for kind, counts in sources
    ]
    rejects_files = [report["rejects_file"] for report in reports if report["rejects_file"]]
    count_lines = [
        format_table(rows),
        *(f"Rejected rows, with their reasons, are in {file}." for file in rejects_files),
    ]
    readings = format_readings([source for report in reports for source in report["sources"]])
    return "\n\n".join(["\n".join(count_lines), *readings])


def _format_source_preview(source: dict[str, Any]) -> str:
    counts = ", ".join(f"{source[name]:,} {name}" for name in ("read", "usable", "filtered", "rejected"))
    lines = [
        f"{source['source']} ({source['holds']}): {counts}",
        *format_roles(source),
        *source["notes"],
        *(f"Warning: {warning}" for warning in source["warnings"]),
        *(f"Rejected line {reject['line']}: {reject['reason']}" for reject in source["rejects"]),
    ]
    rows = [{name: _truncate_value(value) for name, value in row.items()} for row in source["rows"]]
    tables = [format_table(source.get("types") or source.get("attributes") or []), format_table(rows)]
    return "\n\n".join(filter(None, ["\n".join(map(format_cell, lines)), *tables]))


def _truncate_value(value: Any, max_length: int = 40) -> Any:
    return f"{text[: max_length - 3]}..." if len(text := format_cell(value)) > max_length else value
