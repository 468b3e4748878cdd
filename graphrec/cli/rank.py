"""The `rank` command."""

from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.options import create_model_option
from graphrec.cli.output import json_option
from graphrec.cli.result_formats import print_recommendations


@click.command()
@click.argument("items", nargs=-1, required=True, metavar="ITEM...")
@click.option("--user", help="User id to personalize for.")
@click.option("--session", help="Guest session id, used alone or together with --user.")
@create_model_option("Model name. Default: search-ranker if trained, else the default of `recommend`.")
@json_option
def rank(items: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Rerank up to 1,000 items, given in display order. No item is dropped.

    \b
    graphrec rank --user u17 i3 i1 i8
    graphrec rank --session s42 --model swing i3 i1 i8
    """
    print_recommendations(create_client().rank(items, **options), as_json)
