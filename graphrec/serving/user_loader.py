"""Read from the graph the user data that a model needs: histories, friends, attributes and stored vectors."""

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import build_attribute_matrix
from graphrec.data.events import Events
from graphrec.data.vocabulary import Vocabulary
from graphrec.recommend.user_batch import UserBatch
from graphrec.serving.model_cache import LoadedModel
from graphrec.store.driver import Store
from graphrec.store.read import histories, lookups
from graphrec.store.read.dataset import read_attributes, read_follows
from graphrec.store.read.lookups import ServingSnapshot, UserVectorRows


def extract_histories(snapshot: ServingSnapshot, user_count: int, loaded_model: LoadedModel) -> Events:
    """Return the histories of the `user_count` users in `snapshot`, with catalog item indices."""
    shape = user_count, len(loaded_model.recommender.catalog.items)
    return histories.build_events(
        snapshot.columns | {"item": loaded_model.item_nodes.get_indices(snapshot.columns["item"])}, shape
    )


def read_user_batch(users: list[str], snapshot: ServingSnapshot, loaded_model: LoadedModel) -> UserBatch:
    """Return a batch with `users` as the first rows, followed by their friends if the model needs them."""
    return build_user_batch(
        snapshot.store,
        users,
        extract_histories(snapshot, len(users), loaded_model),
        loaded_model,
        snapshot.user_vectors,
    )


def build_user_batch(
    store: Store,
    users: list[str],
    events: Events,
    loaded_model: LoadedModel,
    vectors: UserVectorRows | None = None,
) -> UserBatch:
    """Combine `events` with the other user data that the model needs. `vectors` is read if it is None."""
    model = loaded_model.user_recommender.model
    if not (needs := model.required_inputs):
        return UserBatch(events)
    all_users, follows = Vocabulary(users), None
    if "friends" in needs:
        all_users, follows = _read_follow_graph(store, users, model.friend_hop_count)
        if len(all_users) > len(users):
            snapshot = lookups.read_snapshot(
                store, all_users.keys, loaded_model.name, loaded_model.name, loaded_model.required_fields
            )
            events, vectors = extract_histories(snapshot, len(all_users), loaded_model), snapshot.user_vectors
    attributes = None
    if "attributes" in needs:
        rows = read_attributes(store, "User", all_users.keys)
        attributes = build_attribute_matrix(all_users, loaded_model.recommender.fitted.attributes, rows)
    if vectors is None and (vector_property := loaded_model.required_fields.vector_property):
        vectors = lookups.read_user_vectors(store, vector_property, all_users.keys)
    state = (
        _build_state_matrix(vectors, all_users, events, loaded_model)
        if vectors and loaded_model.required_fields.vector_property
        else None
    )
    return UserBatch(events, attributes, follows, state)


def _read_follow_graph(store: Store, users: list[str], hops: int) -> tuple[Vocabulary[str], csr_array]:
    visited, frontier, rows = list(users), users, []
    for _ in range(hops):
        follow_rows = read_follows(store, frontier) if frontier else []
        frontier = sorted({row[1] for row in follow_rows}.difference(visited))
        visited += frontier
        rows += follow_rows
    all_users = Vocabulary(visited)
    pairs = all_users.get_indices(row[0] for row in rows), all_users.get_indices(row[1] for row in rows)
    weights = np.array([row[2] for row in rows], np.float32)
    return all_users, csr_array((weights, pairs), shape=(len(visited), len(visited)))


def _build_state_matrix(
    vector_rows: UserVectorRows, users: Vocabulary[str], events: Events, loaded_model: LoadedModel
) -> np.ndarray:
    """Return a (users, dim) matrix of stored vectors, with NaN rows where the history changed after training."""
    user_ids, vectors, edit_orders = zip(*vector_rows, strict=True)
    rows, trained_order = users.get_indices(user_ids), loaded_model.metadata["order"]
    state = np.full((len(users), len(vectors[0])), np.nan, np.float32)
    state[rows] = vectors
    state[rows[np.array(edit_orders) >= trained_order]] = np.nan
    state[events.row[events.order >= trained_order]] = np.nan
    return state
