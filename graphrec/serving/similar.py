"""Serve the items that are similar to one item, or its substitutes or complements, optionally for a user."""

from dataclasses import replace
from functools import partial

from graphrec.errors import NotFoundError, format_unknown_name_error
from graphrec.recommend.explain.short_reasons import Reason
from graphrec.recommend.options import OptionError
from graphrec.recommend.request import RecommendationRequest, RequestSubject
from graphrec.recommend.results import Recommendations
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.serving.recommend import check_item_exists
from graphrec.serving.responses import INELIGIBLE_CAUSE, REASON_FIELD, build_responses, get_constant_reasons
from graphrec.serving.user_context import get_seed_notes, read_personalization, read_user_context

# Each relation is also the kind of the model that scores it.
SUBSTITUTES, COMPLEMENTS = RELATIONS = ("substitutes", "complements")
_REASON_BY_RELATION = {None: "Like", SUBSTITUTES: "Alternative to", COMPLEMENTS: "Goes with"}


def recommend_similar(
    model_cache: ModelCache,
    item: str,
    request: RecommendationRequest,
    relation: str | None = None,
    users: tuple[str, ...] = (),
) -> Recommendations:
    """Return the items most similar to `item`, or those in `relation` to it. `users` is as in `RequestSubject`."""
    check_relation_name(relation)
    if not users:
        request.reject_only_repeats()
    context = read_user_context(
        model_cache, RequestSubject(users, items=()), request.model or relation, request.strict
    )
    loaded_model = (
        _select_relation_model(context.loaded_model, relation) if relation else context.loaded_model
    )
    check_item_exists(loaded_model, item)
    recommender, rules = loaded_model.recommender, request.rules
    seed = recommender.catalog.items.get_indices([item])
    retrieve = partial(recommender.find_similar, seed)
    if users:
        personalization = read_personalization(model_cache, context, context.query, rules)
        retrieve = partial(personalization.rank_items, retrieve)
    ranked_lists = retrieve(
        request.depth,
        rules.get_allowed_mask(recommender.catalog, seed),
        rules.resolve_boosts_and_caps(recommender.catalog, seed),
    )
    if relation == SUBSTITUTES:  # a popular item is no substitute
        ranked_lists.items[0, ranked_lists.scored_counts[0] :] = -1
    reasons = None
    if REASON_FIELD in request.fields:
        model = recommender.model
        reason = (
            Reason(_REASON_BY_RELATION[relation], int(seed[0]))
            if model.is_personalized
            else Reason(model.constant_reason)
        )
        reasons = [get_constant_reasons(reason, ranked_lists, request.offset)]
    notes = context.notes + get_seed_notes(loaded_model, seed)
    shortfall_cause = f"not substitutes, {INELIGIBLE_CAUSE}" if relation == SUBSTITUTES else INELIGIBLE_CAUSE
    return build_responses(
        model_cache, loaded_model, ranked_lists, request, [notes], reasons, shortfall_cause
    )[0]


def _select_relation_model(loaded_model: LoadedModel, relation: str) -> LoadedModel:
    """Return the model of the same version that scores `relation`, under the name that the version was trained as."""
    is_relation_model = loaded_model.recommender.fitted.kind == relation
    if related := loaded_model if is_relation_model else loaded_model.get_auxiliary_model(relation):
        return replace(related, name=related.metadata["model"])
    raise create_missing_relation_error(loaded_model.name, relation)


def check_relation_name(relation: object) -> None:
    if relation is not None and relation not in RELATIONS:
        raise OptionError(format_unknown_name_error("relation", str(relation), RELATIONS), "relation")


def create_missing_relation_error(model: str, relation: str) -> NotFoundError:
    return NotFoundError(
        f"The model {model} has no {relation}.",
        code="relation_unavailable",
        field="relation",
        hint="Run `graphrec train`, and use the model auto.",
    )
