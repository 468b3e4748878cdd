"""The command line. Each command parses its arguments, calls the client and prints. Its module is imported lazily."""

import io
import sys
from importlib import import_module
from typing import Any, override

import click

from graphrec.cli.diagnostics import enable_diagnostics
from graphrec.cli.output import print_diagnostic
from graphrec.cli.signals import interrupt_on_termination
from graphrec.client import limit_library_threads
from graphrec.errors import GraphRecError, UsageError

# Command name -> module name. The function is named after the command.
COMMANDS = {
    "demo": "demo",
    "ingest": "ingest",
    "encode": "encode",
    "train": "train",
    "recommend": "lookup",
    "similar": "lookup",
    "explain": "explain",
    "rank": "rank",
    "predict": "predict",
    "serve": "serve",
    "report": "serve",
    "audience": "analysis",
    "evaluate": "evaluate",
    "tune": "tune",
    "cypher": "cypher",
    "export": "export",
    "analogy": "analysis",
    "weights": "analysis",
    "consistency": "analysis",
    "mislabels": "analysis",
    "map": "analysis",
    "init": "init",
    "run": "ingest",
    "models": "status",
    "status": "status",
    "rollback": "train",
    "sync": "mapping",
    "write-back": "mapping",
    "prune": "edit",
    "hide": "edit",
    "forget": "edit",
    "merge-users": "edit",
    "db": "db",
}


class LazyCommandGroup(click.Group):
    """A click group that imports a command's module on first use."""

    @override
    def main(self, *args: Any, **options: Any) -> Any:
        limit_library_threads()
        if isinstance(sys.stdout, io.TextIOWrapper):
            # stdout's encoding may not cover all characters of an item title.
            sys.stdout.reconfigure(errors="backslashreplace")
        # On Windows, click would expand the * of `item*` and the $name of a Cypher parameter.
        return super().main(*args, windows_expand_args=False, **options)

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return getattr(import_module(f"graphrec.cli.{COMMANDS[name]}"), name.replace("-", "_"))

    @override
    def invoke(self, ctx: click.Context) -> Any:
        """Run the command. Report an expected error as one line, with exit code 2 for a usage error and 1 otherwise."""
        try:
            with interrupt_on_termination(), enable_diagnostics(quiet=ctx.params["quiet"]):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message
        except (GraphRecError, OSError, MemoryError, click.UsageError) as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            print_diagnostic(f"Error: {_format_error(error)}")
            sys.exit(2 if isinstance(error, UsageError | click.UsageError) else 1)


def _format_error(error: Exception) -> str:
    if isinstance(error, click.UsageError):
        return f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'graphrec'} --help`."
    if isinstance(error, MemoryError):
        return "Out of memory. Reduce `dim` or `neighbors`, or train on fewer events with `events.since`."
    return str(error)


@click.group(
    "graphrec",
    cls=LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="graphrec")
@click.option("-q", "--quiet", is_flag=True, help="Suppress progress and informational messages.")
def main(quiet: bool) -> None:
    """A recommender system backed by Neo4j. Start with `graphrec demo`."""
