"""The regression check: compare a new model with the live version on events that neither was fitted on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphrec import progress
from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.reference_time import get_max_outlier_count
from graphrec.data.splits.folds import WINDOW_EVENT_FRACTION, ValidationFold, create_folds
from graphrec.data.splits.history_order import HistoryOrder, infer_history_order
from graphrec.data.splits.holdouts import create_holdouts
from graphrec.errors import GraphRecError
from graphrec.evaluate import metrics
from graphrec.models.base import Run
from graphrec.models.capabilities import HasReranker
from graphrec.models.ensemble.batching import select_batch, split_into_batches
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr.labeled_candidates import build_fold_queries
from graphrec.models.ltr.trainer import MIN_QUERY_COUNT
from graphrec.models.progress_suppression import suppress_progress
from graphrec.models.settings import EventSettings
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

METRIC_CUTOFF = 10
MAX_QUERY_COUNT = 1500
MAX_RELATIVE_LOSS = 0.2  # as a fraction of the live version's nDCG
CONFIDENCE_MULTIPLIER = 1.5  # scales the 95% margin of error, so that noise rarely blocks nightly retraining


class VersionComparison(NamedTuple):
    """Per-query nDCG of the live version and the new model."""

    live_ndcg: np.ndarray
    new_ndcg: np.ndarray
    includes_repeats: bool = False  # whether the lists predicted the next basket

    @property
    def is_regression(self) -> bool:
        losses = self.live_ndcg - self.new_ndcg
        return bool(
            losses.mean()
            > max(
                MAX_RELATIVE_LOSS * self.live_ndcg.mean(),
                CONFIDENCE_MULTIPLIER * metrics.compute_margin_of_error(losses),
            )
        )


def compare_versions(
    live_model: FittedModel,
    live_event_count: int,
    new_model: FittedModel,
    data: Dataset,
    run: Run,
    is_auto: bool = False,
) -> VersionComparison | None:
    """Compare the models on the new model's target. Return the first regression, else any comparison, else None.

    They are compared on items that are new to the user and, if `live_model` serves repeats, on the next basket.

    `live_model` was fitted on the events with `order` below `live_event_count`. If enough events were added since,
    `live_model` itself is scored on their later half, which detects bad data as well as bad settings. Otherwise
    both models are refitted without the end of the log.

    With `is_auto`, the rerankers were already validated and have seen the end of the log. They are disabled on both
    sides, which avoids a second search.
    """
    if not (live_model.model.is_top_n_model and new_model.model.is_top_n_model):
        return None
    # Outliers would fall into the test window, though the live version may have been fitted on them.
    data = data.with_events(data.events.filter_by_mask(data.events.time <= data.reference_time))
    if not len(data.events.positive):
        return None
    comparator = _Comparator(
        live_model, live_event_count, new_model, data, replace(run, engine="native"), is_auto
    )
    comparison = comparator.compare_lists(includes_repeats=False)
    if live_model.model.serves_repeats and not (comparison and comparison.is_regression):
        return comparator.compare_lists(includes_repeats=True) or comparison
    return comparison


@dataclass(eq=False)
class _Comparator:
    live_model: FittedModel
    live_event_count: int
    new_model: FittedModel
    data: Dataset
    run: Run
    is_auto: bool
    # Each model's latest refit, with the `order` of its training events. Folds with one time cut share it.
    _refits: dict[FittedModel, tuple[np.ndarray, FittedModel]] = field(default_factory=dict)

    def compare_lists(self, includes_repeats: bool) -> VersionComparison | None:
        live_model = self.live_model
        if fold := self._create_unseen_fold(includes_repeats):
            if self.is_auto and isinstance(live_model.model, HasReranker):
                live_model = replace(live_model, model=live_model.model.copy_without_reranker())
        elif self._has_same_settings() or not (
            fold := self._create_fold(WINDOW_EVENT_FRACTION, includes_repeats)
        ):
            return None
        else:
            live_model = self._get_refit(live_model, fold, replace(self.run, initial_vectors=None))
        new_model = self._get_refit(self.new_model, fold, self.run)
        return VersionComparison(
            _compute_ndcg(live_model, fold, includes_repeats=includes_repeats),
            _compute_ndcg(new_model, fold, includes_repeats=includes_repeats),
            includes_repeats,
        )

    @cached_property
    def _history_order(self) -> HistoryOrder:
        return infer_history_order(self.data)

    def _has_same_settings(self) -> bool:
        live_settings, new_settings = self.live_model.model.settings, self.new_model.model.settings
        return (
            self.live_model.kind == self.new_model.kind
            and live_settings.model_dump() == new_settings.model_dump()
        )

    def _create_unseen_fold(self, includes_repeats: bool) -> ValidationFold | None:
        """Return a fold of the events that the live version was not fitted on, or None if there are too few."""
        events = self.data.events
        event_fraction = min(
            np.mean(events.positive.order >= self.live_event_count) / 2, WINDOW_EVENT_FRACTION
        )
        if not event_fraction or self._history_order != "times":
            return None
        if (fold := self._create_fold(event_fraction, includes_repeats)) is None:
            return None
        # If old events were loaded late, the live version was fitted on the test window.
        is_leaked = events.order[events.time > fold.train_data.events.last_time] < self.live_event_count
        return None if np.count_nonzero(is_leaked) > get_max_outlier_count(len(is_leaked)) else fold

    def _create_fold(self, event_fraction: float, includes_repeats: bool) -> ValidationFold | None:
        settings, seed = self.new_model.model.settings.events, self.run.seed
        if includes_repeats:
            fold = _create_basket_fold(self.data, settings, event_fraction, seed)
        else:
            folds = create_folds(
                self.data,
                self._history_order,
                1,
                MAX_QUERY_COUNT,
                seed,
                event_fraction,
                target=settings.target,
            )
            fold = next(folds, None)
        return fold if fold and len(fold.users) >= MIN_QUERY_COUNT else None

    def _get_refit(self, fitted_model: FittedModel, fold: ValidationFold, run: Run) -> FittedModel:
        event_orders = fold.train_data.events.order
        if fitted_model not in self._refits or not np.array_equal(
            self._refits[fitted_model][0], event_orders
        ):
            self._refits[fitted_model] = (
                event_orders,
                _refit_model(fitted_model, fold.train_data, run, self.is_auto),
            )
        return self._refits[fitted_model][1]


def _create_basket_fold(
    data: Dataset, settings: EventSettings, event_fraction: float, seed: int
) -> ValidationFold | None:
    try:
        [holdout] = create_holdouts(
            data, "basket", 1 - event_fraction, target=settings.target, gap=settings.gap
        )
    except GraphRecError as error:
        if error.code != "insufficient_data":
            raise
        return None
    query_indices = np.random.default_rng(seed).permutation(len(holdout.users))[:MAX_QUERY_COUNT]
    users = holdout.users[query_indices]
    return ValidationFold(
        holdout.description,
        holdout.train,
        users,
        holdout.histories.select_rows(users),
        holdout.targets[query_indices],
    )


def _refit_model(fitted_model: FittedModel, train_data: Dataset, run: Run, is_auto: bool) -> FittedModel:
    model = type(fitted_model.model)(fitted_model.model.settings)
    if is_auto and isinstance(fitted_model.model, HasReranker):
        model = fitted_model.model.create_without_reranker()
    with progress.track_progress("Comparing with the live version"), suppress_progress():
        return FittedModel.fit(fitted_model.kind, model, train_data, run)


def _compute_ndcg(fitted_model: FittedModel, fold: ValidationFold, *, includes_repeats: bool) -> np.ndarray:
    recommender, rules = (
        Recommender(fitted_model, Catalog.from_dataset(fold.train_data)),
        ListRules(repeats=includes_repeats),
    )
    queries, allowed = build_fold_queries(fold), rules.get_allowed_mask(recommender.catalog)
    attribute_indices = fitted_model.attributes.get_indices(fold.train_data.attributes)
    attribute_mapping = ragged.build_incidence_matrix(
        np.flatnonzero(attribute_indices >= 0),
        attribute_indices[attribute_indices >= 0],
        (len(attribute_indices), len(fitted_model.attributes)),
    )
    queries = replace(queries, attributes=queries.attributes @ attribute_mapping)
    query_batches = (select_batch(queries, rows) for rows in split_into_batches(len(queries), len(allowed)))
    ranked_lists = np.vstack(
        [recommender.recommend(batch, METRIC_CUTOFF, rules, allowed).items for batch in query_batches]
    )
    return metrics.compute_accuracy(
        metrics.mask_hits(ranked_lists, fold.targets), np.diff(fold.targets.indptr)
    )["ndcg"]
