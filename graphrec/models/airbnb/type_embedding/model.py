"""Airbnb's type embeddings: user types and listing types in one vector space (Grbovic and Cheng, 2018)."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Annotated, Any, Self, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Attribute, Dataset
from graphrec.data.events import Events
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.airbnb.settings import TypeEmbeddingSettings
from graphrec.models.airbnb.type_embedding.attribute_erasure import (
    find_keys_by_enumeration,
    find_user_buckets,
)
from graphrec.models.airbnb.type_embedding.buckets import TypeRules
from graphrec.models.base import ABSENT, Queries, Range, Run, Scores
from graphrec.models.embedding.cold_start import ColdStartEmbeddingModel
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.storage.schema import StoredAs

logger = logging.getLogger(__name__)

LISTING_SIDE, USER_SIDE = 0, 1
BACKFITTING_SWEEPS = 8
RIDGE_PENALTY = 0.5


class TypeEmbedding(ColdStartEmbeddingModel[TypeEmbeddingSettings]):
    """A type's vector is the sum of its buckets' vectors, plus a residual if the type occurred in training.

    Skip-gram trains a vector per type, and the bucket vectors are then regressed on those. A rare type is thus
    shrunk toward similar types, and an unseen type also has a vector.
    """

    required_inputs = frozenset({"attributes"})
    has_dot_product_score = False
    rotated_attributes = ("vectors", "bucket_vectors", "type_residuals")
    ranges = {
        "dim": (16, 32, 64),
        "buckets": Range(2, 8),
        "shrink": Range(5.0, 1000.0, log=True),
        "rejections": Range(0.0, 4.0),
        "history": Range(0.0, 3.0),
        "prior": Range(0.0, 0.4),
    }

    rules: dict[str, Any]
    booking_types: Annotated[list[str], StoredAs("bookings")]  # if empty, every event is a booking
    item_types: np.ndarray
    bucket_vectors: np.ndarray
    bucket_hashes: Annotated[
        np.ndarray, StoredAs("salts")
    ]  # a random uint64 per bucket; their sum is a type's key
    type_keys: Annotated[np.ndarray, StoredAs("keys")]  # sorted
    type_residuals: Annotated[np.ndarray, StoredAs("own_parts")]
    # For each key, the buckets of the user attributes in its type. None if saved before schema version 2.
    user_attribute_buckets: np.ndarray | None

    @cached_property
    def _rules(self) -> TypeRules:
        return TypeRules(**self.rules)

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.airbnb.type_embedding import booking_corpus

        settings, events = self.settings, data.events
        if not len(events.positive):
            raise roles.InsufficientDataError(
                "Type embeddings need bookings, and there are no events.", hint="Ingest events."
            )
        self.rules = asdict(TypeRules.from_dataset(data, settings))
        rules = self._rules
        self.booking_types = roles.resolve_event_types(
            settings.booking, roles.BOOKING_ALIASES, events.positive
        )
        rejection_types = roles.resolve_event_types(
            settings.rejection, roles.REJECTION_ALIASES, events.filter_by_mask(events.passed)
        )
        logger.info(
            f"types: item_type={','.join([*rules.edges, *rules.item_spans])}, "
            f"user_type={','.join(rules.user_spans) or 'none'}, booking={','.join(self.booking_types) or 'none'}."
        )
        self.item_types = rules.assign_listing_types(data.item_attributes, data.item_numeric_columns)

        is_rejection = events.passed & events.get_type_mask(rejection_types) & (settings.rejections > 0)
        requests = events.filter_by_mask(self._get_booking_mask(events) | is_rejection)
        cumulative_bookings = np.cumsum(~requests.passed) - ~requests.passed
        booking_counts = cumulative_bookings - cumulative_bookings[requests.indptr[requests.row]]
        user_types = rules.assign_user_types(
            data.user_attributes, requests.positive, self.item_types, requests.row, booking_counts
        )
        side_buckets = (
            self._get_bucket_indices(LISTING_SIDE, self.item_types[requests.item]),
            self._get_bucket_indices(USER_SIDE, user_types),
        )

        bucket_count = sum(sum(widths) + 1 for widths in rules.get_bucket_counts())
        self.bucket_hashes = np.random.default_rng(0).integers(2**64, size=bucket_count, dtype=np.uint64)
        keys = np.stack([self.bucket_hashes[buckets].sum(axis=1) for buckets in side_buckets])
        self.type_keys = np.unique(keys)
        tokens = np.searchsorted(self.type_keys, keys)
        self.user_attribute_buckets = np.full((len(self.type_keys), len(rules.user_spans)), -1, np.int32)
        self.user_attribute_buckets[tokens[USER_SIDE]] = side_buckets[USER_SIDE][
            :, 1 : 1 + len(rules.user_spans)
        ]
        type_vectors = normalize_rows(
            booking_corpus.train_type_vectors(
                requests, tokens[USER_SIDE], tokens[LISTING_SIDE], settings, run
            )
        )
        self.bucket_vectors = np.zeros((bucket_count, settings.dim), np.float32)
        self.type_residuals = type_vectors
        for buckets, side_tokens in zip(side_buckets, tokens, strict=True):
            unique_tokens, first_indices, counts = np.unique(
                side_tokens, return_index=True, return_counts=True
            )
            self._fit_bucket_vectors(unique_tokens, buckets[first_indices], counts)

        has_events = data.item_degrees > 0
        self.set_vectors(self._embed_types(LISTING_SIDE, self.item_types) * has_events[:, None], data)
        self.is_cold = np.zeros(len(has_events), bool)
        self._embed_cold_items(self.get_untrained_items())
        self._training_queries = Queries(events.drop_retracted(), attributes=data.user_attributes)

    def _fit_bucket_vectors(self, tokens: np.ndarray, buckets: np.ndarray, counts: np.ndarray) -> None:
        """Fit `bucket_vectors` to the vectors of `tokens` by ridge backfitting, and shrink the remaining residuals."""
        confidence = (counts / (counts + self.settings.shrink)).astype(np.float32)
        residuals = self.type_residuals[tokens]
        shape = (len(self.bucket_vectors), len(tokens))
        for column in [*buckets.T] * BACKFITTING_SWEEPS:
            bucket_types = csr_array((confidence, (column, np.arange(len(tokens)))), shape=shape)
            used_buckets = np.unique(column)
            residuals += self.bucket_vectors[column]
            self.bucket_vectors[used_buckets] = (bucket_types[used_buckets] @ residuals) / (
                bucket_types[used_buckets].sum(axis=1) + RIDGE_PENALTY
            )[:, None]
            residuals -= self.bucket_vectors[column]
        self.type_residuals[tokens] = residuals * confidence[:, None]

    def _get_bucket_indices(self, side: int, types: np.ndarray) -> np.ndarray:
        """Map `types` to rows of `bucket_vectors`. A constant first column is the intercept of `side`."""
        listing_widths, user_widths = self._rules.get_bucket_counts()
        offsets = np.cumsum([0, 1, *listing_widths, 1, *user_widths])[:-1]
        return np.pad(types, ((0, 0), (1, 0))) + np.split(offsets, [len(listing_widths) + 1])[side]

    def _embed_types(self, side: int, types: np.ndarray) -> np.ndarray:
        buckets = self._get_bucket_indices(side, types)
        keys = self.bucket_hashes[buckets].sum(axis=1)
        token = np.minimum(np.searchsorted(self.type_keys, keys), len(self.type_keys) - 1)
        vectors = self.type_residuals[token] * (self.type_keys[token] == keys)[:, None]
        for column in buckets.T:
            vectors += self.bucket_vectors[column]
        return vectors

    def _get_booking_mask(self, events: Events) -> np.ndarray:
        return ~events.passed & (
            events.get_type_mask(self.booking_types) | events.item_list_mask | (not self.booking_types)
        )

    def embed_user_types(self, queries: Queries) -> tuple[np.ndarray, Events]:
        """Return each query's user type vector, zero if it has no attributes or events, and the bookings used."""
        events = queries.events
        query_count = len(queries)
        attributes = csr_array((query_count, 1)) if queries.attributes is None else queries.attributes
        has_attributes = roles.encode_attributes(attributes, list(self._rules.user_spans.values())).any(
            axis=1
        )
        is_booking = self._get_booking_mask(events)
        # For a query with neither bookings nor attributes, clicks are treated as bookings.
        has_no_profile = ~has_attributes & (np.bincount(events.row[is_booking], minlength=query_count) == 0)
        bookings = events.filter_by_mask(is_booking | (has_no_profile[events.row] & ~events.passed))
        booking_counts = np.diff(bookings.indptr)
        types = self._rules.assign_user_types(
            attributes, bookings, self.item_types, np.arange(query_count), booking_counts
        )
        return self._embed_types(USER_SIDE, types) * (has_attributes | (booking_counts > 0))[
            :, None
        ], bookings

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> Scores:
        vectors, bookings = self.embed_user_types(queries)
        scores = (
            self._compute_cosines(normalize_rows(vectors), np.asarray(vectors.any(axis=1)))
            + self._item_priors
        )
        if self.settings.history:
            history_scores = np.asarray(super().score(replace(queries, events=bookings)))
            scores += self.settings.history * np.where(history_scores == ABSENT, 0, history_scores)
        return scores

    def get_user_vectors(self) -> tuple[np.ndarray, np.ndarray] | None:
        vectors = self.embed_user_types(self._training_queries)[0]
        users = np.flatnonzero(vectors.any(axis=1))
        return users, vectors[users]

    def erase_attributes(self, indices: np.ndarray, attributes: Sequence[Attribute]) -> None:
        buckets = find_user_buckets(self._rules, indices)
        buckets = buckets[self.bucket_vectors[buckets].any(axis=1)]
        if self.user_attribute_buckets is None:
            is_erased = find_keys_by_enumeration(self._rules, self.bucket_hashes, self.type_keys, buckets)
        else:
            is_erased = np.isin(self.user_attribute_buckets, buckets).any(axis=1)
            self.user_attribute_buckets = self.user_attribute_buckets[~is_erased]
        self.type_keys, self.type_residuals = self.type_keys[~is_erased], self.type_residuals[~is_erased]
        self.bucket_vectors[buckets] = 0

    def get_numeric_columns(self) -> list[str]:
        return list(self._rules.edges)

    def with_catalog(
        self, item_attributes: csr_array, item_numbers: Mapping[str, np.ndarray] | None = None
    ) -> Self:
        model = self.copy_with_item_count(item_attributes.shape[0], "item_types")
        items = model.get_untrained_items()
        model.item_types[items] = self._rules.assign_listing_types(item_attributes, item_numbers or {})[items]
        model._embed_cold_items(items)
        return model

    def _embed_cold_items(self, items: np.ndarray) -> None:
        types = self.item_types[items]
        self.set_cold_vectors(items, self._embed_types(LISTING_SIDE, types) * types.any(axis=1)[:, None])
