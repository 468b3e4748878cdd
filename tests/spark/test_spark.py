"""The spark engine on two executor processes. The tests are in one file so that they share one session."""

import io
import ipaddress
import json
import logging
import os
import signal
import tempfile
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

from graphrec.data import walk_graphs
from graphrec.data.dataset import Dataset
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.errors import GraphRecError
from graphrec.evaluate.embeddings import compute_pair_cosines, hold_out_links
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.embedding.denoising import DenoisingSettings, denoise_events
from graphrec.models.fitted import FittedModel
from graphrec.neo4j_server import fetch
from graphrec.readers.datasets import build_dataset
from graphrec.spark import neighbor_search, partitions, skipgram
from graphrec.spark.dataset import DistributedDataset
from graphrec.spark.engine import open_engine
from tests import datasets
from tests.manual import PageRunner, iter_page_steps

MASTER = "local-cluster[2,1,2048]"
HOUR_MS = 3_600_000

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")


@pytest.fixture(scope="module")
def spark():
    before = set(psutil.Process().children(recursive=True))
    with pytest.MonkeyPatch.context() as patch:
        # These JVM options reduce the latency of short jobs.
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        with open_engine(MASTER, None, fetch.fetch_java) as spark:
            patch.undo()
            [driver] = set(psutil.Process().children()) - before
            spark.driver = driver
            yield spark
    assert not driver.is_running()
    assert not spark.directory.exists()


def distribute_dataset(spark, data, partition_count=5):
    """Write `data` as `partition_count` partitions and return the distributed dataset."""
    boundaries = np.linspace(0, len(data.users), partition_count + 1).astype(int)
    pages = (
        (data.users.keys[start:stop], data.events.select_rows(np.arange(start, stop)))
        for start, stop in pairwise(boundaries)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitions, "EVENTS_PER_PARTITION", 1)
        return DistributedDataset.from_pages(spark, data, pages)


def fit_model(kind, data, spark=None, **settings):
    run = Run(seed=1, threads=1, engine="spark" if spark else "native", cluster=spark)
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, run)


@pytest.fixture(scope="module")
def shop():
    """A simulated shop with ratings, passed events, and sessions that are separated only by time gaps."""
    shop, rng = SyntheticShop(12_000), np.random.default_rng(0)
    events = shop.generate_events().with_columns(
        user=pl.col("user").fill_null(" guest:" + pl.col("session")),
        time=pl.col("time").dt.epoch("ms"),
        value=rng.integers(1, 6, shop.event_count).astype(float),
        passed=rng.random(shop.event_count) < 0.05,
        session=pl.when(pl.col("session") < "s5").then("session"),
    )
    items = shop.build_catalog().iter_rows(named=True)
    attributes = [(row["item"], kind, row[kind]) for row in items for kind in ("brand", "category")]
    return build_dataset(events, item_attributes=attributes)


@pytest.fixture(scope="module")
def distributed_shop(spark, shop):
    return distribute_dataset(spark, shop)


def assert_same_neighbors(actual, expected, rtol):
    actual, expected = actual.model.neighbors, expected.model.neighbors
    assert expected.nnz > 0
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.toarray(), expected.toarray(), rtol=rtol, atol=0)


@pytest.mark.parametrize(
    ("kind", "settings", "rtol"),
    [
        ("swing", {"max_users": 12, "neighbors": 10, "min_items": 15}, 0),
        ("swing", {"max_users": 20, "events.group": "session", "events.types": "view"}, 0),
        ("adamic-adar", {"max_users": 30, "damping": 0.5, "neighbors": 10}, 0),
        ("item-cf", {"neighbors": 10, "weighting": "iuf", "per": "candidate", "baseline": True}, 0),
        ("item-cf", {"neighbors": 999, "weighting": "bm25", "values": True, "events.half_life": "30d"}, 1e-5),
    ],
)
def test_neighbor_scores_match_native_engine(spark, shop, distributed_shop, kind, settings, rtol):
    actual, expected = fit_model(kind, distributed_shop, spark, **settings), fit_model(kind, shop, **settings)
    assert_same_neighbors(actual, expected, rtol)
    if kind == "item-cf":
        np.testing.assert_allclose(actual.model.item_means, expected.model.item_means)
        np.testing.assert_allclose(actual.model.baselines, expected.model.baselines)
        np.testing.assert_allclose(actual.rating_scale.to_array(), expected.rating_scale.to_array())


