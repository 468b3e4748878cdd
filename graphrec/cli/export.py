"""The `export` command."""

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH
from graphrec.cli.options import create_model_option
from graphrec.cli.output import json_option, print_output


@click.command()
@click.argument("what", type=click.Choice(["vectors", "user-vectors", "neighbors", "events", "graph"]))
@click.argument("file", type=UNCHECKED_PATH, required=False)
@create_model_option("Model whose vectors or neighbors to export.")
@click.option("-n", default=10, show_default=True, help="Number of neighbors per item.")
@click.option(
    "--to", metavar="URI", help="Write vectors to node properties in this Neo4j instead of to a file."
)
@click.option(
    "--property",
    "target",
    metavar="LABEL.KEY:NAME",
    help="With --to: the node label, its id property and the vector property.",
)
@json_option
def export(
    what: str, file: str | None, model: str | None, n: int, to: str | None, target: str | None, as_json: bool
) -> None:
    """Export vectors, neighbors, events or the graph. The extension of FILE selects the format.

    \b
    graphrec export vectors items.parquet --model eges      or .jsonl; word2vec .txt, .bin; gensim .kv
    graphrec export neighbors related.csv --model swing     or .tsv, .parquet, .jsonl
    graphrec export events log.parquet
    graphrec export graph shop.graphml
    graphrec export vectors --model eges --to neo4j://localhost:7687 --property Product.sku:embedding
    """
    written_count = create_client().export(what, file, model=model, n=n, to=to, property=target)
    print_output(
        as_json,
        {"written": written_count},
        f"Wrote {written_count:,} {'nodes' if what == 'graph' else what} to {file or target}.",
    )
