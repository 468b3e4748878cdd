"""Shell completion of parameter values. Nothing here loads a model or queries the database."""

from collections.abc import Callable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

# One line per model: its name, then its setting names. Reading them from the model class would import PyTorch on
# every completion.
SETTINGS_PATH = Path(__file__).with_name("settings.txt")
ALL_MODELS_KEY = "*"

# Completed as a path but not validated, because the value may be a glob pattern.
UNCHECKED_PATH = click.Path(readable=False)


def create_choice_completer(choices: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Return a completer for `choices`, written `a|b|c`. The client validates the value."""
    return lambda ctx, parameter, prefix: [
        choice for choice in choices.split("|") if choice.startswith(prefix)
    ]


def complete_model_names(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    from graphrec.client import TRAINABLE_MODELS

    return [
        CompletionItem(name, help=entry.use_case)
        for name, entry in TRAINABLE_MODELS.items()
        if name.startswith(prefix)
    ]


def complete_setting_names(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """Complete the setting names of the models on the command line, or of the default model if there are none."""
    from graphrec.client import DEFAULT_MODEL

    settings_by_model = {
        model: names for model, *names in map(str.split, SETTINGS_PATH.read_text("utf-8").splitlines())
    }
    # While an option's value is incomplete, click leaves the positional arguments in `ctx.args`.
    arguments = [*ctx.args, *(ctx.params.get("models") or ()), ctx.params.get("model")]
    models = [argument for argument in arguments if argument in settings_by_model] or [DEFAULT_MODEL]
    names = dict.fromkeys(name for model in (*models, ALL_MODELS_KEY) for name in settings_by_model[model])
    return [f"{name}=" for name in names if name.startswith(prefix)]
