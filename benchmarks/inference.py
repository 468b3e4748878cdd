"""The fraction of a first load that is spent inferring roles, finding placeholders and describing the result."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import harness
import polars as pl

from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.jobs.ingest.bulk_load import ingest_sources

EVENT_COUNT = int(os.environ.get("EVENTS", 10_000_000))
MAX_ADDED_FRACTION = 0.05
# No role has a usual name, and the catalog's key is found only by its values.
EVENT_COLUMN_NAMES = {
    "user": "household_id",
    "item": "Lineitem sku",
    "time": "logged",
    "type": "activity",
    "session": "visit_id",
}
TIMED_FUNCTIONS = (
    "graphrec.readers.events.infer_event_roles",
    "graphrec.readers.events.create_placeholder_filters",
    "graphrec.readers.parsers.placeholders.PlaceholderFilter.__call__",
    "graphrec.readers.parsers.times.remove_zero_dates",
    "graphrec.readers.ingest_sources.correct_catalog_key",
    "graphrec.readers.ingest_sources.complete_catalog_roles",
    "graphrec.readers.ingest_sources.check_shared_ids",
    "graphrec.jobs.ingest.bulk_load.omit_unstored_fields",
    "graphrec.jobs.ingest.bulk_load.describe_reading",
)


def create_timed_function(name: str, seconds: Counter[str]) -> Callable[..., Any]:
    """Return the function `name`, wrapped so that each call adds its duration to `seconds`."""
    function = resolve_name(name)

    def call_function(*args: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        try:
            return function(*args, **keywords)
        finally:
            seconds[name] += time.perf_counter() - start

    return call_function


def write_sources(directory: Path) -> tuple[Path, Path]:
    events_path, items_path = SyntheticShop(EVENT_COUNT).write(directory)
    renamed_paths = directory / "log.csv", directory / "range.csv"
    pl.scan_csv(events_path, infer_schema=False).rename(EVENT_COLUMN_NAMES).sink_csv(renamed_paths[0])
    pl.scan_csv(items_path, infer_schema=False).rename({"item": "reference"}).sink_csv(renamed_paths[1])
    return renamed_paths


def benchmark_first_load(_: Path) -> None:
    seconds: Counter[str] = Counter()
    with (
        TemporaryDirectory() as directory,
        harness.open_temporary_connection() as connection,
        ExitStack() as stack,
    ):
        events_path, items_path = write_sources(Path(directory))
        for name in TIMED_FUNCTIONS:
            stack.enter_context(patch(name, create_timed_function(name, seconds)))
        start = time.perf_counter()
        report = ingest_sources(connection, events_path, items=items_path)
        load_seconds = time.perf_counter() - start
    if not EVENT_COLUMN_NAMES.items() <= report.roles.items():
        raise SystemExit(f"The inferred roles are {report.roles}, expected {EVENT_COLUMN_NAMES}.")
    for name, duration in seconds.most_common():
        print(f"{name}: {duration:.3f} s")
    inference_seconds = sum(seconds.values())
    added_fraction = inference_seconds / (load_seconds - inference_seconds)
    print(
        f"{report.stored:,} events in {load_seconds:.1f} s: inference adds {added_fraction:.1%} "
        f"(target under {MAX_ADDED_FRACTION:.0%}: {'met' if added_fraction < MAX_ADDED_FRACTION else 'MISSED'})"
    )


if __name__ == "__main__":
    harness.main(__doc__, {"first-load": benchmark_first_load})
