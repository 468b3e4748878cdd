"""graphrec keeps the `id()` of an item across transactions, and that of a relationship within one."""

from collections import Counter

from tests import datasets
from tests.graphs import read_ordered_events


def test_cached_item_ids_stay_valid_when_nodes_become_dense_or_are_deleted(g):
    def read_item_node_ids():
        return dict(map(tuple, g.connection.store.read("MATCH (i:Item) RETURN i.id, id(i)")))

    def recommend():
        return datasets.get_item_ids(g.recommend("u1", model="swing", n=1))

    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES | {"erased": "D"}))
    node_ids = read_item_node_ids()
    assert recommend() == ["C"]

    # One transaction extends relationships, and adds so many that block format relocates those of their nodes.
    histories = {"u3": [*"ABCD", *(f"new{index}" for index in range(500))]}
    histories |= {f"other{index}": "D" for index in range(500)}
    for _ in range(2):
        g.ingest(datasets.build_event_rows(histories), append=True)
    g.forget("erased")
    g.track("u2", "newest")

    assert read_item_node_ids().items() >= node_ids.items()
    assert recommend() == ["C"]
    expected = [
        *datasets.build_event_rows(datasets.NESTED_HISTORIES),
        *datasets.build_event_rows(histories) * 2,
        {"user": "u2", "item": "newest"},
    ]
    stored = Counter(event[:2] for event in read_ordered_events(g.connection.store))
    assert stored == Counter((row["user"], row["item"]) for row in expected)
