"""The options that several commands share, and their factories."""

from collections.abc import Callable
from typing import Any

import click

from graphrec.cli.completion import complete_model_names, complete_setting_names, create_choice_completer


def combine_options[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that applies `decorators`, so that the options are listed in this order."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def parse_assignments(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Parse the values of a repeated NAME=VALUE option."""
    if malformed := [value for value in values if "=" not in value]:
        raise click.BadParameter(f"{malformed[0]!r} is not of the form NAME=VALUE.")
    return {name.strip(): value for name, _, value in (value.partition("=") for value in values)}


def create_model_option[F: Callable[..., Any]](help: str) -> Callable[[F], F]:
    return click.option("--model", shell_complete=complete_model_names, help=help)


def create_choice_option[F: Callable[..., Any]](
    name: str, choices: str, **attributes: Any
) -> Callable[[F], F]:
    """Return an option that takes one of `choices`, written `a|b|c`. The client validates it, as in Python calls."""
    return click.option(name, metavar=choices, shell_complete=create_choice_completer(choices), **attributes)


master_option = click.option(
    "--master", metavar="URL", help="With --engine spark: the cluster's master URL. Default: local mode."
)


training_options = combine_options(
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=parse_assignments,
        shell_complete=complete_setting_names,
        help="A model setting. `graphrec models MODEL` lists them.",
    ),
    click.option(
        "--target",
        metavar="TYPE[,TYPE]|none",
        help="Event types to predict, such as buy. Other events remain evidence. Default: the live version's.",
    ),
    click.option("--seed", type=int, help="Random seed, for reproducible results."),
    click.option("--threads", type=int, help="Number of threads. Default: one per core."),
    create_choice_option("--engine", "native|cypher|gensim|spark", default="native", help="Training engine."),
    create_choice_option(
        "--device", "cpu|cuda", default="cpu", help="Where neural models train. Other models use the CPU."
    ),
)


budget_option = click.option(
    "--budget", metavar="TIME", help="Time budget of auto, such as 90 (seconds) or 10m."
)


def move_budget_to_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Remove `budget` from `options`, and return the options with it in `settings` if it is set."""
    budget = options.pop("budget")
    return options if budget is None else options | {"settings": options["settings"] | {"budget": budget}}


rule_options = combine_options(
    create_model_option("Model name. Default: auto, else the first trained model, else Swing in Cypher."),
    click.option("-n", default=10, show_default=True, help="Number of items."),
    click.option(
        "--where",
        multiple=True,
        metavar="CONDITION",
        help="Filter, such as brand=acme, 'price<20', or city=@ for the seed item's city.",
    ),
    click.option("--exclude", multiple=True, metavar="ID", help="An item to exclude."),
    click.option(
        "--boost",
        multiple=True,
        metavar="CONDITION:FACTOR",
        help="Scale the scores of matching items, for example 'margin>5:1.5'.",
    ),
    click.option(
        "--max-per",
        multiple=True,
        metavar="FIELD=N",
        help="At most N items per value of FIELD, for example brand=2.",
    ),
)


source_options = combine_options(
    click.option(
        "--column", multiple=True, metavar="ROLE=COLUMN", help="Map a column or an SQL expression to ROLE."
    ),
    click.option("--keep", metavar="EXPR", help="Load only the rows that match this SQL condition."),
    click.option(
        "--passed", metavar="EXPR", help="SQL condition that marks negative feedback, such as 'rating <= 2'."
    ),
    click.option(
        "--names",
        metavar="A,B,...",
        help="Column names of a file with no header. item* takes all remaining fields.",
    ),
    click.option("--sep", metavar="TEXT", help="Field separator. Default: detected."),
    click.option(
        "--no-quotes", "quotes", flag_value=False, default=None, help="Treat quotes as literal characters."
    ),
    click.option(
        "--encoding", metavar="NAME", help="Text encoding, such as cp1252 or utf-16. Default: UTF-8."
    ),
    click.option(
        "--decimal", metavar="MARK", help="Decimal separator: a point or a comma. Default: detected."
    ),
    click.option("--missing", metavar="A,B,...", help="Values to read as null."),
    click.option(
        "--literal-ids", is_flag=True, default=None, help="Read placeholders such as null and -1 as ids."
    ),
    click.option("--sheet", metavar="NAME", help="Worksheet of an xlsx file."),
    click.option(
        "--time-format", metavar="FORMAT", help="s, ms, us, ns, excel, or a pattern like '%d/%m/%Y'."
    ),
    click.option(
        "--timezone", metavar="ZONE", help="Time zone of timestamps that have no offset. Default: UTC."
    ),
)
