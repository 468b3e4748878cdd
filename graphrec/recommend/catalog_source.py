"""The interface through which a `Catalog` reads item data on demand, and its in-memory implementation.

`serving/catalog_source.py` has the Neo4j implementation.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from graphrec.data.item_content import ItemProperties
from graphrec.errors import UsageError, format_unknown_name_error

type FieldRow = tuple[str, Any]  # (item id, value)
type AttributeRow = tuple[str, str, str]  # (item id, kind, value)


class Popularity:
    def __init__(self, counts: np.ndarray, user_count: int = 0) -> None:
        """`counts` has each item's number of distinct users, out of `user_count`, which is 0 if it is unknown."""
        self.counts, self.user_count = counts, user_count
        self.ranking = np.argsort(-counts, kind="stable")


class CatalogSource(Protocol):
    @property
    def has_attributes(self) -> bool:
        """Whether `read_attributes` is available. If not, models are not extended to new items."""

    def get_popularity(self) -> Popularity:
        """Return the popularity of the catalog's items. It may change between calls."""

    def read_field(self, name: str) -> list[FieldRow]:
        """Return every value of the field `name`. Raise UsageError if no item has that field."""

    def read_attributes(self, item_ids: list[str]) -> list[AttributeRow]:
        """Return every attribute of the items in `item_ids`."""

    def read_item_properties(self, item_ids: list[str]) -> ItemProperties:
        """Return the text and vectors of at least the items in `item_ids`."""

    def read_added_times(self) -> Mapping[str, int]:
        """Return the creation time of each item that was created after the first training."""

    def resolve_field_name(self, name: str) -> str:
        """Return the stored field name that matches `name`. Raise UsageError if there is none."""


@dataclass(frozen=True, eq=False)
class InMemoryCatalogSource:
    """A picklable `CatalogSource` for code with no connection, such as evaluation and Spark executors."""

    popularity: Popularity
    fields: Mapping[str, list[FieldRow]] = field(default_factory=dict)
    attributes: list[AttributeRow] | None = None
    item_properties: ItemProperties = field(default_factory=lambda: ItemProperties([], [], []))
    added_times: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def from_source(cls, source: CatalogSource, *, field_names: Iterable[str], item_ids: list[str]) -> Self:
        """Return a snapshot of the popularity, those of `field_names` that exist, and the content of `item_ids`."""
        fields = {}
        for name in field_names:
            with suppress(UsageError):
                fields[name] = source.read_field(name)
        added_times = source.read_added_times()
        if not (item_ids and source.has_attributes):
            return cls(source.get_popularity(), fields, added_times=added_times)
        attributes, properties = source.read_attributes(item_ids), source.read_item_properties(item_ids)
        return cls(source.get_popularity(), fields, attributes, properties, added_times)

    @property
    def has_attributes(self) -> bool:
        return self.attributes is not None

    def get_popularity(self) -> Popularity:
        return self.popularity

    def read_field(self, name: str) -> list[FieldRow]:
        return self.fields[self.resolve_field_name(name)]

    def read_attributes(self, item_ids: list[str]) -> list[AttributeRow]:
        requested_ids = set(item_ids)
        return [row for row in self.attributes or () if row[0] in requested_ids]

    def read_item_properties(self, item_ids: list[str]) -> ItemProperties:
        return self.item_properties

    def read_added_times(self) -> Mapping[str, int]:
        return self.added_times

    def resolve_field_name(self, name: str) -> str:
        if name not in self.fields:
            raise UsageError(format_unknown_name_error("field", name, self.fields))
        return name
