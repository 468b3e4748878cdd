"""The `tune` command."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphrec.cli.client_factory import create_client
from graphrec.cli.completion import complete_model_names
from graphrec.cli.options import create_choice_option, training_options
from graphrec.cli.output import format_table, json_option, print_output
from graphrec.cli.result_formats import format_training_reports

if TYPE_CHECKING:
    from graphrec.client import TuningResult

MAX_PRINTED_TRIALS = 5


@click.command()
@click.argument("model", shell_complete=complete_model_names)
@click.option(
    "--trials",
    type=int,
    help="Number of trials. The first uses the default settings. Default: 30 without --budget.",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="Time budget, such as 90 (seconds) or 10m. A trial that would exceed it is not started.",
)
@create_choice_option(
    "--split",
    "time|last|random|basket",
    default="time",
    show_default=True,
    help="Split method, as in `evaluate`.",
)
@click.option(
    "--cut",
    default="0.9",
    show_default=True,
    help="Start of the test period of `evaluate`, which tuning never uses.",
)
@click.option("--windows", default=1, help="Average over this many validation windows.")
@click.option("-k", default=10, show_default=True, help="Cutoff of the ranking metric.")
@click.option("--ratings", is_flag=True, help="Optimize rating prediction (RMSE) instead of ranking (nDCG).")
@click.option(
    "--booked",
    metavar="TYPE",
    help="Optimize the rank of each TYPE event's item at every preceding click (MRR).",
)
@click.option(
    "--shown", metavar="TYPE|any", help="Optimize the rank of the TYPE event's item in logged slates (MRR)."
)
@training_options
@click.option(
    "--train", is_flag=True, help="Train on the whole graph with the best settings, and publish the model."
)
@click.option(
    "--force", is_flag=True, help="With --train: publish even if the live version validates better."
)
@click.option("--save", is_flag=True, help="Save the best settings to graphrec.toml, for `graphrec run`.")
@click.option("--file", type=click.Path(path_type=Path), help="Save the best settings to this file instead.")
@click.option("--as", "name", metavar="NAME", help="Train or save the model under NAME.")
@json_option
def tune(model: str, save: bool, file: Path | None, as_json: bool, **options: Any) -> None:
    """Tune a model's hyperparameters on validation data. Settings given with --set are fixed.

    \b
    graphrec tune rp3beta --trials 40
    graphrec tune swing --budget 120 --train --save
    """
    result = create_client().tune(model, save=file or save, **options)
    print_output(as_json, result, _format_tuning_result(result))


def _format_tuning_result(result: "TuningResult") -> str:
    metric, trials = result["metric"], result["trials"]
    rows: list[dict[str, Any]] = [
        {
            "trial": trial_number,
            metric: trial["score"],
            "settings": _format_settings(trial["settings"]) or "the defaults",
        }
        for trial_number, trial in enumerate(trials, 1)
        if trial["score"] is not None
    ]
    rows.sort(key=lambda row: abs(row[metric] - result["best"]))
    skipped_note = f", {len(trials) - len(rows)} skipped" if len(rows) < len(trials) else ""
    lines = [
        f"Validation: {result['split']}. {len(trials)} trials{skipped_note}.",
        format_table(
            [row for rank, row in enumerate(rows) if rank < MAX_PRINTED_TRIALS or row["trial"] == 1]
        ),
        "",
        f"Best: {result['model']} {_format_settings(result['settings'], '--set ') or 'with its defaults'}",
    ]
    if result["saved"]:
        lines.append(f"Saved to {result['saved']}.")
    if result["trained"]:
        lines += ["", format_training_reports([result["trained"]])]
    return "\n".join(lines)


def _format_settings(settings: dict[str, Any], prefix: str = "") -> str:
    """Format `settings` as shell-quoted NAME=VALUE arguments of `--set`, each preceded by `prefix`."""
    formatted_values = {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()
    }
    return " ".join(prefix + shlex.quote(f"{key}={text}") for key, text in formatted_values.items())
