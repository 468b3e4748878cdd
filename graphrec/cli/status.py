"""The `models` and `status` commands."""

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import complete_model_names
from graphrec.cli.output import format_cell, format_table, json_option, print_output


@click.command()
@click.argument("name", required=False, shell_complete=complete_model_names)
@json_option
def models(name: str | None, as_json: bool) -> None:
    """List the available models, or the settings of the model NAME.

    \b
    graphrec models
    graphrec models eges
    """
    from graphrec.client import describe_models  # faster to import than GraphRec

    rows = describe_models(name)
    display_rows = [
        row | {"default": format_cell(row["default"]) if row["default"] not in (None, {}) else "none"}
        if name
        else row
        for row in rows
    ]
    print_output(as_json, rows, format_table(display_rows))


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show graph statistics and the live model versions.

    \b
    graphrec status
    """
    result = create_client().status()
    templates = [
        "{users:,} users ({guests:,} guests), {items:,} items ({hidden:,} hidden), {attributes:,} attributes",
        "{events:,} events over {pairs:,} pairs and {passed:,} passed pairs"
        + (", from {first} to {last}" if result["first"] else ""),
        "{links:,} links, {follows:,} follows",
    ]
    text = (
        "\n".join(templates).format(**result)
        + f"\nItem fields: {format_cell(result['fields']) or 'none'}\n\n"
    )
    rows = [model | {"events": model["counts"]["events"]} for model in result["models"]]
    columns = ("model", "kind", "version", "previous", "trained", "events", "vector", "neighbors")
    text += "".join(f"Mapped: {format_cell(pattern)}\n" for pattern in result["mappings"])
    if command := result["sync_command"]:
        text += f"This database holds a graph of its own. Map it with:\n  {format_cell(command)}"
    else:
        text += format_table(rows, columns) or "No model is trained. Run `graphrec train`."
    print_output(as_json, result, text)
