"""What the catalog says about items, independently of events: attributes, text and supplied vectors."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.text_terms import TermCounts, count_terms, is_prose
from graphrec.data.vocabulary import Vocabulary

TEXT_VECTOR_PREFIX = "_text_vector_"  # of the item property in which a sentence encoder's vector is stored

type TextRow = tuple[str, str, str]  # (item id, title, description)
type VectorRow = tuple[str, str, Sequence[float] | np.ndarray]  # (item id, column name, vector)


class ItemProperties(NamedTuple):
    """The item properties that models read, grouped by type."""

    number_rows: list[tuple[str, str, float]]  # (item id, column name, value)
    text_rows: list[TextRow]
    vector_rows: list[VectorRow]

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[str, str, Any]]) -> "ItemProperties":
        """Group (item id, property name, value) `rows`. A description joins all of an item's prose properties."""
        number_rows, titles = [], {}
        vector_rows: list[VectorRow] = []
        prose_by_item: dict[str, dict[str, str]] = defaultdict(dict)
        for item, name, value in rows:
            if name == "title":
                titles[item] = str(value)
            elif isinstance(value, list):
                vector_rows.append((item, name, value))
            elif not isinstance(value, str):
                number_rows.append((item, name, value))
            elif "descr" in name.casefold() or is_prose(value):
                prose_by_item[item][name] = value
        descriptions = {
            item: "\n".join(prose[name] for name in sorted(prose)) for item, prose in prose_by_item.items()
        }
        text_rows = [
            (item, titles.get(item, ""), descriptions.get(item, "")) for item in titles | descriptions
        ]
        return cls(number_rows, text_rows, vector_rows)


@dataclass(frozen=True, eq=False)
class ItemText:
    """Each sequence has one string per item, or is empty. Copies of a `Dataset` share the cached term counts."""

    titles: Sequence[str] = ()
    descriptions: Sequence[str] = ()

    @classmethod
    def from_rows(cls, items: Vocabulary[str], rows: Iterable[TextRow]) -> "ItemText":
        """Return the text of `items`, skipping the `rows` of other items."""
        titles, descriptions = [""] * len(items), [""] * len(items)
        for item, title, description in rows:
            if item in items:
                titles[items.get_index(item)], descriptions[items.get_index(item)] = title, description
        return cls(titles if any(titles) else (), descriptions if any(descriptions) else ())

    @cached_property
    def title_terms(self) -> TermCounts:
        return count_terms(self.titles, with_affixes=True)

    @cached_property
    def description_terms(self) -> TermCounts:
        return count_terms(self.descriptions, with_affixes=False)

    def select_items(self, indices: np.ndarray) -> "ItemText":
        """Return the text of the items at `indices`. The index -1 selects an empty string."""
        return ItemText(
            *(
                [texts[index] if index >= 0 else "" for index in indices.tolist()] if texts else ()
                for texts in (self.titles, self.descriptions)
            )
        )


@dataclass(frozen=True, eq=False)
class ItemContent:
    """The content of a list of items: a training catalog, or the items that were added after training."""

    attributes: csr_array  # (items, attributes known in training), binary
    text: ItemText = field(default_factory=ItemText)
    # Column name -> float32 matrix of shape (items, dimension). A row of zeros is a missing vector.
    vector_columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.attributes.shape[0]

    def select_items(self, indices: np.ndarray) -> "ItemContent":
        return ItemContent(
            self.attributes[indices],
            self.text.select_items(indices),
            {name: vectors[indices] for name, vectors in self.vector_columns.items()},
        )


@dataclass(frozen=True, eq=False)
class NewItems:
    """The items that were added to the catalog after a model was trained."""

    items: Vocabulary[str]  # the model's items, followed by the new ones
    content: ItemContent  # one row per new item


def build_vector_columns(items: Vocabulary[str], rows: Iterable[VectorRow]) -> dict[str, np.ndarray]:
    """Return `ItemContent.vector_columns` for `items`.

    A vector is missing if it is not finite, or if its length is not the most frequent one in its column.
    """
    vectors_by_column: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for item, name, values in rows:
        if item in items and len(values):
            vectors_by_column[name][items.get_index(item)] = np.asarray(values, np.float32)
    columns = {}
    for name, vectors in sorted(vectors_by_column.items()):
        dimension = Counter(map(len, vectors.values())).most_common(1)[0][0]
        columns[name] = np.zeros((len(items), dimension), np.float32)
        for index, vector in vectors.items():
            if len(vector) == dimension and np.isfinite(vector).all():
                columns[name][index] = vector
    return columns
