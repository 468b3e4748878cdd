"""Convert ranked item indices to responses: rows with ids, fields and reasons, and notes on incomplete lists."""

from collections.abc import Iterable, Sequence

from graphrec.models.base import Queries
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, BoostsAndCaps, get_boost_multipliers
from graphrec.recommend.explain import short_reasons
from graphrec.recommend.explain.short_reasons import Reason
from graphrec.recommend.options import OptionErrorContext
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.results import FALLBACK, Recommendations, RecommendedItem
from graphrec.recommend.top_k import RankedLists
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.store.driver import Store
from graphrec.store.read import lookups

TITLE_FIELD = "title"  # valid in a request even if no item has a title
REASON_FIELD = "because"
INELIGIBLE_CAUSE = "already seen, hidden or excluded by a rule"


def build_responses(
    model_cache: ModelCache,
    loaded_model: LoadedModel,
    ranked_lists: RankedLists,
    request: RecommendationRequest,
    notes: Sequence[list[str]],
    reasons: Sequence[Sequence[Reason]] | None = None,
    shortfall_cause: str = INELIGIBLE_CAUSE,
) -> list[Recommendations]:
    """Return the requested page of each ranked list. `reasons` supplies the "because" field.

    `shortfall_cause` ends the note on a list with too few items.
    """
    ids = loaded_model.recommender.catalog.items.keys
    model_name = loaded_model.name
    fallback_items = "the history's most frequent items" if request.only_repeats else "popular items"
    if request.only_repeats:
        shortfall_cause = "not in the history, hidden or excluded by a rule"
    responses = []
    attribute_only_rows = loaded_model.recommender.is_attribute_only(ranked_lists.items).tolist()
    columns = (
        ranked_lists.items.tolist(),
        ranked_lists.scores.tolist(),
        ranked_lists.scored_counts.tolist(),
        attribute_only_rows,
        notes,
    )
    for items, scores, scored_count, attribute_only, list_notes in zip(*columns, strict=True):
        item_count = len(items) - items.count(-1)
        rows = [
            RecommendedItem(ids[items[position]], scores[position], model_name, attribute_only[position])
            if position < scored_count
            else RecommendedItem(ids[items[position]], 0.0, FALLBACK)
            for position in range(request.offset, item_count)
        ]
        if item_count and not scored_count:
            list_notes.append(
                f"{model_name} scored no eligible item for this request, so the list falls back to {fallback_items}."
            )
        if item_count < request.depth:
            summary = f"Only {item_count} eligible" if item_count else "No eligible item"
            list_notes.append(f"{summary}: the others are {shortfall_cause}.")
        responses.append(Recommendations(rows, model_name, loaded_model.version, list_notes))
    if request.fields:
        _add_fields(model_cache.connection.store, loaded_model, responses, request.fields, reasons)
    return responses


def get_list_reasons(
    loaded_model: LoadedModel,
    query: Queries,
    ranked_lists: RankedLists,
    row: int,
    offset: int,
    boosts_and_caps: BoostsAndCaps = NO_BOOSTS_OR_CAPS,
) -> list[Reason]:
    """Return a reason for each position of list `row`, starting at `offset`. `query` is the query of that row."""
    scored_slice = slice(offset, ranked_lists.scored_counts[row])
    items, scores = ranked_lists.items[row, scored_slice], ranked_lists.scores[row, scored_slice]
    if boosts_and_caps.boost_factors is not None:
        scores = scores / get_boost_multipliers(scores, boosts_and_caps.boost_factors[items])
    recommender = loaded_model.recommender
    fallback_items = ranked_lists.items[row, offset + len(items) :]
    return [
        *short_reasons.get_reasons(recommender, query, items, scores),
        *short_reasons.get_fallback_reasons(recommender, query, fallback_items[fallback_items >= 0]),
    ]


def get_constant_reasons(reason: Reason, ranked_lists: RankedLists, offset: int) -> list[Reason]:
    """Return a reason for each position of a single list, starting at `offset`: `reason` if the model scored it."""
    positions = range(offset, ranked_lists.items.shape[1])
    return [
        reason if position < ranked_lists.scored_counts[0] else Reason(short_reasons.POPULAR)
        for position in positions
    ]


def format_reasons(store: Store, loaded_model: LoadedModel, reasons: Iterable[Reason]) -> dict[Reason, str]:
    """Map each reason to its sentence, which ends with the item's title, or its id if it has no title."""
    distinct_reasons, ids = set(reasons), loaded_model.recommender.catalog.items
    titles_by_id = read_titles(
        store, {ids[reason.item] for reason in distinct_reasons if reason.item is not None}
    )
    return {
        reason: reason.text
        if reason.item is None
        else f"{reason.text} {titles_by_id.get(ids[reason.item]) or ids[reason.item]}"
        for reason in distinct_reasons
    }


def read_titles(store: Store, items: Iterable[str]) -> dict[str, str | None]:
    return {
        item: values[0] for item, values in lookups.read_properties(store, list(items), [TITLE_FIELD]).items()
    }


def read_field_values(
    store: Store, loaded_model: LoadedModel, items: list[str], names: list[str]
) -> dict[str, list]:
    """Return each item's values for the fields `names`, which are matched case-insensitively."""
    values = lookups.read_properties(store, items, names)
    empty_fields = {
        name
        for index, name in enumerate(names)
        if all(item_values[index] is None for item_values in values.values())
    }
    resolve_name = loaded_model.recommender.catalog.source.resolve_field_name
    with OptionErrorContext("fields"):
        stored_names = [
            resolve_name(name) if name in empty_fields - {TITLE_FIELD} or name.startswith("_") else name
            for name in names
        ]
    return values if stored_names == names else lookups.read_properties(store, items, stored_names)


def _add_fields(
    store: Store,
    loaded_model: LoadedModel,
    responses: list[Recommendations],
    names: Sequence[str],
    reasons: Sequence[Sequence[Reason]] | None,
) -> None:
    stored_names = [name for name in names if name != REASON_FIELD]
    items = list({row.item for response in responses for row in response})
    values = read_field_values(store, loaded_model, items, stored_names) if stored_names else {}
    reason_texts = (
        format_reasons(store, loaded_model, (reason for list_reasons in reasons for reason in list_reasons))
        if reasons
        else {}
    )
    for list_index, response in enumerate(responses):
        for position, row in enumerate(response):
            row_values = dict(zip(stored_names, values.get(row.item, ()), strict=False))
            row_values[REASON_FIELD] = reason_texts[reasons[list_index][position]] if reasons else None
            row.fields.update((name, row_values.get(name)) for name in names)
