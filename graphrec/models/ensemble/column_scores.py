"""An ensemble's scores for one batch, over the whole catalog or over a candidate pool."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged, sparse
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.events import Events
from graphrec.models.ensemble.candidate_pool import CANDIDATES_PER_SOURCE


@dataclass(frozen=True, eq=False)
class ColumnScores:
    scores: np.ndarray  # shape (queries, columns); 0 for an unscored item
    items: np.ndarray | None  # the item of each column, as in `NormalizedScores`

    def with_item_scores(self, items: np.ndarray, item_scores: np.ndarray, item_count: int) -> "ColumnScores":
        """Replace the scores of `items`, which may be newer than the columns, by `item_scores`.

        `item_scores` has shape (queries, items). A candidate pool takes only the top ones.
        """
        if self.items is None:
            scores = np.zeros((len(self.scores), item_count), np.float32)
            scores[:, : self.scores.shape[1]] = self.scores
            scores[:, items] = item_scores
            return ColumnScores(scores, None)
        top_columns = select_top_k(item_scores, CANDIDATES_PER_SOURCE)
        retained_scores = self.scores * ~np.isin(self.items, items, kind="table")
        return ColumnScores(
            np.hstack((retained_scores, np.take_along_axis(item_scores, top_columns, axis=1))),
            np.hstack((self.items, items[top_columns])),
        )

    def clear_history_items(self, events: Events) -> None:
        """Mark each row's items in `events` as unscored."""
        if self.items is None:
            self.scores[events.row, events.item] = 0
        else:
            self.scores[events.has_pairs(np.arange(events.n_rows)[:, None], self.items)] = 0

    def to_csr(self, item_count: int) -> csr_array:
        row, column = (self.scores > 0).nonzero()
        items = column if self.items is None else self.items[row, column]
        indptr = ragged.compute_indptr(row, len(self.scores))
        return sparse.build_csr(self.scores[row, column], items, indptr, item_count)
