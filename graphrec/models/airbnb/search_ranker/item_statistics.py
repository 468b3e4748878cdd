"""The search ranker's point-in-time item data: embeddings, and outcome rates of impressions."""

import logging
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, top_k
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.slates import Slates, attribute_events, extract_slates, mask_entries_with_outcome
from graphrec.models.airbnb import role_detection
from graphrec.models.airbnb.listing.model import ListingEmbedding
from graphrec.models.airbnb.search_ranker.settings import EventTypeMapping, SearchRankerSettings
from graphrec.models.airbnb.search_ranker.similarities import compute_cosines, gather_rows
from graphrec.models.airbnb.settings import ListingSettings, TypeEmbeddingSettings
from graphrec.models.airbnb.type_embedding.model import TypeEmbedding
from graphrec.models.base import ABSENT, Model, Queries, Run
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.fitted import FittedModel

logger = logging.getLogger(__name__)

RATE_NAMES = ("popularity", "click_rate", "booking_rate", "rejection_rate")  # each is 0 for an unknown item
POPULARITY_COLUMN = RATE_NAMES.index("popularity")
PRIOR_COUNT = 2  # pseudo-count added to the observed and expected outcome counts


def compute_item_rates(events: Events, type_mapping: EventTypeMapping) -> np.ndarray:
    """Return shape (items, RATE_NAMES). Rates are relative to the average item, so they do not grow with the log."""
    item_count = events.n_items
    slates, event_positions = extract_slates(events)
    attributed_entries = attribute_events(events, event_positions)
    user_counts = np.bincount(events.distinct.item, minlength=item_count)
    columns = [user_counts * np.count_nonzero(user_counts) / max(int(user_counts.sum()), 1)]
    for outcome_mask in (~events.passed, type_mapping.mask_bookings(events)):
        # Normalize by the expected outcomes at the same positions, to correct for position bias.
        observed = mask_entries_with_outcome(attributed_entries, outcome_mask, len(event_positions))
        expected_rates = np.bincount(slates.position, observed) / np.bincount(slates.position)
        columns.append(_compute_log_ratio(slates.item, observed, expected_rates[slates.position], item_count))
    rejected = type_mapping.mask_rejections(events)
    is_booking_request = rejected | type_mapping.mask_bookings(events)
    expected_rates = np.full(
        np.count_nonzero(is_booking_request), rejected.sum() / max(is_booking_request.sum(), 1)
    )
    columns.append(
        _compute_log_ratio(
            events.item[is_booking_request], rejected[is_booking_request], expected_rates, item_count
        )
    )
    return np.column_stack(columns).astype(np.float32)


def _compute_log_ratio(
    items: np.ndarray, observed: np.ndarray, expected: np.ndarray, item_count: int
) -> np.ndarray:
    return np.log(
        (np.bincount(items, observed, item_count) + PRIOR_COUNT)
        / (np.bincount(items, expected, item_count) + PRIOR_COUNT)
    )


def fit_embeddings(
    data: Dataset, type_mapping: EventTypeMapping, settings: SearchRankerSettings, run: Run
) -> dict[str, FittedModel]:
    """Fit the `listing` and `types` members, omitting any for which `data` is insufficient."""
    present_types = role_detection.get_present_event_types(data.events)
    shared_settings = {
        "events.gap": settings.events.gap,
        "booking": [name for name in type_mapping.booking if name in present_types],
    }
    rejection_settings = {"rejection": [name for name in type_mapping.rejection if name in present_types]}
    models: dict[str, Model] = {
        "listing": ListingEmbedding(ListingSettings.parse(shared_settings | settings.listing)),
        "types": TypeEmbedding(
            TypeEmbeddingSettings.parse(shared_settings | rejection_settings | settings.types)
        ),
    }
    members = {}
    for kind, model in models.items():
        try:
            members[kind] = FittedModel.fit(kind, model, data, run)
        except role_detection.InsufficientDataError as error:
            logger.info(f"Training search-ranker without the {kind} member. {error}")
    return members


class MemberEmbeddings:
    """The search ranker's embedding members. A missing member provides no vectors."""

    def __init__(self, members: dict[str, FittedModel], item_count: int) -> None:
        self.members = members
        self.vectors, self.markets = np.zeros((item_count, 0), np.float32), np.broadcast_to(0, item_count)
        if "listing" in members:
            listing = cast("ListingEmbedding", members["listing"].model)
            self.vectors, self.markets = listing.vectors, listing.attribute_codes[:, 0]

    def compute_type_similarity(self, queries: Queries, slates: Slates) -> np.ndarray:
        """Return the cosine between the user-type embedding and each entry's item-type embedding."""
        if "types" not in self.members:
            return np.full(len(slates.item), np.nan)
        types = cast("TypeEmbedding", self.members["types"].model)
        events = queries.events.filter_by_mask(queries.events.item < len(types.vectors))
        user_vectors = normalize_rows(types.embed_user_types(replace(queries, events=events))[0])
        return compute_cosines(
            user_vectors[slates.row], normalize_rows(gather_rows(types.vectors, slates.item, 0))
        )

    def retrieve_candidates(
        self, queries: Queries, popularity: np.ndarray, candidate_count: int
    ) -> csr_array:
        """Return a mask of each query's top `candidate_count` items.

        Items are ranked by the first member that can score the query, or else by `popularity`.
        """
        scores = np.tile(np.where(popularity > 0, popularity, ABSENT), (len(queries), 1))
        for member in reversed(self.members.values()):
            member_scores = np.asarray(member.score(queries))
            has_scores = (member_scores > ABSENT).any(axis=1)
            scores[has_scores] = member_scores[has_scores]
        interactions = queries.events.positive
        # Always include history items, without displacing other candidates.
        scores[interactions.row, interactions.item] = np.inf
        depth = np.minimum(candidate_count + np.diff(queries.events.distinct.indptr), scores.shape[1])
        thresholds = [top_k.get_kth_largest(row, n) for row, n in zip(scores, depth, strict=True)]
        rows, items = np.nonzero((scores >= np.array(thresholds)[:, None]) & (scores > ABSENT))
        return ragged.build_incidence_matrix(rows, items, scores.shape)
