"""The `evaluate` command."""

from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH, complete_model_names
from graphrec.cli.options import (
    budget_option,
    create_choice_option,
    move_budget_to_settings,
    source_options,
    training_options,
)
from graphrec.cli.output import json_option, print_output
from graphrec.cli.result_formats import format_comparison


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...", shell_complete=complete_model_names)
@create_choice_option(
    "--split",
    "time|last|random|basket|links",
    default="time",
    show_default=True,
    help="How to split off the test data.",
)
@click.option(
    "--cut",
    default="0.9",
    show_default=True,
    help="Fraction of events to train on, or the start date of the test period.",
)
@click.option(
    "--windows", default=1, help="Number of test windows after --cut. Models are refitted for each."
)
@click.option(
    "--test", type=UNCHECKED_PATH, metavar="FILE", help="Train on the whole graph and test on these events."
)
@click.option(
    "--negatives",
    type=UNCHECKED_PATH,
    metavar="N|FILE",
    help="Rank among N sampled negatives, or the per-user negatives in FILE.",
)
@click.option("--labels", metavar="KIND", help="Predict attribute KIND from item vectors (F1).")
@click.option("--ratings", is_flag=True, help="Predict event values (RMSE).")
@click.option(
    "--booked", metavar="TYPE", help="Measure the rank of each TYPE event's item at every preceding click."
)
@click.option(
    "--shown",
    metavar="TYPE|any",
    help="Rerank each logged slate, and measure the rank of the TYPE event's item.",
)
@click.option("-k", default=10, show_default=True, help="Cutoff of the ranking metrics.")
@click.option(
    "--groups", is_flag=True, help="Break results down by user activity and item popularity, or by click."
)
@budget_option
@training_options
@source_options
@json_option
def evaluate(
    models: tuple[str, ...], negatives: str | None, groups: bool, as_json: bool, **options: Any
) -> None:
    """Compare models with the popularity baseline on held-out data. With no MODEL, evaluate the trained models, or
    auto if there are none.

    Each model is refitted on the training split, and nothing is published. The file format options
    apply to --test and --negatives.

    \b
    graphrec evaluate swing node2vec eges
    graphrec evaluate swing --split last --negatives 99
    graphrec evaluate tifu-knn --split basket
    graphrec evaluate swing --target buy
    graphrec evaluate listing types --booked book
    """
    specified_options = {
        name: value for name, value in move_budget_to_settings(options).items() if value not in (None, (), {})
    }
    results = create_client().evaluate(
        *models,
        negatives=int(negatives) if negatives and negatives.isdecimal() else negatives,
        **specified_options,
    )
    print_output(as_json, results, format_comparison(results, groups))
