"""Sampled evaluation: rank the targets among a few negatives instead of the whole catalog, as many papers do."""

from dataclasses import replace

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.splits.holdouts import Holdout
from graphrec.errors import GraphRecError


def add_sampled_negatives(holdout: Holdout, negative_count: int, seed: int = 0) -> Holdout:
    """Restrict each query to its targets and `negative_count` uniformly sampled items that its user has no event on."""
    rng = np.random.default_rng(seed)
    history, targets = holdout.histories.select_rows(holdout.users), holdout.targets
    sampled_negatives = []
    for query in range(len(holdout.users)):
        interacted = np.append(
            history.item[history.indptr[query] : history.indptr[query + 1]],
            targets.indices[targets.indptr[query] : targets.indptr[query + 1]],
        )
        samples = rng.choice(
            history.n_items, min(negative_count + len(interacted), history.n_items), replace=False
        )
        sampled_negatives.append(samples[~np.isin(samples, interacted)][:negative_count])
    query_indices = np.repeat(np.arange(len(sampled_negatives)), [len(items) for items in sampled_negatives])
    return add_negatives(
        holdout,
        holdout.users[query_indices],
        np.concatenate(sampled_negatives),
        f"{negative_count} sampled negatives",
    )


def add_negatives(holdout: Holdout, users: np.ndarray, items: np.ndarray, description: str) -> Holdout:
    """Restrict each query's candidates to its targets and its user's negatives, given as (`users`, `items`) pairs."""
    negatives = ragged.build_incidence_matrix(
        users, items, (holdout.histories.n_rows, holdout.histories.n_items)
    )[holdout.users]
    if (empty_rows := np.flatnonzero(np.diff(negatives.indptr) == 0)).size:
        user = holdout.train.users[holdout.users[empty_rows[0]]]
        raise GraphRecError(
            f"User {user!r} has no negatives, so every ranking would be correct.",
            code="insufficient_data",
            field="negatives",
            hint="Provide negatives for every test user.",
        )
    return replace(
        holdout, candidates=negatives + holdout.targets, description=f"{holdout.description}, {description}"
    )


def add_negatives_from_dataset(holdout: Holdout, negative_data: Dataset) -> Holdout:
    """Use each user's events in `negative_data` as their negatives."""
    users = holdout.train.users.get_indices(negative_data.users)[negative_data.events.row]
    items = holdout.train.items.get_indices(negative_data.items)[negative_data.events.item]
    if (items < 0).any():
        raise GraphRecError(
            f"The negative {negative_data.items[negative_data.events.item[items.argmin()]]!r} is not a known item.",
            code="unknown_item",
            field="negatives",
        )
    return add_negatives(holdout, users[users >= 0], items[users >= 0], "the given negatives")
