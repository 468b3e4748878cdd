"""The grouping of item properties into numbers, text and vectors."""

from graphrec.data.dataset import Dataset
from graphrec.data.item_content import ItemProperties
from graphrec.data.vocabulary import Vocabulary


def test_properties_are_grouped_by_type():
    properties = ItemProperties.from_rows(
        [
            ("a", "title", 1984),
            ("a", "price", 9.5),
            ("a", "plot", "A clerk rebels"),
            ("a", "Description", "Novel"),
            ("a", "sku", "B-17"),
            ("b", "cover", [0.5, 1.0]),
            ("c", "简介", "小说"),
        ]
    )
    assert properties.number_rows == [("a", "price", 9.5)]
    assert properties.text_rows == [("a", "1984", "Novel\nA clerk rebels"), ("c", "", "小说")]
    assert properties.vector_rows == [("b", "cover", [0.5, 1.0])]


def test_vectors_of_another_length_or_with_nan_are_missing():
    vectors = {"a": [1, 2], "b": [1, 2, 3], "c": [float("nan"), 1], "d": [], "unknown": [3, 4]}
    data = Dataset.from_columns(items="abcd").with_vector_columns(
        (item, "image", vector) for item, vector in vectors.items()
    )
    assert data.item_vector_columns["image"].tolist() == [[1, 2], [0, 0], [0, 0], [0, 0]]


def test_content_follows_items_into_a_larger_vocabulary():
    data = Dataset.from_columns(["u"], ["b"]).with_text([("b", "Mug", "Holds tea")])
    data = data.with_vector_columns([("b", "image", [1.0, 2.0])])
    content = data.expand_vocabularies(data.users, Vocabulary(["a", "b"])).item_content
    assert (content.text.titles, content.text.descriptions) == (["", "Mug"], ["", "Holds tea"])
    assert content.vector_columns["image"].tolist() == [[0, 0], [1, 2]]
