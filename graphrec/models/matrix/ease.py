"""EASE (Steck, 2019): ridge regression of each item on all the others, solved by one matrix inverse."""

import logging
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec.data.arrays import top_k
from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models.base import Range, Run
from graphrec.models.checks import check_memory, require_events
from graphrec.models.graph.base import NeighborSettings, create_neighbors_field
from graphrec.models.matrix.item_weights import (
    ItemWeightModel,
    compute_clipped_power,
    compute_mean_squared_norm,
    create_activity_field,
    create_l2_field,
    normalize_by_activity,
)
from graphrec.models.matrix.symmetric_matrix import SymmetricMatrix
from graphrec.parallel import run_chunks

logger = logging.getLogger(__name__)

DEFAULT_L2_MULTIPLIER = 6  # the default `l2` is this times `compute_mean_squared_norm`
MAX_WEIGHT_COUNT = 5_000_000  # unless `neighbors` is set; they take 40 MB


class EaseSettings(NeighborSettings):
    neighbors: int = create_neighbors_field(1000, "Weights kept for each item: the largest, of either sign.")
    l2: float | None = create_l2_field()
    items: int = Field(15_000, gt=0, description="Keep this many of the most active items.")
    activity: float = create_activity_field(0.3)
    damping: float = Field(
        0, ge=-1, le=1, description="Scale a weight by (its source's users / its target's) ^ this."
    )


class Ease(ItemWeightModel[EaseSettings]):
    ranges = {
        "l2": Range(5, 5000, log=True),
        "activity": Range(0.0, 0.8),
        "damping": Range(0.0, 0.4),
        "history": (None, 5, 20, 100),
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        require_events(data, "ease")
        settings = self.settings
        items = self._select_most_active_items(data.item_degrees)
        item_count = len(items)
        if "neighbors" not in settings.model_fields_set:
            settings = self.settings = settings.model_copy(
                update={"neighbors": min(settings.neighbors, MAX_WEIGHT_COUNT // item_count)}
            )
        neighbor_count = min(settings.neighbors, item_count)
        check_memory(
            2 * item_count**2 + 12 * item_count * neighbor_count,
            f"ease on {item_count:,} items",
            "Lower items, or try graph-filter.",
        )
        gram = self._compute_gram(data.matrix[:, items], run.threads)
        with threadpool_limits(1):
            try:
                gram.invert(run.threads)
            except np.linalg.LinAlgError:
                raise GraphRecError(
                    "l2 is too small: the Gram matrix of ease is not positive definite.", hint="Raise l2."
                ) from None
        damping = compute_clipped_power(data.item_degrees[items], settings.damping)
        values, columns = _extract_top_weights(gram, damping, neighbor_count, run.threads)
        indptr = np.searchsorted(items, np.arange(len(data.items) + 1)) * neighbor_count
        indptr = indptr.astype(np.int32 if values.size < 2**31 else np.int64)
        self.weights = csr_array(
            (values.ravel(), items[columns.ravel()], indptr), shape=(len(data.items),) * 2
        )
        self.weights.eliminate_zeros()

    def _select_most_active_items(self, degrees: np.ndarray) -> np.ndarray:
        active_item_count, max_item_count = np.count_nonzero(degrees), self.settings.items
        if active_item_count > max_item_count:
            logger.info(
                f"ease keeps the {max_item_count:,} most active of {active_item_count:,} "
                "items. For all, raise items or try graph-filter."
            )
        return np.sort(np.argsort(-degrees, kind="stable")[: min(active_item_count, max_item_count)]).astype(
            np.int32
        )

    def _compute_gram(self, user_items: csr_array, threads: int) -> SymmetricMatrix:
        """Return the item Gram matrix, with the L2 penalty added to its diagonal."""
        from graphrec.kernels.neighbors import accumulate_dense_product

        item_users = normalize_by_activity(user_items, self.settings.activity)
        l2 = self.settings.l2 or DEFAULT_L2_MULTIPLIER * compute_mean_squared_norm(
            user_items, self.settings.activity
        )
        gram = SymmetricMatrix(user_items.shape[1])

        def fill_strip(k: int) -> None:
            strip, rows = gram.strips[k], gram.blocks[k]
            accumulate_dense_product(item_users[rows], user_items[:, : rows.stop], strip)
            strip[:, rows] += l2 * np.eye(len(strip), dtype=np.float32)

        list(run_chunks(fill_strip, range(len(gram.strips))[::-1], threads))
        return gram


def _extract_top_weights(
    inverse: SymmetricMatrix, damping: np.ndarray, neighbor_count: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Convert `inverse` to weights. Return the values and columns of each row's `neighbor_count` largest magnitudes."""
    column_scales = -1 / (inverse.get_diagonal() * damping)
    values, columns = (
        np.empty((inverse.size, neighbor_count), np.float32),
        np.empty((inverse.size, neighbor_count), np.int32),
    )

    def process_block(k: int) -> None:
        rows, block = inverse.get_block_rows(k), inverse.blocks[k]
        np.fill_diagonal(rows[:, block], 0)
        rows *= column_scales
        for row, weights in enumerate(rows, block.start):
            columns[row] = top_k.partition_top_k(np.abs(weights), neighbor_count)
        columns[block].sort(axis=1)
        values[block] = np.take_along_axis(rows, columns[block], axis=1) * damping[block, None]

    list(run_chunks(process_block, range(len(inverse.blocks)), threads))
    return values, columns
