"""`repeat-ranker`: a prior from decayed frequency and neighbor lists, corrected by boosted trees and an MLP."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Self, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged, sparse
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.purchases import compute_repeat_fraction
from graphrec.data.splits.history_order import HistoryOrder, infer_history_order
from graphrec.data.splits.repeat_folds import MAX_HISTORY_EVENT_COUNT, RepeatFold, create_repeat_folds
from graphrec.models.base import Model, Queries, Range, Run
from graphrec.models.ensemble.auto import create_order_field
from graphrec.models.ensemble.batching import split_into_batches
from graphrec.models.ensemble.related_items import pad_item_matrix
from graphrec.models.graph.rp3beta import RP3Beta, RP3BetaSettings
from graphrec.models.ltr.repeats.candidates import CandidateBuilder, RepeatCandidates
from graphrec.models.ltr.repeats.item_statistics import compute_item_statistics
from graphrec.models.ltr.residual_model import NEGATIVE_SAMPLING_RANK, ResidualModel
from graphrec.models.ltr.trees import RankingData
from graphrec.models.progress_suppression import suppress_progress
from graphrec.models.settings import Settings
from graphrec.parallel import run_chunks

NEIGHBOR_COUNT = 40
MIN_TRAINING_QUERY_COUNT = 100  # with fewer, the score is the prior
MAX_TRAINING_EVENT_COUNT = 4_000_000  # the folds of a larger log have a sample of its users
EPOCHS = 6
TOTAL_LEARNING_RATE = 6  # lower than the ranker's, as trees can memorize the item statistics of a fold
REPEAT_FRACTION_BOUNDS = 0.01, 0.99  # so that both history items and new items have a positive prior
QUERY_WIDTH = 2000  # the per-query cost passed to `split_into_batches`


class RepeatRankerSettings(Settings):
    cases: int = Field(
        14_000, ge=MIN_TRAINING_QUERY_COUNT, le=1_000_000, description="Maximum number of training queries."
    )
    trees: int = Field(
        50,
        ge=0,
        le=5000,
        description="Boosting rounds. With 0, the score is the prior and nothing is learned.",
    )
    order: HistoryOrder | None = create_order_field()


class RepeatRanker(Model[RepeatRankerSettings]):
    """A score is the item's expected fraction of the next basket or, with `events.target`, of the target events."""

    ranges = {"trees": Range(20, 400, log=True)}
    has_sparse_candidates = True
    serves_repeats = True

    item_statistics: dict[str, np.ndarray]
    neighbor_matrix: csr_array
    repeat_fraction: float
    has_times: bool
    common_type: str | None
    end_time: int
    tree_arrays: dict[str, np.ndarray]  # this and `mlp_arrays` are empty if the log was too small
    mlp_arrays: dict[str, np.ndarray]

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        self.end_time = data.events.last_time
        data = data.with_events(data.events.drop_retracted().positive)
        self.has_times = infer_history_order(data, self.settings.order) == "times"
        type_counts = np.bincount(data.events.type, minlength=1)
        self.common_type = (
            data.events.types[type_counts.argmax()] if np.count_nonzero(type_counts) > 1 else None
        )
        repeat_fraction = compute_repeat_fraction(data.events, self._gap_ms, self.settings.events.target)
        self.repeat_fraction = float(np.clip(repeat_fraction, *REPEAT_FRACTION_BOUNDS))
        self.tree_arrays, self.mlp_arrays = {}, {}
        batches = list(self._iterate_training_batches(data, run)) if self.settings.trees else []
        if sum(len(batch.group_sizes) for batch in batches) >= MIN_TRAINING_QUERY_COUNT:
            ranking_data = RankingData(*map(np.concatenate, zip(*batches, strict=True)))
            batches.clear()
            residual_model = ResidualModel.fit(
                ranking_data, self.settings.trees, EPOCHS, run, TOTAL_LEARNING_RATE
            )
            self.tree_arrays = residual_model.trees.to_arrays()
            self.mlp_arrays = residual_model.network.to_arrays()
        self.item_statistics, self.neighbor_matrix = self._compute_statistics(data, run)

    def _compute_statistics(self, data: Dataset, run: Run) -> tuple[dict[str, np.ndarray], csr_array]:
        statistics = compute_item_statistics(
            data.events, has_times=self.has_times, target=self.settings.events.target, gap_ms=self._gap_ms
        )
        neighbor_model = RP3Beta(RP3BetaSettings(neighbors=NEIGHBOR_COUNT))
        with suppress_progress():
            neighbor_model.fit(data, run)
        return (
            {name: values.astype(np.float32) for name, values in statistics.items()},
            neighbor_model.neighbors.astype(np.float32),
        )

    def _iterate_training_batches(self, data: Dataset, run: Run) -> Iterator[RankingData]:
        """Yield labeled candidates from the latest folds, until they hold `settings.cases` queries."""
        remaining_count = self.settings.cases
        if (user_fraction := MAX_TRAINING_EVENT_COUNT / max(len(data.events), 1)) < 1:
            is_sampled = np.random.default_rng(run.seed).random(len(data.users)) < user_fraction
            data = data.select_users(np.flatnonzero(is_sampled))
        for fold in create_repeat_folds(
            data,
            has_times=self.has_times,
            target=self.settings.events.target,
            gap_ms=self._gap_ms,
            max_query_count=self.settings.cases // 2,
            seed=run.seed,
        ):
            if not len(fold):
                continue
            yield from self._label_fold(fold, run)
            if (remaining_count := remaining_count - len(fold)) < self.settings.cases // 10:
                return

    def _label_fold(self, fold: RepeatFold, run: Run) -> Iterator[RankingData]:
        builder = self._create_builder(*self._compute_statistics(fold.train_data, run))

        def label_batch(rows: np.ndarray) -> RankingData:
            candidates = builder.build(fold.get_histories(rows), fold.query_times[rows])
            rng = np.random.default_rng([run.seed, fold.history_ends[rows[0]]])
            return _sample_candidates(candidates, fold.targets[rows], rng)

        return run_chunks(label_batch, split_into_batches(len(fold), QUERY_WIDTH), run.threads)

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        repeat_candidates = self._build_candidates(queries.events)
        row, logits = repeat_candidates.row, repeat_candidates.log_priors
        if self._residual_model:
            logits = logits + self._residual_model.score(repeat_candidates.features)
        probabilities = np.exp(logits)
        probabilities /= np.bincount(row, probabilities)[row]
        return sparse.build_csr(
            probabilities.astype(np.float32),
            repeat_candidates.item,
            ragged.compute_indptr(row, len(queries)),
            queries.events.n_items,
        )

    def _build_candidates(self, events: Events) -> RepeatCandidates:
        """Query at the end of the training log, or at the history's latest event if that is later."""
        events = events.positive.take_latest(MAX_HISTORY_EVENT_COUNT)
        query_times = np.full(events.n_rows, self.end_time)
        np.maximum.at(query_times, events.row, events.time)
        return self._builder.build(events, query_times)

    def copy_without_reranker(self) -> Self:
        model = self._copy_fields()
        model.tree_arrays, model.mlp_arrays = {}, {}
        return model

    def with_item_count(self, item_count: int) -> Self:
        """Return a copy that accepts items added after training in histories. They get median statistics."""
        model, added_count = self._copy_fields(), item_count - self.neighbor_matrix.shape[0]
        model.item_statistics = {
            name: np.pad(values, (0, added_count), "median") for name, values in self.item_statistics.items()
        }
        model.neighbor_matrix = pad_item_matrix(self.neighbor_matrix, item_count)
        return model

    def _copy_fields(self) -> Self:
        model = copy(self)
        for cached_name in ("_builder", "_residual_model"):
            vars(model).pop(cached_name, None)
        return model

    @override
    def get_feature_importance(self) -> dict[str, float]:
        if not self._residual_model:
            return {}
        events = Events.from_items(np.zeros(1, np.int32), self.neighbor_matrix.shape[0])
        return self._residual_model.trees.get_feature_importance(self._build_candidates(events).feature_names)

    def _create_builder(
        self, item_statistics: dict[str, np.ndarray], neighbors: csr_array
    ) -> CandidateBuilder:
        return CandidateBuilder(
            item_statistics,
            neighbors,
            self.repeat_fraction,
            self.has_times,
            self.settings.events.target,
            self.common_type,
            self._gap_ms,
        )

    @property
    def _gap_ms(self) -> int:
        return times.parse_duration(self.settings.events.gap)

    @cached_property
    def _builder(self) -> CandidateBuilder:
        return self._create_builder(self.item_statistics, self.neighbor_matrix)

    @cached_property
    def _residual_model(self) -> ResidualModel | None:
        return ResidualModel.from_arrays(self.tree_arrays, self.mlp_arrays)


