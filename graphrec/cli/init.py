"""The `init` command."""

from pathlib import Path
from typing import Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH
from graphrec.cli.options import combine_options, source_options
from graphrec.cli.output import json_option, print_output
from graphrec.cli.reading_format import format_readings

kind_options = combine_options(
    *(
        click.option(
            f"--{kind}", type=UNCHECKED_PATH, multiple=True, metavar="FILE", help=f"A file of {kind}."
        )
        for kind in ("items", "users", "links")
    )
)


@click.command()
@click.argument("files", type=UNCHECKED_PATH, nargs=-1, metavar="FILE...")
@kind_options
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="graphrec.toml",
    help="The file to write, which must not exist. Default: graphrec.toml.",
)
@source_options
@json_option
def init(files: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Write a graphrec.toml for these files, for `graphrec run`.

    Whether a FILE holds events, items, users or links is inferred, as are the roles of its columns.
    The file format options apply to the events, which must then be given first, or to the only file.

    \b
    graphrec init 'logs/*.csv' products.csv
    """
    result = create_client().init_project(*files, **options)
    summary = f"Wrote {result['file']}. Check it, and load and train with `graphrec run`."
    print_output(as_json, result, "\n\n".join([*format_readings(result["sources"]), summary]))
