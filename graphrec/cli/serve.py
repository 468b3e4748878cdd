"""The `serve` and `report` commands."""

from pathlib import Path

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import UNCHECKED_PATH, complete_model_names
from graphrec.cli.output import format_cell, json_option, print_output

DEFAULT_MAX_WORKERS = 4


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Address to bind. A non-loopback address requires GRAPHREC_API_KEY.",
)
@click.option(
    "--port",
    default=8000,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="Port to bind. 0 selects a free port.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help=f"Worker processes, each with a copy of the models. Default: one per core, up to {DEFAULT_MAX_WORKERS}.",
)
@click.option(
    "--project",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="The project whose `schedule` to run. Default: graphrec.toml, if it exists.",
)
@json_option
def serve(host: str, port: int, workers: int | None, project: Path | None, as_json: bool) -> None:
    """Serve recommendations over HTTP, with a web page that explains them.

    \b
    graphrec serve
    curl 'http://127.0.0.1:8000/recommend?user=u17&n=5&fields=title,because'
    """
    from graphrec.client import get_cpu_count
    from graphrec.web import supervisor

    worker_count = workers or min(get_cpu_count(), DEFAULT_MAX_WORKERS)

    def print_url(url: str) -> None:
        print_output(
            as_json, {"url": url, "workers": worker_count}, f"Serving at {url}. Press Ctrl-C to stop."
        )

    supervisor.run_server(host, port, worker_count, project or Path("graphrec.toml"), print_url)


@click.command()
@click.argument("file", type=UNCHECKED_PATH, default="report.html")
@click.option(
    "--model",
    "models",
    multiple=True,
    shell_complete=complete_model_names,
    help="A model whose recommendations to include. Default: up to three models.",
)
@click.option(
    "--user",
    "users",
    multiple=True,
    metavar="ID",
    help="Include this user's id, history and recommendations.",
)
@click.option(
    "--examples",
    is_flag=True,
    help="Include three real users' histories and recommendations, without ids or dates.",
)
@json_option
def report(file: str, models: tuple[str, ...], users: tuple[str, ...], examples: bool, as_json: bool) -> None:
    """Write the web page's views to one HTML file. User data is omitted by default.

    \b
    graphrec report
    graphrec report march.html --model swing --model eges --user u17
    """
    result = create_client().report(file, models=models, users=users, examples=examples)
    print_output(as_json, result, f"Wrote {format_cell(result['file'])}.")