def _sample_candidates(
    candidates: RepeatCandidates, targets: csr_array, rng: np.random.Generator
) -> RankingData:
    """Return the positive candidates and a sample of the negatives, for the queries that have a positive one."""
    row = candidates.row
    lookup_target = sparse.create_value_lookup(
        sparse.get_flat_indices(targets), targets.data > 0, targets.shape
    )
    labels = lookup_target(row * np.int64(targets.shape[1]) + candidates.item)
    sampling_ranks = np.where(candidates.is_repeat, NEGATIVE_SAMPLING_RANK, NEGATIVE_SAMPLING_RANK / 4)
    keep_probability = np.where(labels, 1, np.minimum(sampling_ranks / (candidates.prior_ranks + 1), 1))
    has_positive = np.bincount(row, labels, targets.shape[0]) > 0
    is_sampled = has_positive[row] & (rng.random(len(row)) < keep_probability)
    # A query's weight falls with its target count, as a hit's gain does in nDCG.
    label_weights = labels / np.sqrt(np.diff(targets.indptr))[row]
    return RankingData(
        candidates.features[:, is_sampled].T,
        label_weights[is_sampled].astype(np.float32),
        np.bincount(row[is_sampled], minlength=len(has_positive))[has_positive],
        (candidates.log_priors - np.log(keep_probability))[is_sampled].astype(np.float32),
    )
