"""Commands that analyze a trained model: `audience`, `analogy`, `weights`, `consistency`, `mislabels` and `map`."""

from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH
from graphrec.cli.options import create_model_option
from graphrec.cli.output import format_cell, format_table, json_option, print_diagnostic, print_output
from graphrec.cli.result_formats import print_recommendations

vector_model_option = create_model_option(
    "Model name. Default: the only trained model that has item vectors."
)
neighbor_count_option = click.option(
    "--neighbors", default=8, show_default=True, help="Number of nearest neighbors that vote."
)


@click.command()
@click.argument("item")
@create_model_option("Model that provides item similarity. Default: the same as for `similar`.")
@click.option("-n", default=100, show_default=True, help="Number of users.")
@click.option("--neighbors", default=20, show_default=True, help="Number of similar items to use.")
@click.option("--repeats", is_flag=True, help="Include users who already interacted with ITEM.")
@json_option
def audience(item: str, as_json: bool, **options: Any) -> None:
    """List the users most likely to want ITEM, by their events on similar items.

    \b
    graphrec audience i1 --model item2vec -n 1000
    """
    result = create_client().audience(item, **options)
    print_output(
        as_json,
        result,
        format_table(result["users"]) or "No eligible signed-in user has events on similar items.",
    )


@click.command()
@click.argument("a")
@click.argument("b")
@click.argument("c")
@vector_model_option
@click.option("-n", default=10, show_default=True, help="Number of items.")
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Filter, such as 'price<20', or brand=@ for the brand of C.",
)
@click.option("--exclude", multiple=True, metavar="ID", help="An item to exclude.")
@json_option
def analogy(a: str, b: str, c: str, as_json: bool, **options: Any) -> None:
    """List the items whose vectors are nearest to A - B + C.

    \b
    graphrec analogy case-1 phone-1 phone-2 --model item2vec
    """
    print_recommendations(create_client().analogy(a, b, c, **options), as_json)


@click.command()
@click.argument("item")
@vector_model_option
@json_option
def weights(item: str, as_json: bool, **options: Any) -> None:
    """Show the weight of each attribute in an item's eges vector.

    \b
    graphrec weights i1 --model eges
    """
    result = create_client().weights(item, **options)
    print_output(as_json, result, format_table(result["parts"]))


@click.command()
@click.argument("kind")
@vector_model_option
@neighbor_count_option
@json_option
def consistency(kind: str, as_json: bool, **options: Any) -> None:
    """Measure how often nearest neighbors share an item's attribute KIND, by item popularity.

    \b
    graphrec consistency genres --model item2vec
    """
    result = create_client().consistency(kind, **options)
    print_output(as_json, result, format_table(result["groups"]))


@click.command()
@click.argument("kind")
@vector_model_option
@click.option("-n", default=20, show_default=True, help="Number of items.")
@neighbor_count_option
@json_option
def mislabels(kind: str, as_json: bool, **options: Any) -> None:
    """List items whose nearest neighbors vote for another value of attribute KIND.

    \b
    graphrec mislabels category --model item2vec
    """
    result = create_client().mislabels(kind, **options)
    print_output(as_json, result, format_table(result["items"]))
    if not as_json:
        subset_note = (
            f" most popular of {result['labelled']:,}" if result["checked"] < result["labelled"] else ""
        )
        print_diagnostic(
            f"Neighbors contradict {result['found']:,} of the {result['checked']:,}{subset_note} labeled items."
        )


@click.command()
@click.argument("file", type=UNCHECKED_PATH)
@click.option("--color", metavar="KIND", help="Attribute that determines the point color.")
@vector_model_option
@click.option("-n", default=2000, show_default=True, help="Number of items.")
@json_option
def map(file: str, as_json: bool, **options: Any) -> None:
    """Write a t-SNE map of the item vectors to one HTML file.

    \b
    graphrec map films.html --color genres --model item2vec
    """
    result = create_client().map(file, **options)
    print_output(as_json, result, f"Mapped {result['items']:,} items in {format_cell(result['file'])}.")
