"""The cost of a nightly load of a growing simulated log, against loading only its new rows."""

from pathlib import Path
from tempfile import TemporaryDirectory

import harness
import polars as pl

from graphrec import GraphRec
from graphrec.data.synthetic.shop import SyntheticShop

EVENT_COUNT = 200_000
NEW_EVENT_COUNT = 5_000
MIN_RELATIVE_SPEED = 0.5


def benchmark_nightly_load(_: Path) -> None:
    log = SyntheticShop(EVENT_COUNT + 6 * NEW_EVENT_COUNT).generate_events().sort("time")
    with TemporaryDirectory() as directory, GraphRec(home=directory) as g:

        def measure_load(night: int, *, is_whole_log: bool) -> float:
            stop = EVENT_COUNT + night * NEW_EVENT_COUNT
            log[0 if is_whole_log else stop - NEW_EVENT_COUNT : stop].write_csv(
                path := Path(directory, "log.csv")
            )
            return harness.measure_seconds(lambda: g.ingest(path))

        try:
            measure_load(0, is_whole_log=True)
            measure_load(1, is_whole_log=True)  # warms up the server
            grown_seconds = measure_load(2, is_whole_log=True)
            g.forget(log.select(pl.col("user").drop_nulls().first()).item())
            measure_load(3, is_whole_log=True)  # compiles the tombstone queries
            erased_seconds = measure_load(4, is_whole_log=True)
            new_rows_seconds = measure_load(5, is_whole_log=False)
            for job, seconds in (
                ("the whole log", grown_seconds),
                ("the whole log after forget", erased_seconds),
            ):
                harness.report_speedup(
                    job, "only the new rows", seconds, new_rows_seconds, MIN_RELATIVE_SPEED
                )
            g.cypher("MATCH (g:Graphrec) REMOVE g.pairs", write=True)
            harness.report_speedup(
                "the whole log", "without fingerprints", grown_seconds, measure_load(6, is_whole_log=True)
            )
        finally:
            g.stop_database()


if __name__ == "__main__":
    harness.main(__doc__, {"load": benchmark_nightly_load})
