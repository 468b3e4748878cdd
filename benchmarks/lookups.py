"""Lookup latency against its baselines: one history query, imports alone, and a loop of single calls."""

import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
from workspaces import (
    GRAPHREC_EXECUTABLE,
    IMPORT_COMMAND,
    create_command_runner,
    measure_latencies,
    open_history_query,
    open_workspace,
    sample_users,
)

from graphrec import GraphRec

LOGS = ("gowalla", "online-retail")
MODELS = ("swing", "eges", "auto")
WARMUP_CALL_COUNT = 1500
CALL_COUNT = 500
PROCESS_RUN_COUNT = 3
RECOMMEND_ALL_SCRIPT = """
import json, sys, graphrec
print(json.dumps(graphrec.GraphRec(home=sys.argv[1]).recommend_all(sys.argv[2], model="swing", n=int(sys.argv[3]))))
"""


def report_overhead(
    job: str, graphrec_seconds: float, baseline: str, baseline_seconds: float, max_ratio: float
) -> None:
    status = "met" if graphrec_seconds <= max_ratio * baseline_seconds else "MISSED"
    ratio = graphrec_seconds / baseline_seconds
    times = f"{1000 * graphrec_seconds:.2f} ms, {baseline} {1000 * baseline_seconds:.2f} ms, {ratio:.2f}x"
    print(f"{job}: {times} (target within {max_ratio:g}x: {status})", flush=True)


def benchmark_single_lookups(g: GraphRec, name: str) -> dict[str, float]:
    """Time single-user lookups and the bare query in alternating rounds. Return each model's mean seconds."""
    users = sample_users(g, WARMUP_CALL_COUNT + CALL_COUNT)
    with open_history_query(g) as query_history:
        calls = {"bare": query_history} | {model: partial(g.recommend, model=model) for model in MODELS}
        for label, call in calls.items():  # warm up until the JVM has compiled both queries
            measure_latencies(call, users[: WARMUP_CALL_COUNT if label in ("bare", MODELS[0]) else 20])
        rounds = [
            {label: measure_latencies(call, users[start : start + 50]) for label, call in calls.items()}
            for start in range(WARMUP_CALL_COUNT, len(users), 50)
        ]
    durations = {
        label: np.concatenate([round_durations[label] for round_durations in rounds]) for label in calls
    }
    print(f"{name}, bare query: 99th percentile {np.percentile(durations['bare'], 99) * 1000:.2f} ms")
    for model in MODELS:
        median, target = np.median(durations[model]), 6 if model == "auto" else 2
        report_overhead(
            f"{name}, {model}, median", median, "bare query", np.median(durations["bare"]), target
        )
        report_overhead(
            f"{name}, {model}, 99th percentile", np.percentile(durations[model], 99), "median", median, 4
        )
    return {model: durations[model].mean() for model in MODELS}


def time_commands(*commands: list, g: GraphRec | None = None) -> np.ndarray:
    """Return each command's median seconds over interleaved rounds. A warm-up round lets Python cache its bytecode."""
    rounds = [
        [harness.measure_seconds(create_command_runner(g, command)) for command in commands]
        for _ in range(1 + PROCESS_RUN_COUNT)
    ]
    return np.median(rounds[1:], axis=0)


def benchmark_cli_lookups(g: GraphRec, name: str) -> None:
    [user] = sample_users(g, 1)
    commands = [[GRAPHREC_EXECUTABLE, "recommend", user, "--model", model] for model in MODELS]
    baseline_seconds, *graphrec_seconds = time_commands(IMPORT_COMMAND, *commands, g=g)
    for model, seconds in zip(MODELS, graphrec_seconds, strict=True):
        report_overhead(f"{name}, graphrec recommend, {model}", seconds, "imports", baseline_seconds, 1.5)


def benchmark_recommend_all(g: GraphRec, name: str, mean_seconds: dict[str, float]) -> None:
    with TemporaryDirectory() as temporary_directory:
        for model in MODELS[:2]:
            start = time.perf_counter()
            user_count = g.recommend_all(Path(temporary_directory, "all.csv"), model=model)["users"]
            graphrec_seconds = time.perf_counter() - start
            harness.report_speedup(
                f"{name}, --all, {model}",
                f"{user_count:,} single calls",
                graphrec_seconds,
                user_count * mean_seconds[model],
                100,
            )


def benchmark_lookups(name: str, data_directory: Path) -> None:
    with open_workspace(data_directory, name, MODELS) as g:
        mean_seconds = benchmark_single_lookups(g, name)
        benchmark_cli_lookups(g, name)
        benchmark_recommend_all(g, name, mean_seconds)


def benchmark_memory(data_directory: Path) -> None:
    """Print the peak memory of `recommend --all` in a subprocess, for increasing output sizes."""
    with (
        open_workspace(data_directory, LOGS[0], MODELS[:1]) as g,
        TemporaryDirectory() as temporary_directory,
    ):
        for file, n in product(("all.csv", "all.parquet"), (140, 280)):
            script_result = harness.run_script(
                sys.executable,
                "-c",
                RECOMMEND_ALL_SCRIPT,
                g.connection.workspace.home,
                Path(temporary_directory, file),
                n,
            )
            print(
                f"{file}: {script_result.result['rows']:,} rows, peak {script_result.peak_mb:.0f} MB",
                flush=True,
            )


def benchmark_help(data_directory: Path) -> None:
    graphrec_seconds, baseline_seconds = time_commands(
        [GRAPHREC_EXECUTABLE, "--help"], [sys.executable, "-c", "import click"]
    )
    report_overhead("graphrec --help", graphrec_seconds, "import click", baseline_seconds, 3)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {name: partial(benchmark_lookups, name) for name in LOGS}
        | {"memory": benchmark_memory, "help": benchmark_help},
    )
