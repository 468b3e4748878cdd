"""The range and means of the training ratings, which clip predictions and fill in missing ones."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events

PRIOR_RATING_COUNT = 5  # the pseudo-count that shrinks a mean toward the global mean


@dataclass(frozen=True, eq=False)
class RatingScale:
    low: float
    high: float
    means: np.ndarray  # per item, then the global mean, which an unknown item's index -1 selects

    @classmethod
    def from_dataset(cls, data: Dataset) -> "RatingScale | None":
        """Return the scale of the ratings in `data`, or None if it has none."""
        sums, counts = (np.append(column, 0) for column in sum_item_ratings(data))
        if not counts.any():
            return None
        minimums, maximums = zip(
            *data.map_partitions(lambda partition: _get_rating_range(partition.events)), strict=True
        )
        mean = sums.sum() / counts.sum()
        return cls(
            float(min(minimums)),
            float(max(maximums)),
            mean + _compute_shrunk_means(sums - mean * counts, counts),
        )

    def to_array(self) -> np.ndarray:
        return np.concatenate(([self.low, self.high], self.means))

    @classmethod
    def from_array(cls, array: np.ndarray) -> "RatingScale":
        return cls(float(array[0]), float(array[1]), array[2:])

    def clip_and_fill(
        self, predicted: np.ndarray, histories: Events, candidates: csr_array, model_indices: np.ndarray
    ) -> np.ndarray:
        """Clip the prediction for each entry of `candidates`, and replace NaN with item mean plus user bias.

        `model_indices` maps each item of `histories` and `candidates` to its index in training, or to -1.
        """
        rated = histories.filter_by_mask(histories.rating_mask)
        deviations = np.bincount(rated.row, rated.value - self.means[model_indices[rated.item]], rated.n_rows)
        user_biases = _compute_shrunk_means(deviations, np.diff(rated.indptr))
        baseline = (
            self.means[model_indices[candidates.indices]]
            + user_biases[ragged.get_row_indices(candidates.indptr)]
        )
        return np.where(np.isnan(predicted), baseline, predicted).clip(self.low, self.high)


def sum_item_ratings(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the count of each item's ratings."""

    def sum_partition(partition: Dataset) -> tuple[np.ndarray, np.ndarray]:
        events, rated = partition.events, partition.events.rating_mask
        value_order = np.argsort(events.value[rated])  # so that the sums do not depend on the order of users
        item, value = events.item[rated][value_order], events.value[rated][value_order]
        return np.bincount(item, value, events.n_items), np.bincount(item, minlength=events.n_items)

    return data.sum_partitions(sum_partition)


def _get_rating_range(events: Events) -> tuple[float, float]:
    values = events.value[events.rating_mask]
    return values.min(initial=np.inf), values.max(initial=-np.inf)


def _compute_shrunk_means(deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return deviations / (counts + PRIOR_RATING_COUNT)
