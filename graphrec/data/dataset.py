"""The whole graph as integer arrays: the training data of a model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.ids import GUEST_PREFIX, compute_sample_key
from graphrec.data.item_content import ItemContent, ItemText, TextRow, VectorRow, build_vector_columns
from graphrec.data.links import Links
from graphrec.data.reference_time import find_reference_time
from graphrec.data.sessions import split_sessions
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import UsageError, format_unknown_name_error

Attribute = tuple[str, str]  # kind, value
type LinkEndpoint = str | Attribute  # an item id or an attribute


@dataclass(frozen=True, eq=False)
class Dataset:
    """Users, items and attributes are indexed in order of their ids as text.

    On Spark the events are partitioned by user. Code that must also run there accesses them only through
    `sum_partitions`, `map_partitions` and `transform_events`. An in-memory dataset is a single partition.
    """

    users: Vocabulary[str]
    items: Vocabulary[str]  # the whole catalog, including hidden items and items with no events
    attributes: Vocabulary[Attribute]
    events: Events  # one row per user
    item_attributes: csr_array  # (items, attributes), binary
    user_attributes: csr_array  # (users, attributes), binary
    follows: csr_array  # (followers, followed users), weighted
    links: Links
    # The catalog's numeric columns, such as price or latitude, before binning. NaN is a missing value.
    item_numeric_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    item_text: ItemText = field(default_factory=ItemText)
    # The catalog's float-list columns, such as image embeddings; see `ItemContent.vector_columns`.
    item_vector_columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_columns(
        cls,
        user: Sequence[str] = (),
        item: Sequence[str] = (),
        *,
        items: Iterable[str] = (),
        item_attributes: Sequence[tuple[str, str, str]] = (),
        user_attributes: Sequence[tuple[str, str, str]] = (),
        follows: Sequence[tuple[str, str, float]] = (),
        links: Sequence[tuple[LinkEndpoint, LinkEndpoint, str, float, bool]] = (),
        **columns: Any,
    ) -> "Dataset":
        """Build a dataset from ids. `columns` go to `Events.from_columns`, and `items` adds otherwise unused items.

        Attributes are (id, kind, value), follows are (from, to, weight), and links are (from, to, kind, weight,
        directed).
        """
        linked_items = (endpoint for link in links for endpoint in link[:2] if isinstance(endpoint, str))
        item_vocabulary = Vocabulary.from_keys(
            (*set(item), *items, *(row[0] for row in item_attributes), *linked_items)
        )
        follow_users = (endpoint for row in follows for endpoint in row[:2])
        users = Vocabulary.from_keys((*set(user), *(row[0] for row in user_attributes), *follow_users))
        shape = (len(users), len(item_vocabulary))
        events = Events.from_columns(
            users.get_indices(user), item_vocabulary.get_indices(item), shape, **columns
        )
        endpoints: list[Any] = [endpoint for link in links for endpoint in link[:2]]
        linked_attributes = [endpoint for endpoint in endpoints if not isinstance(endpoint, str)]
        data = cls.from_events(
            users, item_vocabulary, events, item_attributes, user_attributes, follows, linked_attributes
        )
        node_indices = np.array([data.get_node_index(endpoint) for endpoint in endpoints], np.int32)
        return data.with_links(
            node_indices[::2], node_indices[1::2], *([link[k] for link in links] for k in (2, 3, 4))
        )

    @classmethod
    def from_events(
        cls,
        users: Vocabulary[str],
        items: Vocabulary[str],
        events: Events,
        item_attributes: Sequence[tuple[str, str, str]],
        user_attributes: Sequence[tuple[str, str, str]],
        follows: Sequence[tuple[str, str, float]],
        linked_attributes: Iterable[Attribute],
    ) -> "Dataset":
        """Build a dataset with no links from indexed `events`. Attributes and follows are as in `from_columns`.

        `linked_attributes` are added to the attribute vocabulary, for a later `with_links`.
        """
        attributes = Vocabulary.from_keys(
            (*(row[1:] for row in (*item_attributes, *user_attributes)), *linked_attributes)
        )
        return cls(
            users=users,
            items=items,
            attributes=attributes,
            events=events,
            item_attributes=build_attribute_matrix(items, attributes, item_attributes),
            user_attributes=build_attribute_matrix(users, attributes, user_attributes),
            follows=build_follow_matrix(users, follows),
            links=Links.from_columns((), (), (), (), (), n_nodes=len(items) + len(attributes)),
        )

    def get_node_index(self, endpoint: LinkEndpoint) -> int:
        """Return the node index in `links` of an item id or an attribute."""
        if isinstance(endpoint, str):
            return self.items.get_index(endpoint)
        return len(self.items) + self.attributes.get_index(endpoint)

    def with_links(self, *columns: Any) -> "Dataset":
        """Return a copy whose links have these `columns`: source node, target node, kind, weight and directed."""
        return replace(self, links=Links.from_columns(*columns, n_nodes=self.links.n_nodes))

    def sum_partitions[T](self, function: Callable[["Dataset"], T]) -> T:
        """Return the sum of `function(partition)` over all partitions: a number, an array, or a tuple of them."""
        return function(self)

    def map_partitions[T](self, function: Callable[["Dataset"], T]) -> list[T]:
        """Return `function(partition)` for each partition, in user order."""
        return [function(self)]

    def transform_events(self, transform: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """Return the dataset whose events are those of `transform(partition)` for each partition."""
        return transform(self)

    def get_pair_timestamps(self) -> np.ndarray:
        """Return the sorted times of each user-item pair's latest event. Spark returns an evenly spaced sample."""
        return np.sort(self.events.distinct.time)

    @cached_property
    def reference_time(self) -> int:
        """The time of the latest event that is not an outlier, or NO_TIME."""
        return find_reference_time(self)

    @cached_property
    def positive_event_count(self) -> int:
        """The number of positive events."""
        return self.sum_partitions(lambda partition: len(partition.events.positive))

    @property
    def matrix(self) -> csr_array:
        """The (users, items) interaction matrix; see `Events.matrix`."""
        return self.events.matrix

    @cached_property
    def item_degrees(self) -> np.ndarray:
        """Each item's number of distinct users."""
        return self.sum_partitions(
            lambda partition: np.bincount(partition.events.distinct.item, minlength=len(partition.items))
        )

    @cached_property
    def popularity(self) -> np.ndarray:
        """Each item's distinct user count or, if there are no positive events, its link count."""
        return (
            self.item_degrees
            if self.positive_event_count
            else self.links.compute_degrees()[: len(self.items)]
        )

    @cached_property
    def guest_mask(self) -> np.ndarray:
        """A mask of the users that represent an anonymous session."""
        return np.array([user.startswith(GUEST_PREFIX) for user in self.users], bool)

    @cached_property
    def sample_keys(self) -> np.ndarray:
        return np.fromiter(map(compute_sample_key, self.users), np.int64)

    @cached_property
    def sample_order(self) -> np.ndarray:
        """User indices in the order in which a capped sample selects them: by `sample_keys`, then id."""
        return np.argsort(self.sample_keys, kind="stable")

    @property
    def titles(self) -> Sequence[str]:
        """One title per item, or an empty sequence."""
        return self.item_text.titles

    @property
    def item_content(self) -> ItemContent:
        """The items' text, vectors and attributes, including the attributes that they are linked to."""
        item_count = len(self.items)
        linked_attributes = self.links.build_adjacency_matrix()[:item_count, item_count:]
        attributes = (self.item_attributes + linked_attributes > 0).astype(np.float32)
        return ItemContent(attributes, self.item_text, self.item_vector_columns)

    @property
    def attribute_kind_indices(self) -> np.ndarray:
        """The index of each attribute's kind among the sorted kinds."""
        kinds = [kind for kind, _ in self.attributes]
        return Vocabulary.from_keys(kinds).get_indices(kinds)

    def get_attribute_indices(self, kind: str) -> np.ndarray:
        """Return the indices of the attributes of `kind`. Raise UsageError if there are none."""
        kinds = [attribute_kind for attribute_kind, _ in self.attributes]
        if kind not in kinds:
            raise UsageError(format_unknown_name_error("attribute", kind, set(kinds)))
        return np.flatnonzero(np.array(kinds, object) == kind)

    def get_label_matrix(self, kind: str) -> csr_array:
        """Return the binary (items, values) matrix of the attributes of `kind`."""
        return self.item_attributes[:, self.get_attribute_indices(kind)]

    def without_attributes(self, kind: str) -> "Dataset":
        """Return a copy in which no item has an attribute or a numeric column of `kind`."""
        kept_indices = np.setdiff1d(np.arange(len(self.attributes)), self.get_attribute_indices(kind))
        selection_matrix = ragged.build_incidence_matrix(
            kept_indices, kept_indices, (len(self.attributes), len(self.attributes))
        )
        numeric_columns = {name: column for name, column in self.item_numeric_columns.items() if name != kind}
        item_attributes = (self.item_attributes @ selection_matrix).sorted_indices()
        return replace(self, item_attributes=item_attributes, item_numeric_columns=numeric_columns)

    def with_numeric_columns(self, rows: Iterable[tuple[str, str, float]]) -> "Dataset":
        """Return a copy with `item_numeric_columns` built from (id, column, value) `rows`."""
        numeric_columns: dict[str, np.ndarray] = {}
        for item, name, value in rows:
            if name not in numeric_columns:
                numeric_columns[name] = np.full(len(self.items), np.nan)
            if item in self.items:
                numeric_columns[name][self.items.get_index(item)] = value
        return replace(self, item_numeric_columns=dict(sorted(numeric_columns.items())))

    def with_titles(self, titles: Mapping[str, str]) -> "Dataset":
        return self.with_text((item, title, "") for item, title in titles.items())

    def with_text(self, rows: Iterable[TextRow]) -> "Dataset":
        """Return a copy with `item_text` built from (id, title, description) `rows`."""
        return replace(self, item_text=ItemText.from_rows(self.items, rows))

    def with_vector_columns(self, rows: Iterable[VectorRow]) -> "Dataset":
        """Return a copy with `item_vector_columns` built from (id, column, vector) `rows`."""
        return replace(self, item_vector_columns=build_vector_columns(self.items, rows))

    def with_events(self, events: Events) -> "Dataset":
        return self if events is self.events else replace(self, events=events)

    def select_users(self, users: np.ndarray) -> "Dataset":
        """Return the dataset restricted to `users`, which are ascending indices."""
        return replace(
            self,
            users=Vocabulary([self.users[user] for user in users.tolist()]),
            events=self.events.select_rows(users),
            user_attributes=self.user_attributes[users],
            follows=self.follows[users][:, users],
        )

    def expand_vocabularies(self, users: Vocabulary[str], items: Vocabulary[str]) -> "Dataset":
        """Return the same data reindexed by `users` and `items`, which are supersets of its vocabularies."""
        user_indices, item_indices = users.get_indices(self.users), items.get_indices(self.items)
        node_indices = np.concatenate((item_indices, len(items) + np.arange(len(self.attributes))))
        user_mapping = ragged.build_incidence_matrix(
            user_indices, np.arange(len(user_indices)), (len(users), len(user_indices))
        )
        item_mapping = ragged.build_incidence_matrix(
            item_indices, np.arange(len(item_indices)), (len(items), len(item_indices))
        )
        source, target = node_indices[self.links.source], node_indices[self.links.target]
        old_item_indices = self.items.get_indices(items)
        return Dataset(
            users=users,
            items=items,
            attributes=self.attributes,
            events=self.events.remap_items(item_indices, len(items)).remap_rows(user_indices, len(users)),
            item_attributes=item_mapping @ self.item_attributes,
            user_attributes=user_mapping @ self.user_attributes,
            follows=(user_mapping @ self.follows @ user_mapping.T).tocsr(),
            links=replace(
                self.links, source=source, target=target, n_nodes=len(items) + len(self.attributes)
            ),
            item_numeric_columns={
                name: np.append(values, np.nan)[old_item_indices]
                for name, values in self.item_numeric_columns.items()
            },
            item_text=self.item_text.select_items(old_item_indices),
            item_vector_columns={
                name: item_mapping @ vectors for name, vectors in self.item_vector_columns.items()
            },
        )

    def group_by_session(self, session_gap_ms: int) -> "Dataset":
        """Return the same events with each session as a separate guest user, for "bought together" models."""
        events, session_users = split_sessions(self.events, session_gap_ms)
        # A guest id does not depend on other users, so a capped sample does not depend on the partitioning.
        session_numbers = (np.arange(len(session_users)) - session_users.searchsorted(session_users)).tolist()
        user_ids = self.users.keys
        guest_ids = [
            f"{GUEST_PREFIX} {user_ids[user]}\0{k:09}"
            for user, k in zip(session_users.tolist(), session_numbers, strict=True)
        ]
        return replace(
            self,
            users=Vocabulary(guest_ids),
            events=events,
            user_attributes=self.user_attributes[session_users],
            follows=csr_array((len(session_users), len(session_users)), dtype=np.float32),
        )


def build_follow_matrix(users: Vocabulary[str], follows: Sequence[tuple[str, str, float]]) -> csr_array:
    """Return the (followers, followed users) matrix of (from, to, weight) rows."""
    if not follows:
        return csr_array((len(users), len(users)), dtype=np.float32)
    followers, followed = (users.get_indices(str(row[column]) for row in follows) for column in (0, 1))
    weights = np.array([row[2] for row in follows], np.float32)
    return csr_array((weights, (followers, followed)), shape=(len(users), len(users)))


def build_attribute_matrix(
    owners: Vocabulary[str], attributes: Vocabulary[Attribute], rows: Sequence[tuple[str, str, str]]
) -> csr_array:
    """Return the binary (owners, attributes) matrix of (id, kind, value) `rows`, skipping unknown keys."""
    owner_indices = owners.get_indices(row[0] for row in rows)
    attribute_indices = attributes.get_indices(row[1:] for row in rows)
    is_known = (owner_indices >= 0) & (attribute_indices >= 0)
    return ragged.build_incidence_matrix(
        owner_indices[is_known], attribute_indices[is_known], (len(owners), len(attributes))
    )
