"""The spark engine: Swing against a Spark SQL self-join, skip-gram against MLlib's Word2Vec, and resource use."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import harness
import logs
import numpy as np
import polars as pl
import psutil
from embeddings import WORD2VEC_SETTINGS, load_jd_graph, load_labeled_graph
from pyspark.ml.feature import Word2Vec
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec import GraphRec
from graphrec.data.dataset import Dataset
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.evaluate.embeddings import compute_label_f1, compute_pair_cosines, hold_out_links
from graphrec.models import registry
from graphrec.models.base import Model, Run
from graphrec.models.embedding.corpus import WalkCorpus
from graphrec.neo4j_server import fetch
from graphrec.spark import skipgram
from graphrec.spark.dataset import DistributedDataset
from graphrec.spark.engine import SparkEngine, open_engine

EXACT_SWING_SETTINGS = {"max_users": None, "damping": 0, "neighbors": 100}
DEEPWALK_SETTINGS = WORD2VEC_SETTINGS | {"walks": 10, "length": 40, "dim": 128, "window": 10}

# Two queries for the user pairs (u, v) that have at least two common items, with those items.
USER_PAIR_QUERIES = {
    "collect": """
        SELECT collect_list(a.item) AS items, a.user AS u, b.user AS v
        FROM log a JOIN log b ON a.item = b.item AND a.user < b.user GROUP BY a.user, b.user HAVING count(*) > 1""",
    "intersect": """
        SELECT /*+ BROADCAST(x, y) */ array_intersect(x.items, y.items) AS items, u, v
        FROM (
            SELECT /*+ BROADCAST(b) */ a.user AS u, b.user AS v
            FROM (SELECT /*+ REPARTITION(64, user) */ * FROM log) a JOIN log b ON a.item = b.item AND a.user < b.user
            GROUP BY a.user, b.user HAVING count(*) > 1
        ) JOIN users x ON x.user = u JOIN users y ON y.user = v""",
}
SELF_JOIN_QUERY = """
WITH users AS (SELECT user, collect_list(item) AS items, 1 / sqrt(count(*)) AS weight FROM log GROUP BY user),
shared AS ({shared}),
pairs AS (
    SELECT /*+ BROADCAST(x, y) */ shared.items, x.weight * y.weight / (1 + size(shared.items)) AS weight
    FROM shared JOIN users x ON x.user = u JOIN users y ON y.user = v
),
scores AS (
    SELECT i, j, sum(weight) AS score FROM pairs LATERAL VIEW explode(items) AS i LATERAL VIEW explode(items) AS j
    WHERE i < j GROUP BY i, j
),
ranked AS (
    SELECT item, other, score, row_number() OVER (PARTITION BY item ORDER BY score DESC, other) AS place
    FROM scores LATERAL VIEW stack(2, i, j, j, i) AS item, other
)
SELECT item, other, score FROM ranked WHERE place <= 100
"""


@contextmanager
def open_session() -> Iterator[SparkEngine]:
    """Yield one Spark session for graphrec and the peers, with the driver memory that the peers need."""
    os.environ.setdefault("SPARK_DRIVER_MEMORY", "8g")
    with open_engine(None, harness.THREAD_COUNT, fetch.fetch_java) as spark:
        spark.spark.conf.set("spark.sql.shuffle.partitions", 16)
        yield spark


def distribute_dataset(spark: SparkEngine, data: Dataset) -> DistributedDataset:
    boundaries = [*range(0, len(data.users), 1000), len(data.users)]
    pages = (
        (data.users.keys[a:b], data.events.select_rows(np.arange(a, b))) for a, b in pairwise(boundaries)
    )
    return DistributedDataset.from_pages(spark, data, pages)


def time_graphrec(
    spark: SparkEngine, data: DistributedDataset, model_name: str, settings: dict[str, Any]
) -> tuple[float, Model]:
    model, run = registry.create_model(model_name, settings), Run(engine="spark", cluster=spark)
    return harness.measure_seconds(partial(model.fit, data, run)), model


def time_self_join(spark: SparkEngine, matrix: csr_array, query_name: str) -> tuple[float, csr_array]:
    """Time the query from a Parquet file of distinct pairs to its result rows on the driver."""
    file = spark.create_directory() / "pairs.parquet"
    pl.DataFrame(dict(zip(("user", "item"), matrix.tocoo().coords, strict=True))).write_parquet(file)
    start = time.perf_counter()
    spark.spark.read.parquet(str(file)).createOrReplaceTempView("log")
    rows = spark.spark.sql(SELF_JOIN_QUERY.format(shared=USER_PAIR_QUERIES[query_name])).toArrow()
    elapsed_seconds = time.perf_counter() - start
    item, other, score = (column.to_numpy() for column in rows.columns)
    return elapsed_seconds, csr_array((score, (item, other)), shape=(matrix.shape[1],) * 2)


def benchmark_swing(data_directory: Path) -> None:
    data = logs.load_dataset(data_directory, "gowalla")
    with open_session() as spark:
        time_graphrec(
            spark, distribute_dataset(spark, data), "swing", EXACT_SWING_SETTINGS
        )  # warm-up, for the peer too
        for query_name in USER_PAIR_QUERIES:
            time_self_join(spark, data.matrix[:3000], query_name)
        seconds, model = time_graphrec(spark, distribute_dataset(spark, data), "swing", EXACT_SWING_SETTINGS)
        for query_name in USER_PAIR_QUERIES:
            peer_seconds, neighbor_matrix = time_self_join(spark, data.matrix, query_name)
            # Tied scores at rank 100 may select different items, so only scores are compared.
            assert np.array_equal(neighbor_matrix.indptr, model.neighbors.indptr)
            assert np.allclose(
                np.sort(neighbor_matrix.data), np.sort(model.neighbors.data), rtol=0, atol=1e-9
            )
            harness.report_speedup(
                "Exact Swing, gowalla", f"Spark SQL ({query_name})", seconds, peer_seconds, 10
            )


def time_word2vec(
    spark: SparkEngine, walks: WalkCorpus, walk_count: int, **options: Any
) -> tuple[float, np.ndarray]:
    """Time MLlib from a Parquet file of precomputed walks to its vectors on the driver."""
    file, nodes = (
        spark.create_directory() / "walks.parquet",
        walks.generate_sentences(0, 0, walk_count).tokens.reshape(walk_count, -1),
    )
    pl.DataFrame({"walk": nodes}).cast(pl.List(pl.String)).write_parquet(file, row_group_size=1000)
    sizes = {
        "vectorSize": DEEPWALK_SETTINGS["dim"],
        "windowSize": DEEPWALK_SETTINGS["window"],
        "numPartitions": harness.THREAD_COUNT,
    }
    peer, start = Word2Vec(inputCol="walk", minCount=0, seed=0, **sizes, **options), time.perf_counter()
    rows = peer.fit(spark.spark.read.parquet(str(file))).getVectors().collect()
    elapsed_seconds, vectors = (
        time.perf_counter() - start,
        np.zeros((len(walks.counts), DEEPWALK_SETTINGS["dim"]), np.float32),
    )
    vectors[[int(row["word"]) for row in rows]] = [row["vector"].toArray() for row in rows]
    return elapsed_seconds, vectors


def benchmark_skipgram(data_directory: Path) -> None:
    data, labels = load_labeled_graph(data_directory / "blogcatalog")
    native_model = registry.create_model("deepwalk", DEEPWALK_SETTINGS)
    walks = WalkCorpus(native_model.build_graph(data), native_model.settings, Run().seed)

    def report_f1_scores(name: str, vectors: np.ndarray) -> np.ndarray:
        with threadpool_limits(1):
            micro, macro = compute_label_f1(vectors, labels, repeat_count=5).values()
        print(f"{name}: micro-F1 {micro:.4f}, macro-F1 {macro:.4f}", flush=True)
        return np.array([micro, macro])

    with open_session() as spark:
        time_graphrec(
            spark, distribute_dataset(spark, data), "deepwalk", DEEPWALK_SETTINGS | {"walks": 3}
        )  # warm-up, for the peer too
        time_word2vec(spark, walks, 2000)
        peer_seconds, vectors = time_word2vec(spark, walks, len(walks))
        target_f1 = report_f1_scores(f"MLlib, {peer_seconds:.3g} s", vectors)
        for epochs in (1, 2, 3, 4):
            seconds, model = time_graphrec(
                spark, distribute_dataset(spark, data), "deepwalk", DEEPWALK_SETTINGS | {"epochs": epochs}
            )
            if (
                report_f1_scores(f"graphrec, epochs={epochs}, {seconds:.3g} s", model.vectors) >= target_f1
            ).all():
                harness.report_speedup(
                    "DeepWalk to MLlib's F1, BlogCatalog", "MLlib", seconds, peer_seconds, 3
                )
                break
        else:
            print("graphrec did not reach MLlib's F1: MISSED")
    report_f1_scores(
        f"The native engine, {harness.measure_seconds(partial(native_model.fit, data, Run())):.3g} s",
        native_model.vectors,
    )


class SequentialEngine(SparkEngine):
    """Runs the shards sequentially in this process. Their results do not depend on where they run."""

    core_count = 1

    def __init__(self, core_count: int, directory: Path) -> None:
        self.core_count, self.directory = core_count, directory

    def broadcast(self, value: object) -> Any:
        return SimpleNamespace(value=value)

    def map_tasks(self, function: Any, task_count: int, update_progress: Any = None) -> Iterator[Any]:
        return iter([function(index) for index in range(task_count)])


def benchmark_link_auc(data_directory: Path) -> None:
    holdout = hold_out_links(load_jd_graph(data_directory))
    with TemporaryDirectory() as temporary_directory, patch.object(skipgram, "MIN_MERGE_TOKENS", 1):
        for model_name, shard_count in product(("eges", "deepwalk"), (0, 2, 8)):
            model = registry.create_model(model_name)
            model.fit(
                holdout.train,
                Run(
                    threads=1,
                    cluster=SequentialEngine(shard_count, Path(temporary_directory)) if shard_count else None,
                ),
            )
            auc = holdout.compute_auc(compute_pair_cosines(model.vectors, holdout.pairs))
            print(
                f"{model_name} on JD, {f'{shard_count} shards' if shard_count else 'native'}: link AUC {auc:.3f}",
                flush=True,
            )


def profile_command(home: Path, arguments: str) -> None:
    """Run a command, and print its time, the peak memory of each kind of process, and its peak disk usage."""
    with TemporaryDirectory() as temporary_directory:
        command = [sys.executable, "-m", "graphrec", *arguments.split(), "--engine", "spark", "--json"]
        environment = os.environ | {"GRAPHREC_HOME": str(home), "TMPDIR": temporary_directory}
        start, peak_bytes = time.perf_counter(), Counter[str]()
        driver = psutil.Popen(
            command, env=environment, cwd=home, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        while driver.poll() is None:
            with suppress(psutil.Error, OSError):
                for process in (driver, *driver.children(recursive=True)):
                    category = (
                        "driver" if process is driver else "JVM" if process.name() == "java" else "worker"
                    )
                    peak_bytes[category] = max(peak_bytes[category], process.memory_info().rss)
                for category, pattern in (("Parquet", "part-*.parquet"), ("shuffle", "shuffle_*.data")):
                    peak_bytes[category] = max(
                        peak_bytes[category],
                        sum(file.stat().st_size for file in Path(temporary_directory).rglob(pattern)),
                    )
            time.sleep(0.2)
    assert driver.returncode == 0, arguments
    report = json.load(driver.stdout)
    phases = report[0]["seconds"] if isinstance(report, list) else ""
    sizes = ", ".join(f"{category} {size / 1e6:.1f} MB" for category, size in peak_bytes.items())
    print(f"{arguments}: {time.perf_counter() - start:.1f} s {phases}; {sizes}", flush=True)


def benchmark_sizing(data_directory: Path) -> None:
    """Profile complete commands on the simulated shop in a real Neo4j."""
    with harness.open_temporary_connection() as connection, GraphRec(home=connection.workspace.home) as g:
        home = connection.workspace.home
        events_path, items_path = SyntheticShop(1_000_000).write(home)
        g.ingest(events_path, items=items_path)
        print({name: g.status()[name] for name in ("events", "users", "items", "pairs")})
        for arguments in (
            "train swing",
            "train item-cf",
            "train eges",
            "recommend --all --model eges -o all.parquet",
        ):
            profile_command(home, arguments)


if __name__ == "__main__":
    harness.main(
        __doc__,
        {
            "swing": benchmark_swing,
            "skip-gram": benchmark_skipgram,
            "link-auc": benchmark_link_auc,
            "sizing": benchmark_sizing,
        },
    )
