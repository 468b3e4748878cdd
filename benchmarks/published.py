"""Reproduce the published results in figures/*.toml. A part is MODEL@SPLIT, for example ease@fixed.ncf."""

import time
import tomllib
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from statistics import mean

import harness

from graphrec.data.splits.holdouts import Holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

FIGURES = [
    figure
    for file in sorted((harness.BENCHMARK_DIRECTORY / "figures").glob("*.toml"))
    for figure in tomllib.loads(file.read_text())["figure"]
]
TOLERANCE = 0.02


@cache
def load_folds(split: str, data_directory: Path) -> list[Holdout]:
    """Return the folds of `split`, which is "module.function" in splits/. That function returns one holdout or a
    list.
    """
    module, _, function = split.partition(".")
    holdouts = getattr(import_module(f"splits.{module}"), function)(data_directory)
    return holdouts if isinstance(holdouts, list) else [holdouts]


def fit_and_evaluate(figure: dict, holdout: Holdout) -> dict[str, float]:
    model = registry.create_model(figure["model"], figure.get("settings"))
    fitted_model = FittedModel.fit(figure["model"], model, holdout.train, Run(is_deterministic=False))
    k = next(iter(figure["published"])).partition("@")[2]
    return evaluate_ranking(fitted_model, holdout, int(k)) if k else evaluate_ratings(fitted_model, holdout)


def reproduce_figures(figures: list[dict], data_directory: Path) -> None:
    for figure in figures:
        start = time.perf_counter()
        results = [
            fit_and_evaluate(figure, holdout) for holdout in load_folds(figure["split"], data_directory)
        ]
        for metric, published_value in figure["published"].items():
            measured_value = mean(result[metric] for result in results)
            relative_gain = (
                1 - measured_value / published_value
                if metric == "rmse"
                else measured_value / published_value - 1
            )
            status = "met" if relative_gain >= -figure.get("tolerance", TOLERANCE) else "MISSED"
            print(
                f"{figure['model']} on {figure['split']}, {metric}: {measured_value:.4f}, {figure['source']} "
                f"{published_value:.4f}, {relative_gain:+.1%} ({status}; {time.perf_counter() - start:.0f} s)",
                flush=True,
            )


if __name__ == "__main__":
    parts: dict[str, list[dict]] = {}
    for figure in FIGURES:
        parts.setdefault(f"{figure['model']}@{figure['split']}", []).append(figure)
    harness.main(__doc__, {name: partial(reproduce_figures, figures) for name, figures in parts.items()})
