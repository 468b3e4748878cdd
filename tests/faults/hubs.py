"""Test full-size supernodes under memory and time limits. See `python -m tests.faults.hubs --help`."""

import os
import resource
import signal
import time
from tempfile import TemporaryDirectory

import click
import polars as pl

from graphrec import GraphRec
from graphrec.store.read.dataset import read_dataset
from tests.graphs import BASE_TIME


def load_supernodes(g, user_count, item_count, batch_count):
    """Load the graph, and return the seconds that each batch took.

    Every user has the item "hit" and one of the first 100 items. The user "robot" has all items.
    """
    g.track("0", "hit")  # the offline importer takes only an empty graph
    g.ingest(pl.select(user=pl.lit("robot"), item=pl.int_range(item_count), time=BASE_TIME))
    user_frame = pl.select(user=pl.int_range(user_count), time=BASE_TIME)
    batch_seconds = []
    for batch in user_frame.iter_slices(user_count // batch_count):
        event_frames = [
            batch.with_columns(item=item) for item in (pl.lit("hit"), pl.format("{}", pl.col("user") % 100))
        ]
        start = time.monotonic()
        g.ingest(pl.concat(event_frames))
        batch_seconds.append(time.monotonic() - start)
    return batch_seconds


def check_dataset(g, user_count, item_count):
    data = read_dataset(g.connection.store)
    assert data.popularity.max() == user_count
    assert len(data.events) > 2 * user_count + item_count
    assert g.recommend("robot", model="popular")[0].item == "hit"


def run_steps(g, user_count, item_count):
    """Run each step, and yield its name when it finishes."""
    batch_seconds = load_supernodes(g, user_count, item_count, batch_count=10)
    assert batch_seconds[-1] < 2 * min(batch_seconds[1:4]), batch_seconds
    yield "load, a tenth of the users in " + ", ".join(f"{batch:.1f}" for batch in batch_seconds)
    check_dataset(g, user_count, item_count)
    yield "read"
    for query in ("swing", "adamic-adar"):
        assert [row["capped"] for row in g.cypher(query, item="hit")] == [True] * 10
        yield f"{query} in Cypher"
    assert g.cypher("neighborhood", item="hit")[0]["capped"]
    assert g.cypher("statistics")
    yield "neighborhood and statistics in Cypher"
    for model, settings in {"swing": {}, "adamic-adar": {}, "node2vec": {"walks": 1, "dim": 8}}.items():
        g.train(model, **settings)
        assert (
            len(g.similar("hit", model=model)) == len(g.recommend("robot", model=model, repeats=True)) == 10
        )
        yield f"{model}, training and lookups"
    assert g.explain("robot", "hit", model="adamic-adar")
    yield "explain"
    assert g.forget("robot") == item_count
    yield "forget"


def raise_timeout(*_):
    raise click.ClickException("Exceeded the --seconds timeout.")


@click.command(help=__doc__)
@click.option("--users", default=200_000, help="Number of users of the supernode item.")
@click.option("--items", default=50_000, help="Number of items of the supernode user.")
@click.option("--heap", default="256m", help="Heap size of the Neo4j server.")
@click.option("--megabytes", default=1500, help="Maximum peak memory of the Python process.")
@click.option("--seconds", default=600, help="Timeout of the whole run.")
def main(users, items, heap, megabytes, seconds):
    os.environ.update(GRAPHREC_HEAP=heap, GRAPHREC_PAGE_CACHE="256m")
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(seconds)
    with TemporaryDirectory(prefix="graphrec-hubs-") as home, GraphRec(home=home) as g:
        try:
            server, start = g.connection.workspace.start(), time.monotonic()
            for step in run_steps(g, users, items):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # Linux counts kilobytes
                click.echo(f"{time.monotonic() - start:5.1f} s {peak:5} MB  {step}")
                assert peak <= megabytes
                assert g.connection.workspace.get_running_server() == server, "The server was restarted."
        finally:
            g.connection.workspace.stop(graceful=False)


if __name__ == "__main__":
    main()
