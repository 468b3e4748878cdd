"""The rules that assign a type to a listing or a user. A type is a row of bucket indices, where 0 is missing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.airbnb.settings import TypeEmbeddingSettings

MIN_OWNERS_PER_VALUE = 2  # `auto` selects attribute kinds whose values average at least this many rows


@dataclass(frozen=True)
class TypeRules:
    """The fields are plain lists and dicts, so that a model can save them as JSON."""

    edges: dict[str, list[float]]  # bucket edges of a listing's numeric columns
    item_spans: dict[str, list[int]]  # attribute spans of a listing's categorical attributes
    user_spans: dict[str, list[int]]  # attribute spans of a user's attributes
    booking_edges: list[int]
    preference_columns: list[int]  # columns of the listing type that are aggregated over a user's bookings

    @classmethod
    def from_dataset(cls, data: Dataset, settings: TypeEmbeddingSettings) -> "TypeRules":
        item_kinds, user_kinds = (
            roles.get_attribute_spans(data, matrix) for matrix in (data.item_attributes, data.user_attributes)
        )
        numeric_columns = data.item_numeric_columns
        columns_with_edges = roles.validate_names("number column", settings.edges, numeric_columns)
        if settings.item_type == "auto":
            candidate_names = {
                *_get_shared_kinds(item_kinds, data.item_attributes),
                *(set(item_kinds) & set(numeric_columns)),
            }
            names = sorted(
                candidate_names.difference(roles.detect_coordinate_columns(data)).union(columns_with_edges)
            )
        else:
            names = roles.validate_names(
                "attribute", settings.item_type or (), {*item_kinds, *numeric_columns}
            )
        if not names:
            raise roles.InsufficientDataError(
                "Types need attributes that items share.",
                hint="Load some with `graphrec ingest --items FILE`.",
            )
        edges = {
            name: sorted(
                set(
                    settings.edges.get(name)
                    or _compute_quantile_edges(numeric_columns[name], settings.buckets)
                )
            )
            for name in names
            if name in numeric_columns
        }
        item_spans = {name: item_kinds[name] for name in names if name not in numeric_columns}
        if settings.user_type == "auto":
            user_attribute_names = _get_shared_kinds(user_kinds, data.user_attributes)
        else:
            user_attribute_names = roles.validate_names(
                "user attribute", settings.user_type or (), user_kinds
            )
        names = [*edges, *item_spans]
        preference_names = (
            names
            if settings.tastes == "auto"
            else roles.validate_names("taste", settings.tastes or (), names)
        )
        return cls(
            edges,
            item_spans,
            {name: user_kinds[name] for name in user_attribute_names},
            sorted(set(settings.booking_edges)),
            [names.index(name) for name in preference_names],
        )

    def get_bucket_counts(self) -> tuple[list[int], list[int]]:
        """Return the number of buckets in each column of a listing's type, and of a user's."""
        listing_counts = [len(edges) + 2 for edges in self.edges.values()]
        listing_counts += [stop - start + 1 for start, stop in self.item_spans.values()]
        user_counts = [stop - start + 1 for start, stop in self.user_spans.values()]
        return listing_counts, [
            *user_counts,
            len(self.booking_edges) + 1,
            *(listing_counts[column] for column in self.preference_columns),
        ]

    def assign_listing_types(
        self, attributes: csr_array, numeric_columns: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Return the type of each item."""
        numeric_buckets = np.zeros((attributes.shape[0], len(self.edges)), np.int32)
        for column, (name, edges) in enumerate(self.edges.items()):
            values = numeric_columns.get(name, np.nan)
            numeric_buckets[:, column] = np.where(
                np.isfinite(values), np.searchsorted(edges, values, "right") + 1, 0
            )
        return np.hstack(
            (numeric_buckets, roles.encode_attributes(attributes, list(self.item_spans.values())))
        )

    def assign_user_types(
        self,
        attributes: csr_array,
        bookings: Events,
        listing_types: np.ndarray,
        rows: np.ndarray,
        booking_counts: np.ndarray,
    ) -> np.ndarray:
        """Return the type of each user in `rows` after that user's first `booking_counts` bookings."""
        latest_bookings = np.where(booking_counts > 0, bookings.indptr[rows] + booking_counts - 1, -1)
        columns = [
            roles.encode_attributes(attributes, list(self.user_spans.values()))[rows],
            np.searchsorted(self.booking_edges, booking_counts, "right"),
        ]
        for column in self.preference_columns:
            aggregate = _compute_running_mean if column < len(self.edges) else _compute_running_mode
            columns.append(
                np.append(aggregate(bookings, listing_types[bookings.item, column]), 0)[latest_bookings]
            )
        return np.column_stack(columns).astype(np.int32)


def _get_shared_kinds(kinds: dict[str, list[int]], attribute_matrix: csr_array) -> list[str]:
    owner_counts = np.bincount(attribute_matrix.indices, minlength=attribute_matrix.shape[1])
    return [
        kind
        for kind, (start, stop) in kinds.items()
        if owner_counts[start:stop].sum() >= MIN_OWNERS_PER_VALUE * np.count_nonzero(owner_counts[start:stop])
    ]


def _compute_quantile_edges(values: np.ndarray, bucket_count: int) -> list[float]:
    finite_values = values[np.isfinite(values)]
    if len(distinct := np.unique(finite_values)) <= bucket_count:
        return distinct[1:].tolist()
    quantiles = np.quantile(finite_values, np.arange(1, bucket_count) / bucket_count, method="higher")
    return np.maximum(quantiles, distinct[1]).tolist()  # a dominant minimum value gets its own bucket


def _compute_running_mean(bookings: Events, buckets: np.ndarray) -> np.ndarray:
    """Return for each booking the rounded mean of the non-missing `buckets` in its row, up to and including it."""
    sums = np.pad(np.cumsum((buckets, buckets > 0), axis=1), ((0, 0), (1, 0)))
    total, count = sums[:, 1:] - sums[:, bookings.indptr[bookings.row]]
    return (total + count // 2) // np.maximum(count, 1)


def _compute_running_mode(bookings: Events, buckets: np.ndarray) -> np.ndarray:
    """Return for each booking the mode of the non-missing `buckets` in its row so far. Ties go to the latest."""
    size = len(buckets)
    pair_keys = bookings.row.astype(np.int64) * (int(buckets.max(initial=0)) + 1) + buckets
    order = np.argsort(pair_keys, kind="stable")
    count = np.empty(size, np.int64)
    count[order] = np.arange(1, size + 1) - np.searchsorted(pair_keys[order], pair_keys[order])
    # Adding the row's offset makes every key of a row exceed those of earlier rows.
    keys = (bookings.indptr[bookings.row] + count * (buckets > 0)) * size + np.arange(size)
    return buckets[np.maximum.accumulate(keys) % max(size, 1)]
