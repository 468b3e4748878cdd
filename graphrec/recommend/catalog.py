"""The current catalog: the items that a list may contain, with their fields and popularity."""

import dataclasses
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError
from graphrec.recommend.catalog_source import CatalogSource, InMemoryCatalogSource, Popularity

ISO_DATE = re.compile(r"\d{4}-\d\d")  # matches the prefix


class CatalogField:
    """Every value of one property or attribute kind. An item may have none, or several."""

    def __init__(self, item_indices: np.ndarray, values: Sequence[Any], n_items: int) -> None:
        self.item_indices, self._n_items = item_indices, n_items
        self.text = np.array([str(value).casefold() for value in values], np.dtypes.StringDType())
        # Text is never read as a number here: the codes "007" and "7" differ.
        self.number = np.array(
            [value if type(value) in (int, float) else np.nan for value in values], np.float64
        )

    @cached_property
    def is_date(self) -> np.ndarray:
        """A mask of the values that are ISO dates, which sort as text."""
        return np.array([ISO_DATE.match(text) is not None for text in self.text.tolist()], bool)

    @cached_property
    def groups(self) -> csr_array:
        """The (items, distinct values) incidence matrix."""
        unique_values, value_indices = np.unique(self.text, return_inverse=True)
        return ragged.build_incidence_matrix(
            self.item_indices, value_indices, (self._n_items, len(unique_values))
        )


@dataclass(frozen=True, eq=False)
class Catalog:
    """Item indices follow the order of the ids as text. Fields are read from `source` on first use."""

    items: Vocabulary[str]
    hidden: np.ndarray
    source: CatalogSource
    _fields: dict[str, CatalogField] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def from_dataset(cls, data: Dataset) -> "Catalog":
        """Return the catalog of a training set, with no hidden items."""
        source = InMemoryCatalogSource(Popularity(data.popularity, len(data.users)))
        return cls(data.items, np.zeros(len(data.items), bool), source)

    def get_popularity(self) -> Popularity:
        return self.source.get_popularity()

    @cached_property
    def visible_mask(self) -> np.ndarray:
        """A read-only mask of the items that are not hidden, shared by all requests without a filter."""
        mask = ~self.hidden
        mask.flags.writeable = False
        return mask

    def get_field(self, name: str) -> CatalogField:
        if name not in self._fields:
            rows = [row for row in self.source.read_field(name) if row[0] in self.items]
            item_indices = self.items.get_indices(row[0] for row in rows)
            self._fields[name] = CatalogField(item_indices, [row[1] for row in rows], len(self.items))
        return self._fields[name]

    def get_numeric_columns(self, items: Vocabulary[str], names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the numeric fields `names`, each with one value for each of `items`. NaN marks a missing value."""
        columns = np.full((len(names), len(self.items) + 1), np.nan)  # a removed item has the index -1
        for column, name in zip(columns, names, strict=True):
            with suppress(UsageError):  # no item has it any more
                column[self.get_field(name).item_indices] = self.get_field(name).number
        return dict(zip(names, columns[:, self.items.get_indices(items)], strict=True))
