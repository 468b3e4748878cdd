"""Mix an ensemble's scores with those of its `repeat-ranker`, for lists that may contain history items."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.purchases import compute_repeat_fraction
from graphrec.models.base import Model
from graphrec.models.ensemble.cold_start import SOFTMAX_CANDIDATE_COUNT
from graphrec.models.ensemble.column_scores import ColumnScores
from graphrec.models.settings import EventSettings

MIN_REPEAT_FRACTION = 0.02  # of the purchases; below it, a log has no repeats to learn
# Of the probability that `repeat-ranker` gives to new items, the fraction that the ensemble redistributes.
NEW_ITEM_MIXTURE_WEIGHT = 0.5
MIN_RELATIVE_LOGIT = -60  # keeps the probability of a scored item above zero in float32


class RepeatModel(Protocol):
    """The methods of `RepeatRanker` that an ensemble calls besides `score`."""

    def copy_without_reranker(self) -> Model: ...

    def with_item_count(self, item_count: int) -> Model: ...


def has_repeats(data: Dataset, settings: EventSettings) -> bool:
    if not len(data.events.positive):
        return False
    gap_ms = times.parse_duration(settings.gap)
    return compute_repeat_fraction(data.events, gap_ms, settings.target) >= MIN_REPEAT_FRACTION


def mix_scores(
    events: Events, column_scores: ColumnScores, logit_scales: np.ndarray, repeat_scores: csr_array
) -> tuple[ColumnScores, csr_array]:
    """Return the ensemble's and the repeat ranker's terms of each item's probability. Both inputs are overwritten.

    History items keep their `repeat_scores`. New items share the rest of the probability, by both models.
    `column_scores` times `logit_scales` are logits.
    """
    history, row = events.distinct, ragged.get_row_indices(repeat_scores.indptr)
    is_new = ~history.has_pairs(row, repeat_scores.indices)
    new_item_probabilities = np.bincount(row, repeat_scores.data * is_new, events.n_rows)
    repeat_scores.data[is_new] *= 1 - NEW_ITEM_MIXTURE_WEIGHT
    column_scores.clear_history_items(history)
    logits = column_scores.scores * logit_scales
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), MIN_RELATIVE_LOGIT)) * (logits > 0)
    top_odds = np.take_along_axis(odds, select_top_k(odds, SOFTMAX_CANDIDATE_COUNT), axis=1)
    factors = NEW_ITEM_MIXTURE_WEIGHT * new_item_probabilities / np.maximum(top_odds.sum(axis=1), 1)
    return replace(column_scores, scores=odds * factors[:, None].astype(np.float32)), repeat_scores
