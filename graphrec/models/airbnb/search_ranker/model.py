"""Airbnb's real-time search ranking (Grbovic and Cheng, 2018): boosted trees over embedding similarities."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Annotated, Any, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION, NO_TIME
from graphrec.data.slates import HistoryTruncator, Slates
from graphrec.errors import GraphRecError
from graphrec.models.airbnb.search_ranker import similarities
from graphrec.models.airbnb.search_ranker.examples import (
    LabeledSlates,
    build_labeled_slates,
    get_ordering_keys,
)
from graphrec.models.airbnb.search_ranker.history_features import FeatureColumns, SlateHistories
from graphrec.models.airbnb.search_ranker.item_statistics import (
    POPULARITY_COLUMN,
    RATE_NAMES,
    MemberEmbeddings,
    compute_item_rates,
    fit_embeddings,
)
from graphrec.models.airbnb.search_ranker.settings import EventTypeMapping, SearchRankerSettings
from graphrec.models.base import ABSENT, Queries, Range, Run
from graphrec.models.checks import check_memory
from graphrec.models.fitted import CompositeModel
from graphrec.models.ltr import trees
from graphrec.models.progress_suppression import suppress_progress
from graphrec.models.storage.schema import StoredAs
from graphrec.progress import track_progress

MAX_NUMERIC_COLUMN_COUNT = 8  # the catalog columns with the fewest missing values become features
TREE_COUNT_RANGE = (30, 300)
SLATES_PER_TREE = 80
BYTES_PER_FEATURE_VALUE = 12  # estimated peak, including copies
# LightGBM monotone constraints: the score may only rise (1) or only fall (-1) as the feature increases.
MONOTONE_CONSTRAINTS = {
    "position": -1,
    "skip_similarity": -1,
    **{f"{name}_similarity": 1 for name in ("click", "long_click", "wish", "last_long_click", "type")},
    **dict.fromkeys(("click_rate", "booking_rate"), 1),
    "rejection_rate": -1,
}


class SearchRanker(CompositeModel[SearchRankerSettings]):
    """Features of a training slate use only embeddings and rates from before that slate, as at serving time."""

    required_inputs = frozenset({"attributes"})
    is_top_n_model = False
    ranges = {
        "trees": Range(30, 600, log=True),
        "shrink": Range(0.1, 300.0, log=True),
        "gains.clicked": Range(0.01, 0.5, log=True),
        "share": Range(0.4, 0.9),
        "span": ("1h", "1d", "14d", "90d"),
    }

    # `members` has `listing` and `types`, where the log supports them.
    type_mapping: Annotated[dict[str, Any], StoredAs("roles")]
    uses_positions: Annotated[
        bool, StoredAs("ordered")
    ]  # whether it was trained on logged slates, and so uses entry positions
    item_rates: Annotated[np.ndarray, StoredAs("rates")]  # shape (items, RATE_NAMES)
    item_attributes: csr_array
    numeric_column_names: Annotated[list[str], StoredAs("number_names")]
    numeric_matrix: Annotated[np.ndarray, StoredAs("numbers")]  # shape (items, numeric_column_names)
    feature_names: Annotated[list[str], StoredAs("features")]
    splits: np.ndarray
    thresholds: np.ndarray
    leaves: np.ndarray
    gains: np.ndarray

    @cached_property
    def _type_mapping(self) -> EventTypeMapping:
        return EventTypeMapping(**self.type_mapping)

    @cached_property
    def _trees(self) -> trees.TreeEnsemble:
        return trees.TreeEnsemble(self.splits, self.thresholds, self.leaves, self.gains)

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        self.type_mapping = asdict(EventTypeMapping.from_settings(data.events, settings))
        self.item_attributes = data.item_attributes
        columns_by_completeness = sorted(
            data.item_numeric_columns, key=lambda name: np.isnan(data.item_numeric_columns[name]).sum()
        )
        self.numeric_column_names = columns_by_completeness[:MAX_NUMERIC_COLUMN_COUNT]
        columns = [data.item_numeric_columns[name] for name in self.numeric_column_names]
        self.numeric_matrix = np.array(columns, np.float32).reshape(len(columns), len(data.items)).T

        self._fit_item_state(data, run)
        final_item_state = self.members, self.item_rates
        markets = MemberEmbeddings(self.members, len(data.items)).markets
        examples = build_labeled_slates(
            data.events, self._type_mapping, settings.gains, settings.share, markets, run.seed
        )
        if not len(examples.slates):
            raise GraphRecError(
                "search-ranker requires impressions, or users with at least two distinct items.",
                code="insufficient_data",
                hint="Use popular.",
            )
        self.uses_positions = examples.is_logged
        feature_matrix = self._build_feature_matrix(data, examples, run)
        self.members, self.item_rates = final_item_state

        tree_count = settings.trees or int(
            np.clip(len(examples.slates) // SLATES_PER_TREE, *TREE_COUNT_RANGE)
        )
        ranking_data = trees.RankingData(feature_matrix, examples.labels, np.diff(examples.slates.indptr))
        constraints = [MONOTONE_CONSTRAINTS.get(name, 0) for name in self.feature_names]
        with track_progress("Training trees"):
            tree_ensemble = trees.train_trees(
                ranking_data, tree_count, run, lambda_l2=settings.shrink, monotone_constraints=constraints
            )
        self.splits, self.thresholds = tree_ensemble.splits, tree_ensemble.thresholds
        self.leaves, self.gains = tree_ensemble.leaves, tree_ensemble.gains

    def _fit_item_state(self, data: Dataset, run: Run) -> None:
        self.members = fit_embeddings(data, self._type_mapping, self.settings, run)
        self.item_rates = compute_item_rates(data.events, self._type_mapping)

    def _build_feature_matrix(self, data: Dataset, examples: LabeledSlates, run: Run) -> np.ndarray:
        """Return shape (entries, features). Each window of slates uses only the events from before its start."""
        events, slates = data.events, examples.slates
        timestamps = get_ordering_keys(events)
        truncator, users = self._create_truncator(events), events.row[examples.start_positions]
        feature_blocks: list[np.ndarray] = []
        for window in np.array_split(np.arange(len(slates)), min(self.settings.windows, len(slates))):
            with suppress_progress():
                self._fit_item_state(
                    data.with_events(
                        events.filter_by_mask(timestamps < timestamps[examples.start_positions[window[0]]])
                    ),
                    run,
                )
            with track_progress("Computing features", len(window), "lists") as update_progress:
                window_users = users[window]
                for feature_columns, rows in self._iterate_feature_batches(
                    truncator,
                    window_users,
                    examples.start_positions[window],
                    data.user_attributes,
                    slates.select_rows(window),
                    self.uses_positions,
                ):
                    if not feature_blocks:
                        self.feature_names = list(feature_columns)
                        required_bytes = BYTES_PER_FEATURE_VALUE * len(slates.item) * len(feature_columns)
                        check_memory(required_bytes, "The feature matrix", "Lower the share setting.")
                    feature_blocks.append(np.array(list(feature_columns.values()), np.float32))
                    update_progress(len(rows))
        return np.hstack(feature_blocks).T

    @override
    def get_feature_importance(self) -> dict[str, float]:
        """Return each feature's fraction of the trees' total split gain, in descending order."""
        return self._trees.get_feature_importance(self.feature_names)

    def rerank(self, queries: Queries, slates: Slates) -> np.ndarray:
        if self.uses_positions:
            return self._score_slates(queries, slates, use_positions=True)
        scores = self._score_slates(
            queries, replace(slates, time=np.full(len(slates), NO_TIME)), use_positions=False
        )
        return np.where(slates.item < len(self.item_rates), scores, ABSENT)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        """Score each candidate without position features, at the time of the history's last event."""
        if candidates is None:
            embeddings = MemberEmbeddings(self.members, len(self.item_rates))
            candidates = embeddings.retrieve_candidates(
                queries, self.item_rates[:, POPULARITY_COLUMN], self.settings.recall
            )
        events = queries.events
        last_events = np.where(np.diff(events.indptr) > 0, events.indptr[1:] - 1, -1)
        slates = Slates(candidates.indptr, candidates.indices, np.append(events.time, NO_TIME)[last_events])
        scores = self._score_slates(queries, slates, use_positions=False)
        return csr_array((scores, candidates.indices, candidates.indptr), shape=candidates.shape)

    def _score_slates(self, queries: Queries, slates: Slates, use_positions: bool) -> np.ndarray:
        events, rows = queries.events, np.arange(len(queries))
        scores = [np.zeros(0, np.float32)]
        for feature_columns, _ in self._iterate_feature_batches(
            self._create_truncator(events), rows, events.indptr[1:], queries.attributes, slates, use_positions
        ):
            scores.append(
                self._trees.score(
                    np.array([feature_columns[name] for name in self.feature_names], np.float32).T
                )
            )
        return np.concatenate(scores)

    def _create_truncator(self, events: Events) -> HistoryTruncator:
        is_impression, is_booking = (
            events.get_type_mask([IMPRESSION]),
            self._type_mapping.mask_bookings(events),
        )
        return HistoryTruncator(
            events,
            (is_impression & ~is_booking, is_booking, ~is_impression & ~is_booking),
            self.settings.history,
        )

    def _iterate_feature_batches(
        self,
        truncator: HistoryTruncator,
        users: np.ndarray,
        end_positions: np.ndarray,
        attributes: csr_array | None,
        slates: Slates,
        use_positions: bool,
    ) -> Iterator[tuple[FeatureColumns, np.ndarray]]:
        """Yield (features, slate indices) for each batch of slates. Both training and serving use this method."""
        embeddings = MemberEmbeddings(self.members, len(self.item_rates))
        for rows in truncator.iterate_batches(users, end_positions, np.diff(slates.indptr)):
            batch_slates = slates.select_rows(rows)
            histories = SlateHistories(
                truncator.truncate_histories(users[rows], end_positions[rows]).drop_retracted(),
                batch_slates,
                self._type_mapping,
                self.settings,
            )
            user_attributes = None if attributes is None else attributes[users[rows]]
            position_features = histories.compute_position_features()
            if not use_positions:
                position_features = dict.fromkeys(position_features, np.full(len(batch_slates.item), np.nan))
            features = {
                **similarities.compute_embedding_features(histories, embeddings.vectors, embeddings.markets),
                "type_similarity": embeddings.compute_type_similarity(
                    Queries(histories.events, attributes=user_attributes), batch_slates
                ),
                "attribute_match": similarities.compute_attribute_match(histories, self.item_attributes),
                **histories.compute_interaction_features(),
                **position_features,
                **dict(
                    zip(
                        RATE_NAMES,
                        similarities.gather_rows(self.item_rates, batch_slates.item, 0).T,
                        strict=True,
                    )
                ),
                **similarities.compute_numeric_features(
                    histories, self.numeric_column_names, self.numeric_matrix, use_positions
                ),
            }
            yield features, rows
