"""Invalid input over HTTP and in files, against a graph that already has the properties."""

import pytest

CATALOG = [
    {"item": "A", "price": 10, "discount": 1, "width": 5},
    {"item": "B", "price": 20, "discount": 2, "width": 6},
]


@pytest.fixture
def catalog(g):
    g.ingest(items=CATALOG, plain="width")
    return g


def get_properties(g, item):
    return g.cypher(f"MATCH (i:Item {{id: '{item}'}}) RETURN properties(i) AS properties")[0]["properties"]


def test_symbols_distinguish_properties_across_calls(catalog, http):
    response = http.put("/items", json=[{"item": "A", "price €": 9, "discount %": 50}])
    assert response.status_code == 200
    assert "does not update 'price'" in " ".join(response.json()["notes"])
    catalog.ingest(items=[{"item": "A", "Price €": 8}])
    expected = {"price": 10, "price €": 8, "discount": 1, "discount %": 50}
    assert expected.items() <= get_properties(catalog, "A").items()


def test_invalid_number_in_a_patch_names_row_and_field_and_stores_nothing(catalog, http):
    properties = [get_properties(catalog, item) for item in "AB"]
    cases = [
        ("price", "call us", "'call us' is not a number"),
        ("discount", ["1", "2"], "is not a number"),
        ("width", "wide", "is not a number"),
        ("rating", 1e39, "float32"),
    ]
    for field, value, cause in cases:
        response = http.put("/items", json=[{"item": "A", "title": "New"}, {"item": "B", field: value}])
        assert (response.status_code, response.json()["field"]) == (422, f"[1].{field}")
        assert cause in response.text
    assert [get_properties(catalog, item) for item in "AB"] == properties


def test_text_in_a_file_does_not_replace_a_numeric_property(catalog):
    report = catalog.ingest(items=[{"item": "A", "discount": "call us"}, {"item": "B", "discount": 3}])
    assert (report.stored, report.rejected) == (1, 1)
    assert [get_properties(catalog, item)["discount"] for item in "AB"] == [1, 3]


def test_property_reloaded_as_text_accepts_text(catalog, http):
    catalog.ingest(items=CATALOG, text="discount")
    assert http.put("/items", json=[{"item": "A", "discount": "half"}]).status_code == 200
    assert get_properties(catalog, "A")["discount"] == "half"


def test_future_or_overflowing_event_is_rejected(catalog, http):
    for field, value, cause in (
        ("time", "2099-01-01T00:00:00Z", "in the future"),
        ("value", 1e39, "float32"),
    ):
        response = http.post("/events", json=[{"user": "u", "item": "A", field: value}])
        assert (response.status_code, response.json()["field"]) == (422, f"[0].{field}")
        assert cause in response.text
    assert catalog.cypher("MATCH (u:User) RETURN count(u) AS user_count") == [{"user_count": 0}]
