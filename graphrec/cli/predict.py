"""The `predict` command."""

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.options import create_model_option
from graphrec.cli.output import format_table, json_option, print_diagnostic, print_output


@click.command()
@click.argument("user")
@click.argument("items", metavar="ITEM...", nargs=-1, required=True)
@create_model_option("Model name. Default: the trained rating model, or bias-svd if there are several.")
@json_option
def predict(user: str, items: tuple[str, ...], model: str | None, as_json: bool) -> None:
    """Predict a user's ratings of the given items.

    \b
    graphrec predict u17 i1 i2
    graphrec predict u17 i1 --model slope-one --json
    """
    predictions = create_client().predict_ratings(user, items, model=model)
    print_output(
        as_json,
        predictions,
        format_table([{**row, "rating": round(row["rating"], 2)} for row in predictions["items"]]),
    )
    if not as_json:
        print_diagnostic(f"{predictions['model']}, version {predictions['version']}.", *predictions["notes"])
