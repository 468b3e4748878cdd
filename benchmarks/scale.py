"""Every step from a file to a lookup, on the simulated shop at three sizes and with a million items.

Name any sizes and steps, or `table` to print the saved measurements. The data directory keeps each size's workspace
and measurements, so each step runs once, in a subprocess. Delete its file under `figures` to run it again.
"""

import json
import math
import os
import pickle
import resource
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import harness
import numpy as np
import psutil
from workspaces import measure_latencies

from graphrec import GraphRec
from graphrec.connection import Connection
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.jobs.training import train
from graphrec.jobs.training.fit import fit_trainable
from graphrec.models.base import Queries
from graphrec.models.fitted import FittedModel
from graphrec.neo4j_server.workspace import Workspace
from graphrec.recommend import top_k
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules
from graphrec.store.model_registry.publish import publish_version
from graphrec.store.read.dataset import read_dataset

# Size -> (event count, item count). None derives the item count from the event count.
SIZES = {"1m": (10**6, None), "10m": (10**7, None), "50m": (5 * 10**7, None), "wide": (3 * 10**6, 10**6)}
MODELS = ("swing", "eges", "auto")
SETTINGS = {("wide", "eges"): {"walks": 3}}  # other settings keep their defaults
SERVER_ENVIRONMENT = {"GRAPHREC_HEAP": "1500m", "GRAPHREC_PAGE_CACHE": "1500m"}  # at every size
WARMUP_CALL_COUNT = 700
CALL_COUNT = 300
CALLS_PER_ROUND = 30
RECALL_QUERY_COUNT = 100
MAX_TIME_GROWTH = 12
MAX_MEMORY_GROWTH = 10
MAX_LOOKUP_GROWTH = 2

type StepMeasurements = dict[str, Any]


def get_server_process(directory: Path) -> psutil.Process | None:
    state = Workspace(directory / "home").get_running_server()
    return psutil.Process(state.pid) if state else None


