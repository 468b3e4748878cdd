"""Time every model with default settings through every interface, on small and large logs not used for tuning.

Name any sizes and models. A model is timed on the first log of that size that it can train on. If GRAPHREC_HOME is
set, measurements are cached there; delete a file under `survey` to measure again.
"""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import harness
import httpx
import numpy as np
import workspaces
from workspaces import GRAPHREC_EXECUTABLE, IMPORT_COMMAND, create_command_runner, measure_latencies

from graphrec import GraphRec
from graphrec.errors import GraphRecError
from graphrec.jobs.training.fit import fit_trainable
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.store.read.dataset import read_dataset

SIZES = {
    "small": ("ml-latest-small", "filmtrust", "taobao-sample"),
    "large": ("retailrocket-sessions", "ciao", "taobao-sample", "ml-1m"),
}
PUBLISHED_NAME = "surveyed"  # each model replaces the previous one, as in nightly retraining
WARMUP_CALL_COUNT = 1000
CALL_COUNT = 60
BATCH_SIZE = 200
# The first four columns are in seconds, the rest in milliseconds per user. `BASELINE_KEYS` maps a column to the
# measurement that is its lower bound.
COLUMNS = ("fit", "publish", "first", "process", "client", "batch", "cypher", "http")
BASELINE_KEYS = {"fit": "read", "process": "imports", "client": "query", "cypher": "query", "http": "route"}

type ModelMeasurements = dict[str, Any]


def measure_median_ms(call: Callable[[str], object], users: list[str]) -> float:
    """Return the median latency of the second of two rounds. A round lasts 0.3 s and has at least 5 calls."""
    for _ in range(2):
        deadline = time.perf_counter() + 0.3
        durations = measure_latencies(
            call,
            (
                user
                for call_count, user in enumerate(users)
                if call_count < 5 or time.perf_counter() < deadline
            ),
        )
    return 1000 * float(np.median(durations))


def get_settings(model_name: str) -> dict[str, Any]:
    """Return the setting overrides: neural models train for one epoch."""
    return {"epochs": 1} if registry.TRAINABLE_MODELS[model_name].path.startswith("neural.") else {}


