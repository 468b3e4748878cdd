"""Personal frequency and TIFU-KNN, written after their authors' code, and tuned on a validation split.

They share no scoring code with graphrec's models of the same names.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from typing import Any

import auto_peers
import numpy as np
from scipy.sparse import csr_array

from graphrec.data import times
from graphrec.data.arrays import ragged
from graphrec.data.baskets import get_basket_entries
from graphrec.data.sessions import DEFAULT_SESSION_GAP
from graphrec.data.splits.holdouts import Holdout, create_holdout

MAX_VALIDATION_QUERY_COUNT = 1500
BATCH_SIZE = 1500
# Basket decay, group decay and group count. The first two are the paper's for Ta-Feng and for Instacart.
DECAY_SETTINGS = ((0.9, 0.7, 7), (0.9, 0.7, 3), (1.0, 1.0, 7), (1.0, 0.9, 7), (0.9, 1.0, 7), (1.0, 0.7, 7))
NEIGHBOR_COUNTS = (100, 300, 900)
ALPHAS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)

type Scorer = Callable[[np.ndarray], np.ndarray]


def tune_peers(test: Holdout) -> dict[str, dict[str, Any]]:
    """Return each peer's settings, its validation nDCG@10, and its ranked lists for `test`."""
    validation = create_validation_split(test)
    trials = {
        settings: auto_peers.compute_ndcg(ranked_lists, validation)
        for settings, ranked_lists in _iter_tifu_trials(validation)
    }
    best_settings = max(trials, key=trials.__getitem__)
    decay_settings, neighbor_count, alpha = best_settings
    vectors = _build_user_vectors(test, lambda count: _get_basket_weights(count, *decay_settings))

    def score_tifu(users: np.ndarray) -> np.ndarray:
        neighbor_means = _average_neighbors(vectors, _find_neighbors(vectors, users)[:, :neighbor_count])
        return alpha * vectors[users].toarray() + (1 - alpha) * neighbor_means

    return {
        "personal frequency": {
            "settings": {},
            "validation": auto_peers.compute_ndcg(_rank_by_frequency(validation), validation),
            "lists": _rank_by_frequency(test),
        },
        "TIFU-KNN": {
            "settings": {"decays and groups": decay_settings, "neighbors": neighbor_count, "alpha": alpha},
            "validation": trials[best_settings],
            "lists": _rank_items(score_tifu, test),
        },
    }


def create_validation_split(test: Holdout) -> Holdout:
    return auto_peers.sample_queries(create_holdout(test.train, "basket"), MAX_VALIDATION_QUERY_COUNT)


def _rank_by_frequency(holdout: Holdout) -> np.ndarray:
    """Rank by the user's basket count. All users' count breaks ties and pads short lists."""
    counts = _build_user_vectors(holdout, np.ones)
    totals = counts.sum(axis=0)
    return _rank_items(lambda users: counts[users].toarray() + totals / (totals.max() + 1), holdout)


def _iter_tifu_trials(holdout: Holdout) -> Iterator[tuple[tuple[Any, int, float], np.ndarray]]:
    for decay_settings in DECAY_SETTINGS:
        vectors = _build_user_vectors(
            holdout, lambda count, settings=decay_settings: _get_basket_weights(count, *settings)
        )
        user_vectors, neighbors = vectors[holdout.users].toarray(), _find_neighbors(vectors, holdout.users)
        neighbor_means = {
            count: _average_neighbors(vectors, neighbors[:, :count]) for count in NEIGHBOR_COUNTS
        }
        for count, alpha in product(NEIGHBOR_COUNTS, ALPHAS):
            scores = alpha * user_vectors + (1 - alpha) * neighbor_means[count]
            yield (decay_settings, count, alpha), auto_peers.select_top_items(scores, holdout, slice(None))


def _get_basket_weights(
    basket_count: int, basket_decay: float, group_decay: float, groups: int
) -> np.ndarray:
    """Return the weight of each basket, oldest first. The latest groups take the remaining baskets."""
    group_count = min(basket_count, groups)
    sizes = basket_count // group_count + (np.arange(group_count)[::-1] < basket_count % group_count)
    group_weights = group_decay ** (groups - 1.0 - np.arange(group_count)) / sizes / group_count
    return basket_decay ** np.arange(basket_count)[::-1] * np.repeat(group_weights, sizes)


def _build_user_vectors(holdout: Holdout, get_weights: Callable[[int], np.ndarray]) -> csr_array:
    entries, ranks = get_basket_entries(holdout.train.events, times.parse_duration(DEFAULT_SESSION_GAP))
    get_cached_weights = cache(get_weights)
    weights = [
        get_cached_weights(int(user_ranks.max()) + 1)[::-1][user_ranks]
        for user_ranks in np.split(ranks, entries.indptr[1:-1])
        if len(user_ranks)
    ]
    shape = (entries.n_rows, entries.n_items)
    return csr_array((np.concatenate(weights).astype(np.float32), (entries.row, entries.item)), shape=shape)


def _find_neighbors(vectors: csr_array, users: np.ndarray) -> np.ndarray:
    """Return the other users with a history who are nearest to each of `users` in Euclidean distance."""
    squared_norms = np.where(np.diff(vectors.indptr) > 0, vectors.power(2).sum(axis=1), np.inf)
    distances = squared_norms - 2 * (vectors[users] @ vectors.T).toarray()
    distances[np.arange(len(users)), users] = np.inf
    nearest = distances.argpartition(max(NEIGHBOR_COUNTS))[:, : max(NEIGHBOR_COUNTS)]
    return np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)


def _average_neighbors(vectors: csr_array, neighbors: np.ndarray) -> np.ndarray:
    query_count, neighbor_count = neighbors.shape
    rows = np.arange(query_count).repeat(neighbor_count)
    selection = ragged.build_incidence_matrix(rows, neighbors.ravel(), (query_count, vectors.shape[0]))
    return (selection @ vectors).toarray() / neighbor_count


def _rank_items(score: Scorer, holdout: Holdout) -> np.ndarray:
    batches = (slice(start, start + BATCH_SIZE) for start in range(0, len(holdout.users), BATCH_SIZE))
    return np.vstack(
        [auto_peers.select_top_items(score(holdout.users[batch]), holdout, batch) for batch in batches]
    )