@contextmanager
def measure_resources(directory: Path) -> Iterator[StepMeasurements]:
    """Yield a dict that receives times and memory on exit. The importer's CPU time is counted as the server's."""

    def read_clocks() -> np.ndarray:
        cpu_times, server = os.times(), get_server_process(directory)
        java_seconds = (
            cpu_times.children_user
            + cpu_times.children_system
            + (sum(server.cpu_times()[:2]) if server else 0)
        )
        return np.array([time.perf_counter(), cpu_times.user + cpu_times.system, java_seconds])

    measurements: StepMeasurements = {}
    start = read_clocks()
    yield measurements
    measurements.update(
        zip(("wall", "python", "server"), (read_clocks() - start).round(2).tolist(), strict=True)
    )
    measurements["python_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    if server := get_server_process(directory):
        measurements["server_mb"] = server.memory_info().rss // 2**20


def save_pickle(value: object, path: Path) -> None:
    with path.open("wb") as target:
        pickle.dump(value, target, pickle.HIGHEST_PROTOCOL)


def load_pickle(path: Path) -> Any:
    with path.open("rb") as source:
        return pickle.load(source)


@contextmanager
def open_connection(directory: Path) -> Iterator[Connection]:
    with Connection(home=directory / "home") as connection:
        connection.store.read("RETURN 1")
        yield connection


def generate_shop(directory: Path) -> StepMeasurements:
    event_count, item_count = SIZES[directory.name]
    with measure_resources(directory) as measurements:
        SyntheticShop(event_count, item_count=item_count).write(directory / "files")
    return measurements


def measure_ingest(directory: Path) -> StepMeasurements:
    with GraphRec(home=directory / "home") as g, measure_resources(directory) as measurements:
        measurements["stored"] = g.ingest(
            directory / "files/events.csv", items=directory / "files/items.csv"
        ).stored
    shutil.rmtree(directory / "files")
    measurements["disk_mb"] = sum(file.stat().st_size for file in (directory / "home").rglob("*")) // 2**20
    return measurements


def measure_read(directory: Path) -> StepMeasurements:
    with open_connection(directory) as connection, measure_resources(directory) as measurements:
        data = read_dataset(connection.store)
    save_pickle(data, directory / "data.pickle")
    return measurements | {"users": len(data.users), "items": len(data.items)}


def measure_fit(model_name: str, directory: Path) -> StepMeasurements:
    """Measure the part of `train` between reading the dataset and publishing."""
    data = load_pickle(directory / "data.pickle")
    run = train.create_run(None, None)
    with measure_resources(directory) as measurements:
        fit_result = fit_trainable(
            model_name,
            train.create_checked_model(model_name, SETTINGS.get((directory.name, model_name), {})),
            data,
            run,
        )
        artifact = train.build_artifact(fit_result, data, run, len(data.events), None)
    save_pickle(artifact, directory / f"{model_name}.pickle")
    return measurements | {"weights_mb": len(artifact.weights) // 2**20, "why": fit_result.selection_reason}


def measure_publish(model_name: str, directory: Path) -> StepMeasurements:
    artifact = load_pickle(directory / f"{model_name}.pickle")
    if directory.name == "wide":  # a lookup reads only the weights
        artifact = replace(artifact, neighbors=None, item_vectors=None)
    with open_connection(directory) as connection, measure_resources(directory) as measurements:
        measurements.update(publish_version(connection.get_writable_store(), model_name, artifact)[1])
    return measurements


def measure_lookups(directory: Path) -> StepMeasurements:
    """Time lookups for random users in interleaved rounds. No user is reused across models, to avoid cache hits."""
    rng = np.random.default_rng(0)
    user_count = SIZES[directory.name][0] // 30
    with open_connection(directory), GraphRec(home=directory / "home") as g:
        sampled_ids = [f"u{index + 1}" for index in rng.permutation(user_count)[: 4 * WARMUP_CALL_COUNT]]
        rows = g.cypher(
            "UNWIND $ids AS id MATCH (u:User {id: id}) RETURN collect(id) AS ids", ids=sampled_ids
        )
        users = rows[0]["ids"]
        calls = {model_name: partial(g.recommend, model=model_name) for model_name in MODELS}
        for model_name, call in calls.items():  # warm up until the JVM has compiled the queries
            measure_latencies(
                call, users[: WARMUP_CALL_COUNT if model_name == MODELS[0] else WARMUP_CALL_COUNT // 7]
            )
        durations: dict[str, list[np.ndarray]] = {model_name: [] for model_name in MODELS}
        with measure_resources(directory) as measurements:
            for round_index, model_name in enumerate(MODELS * (CALL_COUNT // CALLS_PER_ROUND)):
                durations[model_name].append(
                    time_round(
                        calls[model_name],
                        users[WARMUP_CALL_COUNT + round_index * CALLS_PER_ROUND :][:CALLS_PER_ROUND],
                        get_server_process(directory),
                    )
                )
    for model_name, rounds in durations.items():
        milliseconds = (1000 * np.median(np.concatenate(rounds), axis=0)).round(2).tolist()
        measurements[model_name] = dict(zip(("wall", "python", "server"), milliseconds, strict=True))
    return measurements


def time_round(call: Callable[[str], object], users: list[str], server: psutil.Process) -> np.ndarray:
    """Return (wall, client CPU, server CPU) seconds for each of `users`.

    Server CPU time is the mean over the round, and excludes the JIT compiler threads.
    """

    def read_server_cpu_seconds() -> float:
        seconds = 0.0
        for thread in Path(f"/proc/{server.pid}/task").iterdir():
            with suppress(OSError):
                if "Compiler" not in (thread / "comm").read_text():
                    seconds += int((thread / "schedstat").read_text().split()[0]) / 1e9
        return seconds

    server_start_seconds = read_server_cpu_seconds()
    timestamps = [(time.perf_counter(), time.process_time())]
    for user in users:
        call(user)
        timestamps.append((time.perf_counter(), time.process_time()))
    return np.column_stack(
        (
            np.diff(timestamps, axis=0),
            np.full(len(users), (read_server_cpu_seconds() - server_start_seconds) / len(users)),
        )
    )


def measure_recall(directory: Path) -> StepMeasurements:
    """Return the recall@10 of approximate retrieval against exact scoring, unfiltered and with 55% of items allowed."""
    data = load_pickle(directory / "data.pickle")
    rng = np.random.default_rng(1)
    measurements = {}
    queries = Queries(
        data.events.select_rows(rng.choice(np.flatnonzero(np.diff(data.events.indptr)), RECALL_QUERY_COUNT))
    )
    masks = np.ones(len(data.items), bool), rng.random(len(data.items)) < 0.55
    for model_name in MODELS[1:]:
        recommender = Recommender(
            FittedModel.from_bytes(load_pickle(directory / f"{model_name}.pickle").weights),
            Catalog.from_dataset(data),
        )
        recalls = []
        for start in range(0, RECALL_QUERY_COUNT, 10):
            batch = queries.select_rows(np.arange(start, start + 10))
            scores = recommender.model.score(recommender.map_to_model_indices(batch))
            for allowed in masks:
                exact = top_k.take_top(
                    top_k.select_top_entries(scores.copy(), allowed, batch.events, 10), 10, 10
                )
                retrieved_items = recommender.recommend(batch, 10, ListRules(), allowed).items
                recalls.append(
                    np.mean(np.take_along_axis(scores, retrieved_items, 1) >= exact.scores[:, -1:] - 1e-5)
                )
        measurements[model_name] = np.reshape(recalls, (-1, 2)).mean(axis=0).round(4).tolist()
    return measurements


STEPS: dict[str, Callable[[Path], StepMeasurements]] = {
    "simulate": generate_shop,
    "ingest": measure_ingest,
    "read": measure_read,
    **{model_name: partial(measure_fit, model_name) for model_name in MODELS},
    **{f"publish-{model_name}": partial(measure_publish, model_name) for model_name in MODELS},
    "lookup": measure_lookups,
    "recall": measure_recall,
}


def run_steps(directory: Path, steps: list[str]) -> None:
    (directory / "figures").mkdir(parents=True, exist_ok=True)
    try:
        for step in steps:
            if not (file := directory / "figures" / f"{step}.json").exists():
                script_result = harness.run_script(sys.executable, __file__, "--alone", step, directory)
                measurements = script_result.result | {"family_mb": round(script_result.peak_mb)}
                file.write_text(json.dumps(measurements))
                print(directory.name, step, measurements, flush=True)
    finally:
        Workspace(directory / "home").stop()


def get_step_cost(step: str, measurements: StepMeasurements) -> tuple[float, float]:
    """Return CPU seconds and peak megabytes. A fit uses no server, and an ingest starts the server as a child
    process.
    """
    if step in MODELS:
        return measurements["python"], measurements["python_mb"]
    total_mb = (
        measurements["family_mb"]
        if step == "ingest"
        else measurements["python_mb"] + measurements["server_mb"]
    )
    return measurements["python"] + measurements["server"], total_mb


def print_table(data_directory: Path) -> None:
    """Print each step's cost, and its growth factor between consecutive sizes per tenfold increase in events."""
    for step in list(STEPS)[1:-1]:
        files = {size: data_directory / size / "figures" / f"{step}.json" for size in SIZES}
        measurements_by_size = {
            size: json.loads(file.read_text()) for size, file in files.items() if file.exists()
        }
        for size, measurements in measurements_by_size.items():
            seconds, megabytes = get_step_cost(step, measurements)
            print(f"{step}, {size}: {measurements['wall']:.1f} s, {seconds:.1f} CPU s, {megabytes:,} MB")
        if step == "lookup":
            for size, model_name in (
                (size, model_name)
                for size in measurements_by_size
                for model_name in MODELS
                if "1m" in measurements_by_size
            ):
                cpu_ms, baseline_ms = (
                    measurements_by_size[compared_size][model_name]["python"]
                    + measurements_by_size[compared_size][model_name]["server"]
                    for compared_size in (size, "1m")
                )
                print(
                    f"  {size}, {model_name}: {measurements_by_size[size][model_name]} ms, "
                    f"{format_growth(cpu_ms / baseline_ms, MAX_LOOKUP_GROWTH)}"
                )
            continue
        for small, large in pairwise(size for size in measurements_by_size if not SIZES[size][1]):
            decades = math.log10(SIZES[large][0] / SIZES[small][0])
            seconds, memory = np.divide(
                get_step_cost(step, measurements_by_size[large]),
                get_step_cost(step, measurements_by_size[small]),
            ) ** (1 / decades)
            print(
                f"  {small} to {large}: time {format_growth(seconds, MAX_TIME_GROWTH)}, "
                f"memory {format_growth(memory, MAX_MEMORY_GROWTH)}"
            )


def format_growth(ratio: float, max_ratio: float) -> str:
    return f"{ratio:.1f}x (at most {max_ratio}x: {'met' if ratio <= max_ratio else 'MISSED'})"


def main() -> None:
    args = harness.parse_arguments(__doc__, dict.fromkeys([*SIZES, *STEPS, "table"]))
    os.environ.update(SERVER_ENVIRONMENT)
    sizes, steps = ([name for name in names if name in args.parts] for names in (SIZES, STEPS))
    for size in sizes or (SIZES if steps else ()):
        run_steps(args.data / size, steps or list(STEPS))
    if "table" in args.parts:
        print_table(args.data)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(STEPS[sys.argv[2]](Path(sys.argv[3]))))
    else:
        main()
