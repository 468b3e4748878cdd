"""The interface of a retrieval strategy."""

from typing import Protocol

import numpy as np

from graphrec.data.events import Events
from graphrec.recommend.top_k import ScoredEntries


class Retriever(Protocol):
    """Finds the top-scoring items for the batch of queries that it was created with. Indices are the model's."""

    def retrieve(self, allowed: np.ndarray, blocked: Events, n: int) -> ScoredEntries:
        """Return eligible entries that include the top `n` of each query, with all ties for rank `n`, in any order.

        An item is eligible if it is in the mask `allowed` and not in the query's row of `blocked`. To satisfy
        `max_per` caps, the caller may repeat the call with a larger `n`.
        """
