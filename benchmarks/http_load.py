"""`graphrec serve` under 32 connections, against a bare FastAPI route that runs only the history query."""

import asyncio
import json
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from urllib.parse import quote

import harness
import httpx
import numpy as np
import uvloop
from lookups import LOGS, MODELS
from workspaces import GRAPHREC_EXECUTABLE, build_environment, open_workspace, run_servers, sample_users

from graphrec import GraphRec

CONNECTION_COUNT = 32
WARMUP_SECONDS = 5
ROUND_SECONDS = 2
ROUND_COUNT = 3
TARGET_THROUGHPUT_RATIO = 0.5
EVENT_BATCH_SIZE = 1000

type Route = tuple[int, str]  # port, and URL path to which the user id is appended
type TimedResponses = list[tuple[float, int, bytes]]  # seconds, status and body


def generate_load(route: Route, users: Iterator[str], should_continue: Callable[[], bool]) -> TimedResponses:
    """Send requests on every connection while `should_continue()` is true.

    The client uses raw sockets, because it shares the CPU cores with the servers.
    """
    responses: TimedResponses = []

    async def run_connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", route[0])
        while should_continue():
            start = time.perf_counter()
            writer.write(f"GET {route[1]}{next(users)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            responses.append((time.perf_counter() - start, int(headers[9:12]), body))
        writer.close()

    async def run_connections() -> None:
        await asyncio.gather(*(run_connection() for _ in range(CONNECTION_COUNT)))

    uvloop.run(run_connections())
    return responses


def measure_throughput(route: Route, users: Iterator[str], duration_seconds: float) -> tuple[float, float]:
    """Return requests per second and the 99th-percentile latency in milliseconds."""
    start = time.perf_counter()
    responses = generate_load(route, users, lambda: time.perf_counter() < start + duration_seconds)
    assert {status for _, status, _ in responses} == {200}, responses[-1]
    return len(responses) / (time.perf_counter() - start), 1000 * np.percentile(
        [response[0] for response in responses], 99
    )


def benchmark_throughput(graphrec_port: int, baseline_port: int, users: Iterator[str]) -> None:
    routes = {f"bare, {mode}": (baseline_port, f"/{mode}?user=") for mode in ("threads", "async")}
    routes |= {model: (graphrec_port, f"/recommend?model={model}&user=") for model in MODELS}
    for name, route in routes.items():  # warm up until the JVM has compiled both queries
        measure_throughput(route, users, WARMUP_SECONDS if name in ("bare, async", MODELS[0]) else 1)
    rounds = [
        [measure_throughput(route, users, ROUND_SECONDS) for route in routes.values()]
        for _ in range(ROUND_COUNT)
    ]
    medians = dict(zip(routes, np.median(rounds, axis=0), strict=True))
    baseline_throughput = max(measurements[0] for name, measurements in medians.items() if name not in MODELS)
    for name, (requests_per_second, p99_ms) in medians.items():
        ratio = requests_per_second / baseline_throughput
        status = "met" if ratio >= TARGET_THROUGHPUT_RATIO else "MISSED"
        target_status = f", {ratio:.2f}x (target {TARGET_THROUGHPUT_RATIO}x: {status})"
        print(
            f"{name}: {requests_per_second:,.0f} a second, 99% within {p99_ms:.0f} ms{target_status * (name in MODELS)}"
        )


def benchmark_during_publish(g: GraphRec, port: int, users: Iterator[str]) -> None:
    route = port, "/recommend?model=swing&user="
    with subprocess.Popen(
        [GRAPHREC_EXECUTABLE, "-q", "train", "swing"], env=build_environment(g), stdout=subprocess.DEVNULL
    ) as training_process:
        responses = generate_load(route, users, lambda: training_process.poll() is None)
    deadline = time.perf_counter() + 1
    responses += generate_load(route, users, lambda: time.perf_counter() < deadline)
    versions = Counter(json.loads(body)["version"] for _, status, body in responses if status == 200)
    assert len(versions) == 2, versions
    error_count = len(responses) - versions.total()
    max_seconds = max(response[0] for response in responses)
    print(
        f"while publishing: {error_count} errors in {len(responses):,} requests, the slowest {max_seconds:.2f} s"
    )


def benchmark_event_posts(g: GraphRec, port: int) -> None:
    items = g.cypher("MATCH (i:Item) RETURN i.id AS id LIMIT 500")
    rows = [
        {"user": f"load-{k % 50}", "item": items[k // 2]["id"], "type": "view"}
        for k in range(EVENT_BATCH_SIZE)
    ]
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
        for batch_size, repeats in ((EVENT_BATCH_SIZE, 5), (1, 50)):
            post = partial(http.post, "/events", json=rows[:batch_size])
            seconds = harness.measure_seconds(lambda: post().raise_for_status(), repeats)  # noqa: B023
            print(f"POST /events, {batch_size:,} at a time: {1000 * seconds:.1f} ms", flush=True)
    for user in {row["user"] for row in rows}:
        g.forget(user)


def benchmark_server(name: str, data_directory: Path) -> None:
    with (
        open_workspace(data_directory, name, MODELS) as g,
        run_servers(g, harness.THREAD_COUNT) as (graphrec_port, baseline_port),
    ):
        users = cycle(map(quote, sample_users(g, 20_000)))
        benchmark_throughput(graphrec_port, baseline_port, users)
        benchmark_during_publish(g, graphrec_port, users)
        benchmark_event_posts(g, graphrec_port)


if __name__ == "__main__":
    harness.main(__doc__, {name: partial(benchmark_server, name) for name in LOGS})
