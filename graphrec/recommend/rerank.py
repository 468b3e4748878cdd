"""Score and reorder given slates. Serving and evaluation share this code."""

from dataclasses import replace

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.slates import Slates
from graphrec.data.splits.primitives import mask_bans
from graphrec.models.base import ABSENT, Queries
from graphrec.models.capabilities import SlateReranker
from graphrec.recommend.recommender import Recommender


def score_slates(recommender: Recommender, queries: Queries, slates: Slates) -> np.ndarray:
    """Score each entry of each query's slate. An entry is ABSENT if it has no model score or its user banned it.

    Items have catalog indices, or -1 if they are not in the catalog.
    """
    if isinstance(recommender.model, SlateReranker):
        scores = _score_with_reranker(recommender, recommender.model, queries, slates)
    else:
        scores = _score_entries(recommender, queries, slates)
    bans = queries.events.filter_by_mask(mask_bans(queries.events))
    return np.where(bans.has_pairs(slates.row, slates.item), ABSENT, scores)


def _score_entries(recommender: Recommender, queries: Queries, slates: Slates) -> np.ndarray:
    known_entries = np.flatnonzero(slates.item >= 0)
    item_count = len(recommender.catalog.items)
    candidates = ragged.build_incidence_matrix(
        slates.row[known_entries], slates.item[known_entries], (len(queries), item_count)
    )
    candidates.sort_indices()
    scores = np.full(len(slates.item), ABSENT)
    if len(known_entries):
        flat_indices = (
            ragged.get_row_indices(candidates.indptr).astype(np.int64) * item_count + candidates.indices
        )
        entry_indices = np.searchsorted(
            flat_indices, slates.row[known_entries].astype(np.int64) * item_count + slates.item[known_entries]
        )
        # A slate may contain history items.
        scores[known_entries] = recommender.score(replace(queries, allows_repeats=True), candidates)[
            entry_indices
        ]
    if recommender.model.is_personalized:
        scores[~recommender.get_nonempty_query_mask(queries)[slates.row]] = ABSENT
    return scores


def _score_with_reranker(
    recommender: Recommender, model: SlateReranker, queries: Queries, slates: Slates
) -> np.ndarray:
    """Items newer than the model stay in the slates and histories, with indices after the model's own."""
    events, item_count = queries.events.drop_retracted(), len(recommender.items)
    unique_items, inverse = np.unique(np.concatenate((events.item, slates.item)), return_inverse=True)
    model_indices = np.where(unique_items >= 0, recommender.to_model_index[unique_items], -1)
    model_indices = np.where(
        model_indices >= 0, model_indices, item_count + np.arange(len(unique_items), dtype=np.int32)
    )[inverse]
    events = replace(events, item=model_indices[: len(events)], n_items=item_count + len(unique_items))
    queries = replace(queries, events=recommender.fitted.preprocess_history(events))
    return model.rerank(queries, replace(slates, item=model_indices[len(events) :]))


def argsort_slates(slates: Slates, scores: np.ndarray) -> np.ndarray:
    """Return the indices that sort the entries by slate, then by descending score. The sort is stable."""
    return np.lexsort((-scores, slates.row))
