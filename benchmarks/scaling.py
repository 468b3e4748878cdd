"""Speedup from one thread to all cores, on simulated data. The target, 10x, assumes 16 cores."""

import time
from functools import cache, partial
from pathlib import Path

import harness
import numpy as np
from scipy.sparse import csr_array
from simulated_graphs import create_graph, create_log, fit_embedding, format_f1
from threadpoolctl import threadpool_limits

from graphrec.jobs.training.fit import fit_trainable
from graphrec.models import registry
from graphrec.models.base import Queries, Run

NODE_COUNT = 1_000_000
EVENT_COUNTS = {"swing": 20_000_000, "als": 20_000_000, "auto": 1_000_000}
THREAD_COUNTS = sorted({1, harness.THREAD_COUNT})
TARGET = 10

get_log = cache(create_log)


def report_thread_speedup(job: str, seconds: list[float], target: float | None = TARGET) -> None:
    harness.report_speedup(f"{job}, {THREAD_COUNTS[-1]} threads", "1 thread", seconds[-1], seconds[0], target)


def benchmark_skipgram(_: Path) -> None:
    """Train deepwalk with its default settings, seeded and unseeded."""
    data, labels = create_graph(NODE_COUNT)
    for is_seeded in (True, False):
        job, runs = f"deepwalk, {'seeded' if is_seeded else 'unseeded'}", []
        fit_embedding(
            "deepwalk", {"walks": 1, "length": 2}, data, Run(is_deterministic=is_seeded)
        )  # compiles
        for threads in THREAD_COUNTS:
            runs.append(fit_embedding("deepwalk", {}, data, Run(threads=threads, is_deterministic=is_seeded)))
            print(f"{job}, {threads} threads: {format_f1(runs[-1].vectors, labels)}", flush=True)
        report_thread_speedup(f"{job}, walks and training", [run.training_seconds for run in runs])
        report_thread_speedup(f"{job}, whole fit", [run.fit_seconds for run in runs], None)
        print(f"Identical vectors: {np.array_equal(runs[0].vectors, runs[-1].vectors)}")


def benchmark_model(name: str, _: Path) -> None:
    """Time a whole seeded fit. The first fit compiles kernels and builds the log's cached matrices."""
    data, seconds, models = get_log(EVENT_COUNTS[name]), [], []
    for threads in (harness.THREAD_COUNT, *THREAD_COUNTS):
        start = time.perf_counter()
        with threadpool_limits(threads):
            models.append(
                fit_trainable(name, registry.create_trainable(name), data, Run(threads=threads)).fitted_model
            )
        seconds.append(time.perf_counter() - start)
    report_thread_speedup(f"{name}, {len(data.events):,} events", seconds[1:])
    queries = Queries(data.events.select_rows(np.arange(20)))
    scores = [csr_array(fitted_model.model.score(queries)).toarray() for fitted_model in models[1:]]
    print(f"Identical scores: {np.array_equal(scores[0], scores[-1])}")


PARTS = {"skipgram": benchmark_skipgram} | {name: partial(benchmark_model, name) for name in EVENT_COUNTS}

if __name__ == "__main__":
    harness.main(__doc__, PARTS)
