"""Reading a million events into a Dataset, against fetching a record for each relationship."""

from pathlib import Path

import harness
import logs

from graphrec.data.dataset import Dataset
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.training.train import train_model
from graphrec.readers.options import SourceOptions
from graphrec.store.driver import Store
from graphrec.store.read.dataset import read_dataset

MODEL_COUNT = 20
RECORD_QUERY = (
    "MATCH (u:User)-[r:INTERACTED]->(i:Item) RETURN u.id, i.id, r.times[0], r.values[0], r.order[0]"
)


def read_by_records(store: Store) -> Dataset:
    user, item, time, value, order = zip(*store.stream(RECORD_QUERY), strict=True)
    return Dataset.from_columns(user, item, time=time, value=value, order=order)


def compare_readers(job: str, store: Store) -> None:
    graphrec_seconds = harness.measure_seconds(lambda: read_dataset(store), repeats=3)
    record_seconds = harness.measure_seconds(lambda: read_by_records(store))
    harness.report_speedup(job, "a record per relationship", graphrec_seconds, record_seconds, 10)


def benchmark_read(data_directory: Path) -> None:
    file, options = logs.EVENT_FILES["ml-1m"]
    with harness.open_temporary_connection() as connection:
        ingest_sources(connection, data_directory / file, options=SourceOptions.parse(**options))
        compare_readers("ml-1m", connection.store)
        for index in range(MODEL_COUNT):
            model, settings = ("adamic-adar", {}) if index % 2 else ("deepwalk", {"walks": 1, "dim": 32})
            train_model(connection, model, settings, name=f"model-{index}")
        compare_readers(f"ml-1m with {MODEL_COUNT} models published", connection.store)


if __name__ == "__main__":
    harness.main(__doc__, {"read": benchmark_read})
