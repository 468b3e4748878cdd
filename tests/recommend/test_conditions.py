import numpy as np
import pytest

from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.conditions import Condition

FIELDS = {
    "added": ["2023-12-31", "2024-01-31T10:00:00", "TBA"],
    "sold": ["01/02/2024", "03/04/2022", "05/06/2025"],
    "brand": ["Café", "acme", ">65"],
}


def get_matching_items(text):
    fields = {name: list(zip("ABC", values, strict=True)) for name, values in FIELDS.items()}
    source = InMemoryCatalogSource(Popularity(np.zeros(3)), fields)
    catalog = Catalog(Vocabulary.from_keys("ABC"), np.zeros(3, bool), source)
    return "".join(np.array(list("ABC"))[Condition.parse(text).get_mask(catalog, None)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("added>2024-01-01", "B"),
        ("added<2024-01", "A"),
        ("added=tba", "C"),
        ("brand<>acme", "AC"),
        ("brand=>65", "C"),
        ("brand=cafe\u0301", "A"),
        ("brand>b", "A"),
    ],
)
def test_condition_selects_matching_items(text, expected):
    assert get_matching_items(text) == expected


@pytest.mark.parametrize(("text", "field_type"), [("sold>2024-01-01", "text"), ("added>31/01/2024", "dates")])
def test_date_comparison_requires_iso_format(text, field_type):
    with pytest.raises(UsageError, match=f"which holds {field_type}"):
        get_matching_items(text)
