"""Attribute an ensemble's scores to its sources, and from there to the items of the history."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.models.base import Queries
from graphrec.models.ensemble.members import build_source_queries, get_member_name
from graphrec.models.fitted import FittedModel

# The contributors that are not sources.
REPEATS, COLD_START = "repeats", "cold-start"


def scale_to_scores(blend_contributions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Scale `blend_contributions`, of shape (sources, items), so that each nonzero column sums to its score.

    This distributes what the later stages add to a blend score over the sources, in proportion.
    """
    return _normalize_rows(blend_contributions.T).T * scores


@dataclass(frozen=True, eq=False)
class HistoryAttributor:
    members: Mapping[str, FittedModel]
    neighbors: csr_array | None
    query: Queries  # one row, as the members see it
    history: (
        np.ndarray
    )  # the item that the members see for each history item; -1 for one that they do not see

    def distribute(
        self, items: np.ndarray, source_contributions: Mapping[str, np.ndarray]
    ) -> np.ndarray | None:
        """Distribute the personalized sources' contributions to `items` over the history, shape (items, history).

        A source that has no attributions of its own follows those that have, or else the neighbor lists. Return
        None if there are neither.
        """
        views = build_source_queries(self.query, source_contributions)
        contributions, remainders = np.zeros((len(items), len(self.history))), np.zeros(len(items))
        has_attributions = False
        for source, source_contribution in source_contributions.items():
            member = self.members[get_member_name(source)]
            if not member.model.is_personalized or "friends" in member.model.required_inputs:
                continue
            member_query = member.preprocess_queries(views[source])
            if (member_contributions := member.model.compute_contributions(member_query, items)) is None:
                remainders += source_contribution
                continue
            has_attributions = True
            fractions = _normalize_rows(
                self._align_columns(np.maximum(member_contributions, 0), member_query.events.distinct.item)
            )
            contributions += fractions * source_contribution[:, None]
            remainders += source_contribution * ~fractions.any(axis=1)
        if self.neighbors is None and not has_attributions:
            return None
        weights = contributions
        if self.neighbors is not None and not (is_attributed := contributions.any(axis=1)).all():
            seeds = self.query.events.distinct.item
            neighbor_scores = self._align_columns(
                sparse.extract_dense_block(self.neighbors, seeds, items).T, seeds
            )
            weights = np.where(is_attributed[:, None], contributions, neighbor_scores)
        return contributions + _normalize_rows(weights) * remainders[:, None]

    def _align_columns(self, values: np.ndarray, column_items: np.ndarray) -> np.ndarray:
        """Reorder the columns of `values` as `history`, with zeros for the items that are not in `column_items`."""
        columns = np.full(self.query.events.n_items + 1, -1)
        columns[column_items] = np.arange(len(column_items))
        return np.pad(values, ((0, 0), (0, 1)))[:, columns[self.history]]


def distribute_by_similarity(similarities: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Distribute `scores` over the history in proportion to the positive `similarities`, shape (items, history)."""
    return _normalize_rows(np.maximum(similarities, 0)) * scores[:, None]


def _normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.sum(axis=1, keepdims=True, dtype=float), 1e-300)