@contextmanager
def prepare_benchmark(data_directory: Path, log_name: str) -> Iterator[Callable[[str], ModelMeasurements]]:
    """Warm up a server with log `log_name`, and yield a function that measures one model on it."""
    with ExitStack() as stack:
        g = stack.enter_context(workspaces.open_workspace(data_directory, log_name, ["popular"]))
        query_history = stack.enter_context(workspaces.open_history_query(g))
        http = stack.enter_context(httpx.Client(timeout=600, trust_env=False))
        call_graphrec, call_bare_route = (
            workspaces.create_request_sender(http, port)
            for port in stack.enter_context(workspaces.run_servers(g, 1))
        )
        users = workspaces.sample_users(g, WARMUP_CALL_COUNT)
        for call in (
            query_history,
            partial(g.recommend, model="popular"),
            lambda user: call_bare_route("/async", user=user),
        ):
            measure_latencies(call, users)
        create_command_runner(g, [GRAPHREC_EXECUTABLE, "recommend", users[0], "--model", "popular"])()
        timed_users = users[:CALL_COUNT]
        data = read_dataset(g.connection.store)
        sample = data.select_users(np.arange(0, len(data.users), len(data.events) // 5000))

        def measure_model(model_name: str) -> ModelMeasurements:
            with suppress(GraphRecError):  # imports and compilation are not timed
                fit_trainable(
                    model_name, registry.create_trainable(model_name, get_settings(model_name)), sample, Run()
                )
            [report] = g.train(model_name, name=PUBLISHED_NAME, force=True, settings=get_settings(model_name))
            with GraphRec(home=g.connection.workspace.home) as new_client:
                first_call_seconds = harness.measure_seconds(
                    partial(new_client.recommend, users[-1], model=PUBLISHED_NAME, strict=True)
                )
                client_ms = measure_median_ms(
                    partial(new_client.recommend, model=PUBLISHED_NAME), timed_users
                )
                batch_seconds = harness.measure_seconds(
                    partial(new_client.recommend_many, users[:BATCH_SIZE], model=PUBLISHED_NAME)
                )
            return report.seconds | {
                "log": log_name,
                "first": first_call_seconds,
                "process": harness.measure_seconds(
                    create_command_runner(
                        g, [GRAPHREC_EXECUTABLE, "recommend", users[0], "--model", PUBLISHED_NAME]
                    )
                ),
                "imports": harness.measure_seconds(create_command_runner(g, IMPORT_COMMAND)),
                "client": client_ms,
                "batch": 1000 * batch_seconds / len(set(users[:BATCH_SIZE])),
                "query": measure_median_ms(query_history, timed_users),
                "cypher": measure_cypher_ms(g, timed_users),
                "http": measure_median_ms(
                    lambda user: call_graphrec("/recommend", user=user, model=PUBLISHED_NAME), timed_users
                ),
                "route": measure_median_ms(lambda user: call_bare_route("/async", user=user), timed_users),
            }

        yield measure_model


def measure_cypher_ms(g: GraphRec, users: list[str]) -> float | None:
    """Time `recommend` on the published neighbors, or else `nearest` on the published vectors. None if neither
    exists.
    """
    [model] = g.cypher(
        "MATCH (m:Model {name: $model}) RETURN m.neighbors AS lists, m.vector AS key", model=PUBLISHED_NAME
    )
    if model["lists"]:
        return measure_median_ms(lambda user: g.cypher("recommend", user=user, model=PUBLISHED_NAME), users)
    query = "MATCH (i:Item) WHERE i[$key] IS NOT NULL RETURN i.id AS id LIMIT $n"
    items = [row["id"] for row in g.cypher(query, key=model["key"] or "", n=len(users))]
    return (
        measure_median_ms(lambda item: g.cypher("nearest", item=item, model=PUBLISHED_NAME), items)
        if items
        else None
    )


def measure_models(
    data_directory: Path, size: str, model_names: list[str], cache_directory: Path
) -> dict[str, ModelMeasurements]:
    files = {model_name: cache_directory / f"{size}-{model_name}.json" for model_name in model_names}
    for log_name in SIZES[size]:
        if not (remaining := [model_name for model_name, file in files.items() if not file.exists()]):
            break
        with prepare_benchmark(data_directory, log_name) as measure_model:
            for model_name in remaining:
                try:
                    files[model_name].write_text(json.dumps(measurements := measure_model(model_name)))
                    print(format_row(model_name, measurements), flush=True)
                except GraphRecError as error:
                    print(f"{model_name} cannot train on {log_name}: {error}", flush=True)
    return {model_name: json.loads(file.read_text()) for model_name, file in files.items() if file.exists()}


def format_row(name: str, measurements: ModelMeasurements) -> str:
    cells = (
        "" if measurements.get(column) is None else f"{float(f'{measurements[column]:.2g}'):g}"
        for column in COLUMNS
    )
    return f"| {name} | {' | '.join(cells)} |"


def print_table(measurements_by_model: dict[str, ModelMeasurements]) -> None:
    print(f"| Model | {' | '.join(COLUMNS)} |")
    for log_name in dict.fromkeys(measurements["log"] for measurements in measurements_by_model.values()):
        log_measurements = {
            model_name: measurements
            for model_name, measurements in measurements_by_model.items()
            if measurements["log"] == log_name
        }
        baselines = {
            column: np.median(
                [model_measurements[baseline_key] for model_measurements in log_measurements.values()]
            )
            for column, baseline_key in BASELINE_KEYS.items()
        }
        print(
            format_row(f"**`{log_name}`: floor**", baselines),
            *(
                format_row(f"`{model_name}`", model_measurements)
                for model_name, model_measurements in log_measurements.items()
            ),
            sep="\n",
        )


def main() -> None:
    args = harness.parse_arguments(__doc__, dict.fromkeys([*SIZES, *registry.TRAINABLE_MODELS]))
    sizes, model_names = (
        [name for name in names if name in args.parts] or list(names)
        for names in (SIZES, registry.TRAINABLE_MODELS)
    )
    with TemporaryDirectory() as temporary_directory:
        (cache_directory := Path(os.getenv("GRAPHREC_HOME", temporary_directory), "survey")).mkdir(
            parents=True, exist_ok=True
        )
        for size in sizes:
            measurements_by_model = measure_models(args.data, size, model_names, cache_directory)
            print(f"\n== {size}")
            print_table(measurements_by_model)


if __name__ == "__main__":
    main()
