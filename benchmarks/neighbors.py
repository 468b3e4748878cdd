"""Each item's top 100 neighbors: in memory against similaripy and implicit, and in Neo4j against GDS."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gds
import harness
import logs
from scipy.sparse import save_npz
from swing import ingest_events

from graphrec.data.ids import NO_TIME
from graphrec.data.splits.holdouts import create_holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.jobs.training.train import train_model
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel

MODELS = ("popular", "trending", "adamic-adar", "swing", "item-cf", "user-cf", "rp3beta", "simrank")
COSINE_SETTINGS = {"similarity": "cosine", "shrink": 0, "neighbors": 100}
RP3BETA_SETTINGS = {"alpha": 0.8, "beta": 0.4, "neighbors": 100, "normalize": False}
PEERS = {
    "similaripy cosine": ("item-cf", COSINE_SETTINGS),
    "implicit cosine": ("item-cf", COSINE_SETTINGS),
    "similaripy rp3beta": ("rp3beta", RP3BETA_SETTINGS),
}
PROJECT_QUERY = """
CALL gds.graph.project('g', ['Item', 'User'], {INTERACTED: {orientation: 'REVERSE'}}, {readConcurrency: $threads})
"""
NODE_SIMILARITY_QUERY = """
CALL gds.nodeSimilarity.write('g', {
  similarityMetric: 'COSINE', topK: 100, concurrency: $threads, writeRelationshipType: 'SIMILAR', writeProperty: 'score'
}) YIELD computeMillis, relationshipsWritten
"""


def benchmark_in_memory(data_directory: Path) -> None:
    python = harness.install_peer_python("item-knn", "similaripy==0.7.0", "implicit==0.7.3")
    for name in ("gowalla", "ml-1m"):
        data = logs.load_dataset(data_directory, name)
        with TemporaryDirectory() as temporary_directory:
            save_npz(file := Path(temporary_directory) / "log.npz", data.matrix)
            peer_seconds = harness.run_script(
                python, harness.BENCHMARK_DIRECTORY / "peers/item_knn.py", file, harness.THREAD_COUNT
            ).result
        for peer, (model_name, settings) in PEERS.items():
            graphrec_seconds = harness.measure_seconds(
                partial(registry.create_model(model_name, settings).fit, data, Run()), 5
            )
            harness.report_speedup(f"{model_name}, {name}", peer, graphrec_seconds, peer_seconds[peer], 2.5)


def benchmark_in_database(name: str, data_directory: Path) -> None:
    gds.download_jars()
    with harness.open_temporary_connection() as connection:
        ingest_events(connection, data_directory, name)
        phase_seconds = train_model(connection, "item-cf", COSINE_SETTINGS).seconds
        print("graphrec:", ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in phase_seconds.items()))
    with gds.connect_server() as connection:
        ingest_events(connection, data_directory, name)
        store = connection.store

        def run_gds() -> None:
            store.run(PROJECT_QUERY, threads=harness.THREAD_COUNT)
            [(compute_ms, relationship_count)] = store.run(
                NODE_SIMILARITY_QUERY, threads=harness.THREAD_COUNT
            )
            print(f"GDS: {compute_ms / 1000:.1f} s of it computing, {relationship_count:,} relationships")

        harness.report_speedup(
            f"Database to database, {name}",
            "GDS",
            sum(phase_seconds.values()),
            harness.measure_seconds(run_gds),
            15,
        )


def benchmark_defaults(data_directory: Path) -> None:
    """Print nDCG@10 with default settings on the test split, which was not used to choose them."""
    for name in ("online-retail", "yoochoose", "ml-100k", "beauty"):
        holdout = create_holdout(logs.load_dataset(data_directory, name))
        print(f"{name}, {holdout.description}")
        for model_name in MODELS:
            if model_name != "trending" or holdout.train.events.last_time != NO_TIME:
                fitted_model = FittedModel.fit(
                    model_name, registry.create_model(model_name), holdout.train, Run()
                )
                print(f"  {model_name}: {evaluate_ranking(fitted_model, holdout)['ndcg@10']:.4f}", flush=True)


if __name__ == "__main__":
    parts = {f"gds-{name}": partial(benchmark_in_database, name) for name in ("gowalla", "ml-1m")}
    harness.main(__doc__, {"memory": benchmark_in_memory, **parts, "defaults": benchmark_defaults})