@pytest.mark.parametrize(
    ("kind", "settings"), [("swing", {"max_users": None}), ("item-cf", {"neighbors": 20})]
)
def test_hub_is_split_across_tasks_with_identical_scores(spark, monkeypatch, kind, settings):
    rng, plans, original_create_plan = np.random.default_rng(0), [], neighbor_search.create_partition_plan
    data = datasets.build_history_dataset(
        {f"u{user}": ["hub", *map(str, rng.choice(60, 2, replace=False))] for user in range(600)}
    )
    monkeypatch.setattr(
        neighbor_search,
        "create_partition_plan",
        lambda *args: plans.append(original_create_plan(*args)) or plans[-1],
    )
    actual = fit_model(kind, distribute_dataset(spark, data), spark, **settings)
    assert plans[0].task_items[:, [data.items.get_index("hub")]].nnz > 1
    assert_same_neighbors(actual, fit_model(kind, data, **settings), 1e-9)


def test_outlying_time_does_not_move_the_reference_time_of_partitions(spark, shop):
    event_times = shop.events.time.copy()
    event_times[-1] = shop.events.last_time + 10_000 * HOUR_MS
    data = shop.with_events(replace(shop.events, time=event_times))
    settings = {"events.since": "30d", "events.half_life": "7d"}
    actual = fit_model("item-cf", distribute_dataset(spark, data), spark, **settings)
    assert actual.reference_time == event_times[:-1].max()
    assert_same_neighbors(actual, fit_model("item-cf", data, **settings), 1e-5)


def test_log_without_cooccurrences_gives_empty_neighbor_matrix(spark):
    data = datasets.build_history_dataset({"u1": "A", "u2": "B"})
    neighbor_matrix = fit_model("swing", distribute_dataset(spark, data, 2), spark).model.neighbors
    assert (neighbor_matrix.shape, neighbor_matrix.nnz) == ((2, 2), 0)


def test_denoised_session_graph_matches_native_engine(shop, distributed_shop, caplog):
    caplog.set_level(logging.INFO, "graphrec")
    settings = DenoisingSettings(min_dwell=10, max_clicks=60, dwell=True)
    actual, expected = (
        walk_graphs.build_graph(denoise_events(data, settings), "sessions", HOUR_MS, True)
        for data in (distributed_shop, shop)
    )
    np.testing.assert_allclose(actual.edges.toarray(), expected.edges.toarray(), rtol=1e-5)
    [message] = set(caplog.messages)
    assert " 0 brief" not in message
    assert " 0 over-active" not in message


def test_sample_contains_complete_histories(shop, distributed_shop):
    sample = distributed_shop.sample_histories(3000)
    assert 2000 < len(sample.events) < 4000
    expected = shop.events.select_rows(shop.users.get_indices(sample.users))
    for name in ("indptr", "item", "time", "value", "dwell", "passed", "order"):
        np.testing.assert_array_equal(getattr(sample.events, name), getattr(expected, name))


@pytest.fixture(scope="module")
def holdout(shop):
    """The shop's item transitions as links, with a third held out."""
    transitions = walk_graphs.build_graph(shop, "sessions", HOUR_MS, True).edges.tocoo()
    links = [(shop.items[a], shop.items[b], "", 1, False) for a, b in zip(*transitions.coords, strict=True)]
    attribute_coordinates = shop.item_attributes.tocoo().coords
    attributes = [
        (shop.items[item], *shop.attributes[attribute])
        for item, attribute in zip(*attribute_coordinates, strict=True)
    ]
    return hold_out_links(Dataset.from_columns(links=links, item_attributes=attributes))


def compute_link_auc(holdout, fitted_model):
    return holdout.compute_auc(compute_pair_cosines(fitted_model.model.vectors, holdout.pairs))


@pytest.mark.parametrize(("kind", "shard_count"), [("node2vec", 2), ("eges", 3)])
def test_sharded_link_auc_is_within_three_percent_of_native(spark, holdout, monkeypatch, kind, shard_count):
    settings, rounds, original_train_round = (
        {"walks": 600, "dim": 32, "q": 0.5},
        [],
        skipgram.ShardedSkipGram._train_round,
    )
    monkeypatch.setattr(type(spark), "core_count", shard_count)
    monkeypatch.setattr(
        skipgram.ShardedSkipGram,
        "_train_round",
        lambda *args: rounds.append(args[2]) or original_train_round(*args),
    )
    actual = fit_model(kind, distribute_dataset(spark, holdout.train, 0), spark, **settings)
    assert [len(spans) for spans in rounds] == [shard_count] * 16
    expected = compute_link_auc(holdout, fit_model(kind, holdout.train, **settings))
    assert expected > 0.75
    assert compute_link_auc(holdout, actual) == pytest.approx(expected, rel=0.03)


def test_single_shard_vectors_match_native_engine(spark, shop, distributed_shop):
    actual, expected = (
        fit_model("deepwalk", *arguments, walks=2).model for arguments in ((distributed_shop, spark), (shop,))
    )
    np.testing.assert_allclose(actual.vectors, expected.vectors, atol=1e-6)
    np.testing.assert_allclose(actual.popularity, expected.popularity, rtol=1e-6)
    np.testing.assert_allclose(actual.get_user_vectors()[1], expected.get_user_vectors()[1], atol=1e-6)


