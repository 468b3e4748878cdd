import pickle

import numpy as np
import pytest

from graphrec.errors import UsageError
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity

SOURCE = InMemoryCatalogSource(
    Popularity(np.array([1, 5])),
    fields={"price": [("a", 3), ("b", 4)], "brand": [("a", "acme")]},
    attributes=[("a", "brand", "acme"), ("b", "color", "red")],
)


def test_pickled_snapshot_has_only_requested_data():
    snapshot = InMemoryCatalogSource.from_source(SOURCE, field_names=["price", "removed"], item_ids=["b"])
    snapshot = pickle.loads(pickle.dumps(snapshot))
    assert snapshot.get_popularity().ranking.tolist() == [1, 0]
    assert snapshot.read_field("price") == [("a", 3), ("b", 4)]
    assert snapshot.read_attributes(["a", "b"]) == [("b", "color", "red")]
    for name in ("brand", "removed"):
        with pytest.raises(UsageError, match=name):
            snapshot.read_field(name)


def test_snapshot_without_items_has_no_attributes():
    assert not InMemoryCatalogSource.from_source(SOURCE, field_names=[], item_ids=[]).has_attributes
