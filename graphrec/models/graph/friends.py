"""Social recommendation: the items of a user's friends and, weighted by `decay`, of their friends."""

from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import normalize_row_sums, replace_values
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models.base import Model, Queries, Range, Run
from graphrec.models.settings import Settings


class FriendsSettings(Settings):
    decay: float = Field(
        0.5, ge=0, description="The weight of friends of friends, relative to 1 for friends."
    )


class Friends(Model[FriendsSettings]):
    """A model with no fitted state: each lookup reads the friends' current histories."""

    required_inputs = frozenset({"friends"})
    ranges = {"decay": Range(0.0, 1.0)}

    @property
    @override
    def friend_hop_count(self) -> int:
        return 2 if self.settings.decay else 1

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        if not data.follows.nnz:
            raise GraphRecError(
                "friends needs links between users.", hint="Load some with `--links FILE --ends user,user`."
            )

    @override
    def score(self, queries: Queries, candidates: csr_array | None = None) -> csr_array:
        friend_queries = queries.friend_queries
        if queries.friends is None or friend_queries is None:
            return csr_array((len(queries), queries.events.n_items))
        first_hop = _normalize_follows(queries.friends)
        scores = _remove_self_paths(first_hop, queries, friend_queries) @ friend_queries.matrix
        if (
            self.settings.decay
            and friend_queries.friends is not None
            and friend_queries.friend_queries is not None
        ):
            second_hop = _remove_self_paths(
                first_hop @ _normalize_follows(friend_queries.friends), queries, friend_queries.friend_queries
            )
            scores += self.settings.decay * (second_hop @ friend_queries.friend_queries.matrix)
        return scores


def _normalize_follows(follows: csr_array) -> csr_array:
    # negative weights (distrust) are ignored
    return normalize_row_sums(replace_values(follows, np.maximum(follows.data, 0, dtype=float)))


def _remove_self_paths(path_weights: csr_array, queries: Queries, friend_queries: Queries) -> csr_array:
    """Zero the paths that return to the querying user, identified by the unique `order` of their latest event."""
    rows = ragged.get_row_indices(path_weights.indptr)
    is_self = (
        _get_latest_event_orders(queries.events)[rows]
        == _get_latest_event_orders(friend_queries.events)[path_weights.indices]
    )
    return replace_values(path_weights, path_weights.data * ~is_self)


def _get_latest_event_orders(events: Events) -> np.ndarray:
    event_orders = np.full(events.n_rows, -1)
    np.maximum.at(event_orders, events.positive.row, events.positive.order)
    return event_orders