def test_task_failure_is_reported_in_one_line(spark):
    with pytest.raises(GraphRecError, match=r"^A Spark job failed: ZeroDivisionError: division by zero\.$"):
        spark.map_tasks(lambda task: 1 / task, 1)


def test_interrupted_job_is_canceled(spark):
    def interrupt(completed_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        spark.map_tasks(lambda task: signal.pause(), 2, interrupt)
    assert list(spark.map_tasks(lambda task: task + 1, 2)) == [1, 2]


def test_ports_bind_to_loopback_and_directory_is_private(spark, distributed_shop):
    assert distributed_shop.item_degrees.any()
    processes = [spark.driver, *spark.driver.children(recursive=True)]
    listening_addresses = [
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    ]
    assert {ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening_addresses} == {
        True
    }
    assert spark.spark.sparkContext.uiWebUrl is None
    assert spark.directory.stat().st_mode & 0o077 == 0


def test_spark_models_are_served_and_explained_like_native_models(
    spark, g, planted_clusters, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(partitions, "EVENTS_PER_PARTITION", 200)
    monkeypatch.setattr("graphrec.store.read.pagination.USERS_PER_PAGE", 25)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    g.track(None, "i0-1", session="s", time=datasets.START_TIME)
    g.train("swing", max_users=10)
    native = g.recommend("u0-0", model="swing")
    # The manual's commands, with this file's session for the cluster.
    local_command, recommend_all_command, cluster_command = (
        line for _, line in iter_page_steps(datasets.REPOSITORY_ROOT / "docs" / "spark.md")
    )
    with PageRunner() as reader:
        local_command = local_command.partition("#")[0].replace("graphrec", "graphrec --quiet")
        swing, eges = json.loads(reader.run_shell(f"{local_command} --set max_users=10 --set walks=5 --json"))
    assert (swing["version"], eges["written"]) == (2, {"item_vectors": 48})
    served = g.recommend("u0-0", model="swing")
    assert (served.version, list(served)) == (2, list(native))
    assert g.explain("u0-0", served[0].item, model="swing")["score"] == served[0].score
    assert {row.item[:2] for row in g.similar("i2-3", model="eges", n=5)} == {"i2"}
    [friends] = g.train("deepwalk", engine="spark", graph="links", walks=5, settings={"dim": 8})
    assert friends.written["user_vectors"] == 120
    monkeypatch.chdir(tmp_path_factory.mktemp("lists"))
    monkeypatch.setenv("GRAPHREC_SPARK_FOLDER", str(tmp_path))
    with PageRunner() as reader:
        reader.run_shell(recommend_all_command)
        reader.run_shell(cluster_command.replace("spark://HOST:7077", MASTER))
    assert pl.read_parquet("lists.parquet").height == 1200
    assert g.recommend("u0-0", model="swing").version == 3
    assert list(tmp_path.iterdir()) == []


def test_recommend_all_matches_native_engine(spark, g, planted_clusters, monkeypatch):
    monkeypatch.setattr("graphrec.jobs.export.batch_recommend.USERS_PER_PAGE", 50)
    g.train("ges", "friends", walks=5)
    g.ingest(items=pl.DataFrame({"item": ["new"], "city": ["city0"], "size": ["large"]}))
    g.record("u0-0", [g.recommend("u0-0", model="ges", where="size=large")[0].item], "emailed")
    rules = {
        "where": "size=large",
        "exclude_events": "emailed",
        "max_per": "city=4",
        "fields": "city,because",
    }
    for model in ("ges", "friends"):
        files = {"native": io.BytesIO(), "spark": io.BytesIO()}
        counts = [
            g.recommend_all(file, model=model, n=6, engine=name, **rules) for name, file in files.items()
        ]
        assert counts[0] == counts[1]
        assert counts[0]["rows"] == 720
        assert_frame_equal(*(pl.read_csv(file.getvalue()) for file in files.values()))


def test_job_survives_killed_executor(spark, shop, distributed_shop, tmp_path, monkeypatch):
    """The first task to receive its group kills its own executor, which also loses shuffle data."""
    original_run_task, killed_pid_link, driver_pid = (
        neighbor_search._run_task,
        tmp_path / "victim",
        spark.driver.pid,
    )

    def kill_executor_once(*args):
        executor = next(parent for parent in psutil.Process().parents() if parent.name() == "java")
        assert executor.ppid() == driver_pid
        try:
            killed_pid_link.symlink_to(str(executor.pid))
        except FileExistsError:
            return original_run_task(*args)
        executor.kill()
        os._exit(1)

    monkeypatch.setattr(neighbor_search, "_run_task", kill_executor_once)
    assert_same_neighbors(fit_model("swing", distributed_shop, spark), fit_model("swing", shop), 0)
    assert not psutil.pid_exists(int(killed_pid_link.readlink().name))
