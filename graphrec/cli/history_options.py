"""The options that select a history, and the rules that depend on it."""

import click

from graphrec.cli.options import combine_options

user_history_options = combine_options(
    click.option("--session", help="Guest session id, used alone or combined with the user's history."),
    click.option("--repeats", is_flag=True, help="Allow items that are already in the history."),
    click.option("--only-repeats", is_flag=True, help="List only items of the history: buy it again."),
    click.option(
        "--repeat-type",
        multiple=True,
        metavar="TYPE",
        help="Allow history items that have only events of TYPE.",
    ),
    click.option(
        "--exclude-events",
        multiple=True,
        metavar="TYPE[:AGE]",
        help="Exclude items with an event or delivery of TYPE within AGE, for example emailed:28d.",
    ),
    click.option("--strict", is_flag=True, help="Fail on an unknown user or item instead of falling back."),
)

history_options = combine_options(
    click.option(
        "--items",
        multiple=True,
        metavar="ID",
        help="Items to recommend for, such as a basket, oldest first. A user personalizes that list.",
    ),
    user_history_options,
)
