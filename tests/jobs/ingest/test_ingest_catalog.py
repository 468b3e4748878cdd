import polars as pl
import pytest

from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.users.edit import hide_items
from graphrec.readers.options import SourceOptions
from graphrec.store.write import node_writer
from tests.graphs import (
    build_events,
    read_marker_properties,
    read_node_attributes,
    read_node_properties,
    read_relationships,
)

ITEMS = pl.DataFrame(
    {
        "item": ["A", "B", "C", "D"],
        "title": ["Ant", "Bee", "Cat", "Dog"],
        "brand": ["acme", "acme", "zeta", "zeta"],
        "tags": ["x|y", "x", "y|z", "x"],
    }
)


def create_priced_items(indices):
    return pl.DataFrame({"item": [f"i{n}" for n in indices], "price": [n + 0.5 for n in indices]})


def create_link_frame(*rows):
    return pl.DataFrame(rows, schema=["from", "to", "weight"], orient="row")


def test_partial_update_changes_only_its_columns(connection, monkeypatch):
    monkeypatch.setattr(node_writer, "BATCH_NODES", 3)
    assert ingest_sources(connection, items=ITEMS).stored == 4
    hide_items(connection, "A")
    catalog_version = read_marker_properties(connection.store)["catalog"]
    ingest_sources(connection, items=pl.DataFrame({"item": ["A", "B"], "brand": ["nova", None]}))
    store = connection.store
    items = read_node_properties(store, "Item")
    assert items["A"] == {"id": "A", "title": "Ant", "brand": "nova", "tags": ["x", "y"], "hidden": True}
    assert "brand" not in items["B"]
    assert read_node_attributes(store, "A") == ["brand=nova", "tags=x", "tags=y"]
    assert read_node_attributes(store, "B") == ["tags=x"]
    assert read_node_attributes(store, "D") == ["brand=zeta", "tags=x"]
    assert not store.read("MATCH (a:Attribute {value: 'acme'}) RETURN a")
    assert read_marker_properties(store)["catalog"] > catalog_version


def test_catalog_ingest_is_idempotent(connection):
    ingest_sources(connection, build_events(("u", "A"), ("u", "uncatalogued")), items=ITEMS)
    before = read_node_properties(connection.store, "Item"), read_relationships(connection.store, "HAS")
    assert len(before[0]) == 5
    ingest_sources(connection, items=ITEMS)
    assert (
        read_node_properties(connection.store, "Item"),
        read_relationships(connection.store, "HAS"),
    ) == before


def test_column_name_cannot_inject_cypher(connection):
    name = "a`}) DETACH DELETE n //"
    ingest_sources(connection, items=pl.DataFrame({"item": ["A", "B"], name: [1.5, 1.5]}))
    assert read_node_properties(connection.store, "Item")["A"][name] == 1.5


def test_user_columns_become_attributes(connection):
    ingest_sources(
        connection, users=pl.DataFrame({"user": ["u", "v", "w"], "city": ["Oslo", "Oslo", "Rome"]})
    )
    assert read_node_attributes(connection.store, "w") == ["city=Rome"]
    assert "sample" in read_node_properties(connection.store, "User")["w"]


def test_later_row_uses_existing_bins(connection):
    ingest_sources(connection, items=create_priced_items(range(100)))
    bin_attributes = read_node_attributes(connection.store, "i40")
    ingest_sources(connection, items=pl.DataFrame({"item": ["new"], "price": [40.5]}))
    assert (
        read_node_attributes(connection.store, "new")
        == read_node_attributes(connection.store, "i40")
        == bin_attributes
    )
    assert " to " in bin_attributes[0]


def test_bins_from_few_rows_are_recomputed_for_all_items(connection, clear_graph):
    ingest_sources(connection, items=create_priced_items(range(100)))
    expected = read_relationships(connection.store, "HAS")
    clear_graph()
    ingest_sources(connection, items=create_priced_items(range(3)))
    ingest_sources(connection, items=create_priced_items(range(3, 100)))
    assert read_relationships(connection.store, "HAS") == expected


@pytest.mark.parametrize(
    ("options", "relationship", "expected"),
    [
        ({}, "LINKED", [("a", "b", 3.0), ("a", "c", 1.0)]),
        ({"directed": True}, "LINKED", [("a", "b", 3.0), ("b", "a", 1.0), ("c", "a", 1.0)]),
        (
            {"ends": "user,user", "directed": False},
            "FOLLOWS",
            [("a", "b", 3.0), ("a", "c", 1.0), ("b", "a", 3.0), ("c", "a", 1.0)],
        ),
        ({"ends": "item,category"}, "HAS", [("a", "b", None), ("b", "a", None), ("c", "a", None)]),
        ({"ends": "genre,genre"}, "LINKED", [("a", "b", 3.0), ("a", "c", 1.0)]),
    ],
)
def test_duplicate_links_sum_within_file_and_reload_is_idempotent(
    connection, options, relationship, expected
):
    frame = create_link_frame(("a", "b", 1.0), ("a", "b", 2.0), ("b", "a", 1.0), ("c", "a", 1.0))
    for _ in range(2):
        ingest_sources(connection, links=frame, options=SourceOptions.parse(**options))
        assert read_relationships(connection.store, relationship) == expected


def test_reloaded_link_takes_new_weight(connection):
    ingest_sources(connection, links=create_link_frame(("a", "b", 1.0)))
    ingest_sources(connection, links=create_link_frame(("b", "a", 5.0)))
    assert read_relationships(connection.store, "LINKED") == [("a", "b", 5.0)]
