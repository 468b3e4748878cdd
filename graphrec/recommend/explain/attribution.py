"""Attribute a score to the items of a history, for any model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Model, Queries
from graphrec.models.capabilities import HasMemberContributions
from graphrec.models.ensemble.members import get_member_name
from graphrec.models.fitted import CompositeModel
from graphrec.recommend.recommender import Recommender, gather_scores

SUM, LEAVE_ONE_OUT = "sum", "leave-one-out"
MAX_LEAVE_ONE_OUT_EVENTS = 1_000_000  # total over the reduced copies of one history


@dataclass(frozen=True, eq=False)
class Attributions:
    """The contribution of each history item to the scores of some items. Item indices are the catalog's."""

    history: np.ndarray  # oldest first
    values: np.ndarray  # shape (items, history)
    method: str


def attribute_scores(
    recommender: Recommender, query: Queries, items: np.ndarray, scores: np.ndarray, max_history_items: int
) -> Attributions:
    """Attribute the `scores` of `items` to the history of `query`.

    If the model has no additive decomposition, use leave-one-out on the last `max_history_items` history items.
    """
    model = recommender.model
    query = recommender.map_to_model_indices(query)
    items = recommender.to_model_index[items]
    history = query.events.distinct.item
    if not len(history) or not len(items) or not model.is_personalized:
        return Attributions(history[:0], np.zeros((len(items), 0)), SUM)
    values, method = model.compute_contributions(query, items), SUM
    if values is None:
        history = history[-max(min(max_history_items, MAX_LEAVE_ONE_OUT_EVENTS // len(query.events)), 1) :]
        values = _compute_leave_one_out(model, query, items, history, recommender.batch_size)
        method = SUM if _is_additive(values, scores) else LEAVE_ONE_OUT
    return Attributions(recommender.to_catalog_index[history], values.astype(np.float64), method)


def attribute_to_members(recommender: Recommender, query: Queries, item: int) -> dict[str, float]:
    """Return the contribution of each blend member to the score of `item`."""
    if not isinstance(model := recommender.model, HasMemberContributions):
        return {}
    contributions = model.get_member_contributions(
        recommender.map_to_model_indices(query), recommender.to_model_index[[item]]
    )
    return {name: float(scores[0]) for name, scores in contributions.items() if np.isfinite(scores[0])}


def sum_unpersonalized_members(recommender: Recommender, member_scores: Mapping[str, float]) -> float:
    """Return the part of `member_scores`, from `attribute_to_members`, that is the same for every user."""
    members = recommender.model.members if isinstance(recommender.model, CompositeModel) else {}
    return sum(
        score
        for source, score in member_scores.items()
        if (member := members.get(get_member_name(source))) and not member.model.is_personalized
    )


def _is_additive(values: np.ndarray, scores: np.ndarray) -> bool:
    return np.allclose(values.sum(axis=1), scores, rtol=1e-4, atol=1e-9)


def _compute_leave_one_out(
    model: Model, query: Queries, items: np.ndarray, history: np.ndarray, batch_size: int
) -> np.ndarray:
    """Return the (items, history) score decrease when each history item is removed. ABSENT counts as 0."""
    if len(query.events.distinct) == 1:
        return np.nan_to_num(_score_items(model, query, items), neginf=0).T
    # The full history is rescored with its reduced copies, because a stored user vector does not apply to them.
    left_out = np.append(history, -1)
    batches = (left_out[start : start + batch_size] for start in range(0, len(left_out), batch_size))
    scores = np.concatenate(
        [_score_items(model, _copy_query_without(query, batch), items) for batch in batches]
    )
    scores[scores == ABSENT] = 0
    return (scores[-1] - scores[:-1]).T


def _score_items(model: Model, queries: Queries, items: np.ndarray) -> np.ndarray:
    row, item = np.repeat(np.arange(len(queries)), len(items)), np.tile(items, len(queries))
    candidates = ragged.build_incidence_matrix(row, item, (len(queries), queries.events.n_items))
    return (
        gather_scores(model.score(queries, candidates), row, item)
        .reshape(len(queries), -1)
        .astype(np.float64)
    )


def _copy_query_without(query: Queries, items: np.ndarray) -> Queries:
    """Return one copy of `query` for each of `items`, without the positive events on that item."""
    source_rows = np.zeros(len(items), np.int64)
    copies: Events = query.events.select_rows(source_rows)
    return replace(
        query,
        events=copies.filter_by_mask((copies.item != items[copies.row]) | copies.passed),
        attributes=None if query.attributes is None else query.attributes[source_rows],
        friends=None if query.friends is None else query.friends[source_rows],
        state=None if query.state is None else np.full_like(query.state[source_rows], np.nan),
    )
