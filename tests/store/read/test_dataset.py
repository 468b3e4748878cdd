"""The dataset that is read from the graph equals the ingested data."""

import numpy as np
import polars as pl
import pytest

from graphrec import GraphRec, NotFoundError
from graphrec.data.events import EVENT_COLUMNS
from graphrec.data.ids import NO_TIME
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.readers.datasets import build_dataset
from graphrec.readers.options import SourceOptions
from graphrec.store.read import dataset
from tests import datasets


def test_event_columns_round_trip_with_nulls_repeats_and_batches(connection, monkeypatch):
    monkeypatch.setattr(dataset, "PAIRS_PER_QUERY", 7)
    rng = np.random.default_rng(0)

    def sample_values(choices):
        return [choices[k] for k in rng.integers(len(choices), size=300)]

    events = pl.DataFrame(
        {
            "user": sample_values([f"u{k}" for k in range(20)]),
            "item": sample_values(list("ABCDEFGH")),
            "time": sample_values([None, *(datasets.START_TIME + 1000 * k for k in range(5))]),
            "type": sample_values([None, "view", "buy", "skip"]),
            "value": sample_values([None, 1.5, 4.0]),
            "session": sample_values([None, "s1", "s2"]),
            "dwell": sample_values([None, 12.5]),
        }
    )
    ingest_sources(connection, events)
    expected = build_dataset(events.with_columns(passed=pl.col("type").eq_missing("skip")))
    actual = dataset.read_dataset(connection.store)
    assert (actual.users.keys, actual.items.keys) == (expected.users.keys, expected.items.keys)
    assert NO_TIME in actual.events.time
    for name in ("indptr", "types", *(column for column in EVENT_COLUMNS if column != "order")):
        np.testing.assert_array_equal(getattr(actual.events, name), getattr(expected.events, name), name)


def test_attributes_follows_and_links_round_trip(connection):
    ingest_sources(
        connection,
        items=[
            {"item": "A", "brand": "x", "title": None},
            {"item": "B", "brand": "x", "title": "Blue mug"},
            {"item": "C", "brand": "y", "title": None},
        ],
    )
    ingest_sources(connection, links=[{"from": "A", "to": "B", "weight": 2}])
    for endpoint_types, pair in (("user,user", ("u", "v")), ("brand,brand", ("x", "y"))):
        ingest_sources(
            connection,
            links=[dict(zip(("from", "to"), pair, strict=True))],
            options=SourceOptions.parse(ends=endpoint_types, directed=True),
        )
    data = dataset.read_dataset(connection.store)
    assert data.attributes.keys == [("brand", "x"), ("brand", "y")]
    assert data.item_attributes.toarray().tolist() == [[1, 0], [1, 0], [0, 1]]
    assert data.follows.toarray().tolist() == [[0, 1], [0, 0]]
    assert dict(data.links.build_adjacency_matrix().todok()) == {(0, 1): 2, (1, 0): 2, (3, 4): 1}
    assert data.titles == ["", "Blue mug", ""]


def test_foreign_nodes_with_graphrec_labels_are_not_read(connection):
    connection.store.write("CREATE (:User {name: 'x'})-[:INTERACTED]->(:Item {sku: 1})")
    with GraphRec() as g:
        for call in (g.train, g.evaluate, g.to_networkx, lambda: g.recommend("x")):
            with pytest.raises(NotFoundError, match=r"no items.*graphrec sync"):
                call()
