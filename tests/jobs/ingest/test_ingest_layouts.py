from tests.graphs import read_marker_properties

ITEMS = [
    {"id": "A", "Categories": "Kitchen > Mugs, Gifts", "IsHidden": False, "embedding": [0.5, -0.25]},
    {"id": "B", "Categories": "Kitchen > Mugs", "IsHidden": False, "embedding": None},
    {"id": "C", "Categories": "Kitchen > Mats, Gifts", "IsHidden": True, "embedding": [1, 0]},
]


def test_lists_filter_and_hidden_items_are_not_listed(g):
    g.ingest([{"user": "u", "item": item} for item in "ABC"], items=ITEMS)

    def list_items(condition):
        return sorted(row.item for row in g.recommend("new", where=condition))

    assert (list_items("Categories=Gifts"), list_items("Categories=Kitchen")) == (["A"], ["A", "B"])
    g.ingest(items=[{"id": "C", "IsHidden": False}])
    assert list_items("Categories=Gifts") == ["A", "C"]


def test_vectors_are_stored_as_float_lists_by_loads_and_upserts(g, store):
    g.ingest(items=ITEMS)
    g.upsert_items([{"item": "B", "embedding": [0, 2]}])
    rows = store.read("MATCH (i:Item) WHERE i.embedding IS :: LIST<FLOAT> RETURN i.embedding ORDER BY i.id")
    assert [row[0] for row in rows] == [[0.5, -0.25], [0, 2], [1, 0]]
    assert "embedding" not in read_marker_properties(store)["item_kinds"]


def test_item_columns_never_clear_stored_values(g, store):
    g.ingest(
        items=[{"id": "A", "title": "Mug", "brand": "Kiln"}, {"id": "B", "title": "Mat", "brand": "Loom"}]
    )
    events = [{"user": "u", "item": "A", "title": "Big mug"}, {"user": "u", "item": "B", "brand": "Weft"}]
    assert g.ingest(events, item_columns="title,brand").items.stored == 2
    rows = store.read("MATCH (i:Item)-[:HAS]->(a) RETURN i.title, i.brand, a.value ORDER BY i.id")
    assert [tuple(row) for row in rows] == [("Big mug", "Kiln", "Kiln"), ("Mat", "Weft", "Weft")]
