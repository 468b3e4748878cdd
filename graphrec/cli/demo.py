"""The `demo` command."""

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.output import format_table, json_option, print_output
from graphrec.cli.result_formats import format_comparison, format_training_reports


@click.command()
@click.option(
    "--events",
    default=60_000,
    show_default=True,
    type=click.IntRange(1000),
    help="Number of events to simulate.",
)
@click.option(
    "--seed", default=0, show_default=True, type=click.IntRange(0), help="Random seed of the simulation."
)
@json_option
def demo(events: int, seed: int, as_json: bool) -> None:
    """Load a simulated shop, train models and show recommendations.

    \b
    graphrec demo
    """
    demo_result = create_client().run_demo(event_count=events, seed=seed)
    payload = demo_result.to_json()
    item = demo_result.history[-1]["item"]
    suggested_commands = {
        f"recommend {demo_result.user} --where 'price<50'": "recommend with a filter",
        f"similar {item} --model eges": "list similar items",
        "db browser": "explore the graph in Neo4j Browser",
        "db stop": "stop the database",
        "ingest events.csv --items items.csv": "load your events, in another directory or after `graphrec db reset`",
    }
    sections = (
        f"\nLoaded {demo_result.ingest_report.read:,} simulated events "
        f"into Neo4j.\n{format_training_reports(payload['train'])}",
        format_comparison(demo_result.comparison),
        f"Recent history of user {demo_result.user}:\n{format_table(demo_result.history)}",
        f"Recommendations:\n{format_table(payload['recommend']['items'])}",
        "Try next:\n"
        + "\n".join(
            f"  graphrec {command:<48} # {purpose}" for command, purpose in suggested_commands.items()
        ),
    )
    print_output(as_json, payload, "\n\n".join(sections))
