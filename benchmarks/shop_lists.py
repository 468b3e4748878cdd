"""The latency of each of a shop's lists through each interface, against a user's plain list through the same one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import harness
import httpx
import numpy as np
from lookups import report_overhead, time_commands
from workspaces import (
    GRAPHREC_EXECUTABLE,
    build_environment,
    create_request_sender,
    measure_latencies,
    open_workspace,
    run_http_server,
    sample_users,
)

from graphrec import GraphRec

LOGS = ("online-retail", "ml-latest-small")
ROUND_COUNT, CALLS_PER_ROUND = 5, 20  # the first round is a warm-up
PLAIN_LIST = "for a user"
MAX_RATIO = 2  # a personalized list scores twice: for the seed items, and for the user

type Lookup = tuple[str, dict[str, Any]]  # the client method, route or query name, and its parameters


def build_lookups(user: str, item: str) -> dict[str, Lookup]:
    return {
        PLAIN_LIST: ("recommend", {"user": user}),
        "with reasons": ("recommend", {"user": user, "fields": "because"}),
        "buy it again": ("recommend", {"user": user, "only_repeats": True}),
        "basket and user": ("recommend", {"user": user, "items": [item]}),
        "trending": ("recommend", {"model": "trending"}),
        "newest": ("recommend", {"model": "newest"}),
        "substitutes": ("similar", {"item": item, "relation": "substitutes"}),
        "complements and user": ("similar", {"item": item, "relation": "complements", "user": user}),
    }


def build_queries(user: str, item: str) -> dict[str, Lookup]:
    return {
        PLAIN_LIST: ("recommend", {"user": user, "model": "auto"}),
        "buy it again": ("repeats", {"user": user, "model": "auto"}),
        "trending": ("top", {"model": "trending"}),
        "newest": ("top", {"model": "newest"}),
        "substitutes": ("similar", {"item": item, "relation": "substitutes", "model": "auto"}),
    }


def report_interface(job: str, seconds_by_list: dict[str, float]) -> None:
    plain_seconds = seconds_by_list.pop(PLAIN_LIST)
    for label, seconds in seconds_by_list.items():
        report_overhead(f"{job}, {label}", seconds, PLAIN_LIST, plain_seconds, MAX_RATIO)


def measure_median_seconds(
    send: Callable[..., object], requests: list[dict[str, Lookup]]
) -> dict[str, float]:
    """Return each list's median seconds over interleaved rounds. `requests` has the lookups of each subject."""
    rounds = [
        {
            label: measure_latencies(
                lambda lookup: send(lookup[0], **lookup[1]),
                [lookups[label] for lookups in requests[start : start + CALLS_PER_ROUND]],
            )
            for label in requests[0]
        }
        for start in range(0, len(requests), CALLS_PER_ROUND)
    ]
    return {label: float(np.median([durations[label] for durations in rounds[1:]])) for label in requests[0]}


def format_command(name: str, parameters: dict[str, Any]) -> list:
    argument_name = "user" if name == "recommend" else "item"
    command = [GRAPHREC_EXECUTABLE, name]
    for key, value in parameters.items():
        flags = [] if key == argument_name else [f"--{key.replace('_', '-')}"]
        command += flags if value is True else [*flags, *np.atleast_1d(value).tolist()]
    return command


def benchmark_interfaces(g: GraphRec, name: str) -> None:
    users = sample_users(g, ROUND_COUNT * CALLS_PER_ROUND)
    subjects = list(zip(users, (row.item for row in g.recommend(model="popular", n=len(users))), strict=True))
    requests = [build_lookups(*subject) for subject in subjects]
    report_interface(
        f"{name}, client",
        measure_median_seconds(lambda method, **options: getattr(g, method)(**options), requests),
    )
    report_interface(
        f"{name}, Cypher", measure_median_seconds(g.cypher, [build_queries(*subject) for subject in subjects])
    )
    with (
        run_http_server([GRAPHREC_EXECUTABLE, "serve"], build_environment(g), 1) as port,
        httpx.Client(timeout=60, trust_env=False) as http,
    ):
        send = create_request_sender(http, port)
        report_interface(
            f"{name}, HTTP",
            measure_median_seconds(lambda route, **params: send(f"/{route}", **params), requests),
        )
    command_seconds = time_commands(*(format_command(*lookup) for lookup in requests[0].values()), g=g)
    report_interface(f"{name}, command", dict(zip(requests[0], command_seconds, strict=True)))


def benchmark_shop_lists(name: str, data_directory: Path) -> None:
    with open_workspace(data_directory, name, ["auto"]) as g:
        benchmark_interfaces(g, name)


if __name__ == "__main__":
    harness.main(__doc__, {name: partial(benchmark_shop_lists, name) for name in LOGS})
