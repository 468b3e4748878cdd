"""The spark engine's planning, validation and cleanup, none of which starts a JVM."""

import subprocess
import sys

import numpy as np
import pytest

from graphrec import spark
from graphrec.errors import GraphRecError, NotFoundError, UsageError
from graphrec.models.graph.neighbor_search import NeighborSearch
from graphrec.spark import neighbor_search
from graphrec.spark.engine import open_engine
from graphrec.spark.shared_directory import DIRECTORY_PREFIX, create_private_directory, write_object


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("als", {}, "als has no spark engine"),
        ("auto", {}, "auto has no spark engine"),
        ("item-cf", {"similarity": "pearson"}, "cannot train item-cf with similarity=pearson"),
        ("item-cf", {"support": 5}, "cannot train item-cf with support=5"),
        ("swing", {"engine": "native", "master": "local"}, "Add --engine spark"),
    ],
)
def test_unsupported_models_and_settings_are_rejected(g, model, options, message):
    with pytest.raises(UsageError, match=message):
        g.train(model, **{"engine": "spark"} | options)


def test_other_jobs_do_not_silently_ignore_engine(g, planted_clusters, tmp_path):
    for job in (g.evaluate, g.tune):
        with pytest.raises(UsageError, match="omit --engine spark"):
            job("swing", engine="spark")
    with pytest.raises(NotFoundError, match="graphrec train swing"):
        g.recommend_all(tmp_path / "all.csv", engine="spark")
    with pytest.raises(UsageError, match="Unknown engine 'cypher'"):
        g.recommend_all(tmp_path / "all.csv", engine="cypher")


def test_missing_extra_error_includes_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(GraphRecError, match=r"pip install '.\[spark\]'"):
        spark.check_spark_available()


@pytest.mark.parametrize(
    ("master", "threads", "message"),
    [("spark://127.0.0.1:1", None, "GRAPHREC_SPARK_FOLDER"), ("local[1]", 2, "--threads")],
)
def test_cluster_requires_shared_directory_and_rejects_threads(monkeypatch, master, threads, message):
    monkeypatch.delenv("GRAPHREC_SPARK_FOLDER", raising=False)
    with pytest.raises(UsageError, match=message), open_engine(master, threads, pytest.fail):
        pass


def test_inaccessible_shared_directory_raises_error(tmp_path):
    with pytest.raises(GraphRecError, match="a directory that all machines share"):
        write_object(tmp_path / "unmounted" / "0", None)


def test_next_run_deletes_only_stale_directories(tmp_path):
    crashing_script = (
        "import os, sys; from graphrec.spark.shared_directory import *\n"
        "with create_private_directory(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crashing_script, tmp_path], check=True)
    [stale_directory] = tmp_path.glob(f"{DIRECTORY_PREFIX}*")
    with create_private_directory(tmp_path) as first, create_private_directory(tmp_path) as second:
        assert not stale_directory.exists()
        assert set(tmp_path.iterdir()) == {first, second}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("pairwise", [False, True])
def test_plan_balances_load_for_skewed_log(pairwise):
    user_counts = np.random.default_rng(0).permutation(10**7 // np.arange(1, 50_001) ** 1.2).astype(int)
    user_counts[:100] = 0
    item_loads = neighbor_search.ItemLoads(
        np.full(len(user_counts), np.inf), user_counts, user_counts, 30.0 * user_counts
    )
    plan = neighbor_search.create_partition_plan(
        NeighborSearch(None, None, {}, sums_user_pairs=pairwise), item_loads, core_count=32
    )
    work = item_loads.entry_counts * (1 + pairwise * user_counts / neighbor_search.PAIRS_PER_ENTRY)
    loads = plan.task_items @ work / plan.task_shards[:, 1]
    assert work.max() > 10 * work.sum() / 64
    assert loads.max() <= 2 * work.sum() / 64
    np.testing.assert_allclose(plan.task_items.T @ (1 / plan.task_shards[:, 1]), user_counts > 0)
