"""Time every command through each of its interfaces, on a small and a large log not used for kernel tuning.

The baselines are printed first: process imports, a bare history query and route, and one read of the whole graph.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import harness
import httpx
import logs
import numpy as np
import workspaces
from workspaces import GRAPHREC_EXECUTABLE, IMPORT_COMMAND, create_command_runner, measure_latencies

from graphrec import GraphRec
from graphrec.store.read.dataset import read_dataset

# Size -> (log name, attribute kind).
LOGS = {
    "small": ("ml-latest-small", "genres"),
    "large": ("ciao", "category"),
}
MODELS = ("swing", "eges", "bias-svd", "auto")
WARMUP_CALL_COUNT = 1000
MAX_CALL_COUNT = 21
TIME_BUDGET_SECONDS = 1

type OptionalCall = Callable[[], object] | None


class CommandCase(NamedTuple):
    name: str
    arguments: str | None  # of the CLI command
    client: OptionalCall = None
    http: OptionalCall = None
    cypher: OptionalCall = None


def measure_median_ms(call: OptionalCall) -> str:
    """Return the formatted median latency of the calls made in `TIME_BUDGET_SECONDS` after one warm-up call.

    A call that takes at least twice that budget is made only once.
    """
    if call is None:
        return ""
    durations = [harness.measure_seconds(call)]
    deadline = time.perf_counter() + TIME_BUDGET_SECONDS
    while (
        durations[0] < 2 * TIME_BUDGET_SECONDS
        and len(durations) <= MAX_CALL_COUNT
        and time.perf_counter() < deadline
    ):
        durations.append(harness.measure_seconds(call))
    median_ms = 1000 * np.median(durations[1:] or durations)
    return f"{median_ms:,.0f}" if median_ms >= 10 else f"{median_ms:.1f}"


def generate_lookup_cases(
    g: GraphRec, http: Callable, user: str, items: list[str], attribute_kind: str
) -> Iterator[CommandCase]:
    a, b, c = items[:3]
    [top_result] = g.recommend(user, n=1, fields=[attribute_kind])
    where = f"{attribute_kind}={np.ravel(top_result.fields[attribute_kind])[0]}"
    explained_item = top_result.item

    def create_recommend_case(
        name: str, arguments: str, query: OptionalCall = None, **options: object
    ) -> CommandCase:
        return CommandCase(
            name,
            f"recommend {arguments}",
            partial(g.recommend, **options),
            partial(http, "/recommend", **options),
            query,
        )

    def bind_query(query: str, **params: object) -> OptionalCall:
        return partial(g.cypher, query, **params)

    yield create_recommend_case(
        "recommend", user, bind_query("recommend", user=user, model="auto"), user=user
    )
    yield create_recommend_case("recommend --where", f"{user} --where {where}", user=user, where=where)
    yield create_recommend_case(
        "recommend --max-per",
        f"{user} --max-per {attribute_kind}=2",
        user=user,
        max_per=f"{attribute_kind}=2",
    )
    yield create_recommend_case(
        "recommend --fields because", f"{user} --fields because", user=user, fields="because"
    )
    yield create_recommend_case(
        "recommend --items",
        f"--items {a} --items {b}",
        bind_query("recommend", items=[a, b], model="auto"),
        items=[a, b],
    )
    for model in ("adamic-adar", "metapath"):
        yield create_recommend_case(
            f"recommend, {model} untrained",
            f"{user} --model {model}",
            bind_query(model, user=user),
            user=user,
            model=model,
        )
    for model, query in (("auto", "similar"), ("eges", "nearest")):
        parameters = {"item": a, "model": model}
        calls = (
            partial(g.similar, **parameters),
            partial(http, "/similar", **parameters),
            bind_query(query, **parameters),
        )
        yield CommandCase(f"similar, {model}", f"similar {a} --model {model}", *calls)
    parameters = {"user": user, "item": explained_item}
    calls = (
        partial(g.explain, **parameters),
        partial(http, "/explain", **parameters),
        bind_query("why", **parameters, model="auto"),
    )
    yield CommandCase("explain", f"explain {user} {explained_item}", *calls)
    calls = partial(g.rank, items, user=user), partial(http, "/rank", {"items": items, "user": user})
    yield CommandCase(f"rank, {len(items)} items", f"rank --user {user} {' '.join(items)}", *calls)
    yield CommandCase(
        "predict", f"predict {user} {a} --model bias-svd", partial(g.predict, user, a, "bias-svd")
    )
    yield CommandCase("audience", f"audience {a} --model eges", partial(g.audience, a, "eges"))
    yield CommandCase("analogy", f"analogy {a} {b} {c} --model eges", partial(g.analogy, a, b, c, "eges"))
    yield CommandCase("weights", f"weights {a} --model eges", partial(g.weights, a, "eges"))
    yield CommandCase(
        "cypher neighborhood",
        f"cypher neighborhood --param item={a}",
        cypher=bind_query("neighborhood", item=a),
    )
    yield CommandCase("cypher statistics", "cypher statistics", cypher=bind_query("statistics"))
    yield CommandCase("status", "status", g.status, partial(http, "/"))
    yield CommandCase("models", "models", g.models)
    yield CommandCase("a user's page", None, http=partial(http, "/user", id=user))
    yield CommandCase("an item's page", None, http=partial(http, "/item", id=a))


def generate_write_cases(g: GraphRec, http: Callable, item: str) -> Iterator[CommandCase]:
    """Yield write operations that together leave the graph unchanged."""

    def prepend_track(operation: Callable[[], object]) -> OptionalCall:
        return lambda: (g.track("visitor", item), operation())

    yield CommandCase(
        "track",
        None,
        partial(g.track, "visitor", item),
        partial(http, "/events", [{"user": "visitor", "item": item}]),
    )
    g.track("other", item)
    yield CommandCase(
        "merge-users, after a track",
        "merge-users visitor other",
        prepend_track(partial(g.merge_users, "visitor", "other")),
    )
    yield CommandCase("forget, after a track", "forget other", prepend_track(partial(g.forget, "visitor")))
    yield CommandCase(
        "hide",
        f"hide {item}",
        partial(g.hide, item, False),
        partial(http, "/items", [{"item": item, "hidden": False}], "PUT"),
    )
    yield CommandCase(
        "recommend, after a hide",
        None,
        lambda: (g.hide(item), g.hide(item, False), g.recommend(items=[item])),
    )


def generate_bulk_cases(log_path: Path, attribute_kind: str, output_directory: Path) -> Iterator[CommandCase]:
    """Return the long-running commands, which are timed only through the CLI."""
    arguments_by_name = {
        "recommend --all": f"recommend --all -o {output_directory}/all.csv",
        "recommend --all, swing": f"recommend --all -o {output_directory}/all.csv --model swing",
        "recommend --all --fields because": f"recommend --all -o {output_directory}/all.csv --fields because",
        "consistency": f"consistency {attribute_kind} --model eges",
        "mislabels": f"mislabels {attribute_kind} --model eges",
        "map": f"map {output_directory}/map.html --model eges",
        "report": f"report {output_directory}/report.html",
        "export vectors": f"export vectors {output_directory}/vectors.parquet --model eges",
        "export neighbors": f"export neighbors {output_directory}/related.csv --model swing",
        "export events": f"export events {output_directory}/log.parquet",
        "export graph": f"export graph {output_directory}/graph.graphml",
        "evaluate swing": "evaluate swing",
        "tune swing, 5 trials": "tune swing --trials 5",
        "train swing, again": "train swing",
        "rollback": "rollback swing",
        "ingest, again": f"ingest {log_path}",
        "db backup": f"db backup {output_directory}/graph.dump",
        "db restore": f"db restore {output_directory}/graph.dump --yes",
        "db stop": "db stop",
        "db start": "db start",
    }
    return (CommandCase(name, arguments) for name, arguments in arguments_by_name.items())


def time_case(g: GraphRec, case: CommandCase) -> None:
    cli_seconds = (
        case.arguments
        and f"{harness.measure_seconds(create_command_runner(g, [GRAPHREC_EXECUTABLE, *case.arguments.split()])):.2f}"
    )
    print(
        f"| {case.name} | {cli_seconds or ''} | {' | '.join(map(measure_median_ms, case[2:]))} |", flush=True
    )


def benchmark_commands(size: str, data_directory: Path) -> None:
    log_name, attribute_kind = LOGS[size]
    with (
        workspaces.open_workspace(data_directory, log_name, MODELS) as g,
        TemporaryDirectory() as output_directory,
    ):
        with ExitStack() as stack:
            query_history, client = map(
                stack.enter_context,
                (workspaces.open_history_query(g), httpx.Client(timeout=600, trust_env=False)),
            )
            http, call_bare_route = (
                workspaces.create_request_sender(client, port)
                for port in stack.enter_context(workspaces.run_servers(g, 1))
            )
            users = workspaces.sample_users(g, WARMUP_CALL_COUNT)
            for call in (
                query_history,
                partial(g.recommend, model="swing"),
                lambda user: call_bare_route("/async", user=user),
            ):
                measure_latencies(call, users)
            user = sorted(users[:MAX_CALL_COUNT], key=lambda user: len(query_history(user)["items"]))[
                MAX_CALL_COUNT // 2
            ]
            items = [row.item for row in g.recommend(user, model="popular", n=500)][::10]
            create_command_runner(g, [GRAPHREC_EXECUTABLE, "recommend", user])()
            print("| Job | CLI, s | Client, ms | HTTP, ms | Cypher, ms |")
            baseline_ms = map(
                measure_median_ms,
                (partial(query_history, user), partial(call_bare_route, "/async", user=user)),
            )
            import_seconds = harness.measure_seconds(create_command_runner(g, IMPORT_COMMAND), 3)
            print(f"| floor | {import_seconds:.2f} | {' | '.join(baseline_ms)} | |")
            time_case(g, CommandCase("reading the graph", None, partial(read_dataset, g.connection.store)))
            for cases in (
                generate_lookup_cases(g, http, user, items, attribute_kind),
                generate_write_cases(g, http, items[0]),
            ):
                for case in cases:
                    time_case(g, case)
        for case in generate_bulk_cases(
            data_directory / logs.EVENT_FILES[log_name][0], attribute_kind, Path(output_directory)
        ):
            time_case(g, case)


if __name__ == "__main__":
    harness.main(__doc__, {size: partial(benchmark_commands, size) for size in LOGS})
