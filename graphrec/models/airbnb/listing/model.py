"""Airbnb's listing embeddings: skip-gram on click sessions, with bookings as context (Grbovic and Cheng, 2018)."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.errors import UsageError
from graphrec.models.airbnb import role_detection as roles
from graphrec.models.airbnb.settings import ListingSettings
from graphrec.models.base import Range, Run
from graphrec.models.embedding.cold_start import ColdStartEmbeddingModel
from graphrec.models.embedding.vectors import impute_from_neighbors, normalize_rows
from graphrec.models.storage.schema import StoredAs

if TYPE_CHECKING:
    from graphrec.kernels.skipgram.sampling import SamplingOptions

logger = logging.getLogger(__name__)

EMPTY_SPAN = [0, 0]
MIN_MARKET_SIZE = 10


class ListingEmbedding(ColdStartEmbeddingModel[ListingSettings]):
    supports_warm_start = True
    ranges = {
        "dim": (16, 32, 64, 128),
        "window": Range(2, 10),
        "negative_exponent": Range(0.0, 1.0),
        "booked_context": Range(0.0, 8.0),
        "oversample": Range(1, 5),
        "market_negatives": Range(0, 4),
        "skipped_negatives": Range(0.0, 8.0),
        "cohesion": Range(0.0, 2.0),
        "recency": Range(0.0, 2.0),
        "prior": Range(0.0, 0.3),
    }

    attribute_spans: Annotated[
        list[list[int]], StoredAs("spans")
    ]  # attribute index ranges: the market, then each kind in `alike`
    attribute_codes: Annotated[np.ndarray, StoredAs("traits")]  # (items, len(attribute_spans)); 0 is missing
    coordinate_columns: Annotated[list[str], StoredAs("coordinates")]
    locations: Annotated[np.ndarray, StoredAs("places")]  # (items, 2): latitude and longitude

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.airbnb.corpus import embed_corpus
        from graphrec.models.airbnb.listing.sessions import build_session_corpus

        booking_types = self._resolve_roles(data)
        self.attribute_codes = roles.encode_attributes(data.item_attributes, self.attribute_spans)
        self.locations = self._read_locations(data.item_numeric_columns, len(data.items))
        corpus, items = build_session_corpus(data.events, booking_types, self.settings, run.seed)
        run = replace(
            run, initial_vectors=None if run.initial_vectors is None else run.initial_vectors[items]
        )
        token_vectors = embed_corpus(
            corpus, self._create_sampling(corpus.counts, self.attribute_codes[items, 0]), self.settings, run
        )
        vectors = np.zeros((len(data.items), self.settings.dim), np.float32)
        vectors[items] = self._add_market_centroids(
            normalize_rows(token_vectors), self.attribute_codes[items, 0]
        )
        impute_from_neighbors(vectors, data.matrix.T, data.matrix)
        self.set_vectors(vectors, data)
        self.is_cold = np.zeros(len(vectors), bool)
        self._embed_cold_items(self.get_untrained_items())
        if unembedded_count := np.count_nonzero((data.item_degrees > 0) & ~self.get_embedded_mask()):
            logger.info(
                f"No vector for {unembedded_count:,} of the items: no "
                "session or attribute connects them to another item."
            )

    def _resolve_roles(self, data: Dataset) -> list[str]:
        """Resolve `market`, `alike` and `coordinates` on `data`, and return the booking event types."""
        settings = self.settings
        kinds = roles.get_attribute_spans(data, data.item_attributes)
        if settings.market == "auto":
            market = roles.match_aliases(roles.MARKET_ALIASES, kinds)[:1]
        else:
            market = roles.validate_names("attribute", filter(None, [settings.market]), kinds)
        if settings.alike == "auto":
            alike = (
                roles.match_aliases(roles.LISTING_TYPE_ALIASES, kinds)[:1]
                + roles.match_aliases(roles.PRICE_ALIASES, kinds)[:1]
            )
        else:
            alike = roles.validate_names("attribute", settings.alike or (), kinds)
        self.attribute_spans = [kinds[market[0]] if market else EMPTY_SPAN, *(kinds[kind] for kind in alike)]
        if settings.coordinates == "auto":
            self.coordinate_columns = roles.detect_coordinate_columns(data)
        else:
            self.coordinate_columns = roles.validate_names(
                "number column", settings.coordinates or (), data.item_numeric_columns
            )
            if len(self.coordinate_columns) not in (0, 2):
                raise UsageError("Setting coordinates takes two columns: latitude, then longitude.")
        booking_types = roles.resolve_event_types(
            settings.booking, roles.BOOKING_ALIASES, data.events.positive
        )
        logger.info(
            f"listing: market={','.join(market) or 'none'}, booking={','.join(booking_types) or 'none'}."
        )
        return booking_types

    def _create_sampling(self, counts: np.ndarray, markets: np.ndarray) -> "SamplingOptions":
        from graphrec.models.embedding.trainer import create_sampling

        global_sampling = create_sampling(self.settings, counts)
        # In a very small market most negatives would be the click or its context, so its items are treated as
        # having none.
        markets = np.where(np.bincount(markets)[markets] < MIN_MARKET_SIZE, 0, markets)
        if not markets.any():
            return global_sampling
        market_noise = create_sampling(
            self.settings, counts, np.unique(markets, return_inverse=True)[1]
        ).negative_distribution
        return global_sampling._replace(
            local_negatives=self.settings.market_negatives, local_distribution=market_noise
        )

    def _add_market_centroids(self, vectors: np.ndarray, markets: np.ndarray) -> np.ndarray:
        """Add each market's centroid to its items, as market negatives separate them and harm cross-market ranking."""
        market_items = ragged.build_incidence_matrix(
            markets, np.arange(len(markets)), (markets.max() + 1, len(markets))
        )
        centroids = normalize_rows(market_items @ vectors)
        centroids[0] = 0
        return vectors + self.settings.cohesion * centroids[markets]

    @override
    def compute_item_priors(self) -> np.ndarray:
        # A mean vector is close to all of its sources, so without the penalty cold items would rank first.
        return super().compute_item_priors() - np.float32(self.settings.cold_penalty) * self.is_cold

    def get_numeric_columns(self) -> list[str]:
        return self.coordinate_columns

    def with_catalog(
        self, item_attributes: csr_array, item_numbers: Mapping[str, np.ndarray] | None = None
    ) -> Self:
        model = self.copy_with_item_count(item_attributes.shape[0], "attribute_codes", "locations")
        items = model.get_untrained_items()
        model.attribute_codes[items] = roles.encode_attributes(item_attributes[items], self.attribute_spans)
        model.locations[items] = self._read_locations(item_numbers or {}, len(model.locations))[items]
        model._embed_cold_items(items)
        return model

    def _read_locations(self, numeric_columns: Mapping[str, np.ndarray], item_count: int) -> np.ndarray:
        locations = np.full((item_count, 2), np.nan)
        for column, name in enumerate(self.coordinate_columns):
            locations[:, column] = numeric_columns.get(name, np.nan)
        return locations

    def _embed_cold_items(self, items: np.ndarray) -> None:
        """Set the vector of each of `items` to the mean direction of its nearest other listings."""
        if not len(items) or not self.settings.neighbors:
            self.clear_caches()
            return
        from graphrec.models.airbnb.listing.cold_start import ListingFeatures, find_neighbor_listings

        trained_items = np.delete(np.arange(len(self.vectors)), items)
        cold_listings, trained_listings = (
            ListingFeatures(self.attribute_codes[i, 0], self.attribute_codes[i, 1:], self.locations[i])
            for i in (items, trained_items)
        )
        neighbors = find_neighbor_listings(
            cold_listings,
            trained_listings,
            self.popularity[trained_items],
            self.settings.neighbors,
            self.settings.radius,
        )
        self.set_cold_vectors(items, normalize_rows(neighbors @ normalize_rows(self.vectors[trained_items])))
