"""The scores of several sources for one batch, normalized to a common scale so that they can be summed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.events import Events
from graphrec.data.ids import IMPRESSION
from graphrec.models.base import Queries, Scores
from graphrec.models.ensemble.members import build_source_queries, get_member_name
from graphrec.models.fitted import FittedModel

MEAN_SAMPLE_ITEM_COUNT = 256


@dataclass(frozen=True, eq=False)
class NormalizedScores:
    """A normalized score is sqrt(score / highest score of an unseen item), per source and query.

    The square root keeps one large score from dominating. Unscored items, and dense scores below their mean, are 0.
    """

    sqrt_scores: np.ndarray  # shape (sources, queries, columns)
    max_sqrt_scores: np.ndarray  # shape (sources, queries); indicates the source's confidence
    events: Events  # the queries' events, with `item` holding column indices
    # The item of each column, shape (queries, columns). None if the columns are the whole catalog.
    items: np.ndarray | None

    @classmethod
    def from_members(
        cls,
        members: Mapping[str, FittedModel],
        sources: Sequence[str],
        queries: Queries,
        source_mask: np.ndarray | None = None,
        compiled: bool = False,
    ) -> "NormalizedScores":
        """Score `queries` with each source, or only those in `source_mask`. Training sets `compiled` to use numba."""
        sqrt_scores = np.zeros((len(sources), len(queries), queries.events.n_items), np.float32)
        source_indices = {
            source: index for index, source in enumerate(sources) if source_mask is None or source_mask[index]
        }
        for source, view_queries in build_source_queries(queries, list(source_indices)).items():
            _write_member_scores(
                members[get_member_name(source)], view_queries, sqrt_scores[source_indices[source]], compiled
            )
        return cls.from_sqrt_scores(sqrt_scores, queries.events)

    @classmethod
    def from_sqrt_scores(
        cls, sqrt_scores: np.ndarray, events: Events, items: np.ndarray | None = None
    ) -> "NormalizedScores":
        seen_index = slice(None), events.row, events.item
        seen_scores, sqrt_scores[seen_index] = sqrt_scores[seen_index], 0
        max_sqrt_scores = sqrt_scores.max(axis=2)
        sqrt_scores[seen_index] = np.minimum(seen_scores, max_sqrt_scores[:, events.row])
        return cls(sqrt_scores, max_sqrt_scores, events, items)

    def get_item_indices(self, columns: np.ndarray) -> np.ndarray:
        return columns if self.items is None else np.take_along_axis(self.items, columns, axis=1)

    def compute_weighted_sum(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum over sources, shape (queries, columns). `weights` has shape (queries, sources)."""
        return ((weights * self._scales.T)[:, None] @ self.sqrt_scores.swapaxes(0, 1))[:, 0]

    def gather_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the normalized scores in each query's `columns`, shape (sources, queries, columns)."""
        flat_indices = columns + np.arange(len(columns))[:, None] * self.sqrt_scores.shape[2]
        return (
            self.sqrt_scores.reshape(len(self.sqrt_scores), -1).take(flat_indices, axis=1)
            * self._scales[:, :, None]
        )

    @property
    def _scales(self) -> np.ndarray:
        return 1 / np.where(self.max_sqrt_scores > 0, self.max_sqrt_scores, 1)


def _write_member_scores(member: FittedModel, queries: Queries, out: np.ndarray, compiled: bool) -> None:
    """Write the member's square-rooted scores to the zeroed `out`.

    Rows of an item matrix are accumulated in place, without a sparse intermediate.
    """
    model = member.model
    if (item_matrix := model.get_item_matrix()) is None or (len(queries) > 1 and not compiled):
        return _write_sqrt_scores(member.score(queries), out)
    seeds = model.get_seed_weights(member.preprocess_queries(queries))
    if compiled:
        from graphrec.kernels.neighbors import accumulate_dense_product

        sums = out if item_matrix.dtype == out.dtype else np.zeros(out.shape, item_matrix.dtype)
        accumulate_dense_product(seeds.astype(item_matrix.dtype, copy=False), item_matrix, sums)
    else:
        sums = sparse.multiply_to_dense_row(seeds, item_matrix)[None]
    np.sqrt(np.maximum(sums, 0, out=out), out=out)
    return None


def _write_sqrt_scores(scores: Scores, out: np.ndarray) -> None:
    if isinstance(scores, csr_array):
        scores.data = np.sqrt(np.maximum(scores.data, 0, dtype=np.float32))
        scores.toarray(out=out)
    else:
        write_centered_sqrt_scores(scores, scores[:, get_sample_slice(scores.shape[1])], out)


def get_sample_slice(n_items: int) -> slice:
    return slice(None, None, -(-n_items // MEAN_SAMPLE_ITEM_COUNT))


def write_centered_sqrt_scores(scores: np.ndarray, sample: np.ndarray, out: np.ndarray) -> None:
    """Write sqrt(max(scores - mean of `sample`, 0)) to `out`. Dense scores are centered as their origin is
    arbitrary.
    """
    is_scored = np.isfinite(sample)
    sample_mean = np.where(is_scored, sample, 0).sum(axis=1) / np.maximum(is_scored.sum(axis=1), 1)
    np.subtract(scores, sample_mean.astype(scores.dtype)[:, None], out=out)
    np.sqrt(np.maximum(out, 0, out=out), out=out)


def select_candidates(scores: np.ndarray, events: Events, candidate_count: int) -> np.ndarray:
    """Return each query's top `candidate_count` columns, excluding items that it has interacted with."""
    is_interaction = ~events.get_type_mask((IMPRESSION,))
    seen_index = events.row[is_interaction], events.item[is_interaction]
    seen_scores, scores[seen_index] = scores[seen_index], -1
    items = select_top_k(scores, candidate_count)
    scores[seen_index] = seen_scores
    return items
