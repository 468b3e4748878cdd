"""Swing: for all items against LibRecommender's Rust core, and for one item in Cypher against the four-hop pattern."""

import json
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import logs
import numpy as np
from scipy.sparse import save_npz

from graphrec.data.arrays.matrices import truncate_rows
from graphrec.jobs.analysis.cypher import run_cypher
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.graph.shared_users import get_users_in_sample_order
from graphrec.readers.options import SourceOptions

FOUR_HOP_MATCH = """
MATCH (a:Item {id: $item})<-[:INTERACTED]-(u)-[:INTERACTED]->(b)<-[:INTERACTED]-(v)-[:INTERACTED]->(a)
WHERE u.id < v.id
"""
PAIR_WEIGHT = "1 / sqrt(COUNT { (u)-[:INTERACTED]->() } * COUNT { (v)-[:INTERACTED]->() })"
RETURN_TOP_ITEMS = "WITH b, sum(weight) AS score ORDER BY score DESC LIMIT 10 RETURN b.id AS item, score"
PATTERNS = {
    "the four-hop pattern": f"""{FOUR_HOP_MATCH}
    WITH b, {PAIR_WEIGHT} / (1 + COUNT {{ (u)-[:INTERACTED]->()<-[:INTERACTED]-(v) }}) AS weight {RETURN_TOP_ITEMS}""",
    "the same, grouped by pair": f"""{FOUR_HOP_MATCH}
    WITH u, v, collect(b) AS shared WITH shared, {PAIR_WEIGHT} / (2 + size(shared)) AS weight
    UNWIND shared AS b {RETURN_TOP_ITEMS}""",
}
# The peer caches the common items of user pairs. Its default size is faster on a dense log, and no cache is faster
# on a sparse one.
PEER_CACHE_SIZES = {"gowalla": 0, "ml-1m": 100_000_000}


def time_fits(data_directory: Path, name: str) -> dict[str, float]:
    """Subprocess entry point, so that peak memory covers only reading the log and fitting."""
    data = logs.load_dataset(data_directory, name)
    exact_model, default_model = (
        registry.create_model("swing", {"max_users": None, "damping": 0}),
        registry.create_model("swing"),
    )
    default_model.fit(data, Run())  # loads the compiled kernels
    repeats = 3 if name == "gowalla" else 1
    return {
        label: harness.measure_seconds(partial(model.fit, data, Run()), repeats)
        for label, model in (("exact", exact_model), ("capped", default_model))
    }


def benchmark_all_items(name: str, target: float, data_directory: Path) -> None:
    python = harness.install_peer_python("recfarm", "recfarm==0.2.1", "scipy")
    graphrec_run = harness.run_script(sys.executable, __file__, "--fit", data_directory, name)
    with TemporaryDirectory() as temporary_directory:
        save_npz(
            file := Path(temporary_directory) / "log.npz", logs.load_dataset(data_directory, name).matrix
        )
        script = harness.BENCHMARK_DIRECTORY / "peers/recfarm_swing.py"
        peer_run = harness.run_script(python, script, file, harness.THREAD_COUNT, PEER_CACHE_SIZES[name])
    harness.report_speedup(
        f"Exact Swing, {name}", "recfarm", graphrec_run.result["exact"], peer_run.result["seconds"], target
    )
    print(f"With the default cap: {graphrec_run.result['capped']:.3g} s")
    print(
        f"Peak memory: graphrec {graphrec_run.peak_mb:.0f} MB (target 1024), recfarm {peer_run.peak_mb:.0f} MB"
    )


def ingest_events(connection, data_directory: Path, name: str) -> None:
    file, options = logs.EVENT_FILES[name]
    ingest_sources(connection, data_directory / file, options=SourceOptions.parse(**options))


def benchmark_one_item(data_directory: Path) -> None:
    data = logs.load_dataset(data_directory, "gowalla")
    items = [data.items[item] for item in np.argsort(abs(data.item_degrees - 140), kind="stable")[:5]]
    with harness.open_temporary_connection() as connection:
        ingest_events(connection, data_directory, "gowalla")

        def time_query(query: str) -> tuple[float, list[list[float]]]:
            calls = [partial(run_cypher, connection, query, {"item": item, "damping": 0}) for item in items]
            scores = [[row["score"] for row in call()] for call in calls]
            return sum(harness.measure_seconds(call, 4) for call in calls) / len(calls), scores

        time_query("swing")  # warms the server
        for (label, query), target in zip(PATTERNS.items(), (10, None), strict=True):
            (pattern_seconds, pattern_scores), (graphrec_seconds, graphrec_scores) = (
                time_query(query),
                time_query("swing"),
            )
            assert np.allclose(graphrec_scores, pattern_scores, rtol=0, atol=1e-6)
            harness.report_speedup(
                "One gowalla item of about 140 users, mean of five",
                label,
                graphrec_seconds,
                pattern_seconds,
                target,
            )


def benchmark_hubs(data_directory: Path) -> None:
    """Compare the median query time, over evenly spaced cost quantiles, with the costliest and most popular items."""
    data = logs.load_dataset(data_directory, "ml-1m")
    user_items = get_users_in_sample_order(data)[0]
    sampled_users = truncate_rows(user_items.T.tocsr(), registry.create_model("swing").settings.max_users)
    pair_counts = ((sampled_users @ user_items) ** 2).sum(axis=1)  # rows that the query unwinds
    items_by_cost = np.argsort(pair_counts)[np.count_nonzero(data.item_degrees == 0) :]
    quantile_items = items_by_cost[np.linspace(0, len(items_by_cost) - 1, 21).astype(int)]
    worst_case_items = [*items_by_cost[-5:], *np.argsort(data.item_degrees)[-3:]]
    with harness.open_temporary_connection() as connection:
        ingest_events(connection, data_directory, "ml-1m")

        def time_item(item: int) -> float:
            return harness.measure_seconds(
                lambda: run_cypher(connection, "swing", {"item": data.items[item]}), 2
            )

        median_seconds, max_seconds = (
            median(map(time_item, quantile_items)),
            max(map(time_item, worst_case_items)),
        )
    status = "met" if max_seconds <= 5 * median_seconds else "MISSED"
    print(
        f"ml-1m: median item {median_seconds:.3g} s, worst {max_seconds:.3g} s, "
        f"{max_seconds / median_seconds:.2f}x (at most 5x: {status})"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        print(json.dumps(time_fits(Path(sys.argv[2]), sys.argv[3])))
    else:
        parts = {
            "gowalla": partial(benchmark_all_items, "gowalla", 40),
            "ml-1m": partial(benchmark_all_items, "ml-1m", 15),
        }
        harness.main(__doc__, parts | {"one-item": benchmark_one_item, "hubs": benchmark_hubs})
