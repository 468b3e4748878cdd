"""The short reason for each row of a list, such as "Because you bought X"."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphrec.data.arrays import sparse
from graphrec.data.event_types import BOUGHT_TYPES
from graphrec.data.events import Events
from graphrec.data.ids import NO_TIME
from graphrec.models.base import Queries
from graphrec.models.capabilities import HasMemberContributions, HasNeighbors
from graphrec.recommend.explain import attribution
from graphrec.recommend.explain.attribution import Attributions
from graphrec.recommend.recommender import Recommender

MAX_LEAVE_ONE_OUT_ITEMS = 16  # the most recent history items that leave-one-out attribution evaluates
POPULAR, POPULAR_NOW = "Popular", "Popular now"
MIN_CITED_SCORE_FRACTION = 0.1  # a history item that contributes less does not explain a score
MIN_UNRELATED_SCORE_FRACTION = (
    0.25  # the same, if the model does not list the scored item among its neighbors
)
# An item that this fraction of all users have, such as fuel at a grocer, says nothing about one of them.
UBIQUITOUS_USER_FRACTION = 0.25
MIN_UBIQUITOUS_USER_COUNT = 20  # in a smaller log, any item has a large fraction
POPULAR_ITEM_FRACTION = (
    0.05  # of the catalog: the bestsellers, which may be called popular whatever scored them
)
MIN_FREQUENT_COUNT = 3  # the occasions from which a user does something "often"


class Verb(NamedTuple):
    present: str
    past: str


_NEUTRAL_VERB = Verb("choose", "chose")
# In priority order: if a user has several event types on an item, the first verb here is used.
_TYPES_BY_VERB = {
    Verb("buy", "bought"): BOUGHT_TYPES,
    Verb("book", "booked"): ("book", "booked", "booking"),
    Verb("pick", "picked"): ("cart", "add_to_cart", "addtocart"),
    Verb("like", "liked"): ("like", "liked", "fav", "favorite", "favourite"),
    Verb("rate", "rated"): ("rate", "rated", "rating"),
    Verb("watch", "watched"): ("watch", "watched"),
    Verb("play", "played"): ("play", "played", "listen"),
    Verb("read", "read"): ("read",),
    Verb("view", "viewed"): ("view", "viewed", "click", "clicked", "pv"),
}
_VERB_BY_TYPE = {type: verb for verb, types in _TYPES_BY_VERB.items() for type in types}
_TYPE_PRIORITY = {type: -index for index, type in enumerate(_VERB_BY_TYPE)}


@dataclass(frozen=True)
class Reason:
    text: str
    item: int | None = None  # the item whose title ends the sentence


def get_reasons(
    recommender: Recommender, query: Queries, items: np.ndarray, scores: np.ndarray
) -> list[Reason]:
    """Return a reason for each of `items`, which the model scored for `query`. `scores` are before boosts."""
    return select_reasons(
        recommender,
        query,
        items,
        attribution.attribute_scores(recommender, query, items, scores, MAX_LEAVE_ONE_OUT_ITEMS),
        scores,
    )


def select_reasons(
    recommender: Recommender,
    query: Queries,
    items: np.ndarray,
    attributions: Attributions,
    scores: np.ndarray,
) -> list[Reason]:
    """Return, for each of `items`, the first that applies: it is a repeat, a history item drives its score, or a
    generic reason.
    """
    if not recommender.model.is_personalized:
        return [Reason(recommender.model.constant_reason)] * len(items)
    repeat_reasons = _get_repeat_reasons(recommender, query, items)
    cited_items = _select_cited_items(recommender, items, attributions, scores).tolist()
    item_reasons = {item: _create_item_reason(query.events, item) for item in set(cited_items) - {-1}}
    generic_reasons = (
        _get_generic_reasons(recommender, query, items, attributions, scores) if -1 in cited_items else []
    )
    return [
        repeat_reasons.get(item) or item_reasons.get(cited_item) or generic_reasons[index]
        for index, (item, cited_item) in enumerate(zip(items.tolist(), cited_items, strict=True))
    ]


def get_fallback_reasons(recommender: Recommender, query: Queries, items: np.ndarray) -> list[Reason]:
    """Return a reason for each of `items`, which follow the scored items of the list of `query`."""
    if not len(items):
        return []
    model = recommender.model
    # For a query with no input, a model that is not personalized supplies the fallback's order.
    has_model_order = not model.is_personalized and not recommender.get_nonempty_query_mask(query)[0]
    default_reason = Reason(model.constant_reason if has_model_order else POPULAR)
    repeat_reasons = _get_repeat_reasons(recommender, query, items)
    return [repeat_reasons.get(item, default_reason) for item in items.tolist()]


def _select_cited_items(
    recommender: Recommender, items: np.ndarray, attributions: Attributions, scores: np.ndarray
) -> np.ndarray:
    """Return the history item that drives the score of each of `items`, or -1. It is not hidden or ubiquitous."""
    history, values = attributions.history, attributions.values
    if not len(history):
        return np.full(len(scores), -1)
    if attributions.method == attribution.LEAVE_ONE_OUT:
        history, values = history[-MAX_LEAVE_ONE_OUT_ITEMS:], values[:, -MAX_LEAVE_ONE_OUT_ITEMS:]
    # A contribution that equals the whole score is its cause, even if the score is negative.
    values = np.where(np.isclose(values, scores[:, None], atol=0), np.abs(values), values)
    popularity = recommender.catalog.get_popularity()
    min_ubiquitous_count = max(UBIQUITOUS_USER_FRACTION * popularity.user_count, MIN_UBIQUITOUS_USER_COUNT)
    values[:, recommender.catalog.hidden[history] | (popularity.counts[history] >= min_ubiquitous_count)] = 0
    if isinstance(model := recommender.model, HasNeighbors) and not model.is_neighbor_sum:
        neighbor_scores = sparse.extract_dense_block(
            model.neighbors, recommender.to_model_index[history], recommender.to_model_index[items]
        )
        values[
            (neighbor_scores.T <= 0) & (values <= MIN_UNRELATED_SCORE_FRACTION * np.abs(scores)[:, None])
        ] = 0
    best_indices = len(history) - 1 - values[:, ::-1].argmax(axis=1)  # ties go to the most recent
    return np.where(values.max(axis=1) > MIN_CITED_SCORE_FRACTION * np.abs(scores), history[best_indices], -1)


def _get_repeat_reasons(recommender: Recommender, query: Queries, items: np.ndarray) -> dict[int, Reason]:
    """Map each of `items` that is in the history, with no low rating, to its reason."""
    if not query.allows_repeats:
        return {}
    events = query.events
    if low_ratings := recommender.fitted.low_ratings:
        events = low_ratings.mark_passed(events)
    events = events.positive
    events = events.filter_by_mask(np.isin(events.item, items))
    return {item: _create_repeat_reason(events, item) for item in set(events.item.tolist())}


def _create_repeat_reason(events: Events, item: int) -> Reason:
    event_type = get_strongest_event_type(events, item) or ""
    verb = _VERB_BY_TYPE.get(event_type, _NEUTRAL_VERB)
    timestamps = events.time[(events.item == item) & events.get_type_mask((event_type,))].tolist()
    # Several lines of one receipt are one occasion.
    occasion_count = len(set(timestamps) - {NO_TIME}) + timestamps.count(NO_TIME)
    return Reason(
        f"You {verb.present} this often"
        if occasion_count >= MIN_FREQUENT_COUNT
        else f"You {verb.past} this before"
    )


def get_strongest_event_type(events: Events, item: int) -> str | None:
    """Return the highest-priority type among the positive `events` on `item`."""
    events = events.positive
    types = {events.types[type] for type in events.type[events.item == item].tolist()} - {""}
    return max(sorted(types), key=lambda type: _TYPE_PRIORITY.get(type, -len(_TYPE_PRIORITY)), default=None)


def _create_item_reason(events: Events, item: int) -> Reason:
    verb = _VERB_BY_TYPE.get(get_strongest_event_type(events, item) or "")
    return Reason(f"Because you {verb.past}" if verb else "Because of", item)


def _get_generic_reasons(
    recommender: Recommender,
    query: Queries,
    items: np.ndarray,
    attributions: Attributions,
    scores: np.ndarray,
) -> list[Reason]:
    """Return, for each of `items`, a reason that names no item. It says "popular" only where that is true."""
    popularity = recommender.catalog.get_popularity()
    last_bestseller = popularity.ranking[int(POPULAR_ITEM_FRACTION * len(popularity.ranking))]
    is_popular = popularity.counts[items] >= max(
        popularity.counts[last_bestseller], MIN_UBIQUITOUS_USER_COUNT
    )
    if isinstance(recommender.model, HasMemberContributions) and len(attributions.history):
        # What an ensemble does not attribute to the history comes from its popularity members.
        is_popular |= attributions.values.sum(axis=1) < scores / 2
    personal_reason = Reason(_get_personal_reason_text(query))
    return [Reason(POPULAR_NOW) if flag else personal_reason for flag in is_popular.tolist()]


def _get_personal_reason_text(query: Queries) -> str:
    if query.friends is not None and query.friends.nnz:
        return "Because of people you follow"
    has_history = len(query.events.drop_retracted().positive) > 0
    return "Because of your history" if has_history else "Because of your profile"
