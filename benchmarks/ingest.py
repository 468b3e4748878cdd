"""Ingest of the simulated shop, against LOAD CSV with MERGE on an identically configured server."""

import json
import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import numpy as np
import polars as pl

from graphrec.connection import Connection
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.tracking import track_event

FIRST_LOAD_EVENT_COUNT = int(os.environ.get("EVENTS", 10_000_000))
PRELOADED_EVENT_COUNT = 400_000
INCREMENT_EVENT_COUNT = 200_000
INCREMENT_COUNT = 4
PEER = "LOAD CSV"

# The conventional import, run with the constraints already created. It stores the same fields and is also
# idempotent.
LOAD_CSV = """
    LOAD CSV WITH HEADERS FROM 'file:///events.csv' AS row
    CALL (row) {
        MERGE (u:User {id: coalesce(row.user, ' guest:' + row.session)})
        MERGE (i:Item {id: row.item})
        MERGE (u)-[r:INTERACTED]->(i)
        WITH r, row, datetime(row.time).epochMillis AS time
        WHERE NOT time IN coalesce(r.times, [])
        SET r.count = coalesce(r.count, 0) + 1, r.first = coalesce(r.first, time), r.last = time,
            r.times = coalesce(r.times, []) + time,
            r.types = coalesce(r.types, []) + row.type,
            r.sessions = coalesce(r.sessions, []) + row.session,
            r.dwells = coalesce(r.dwells, []) + coalesce(toFloat(row.dwell), NaN)
    } IN TRANSACTIONS OF 10000 ROWS"""


def time_load_csv(connection: Connection, events_path: Path) -> float:
    """Return the seconds that LOAD CSV takes, including server startup if the server is not running."""
    connection.workspace.create_directories()
    (connection.workspace.directory / "import").mkdir(exist_ok=True)
    shutil.copy(events_path, connection.workspace.directory / "import" / "events.csv")
    return harness.measure_seconds(lambda: connection.get_writable_store().run(LOAD_CSV))


def run_isolated_ingest(events_path: str) -> None:
    """Subprocess entry point, so that the parent can measure the memory of Python, the importer and the server."""
    with harness.open_temporary_connection() as connection:
        start = time.perf_counter()
        stored_count = ingest_sources(connection, events_path).stored
        connection.store.read("MATCH (:Item {id: 'i1'})<-[r]-() RETURN count(r)")
        print(json.dumps({"seconds": time.perf_counter() - start, "stored": stored_count}))


def time_first_ingest(events_path: Path) -> float:
    script_result = harness.run_script(sys.executable, __file__, "--alone", events_path)
    print(
        f"{script_result.result['stored']:,} events: {script_result.result['seconds']:.1f} s, "
        f"peak {script_result.peak_mb:,.0f} MB",
        flush=True,
    )
    return script_result.result["seconds"]


def benchmark_first_load(_: Path) -> None:
    with TemporaryDirectory() as directory:
        time_first_ingest(
            SyntheticShop(FIRST_LOAD_EVENT_COUNT // 10).write(directory)[0]
        )  # to show how memory grows
        events_path, _ = SyntheticShop(FIRST_LOAD_EVENT_COUNT).write(directory)
        graphrec_seconds = time_first_ingest(events_path)
        with harness.open_temporary_connection() as connection:
            harness.report_speedup(
                f"First load of {FIRST_LOAD_EVENT_COUNT:,} events",
                PEER,
                graphrec_seconds,
                time_load_csv(connection, events_path),
                10,
            )


def time_ingest(connection: Connection, events_path: Path) -> float:
    return harness.measure_seconds(lambda: ingest_sources(connection, events_path))


def benchmark_incremental_load(_: Path) -> None:
    """Both loaders start from the same graph on a new server, which warms up during the increments."""
    with TemporaryDirectory() as directory:
        events = pl.read_csv(
            SyntheticShop(PRELOADED_EVENT_COUNT + INCREMENT_COUNT * INCREMENT_EVENT_COUNT).write(directory)[
                0
            ],
            infer_schema=False,
        )
        batches = [
            events[:PRELOADED_EVENT_COUNT],
            *events[PRELOADED_EVENT_COUNT:].iter_slices(INCREMENT_EVENT_COUNT),
            events[PRELOADED_EVENT_COUNT // 2 :][:PRELOADED_EVENT_COUNT],
        ]
        paths = [Path(directory, f"{index}.csv") for index in range(len(batches))]
        for rows, path in zip(batches, paths, strict=True):
            rows.write_csv(path)
        durations = []
        for time_load in (time_ingest, time_load_csv):
            with harness.open_temporary_connection() as connection:
                ingest_sources(connection, paths[0])
                durations.append([time_load(connection, path) for path in (*paths[1:], paths[0])])
    jobs = [
        (f"Addition {index + 1} of {INCREMENT_EVENT_COUNT:,} events", 2) for index in range(INCREMENT_COUNT)
    ]
    jobs += [
        (f"{PRELOADED_EVENT_COUNT:,} stored events in a new file", None),
        (f"A stored file of {PRELOADED_EVENT_COUNT:,} again", 10),
    ]
    for (job, target), graphrec_seconds, peer_seconds in zip(jobs, *durations, strict=True):
        harness.report_speedup(job, PEER, graphrec_seconds, peer_seconds, target)


def benchmark_hot_item(_: Path) -> None:
    """Time batches of events from new users on one item, then single `track` calls on that item."""
    batch_size = INCREMENT_EVENT_COUNT // 10
    with harness.open_temporary_connection() as connection:

        def time_batch(item: str, index: int) -> float:
            users = pl.int_range(index * batch_size, (index + 1) * batch_size, eager=True)
            rows = pl.select(user=item + users.cast(pl.String), item=pl.lit(item), time=users + 1_700_000_000)
            return harness.measure_seconds(lambda: ingest_sources(connection, rows))

        for index in range(5):
            time_batch("warming", index)
        print(
            f"Seconds for each {batch_size:,} onto one item:",
            *(f"{time_batch('hot', n):.2f}" for n in range(10)),
        )
        durations = [
            harness.measure_seconds(lambda n=n: track_event(connection, f"hot{n}", "hot"))
            for n in range(6000)
        ]
        print(
            "Median ms for each 1,000 by track:",
            *np.median(np.reshape(durations, (-1, 1000)) * 1000, axis=1).round(1),
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        run_isolated_ingest(sys.argv[2])
    else:
        harness.main(
            __doc__,
            {"first": benchmark_first_load, "adding": benchmark_incremental_load, "hot": benchmark_hot_item},
        )
