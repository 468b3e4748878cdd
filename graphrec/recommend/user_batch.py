"""The user data that a model can read: histories, attributes, follows and stored vectors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.models.base import MAX_FRIEND_HOPS, Queries


@dataclass(frozen=True, eq=False)
class UserBatch:
    """One row per user: a whole training set, or the users that one lookup read."""

    events: Events
    attributes: csr_array | None = None  # columns follow the model's attribute vocabulary
    follows: csr_array | None = None
    state: np.ndarray | None = None

    def merge_guest(self) -> "UserBatch":
        """Return a batch in which the user in row 0 also has the events of the guest in row 1, as after a login."""
        events = self.events
        if events.indptr[1] == events.indptr[2]:
            return self
        row = np.where(events.row == 1, 0, events.row)
        merged = events.take_indices(
            np.lexsort((events.order, events.time, row)), ragged.compute_indptr(row, events.n_rows)
        )
        state = None if self.state is None else np.vstack((self.state[:1] * np.nan, self.state[1:]))
        return replace(self, events=merged, state=state)

    def to_queries(self, rows: np.ndarray, now: int, hops: int = MAX_FRIEND_HOPS) -> Queries:
        """Return `rows` as queries. If `follows` is set, include their friends up to `hops` hops away."""
        friends = friend_queries = None
        if self.follows is not None and hops:
            followed = self.follows[rows]
            friend_rows, columns = np.unique(followed.indices, return_inverse=True)
            friends = csr_array(
                (followed.data, columns, followed.indptr), shape=(len(rows), len(friend_rows))
            )
            friend_queries = self.to_queries(friend_rows, now, hops - 1)
        return Queries(
            events=self.events if self.events.n_rows == len(rows) == 1 else self.events.select_rows(rows),
            now=now,
            attributes=None if self.attributes is None else self.attributes[rows],
            friends=friends,
            friend_queries=friend_queries,
            state=None if self.state is None else self.state[rows],
        )
