"""The `CatalogSource` that reads from Neo4j."""

import time
from contextlib import AbstractContextManager
from typing import NamedTuple

from graphrec.connection import Connection
from graphrec.data.item_content import ItemProperties
from graphrec.data.vocabulary import Vocabulary
from graphrec.recommend.catalog_source import AttributeRow, FieldRow, Popularity
from graphrec.store.read import lookups
from graphrec.store.read.dataset import read_attributes, read_item_properties

# Popularity is recounted when the event count has grown by this fraction, or when the TTL expires.
POPULARITY_REFRESH_GROWTH = 0.001
MIN_POPULARITY_TTL_SECONDS = 60
ITEMS_PER_TTL_SECOND = 1000  # Lookups block on the recount, so the TTL grows with the catalog size.


class CachedPopularity(NamedTuple):
    popularity: Popularity
    max_event_count: float
    expiry_time: float  # on the `time.monotonic` clock

    def is_valid(self, event_count: int) -> bool:
        return event_count <= self.max_event_count and time.monotonic() < self.expiry_time


class Neo4jCatalogSource:
    """Reads the data of one catalog version, and caches its popularity and resolved field names."""

    has_attributes = True

    def __init__(
        self, connection: Connection, items: Vocabulary[str], lock: AbstractContextManager[object]
    ) -> None:
        """`lock` is held during a popularity recount, so that concurrent lookups share one."""
        self.event_count = 0  # the graph's event counter, which `ModelCache` updates on each lookup
        self._connection = connection
        self._items = items
        self._lock = lock
        self._cached_popularity: CachedPopularity | None = None
        self._stored_field_names: dict[str, str] = {}

    def get_popularity(self) -> Popularity:
        with self._lock:
            if self._cached_popularity is None or not self._cached_popularity.is_valid(self.event_count):
                store = self._connection.store
                ttl_seconds = max(MIN_POPULARITY_TTL_SECONDS, len(self._items) / ITEMS_PER_TTL_SECOND)
                self._cached_popularity = CachedPopularity(
                    Popularity(lookups.read_popularity(store, self._items), lookups.count_users(store)),
                    max_event_count=self.event_count * (1 + POPULARITY_REFRESH_GROWTH),
                    expiry_time=time.monotonic() + ttl_seconds,
                )
            return self._cached_popularity.popularity

    def read_field(self, name: str) -> list[FieldRow]:
        return lookups.read_field(self._connection.store, name)

    def read_attributes(self, item_ids: list[str]) -> list[AttributeRow]:
        return read_attributes(self._connection.store, "Item", item_ids)

    def read_item_properties(self, item_ids: list[str]) -> ItemProperties:
        return read_item_properties(self._connection.store, item_ids)

    def read_added_times(self) -> dict[str, int]:
        return lookups.read_added_times(self._connection.store)

    def resolve_field_name(self, name: str) -> str:
        if name not in self._stored_field_names:
            self._stored_field_names[name] = lookups.resolve_field_name(self._connection.store, name)
        return self._stored_field_names[name]
