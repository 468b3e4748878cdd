"""Connect the store to Spark. PySpark is an optional extra, so the modules that need it are imported lazily."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from graphrec import spark
from graphrec.data.dataset import Dataset
from graphrec.errors import UsageError
from graphrec.models.base import DistributedBackend, Model
from graphrec.models.capabilities import HasUserVectors
from graphrec.neo4j_server import fetch
from graphrec.store.driver import Store
from graphrec.store.model_registry import versions
from graphrec.store.read.dataset import read_catalog, read_follows, require_data
from graphrec.store.read.pagination import iterate_event_pages

if TYPE_CHECKING:
    from graphrec.spark.engine import SparkEngine

MAX_SAMPLE_EVENTS = 1_000_000  # collected on the driver, to compare a new version with the live one


class SparkDataSource(NamedTuple):
    """One read of the graph into Parquet, which several trainings can share."""

    data: Dataset
    event_counter: int
    read_seconds: float
    cluster: DistributedBackend


def check_model_supported(kind: str, model: Model) -> None:
    if setting := model.get_unsupported_spark_setting():
        raise UsageError(
            f"Spark cannot train {kind} with {setting}.", hint="Omit that setting, or use --engine native."
        )
    spark.check_spark_available()


def check_master(engine: str, master: str | None) -> None:
    if master is not None and engine != "spark":
        raise UsageError("--master names a Spark cluster.", hint="Add --engine spark.")


def start_engine(master: str | None, threads: int | None = None) -> "AbstractContextManager[SparkEngine]":
    spark.check_spark_available()
    from graphrec.spark.engine import open_engine

    return open_engine(master, threads, fetch.fetch_java)


@contextmanager
def stream_dataset(
    store: Store, models: Iterable[Model], master: str | None, threads: int | None
) -> Iterator[SparkDataSource]:
    """Start Spark and write the event log to Parquet for it. On exit, Spark stops and the files are deleted."""
    require_data(store)
    with start_engine(master, threads) as engine:
        from graphrec.spark.dataset import DistributedDataset

        start, event_counter = time.perf_counter(), versions.begin_training_read(store)
        follows = read_follows(store) if any(isinstance(model, HasUserVectors) for model in models) else []
        catalog, item_nodes = read_catalog(store)
        data = DistributedDataset.from_pages(engine, catalog, iterate_event_pages(store, item_nodes), follows)
        yield SparkDataSource(data, event_counter, time.perf_counter() - start, engine)


def sample_dataset(data: Dataset) -> Dataset:
    """Return a sample of a distributed dataset with at most `MAX_SAMPLE_EVENTS` events."""
    from graphrec.spark.dataset import DistributedDataset

    assert isinstance(data, DistributedDataset)
    return data.sample_histories(MAX_SAMPLE_EVENTS)
