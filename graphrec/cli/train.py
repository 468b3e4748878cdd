"""The `train` and `rollback` commands."""

from collections.abc import Iterable
from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import complete_model_names
from graphrec.cli.options import budget_option, master_option, move_budget_to_settings, training_options
from graphrec.cli.output import json_option, print_output
from graphrec.cli.result_formats import format_training_reports


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...", shell_complete=complete_model_names)
@click.option(
    "--as", "name", metavar="NAME", help="Publish under NAME, separately from the model's default name."
)
@budget_option
@training_options
@master_option
@click.option("--warm", is_flag=True, help="Initialize an embedding from its live version's vectors.")
@click.option("--align", is_flag=True, help="Rotate the new vectors to match the live version's.")
@click.option(
    "--force", is_flag=True, help="Publish even if the live version validates significantly better."
)
@json_option
def train(models: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Train and publish models. With no MODEL, train auto, which selects the best model for the data.

    \b
    graphrec train
    graphrec train --budget 10m
    graphrec train --target buy
    graphrec train swing node2vec eges
    graphrec train eges --set dim=128 --seed 1
    graphrec train item2vec --warm --align
    graphrec train swing --set events.group=session --as together
    graphrec train swing eges --engine spark
    """
    from graphrec.client import TrainingBatchError

    def print_reports(reports: Iterable[Any]) -> None:
        payload = [report.to_json() for report in reports]
        print_output(as_json, payload, format_training_reports(payload))

    try:
        print_reports(create_client().train(*models, **move_budget_to_settings(options)))
    except TrainingBatchError as error:
        print_reports(error.reports)
        raise


@click.command()
@click.argument("model", required=False, shell_complete=complete_model_names)
@json_option
def rollback(model: str | None, as_json: bool) -> None:
    """Make a model's previous version live again. A second rollback reverts the first.

    \b
    graphrec rollback eges
    """
    result = create_client().rollback(model)
    print_output(
        as_json, result, "Rolled {model} back from version {replaced} to version {version}.".format(**result)
    )
