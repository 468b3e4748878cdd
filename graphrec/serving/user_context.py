"""Read the current context of a request's subject: history, deliveries, and notes on unknown ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphrec.data.events import Events
from graphrec.data.ids import GUEST_PREFIX
from graphrec.data.times import get_current_time
from graphrec.errors import NotFoundError
from graphrec.models.base import Queries
from graphrec.recommend.personalization import Personalization
from graphrec.recommend.request import RequestSubject, create_missing_subject_error
from graphrec.recommend.rules import ListRules
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.model_cache import LoadedModel, ModelCache
from graphrec.serving.user_loader import read_user_batch
from graphrec.store import deliveries
from graphrec.store.write import edits

MAX_IDS_PER_MESSAGE = 20


@dataclass(frozen=True, eq=False)
class UserContext:
    """The current data of one request subject, and the model version that scores it."""

    loaded_model: LoadedModel
    user_batch: UserBatch  # row 0 has the seed items if there are any, and otherwise the user
    notes: list[str]
    seeds: np.ndarray | None = None  # item indices, if the subject has a list of items
    users: tuple[str, ...] = ()  # the ids that were read: a merged id is replaced with its target
    user_query: Queries | None = None  # set if the subject has both seed items and a user

    @cached_property
    def query(self) -> Queries:
        return self.user_batch.to_queries(np.zeros(1, np.int64), get_current_time())


def read_user_context(
    model_cache: ModelCache, subject: RequestSubject, model: str | None, strict: bool = False
) -> UserContext:
    users = list(subject.users)
    snapshot, loaded_model = model_cache.read_snapshot(users, model)
    if not users:
        if subject.is_empty and loaded_model.recommender.model.is_personalized:
            raise create_missing_subject_error()
        return _create_seed_context(loaded_model, subject.items or (), strict)
    user_batch = read_user_batch(users, snapshot, loaded_model)
    if len(users) > 1:
        user_batch = user_batch.merge_guest()
    # Only the first id is checked: a logged-in user's session may have no guest node.
    missing = find_missing_users(model_cache, users[:1], user_batch)
    if merged_into := missing.get(users[0]):
        return read_user_context(
            model_cache, replace(subject, users=(merged_into, *users[1:])), model, strict
        )
    notes = [report_unknown_user(user, strict) for user in missing]
    context = UserContext(loaded_model, user_batch, notes, users=tuple(users))
    if not subject.items:
        return context
    seed_context = _create_seed_context(loaded_model, subject.items, strict)
    notes = notes + seed_context.notes
    if not len(seed_context.user_batch.events):
        return replace(context, notes=notes)
    return replace(seed_context, notes=notes, users=context.users, user_query=context.query)


def read_personalization(
    model_cache: ModelCache, context: UserContext, user_query: Queries, rules: ListRules
) -> Personalization:
    """Return what personalizes a list for the users of `context`, whose merged history is `user_query`."""
    loaded_model = context.loaded_model
    sent = read_deliveries(model_cache, loaded_model, context.users, rules, merge_rows=True)
    return Personalization(loaded_model.user_recommender, user_query, rules, sent)


def _create_seed_context(loaded_model: LoadedModel, items: Sequence[str], strict: bool) -> UserContext:
    catalog = loaded_model.recommender.catalog
    item_indices = catalog.items.get_indices(items)
    unknown_ids = [repr(item) for item, index in zip(items, item_indices.tolist(), strict=True) if index < 0]
    formatted_ids = ", ".join(unknown_ids[:MAX_IDS_PER_MESSAGE]) + (
        " and more" if len(unknown_ids) > MAX_IDS_PER_MESSAGE else ""
    )
    if unknown_ids and strict:
        raise NotFoundError(f"Unknown items: {formatted_ids}.", code="unknown_item", field="items")
    seeds = item_indices[item_indices >= 0]
    notes = ([f"Skipped unknown items: {formatted_ids}."] if unknown_ids else []) + get_seed_notes(
        loaded_model, seeds
    )
    return UserContext(loaded_model, UserBatch(Events.from_items(seeds, len(catalog.items))), notes, seeds)


def get_seed_notes(loaded_model: LoadedModel, seeds: np.ndarray) -> list[str]:
    recommender = loaded_model.recommender
    templates = (
        (recommender.is_attribute_only(seeds), "has an attribute-only vector: training saw no events for it"),
        (recommender.lacks_vector(seeds), "has no vector: training saw no events or attributes for it"),
    )
    items = recommender.catalog.items
    return [f"Item {items[seed]!r} {note}." for mask, note in templates for seed in seeds[mask]]


def find_missing_users(
    model_cache: ModelCache, users: list[str], user_batch: UserBatch
) -> dict[str, str | None]:
    """Map each of `users` that has no node to its merge target or None. They are the first rows of `user_batch`."""
    offsets = user_batch.events.indptr[: len(users) + 1].tolist()
    without_events = [user for row, user in enumerate(users) if offsets[row] == offsets[row + 1]]
    return edits.find_missing_users(model_cache.connection.store, without_events) if without_events else {}


def report_unknown_user(user: str, strict: bool) -> str:
    """Return the note for a user or guest that the graph does not contain, or raise it if `strict`."""
    field = "session" if user.startswith(GUEST_PREFIX) else "user"
    message = f"Unknown {field} {user.removeprefix(GUEST_PREFIX)!r}."
    if strict:
        raise NotFoundError(message, code=f"unknown_{field}", field=field)
    return message


def read_deliveries(
    model_cache: ModelCache,
    loaded_model: LoadedModel,
    users: Sequence[str],
    rules: ListRules,
    merge_rows: bool = False,
) -> Events | None:
    """Return the deliveries that `rules.exclude_events` matches: one row per user, or one in all if `merge_rows`."""
    if not rules.exclude_events or not users:
        return None
    windows = sorted(
        ((rule.get_start_time(get_current_time()), rule.type) for rule in rules.exclude_events), reverse=True
    )
    columns = deliveries.read_deliveries(
        model_cache.connection.store, users, {type: since for since, type in windows}
    )
    columns["item"] = loaded_model.item_nodes.get_indices(columns["item"])
    if merge_rows:
        columns["row"] = [0] * len(columns["row"])
    sent = Events.from_columns(
        shape=(1 if merge_rows else len(users), len(loaded_model.recommender.catalog.items)), **columns
    )
    return sent.filter_by_mask(sent.item >= 0)
