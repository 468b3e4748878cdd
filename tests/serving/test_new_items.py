"""Items that are added to the graph after training count at once, from their stored text and vectors."""

import polars as pl
import pytest

from tests.datasets import build_event_rows, get_item_ids

CATALOG = [
    ("burger", "Hamburger Buns", "Soft rolls for the grill", [1.0, 0.0, 0.1]),
    ("sesame", "Sesame Buns", "Toasted seeds on top", [0.9, 0.1, 0.0]),
    ("whole", "Whole Milk", "Fresh from the dairy", [0.0, 1.0, 0.1]),
    ("skim", "Skim Milk", "A lighter dairy drink", [0.1, 0.9, 0.0]),
    ("banana", "Bananas", "Ripe yellow fruit", [0.0, 0.1, 1.0]),
]
HISTORIES = {"u1": ["burger", "banana"], "u2": ["banana", "whole", "skim"], "u3": ["banana", "sesame"]}


@pytest.fixture
def grocer(g):
    items = pl.DataFrame(CATALOG, ["item", "title", "description", "image"], orient="row")
    g.ingest(build_event_rows(HISTORIES), items=items)
    return g


@pytest.mark.parametrize("model", ["content", "auto"])
def test_new_items_are_seeds_and_results_without_retraining(grocer, model):
    grocer.train(model)
    grocer.upsert_items(
        [
            {"item": "hotdog", "title": "Hot Dog Bun"},
            {"item": "kefir", "description": "A cultured dairy product"},
            {"item": "photo", "image": [0.0, 0.2, 0.9]},
        ]
    )
    assert sorted(get_item_ids(grocer.similar("hotdog", model=model, n=2))) == ["burger", "sesame"]
    assert sorted(get_item_ids(grocer.similar("kefir", model=model, n=2))) == ["skim", "whole"]
    assert get_item_ids(grocer.similar("photo", model=model, n=1)) == ["banana"]
    scored_items = [row.item for row in grocer.recommend(items=["sesame"], model=model) if row.score]
    assert "hotdog" in scored_items

    grocer.upsert_items([{"item": "hotdog", "title": "Oat Milk"}])
    assert sorted(get_item_ids(grocer.similar("hotdog", model=model, n=2))) == ["skim", "whole"]


def test_new_item_gets_a_published_eges_vector_from_its_title(grocer):
    grocer.train("eges", dim=8)
    grocer.upsert_items([{"item": "oat", "title": "Oat Milk"}])
    query = "MATCH (m:Model {name: 'eges'}), (i:Item {id: 'oat'}) RETURN size(i[m.vector])"
    assert grocer.connection.store.read(query)[0][0] == 8
