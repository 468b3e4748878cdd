"""The `recommend` and `similar` commands."""

import sys
from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH
from graphrec.cli.history_options import history_options, user_history_options
from graphrec.cli.options import (
    combine_options,
    create_choice_option,
    master_option,
    rule_options,
)
from graphrec.cli.output import format_cell, json_option, print_output
from graphrec.cli.result_formats import print_recommendations

list_options = combine_options(
    rule_options,
    click.option("--offset", default=0, help="Number of items to skip, for pagination."),
    click.option(
        "--fields",
        default="title",
        show_default=True,
        metavar="A,B",
        help="Item fields to return. `because` adds a short explanation.",
    ),
    json_option,
)


@click.command()
@click.argument("user", required=False)
@list_options
@history_options
@click.option(
    "--all", "everyone", is_flag=True, help="Recommend for all users, as CSV, or as JSON Lines with --json."
)
@click.option(
    "-o",
    "--output",
    type=UNCHECKED_PATH,
    metavar="FILE",
    help="With --all: the output file (.csv, .parquet or .jsonl).",
)
@click.option(
    "--record", metavar="TYPE", help="Record the results as deliveries of TYPE, for --exclude-events."
)
@create_choice_option("--engine", "native|spark", help="With --all: the scoring engine.")
@master_option
def recommend(
    user: str | None,
    items: tuple[str, ...],
    session: str | None,
    repeats: bool,
    repeat_type: tuple[str, ...],
    everyone: bool,
    output: str | None,
    record: str | None,
    engine: str | None,
    master: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Recommend items for a user, a session, a list of items or all users.

    USER together with --items personalizes a basket. The models popular, trending, rising and newest need no user.

    \b
    graphrec recommend u17 --model eges --where brand=Alderwick --where 'price<100'
    graphrec recommend --items i1 --items i2 -n 5 --fields title,because
    graphrec recommend u17 --only-repeats
    graphrec recommend --model trending
    graphrec recommend --all -o mail.csv --record emailed --exclude-events emailed:28d
    """
    options["repeats"] = repeats or repeat_type
    if everyone:
        if user is not None or session is not None or items:
            raise click.UsageError("--all cannot be combined with USER, --session or --items.")
        _recommend_all_users(
            output, record, as_json, options | {"engine": engine or "native", "master": master}
        )
        return
    for name, value in {"output": output, "engine": engine, "master": master}.items():
        if value:
            raise click.UsageError(f"--{name} requires --all.")
    g = create_client()
    if record is not None:
        g.record(user, (), record, session=session)  # Validate the arguments before anything is printed.
    recommendations = g.recommend(user, items=items or None, session=session, **options)
    print_recommendations(recommendations, as_json)
    if record is not None:
        g.record(user, [row.item for row in recommendations], record, session=session)


def _recommend_all_users(
    output: str | None, record: str | None, as_json: bool, options: dict[str, Any]
) -> None:
    output_format = "jsonl" if as_json and not output else None
    counts = create_client().recommend_all(
        output or sys.stdout.buffer, format=output_format, record=record, **options
    )
    if output:
        recorded_note = f", and recorded them as {record}" if record else ""
        text = f"Wrote {counts['rows']:,} rows for {counts['users']:,} users to {output}{recorded_note}."
        print_output(as_json, counts, format_cell(text))


@click.command()
@click.argument("item")
@create_choice_option(
    "--relation", "substitutes|complements", help="List items to buy instead of ITEM, or together with it."
)
@list_options
@click.option("--user", help="Personalize the list for this user.")
@user_history_options
def similar(item: str, repeats: bool, repeat_type: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List the items most similar to ITEM, or its substitutes or complements.

    \b
    graphrec similar i1 --relation substitutes
    graphrec similar i1 --relation complements --user u17
    graphrec similar i1 --model eges --where category=@
    """
    print_recommendations(create_client().similar(item, repeats=repeats or repeat_type, **options), as_json)
