"""SimRank (Jeh and Widom, 2002): items are similar if their users are, and users if their items are.

With P the user-to-item and Q the item-to-user transition matrices, the user similarity matrix is decay * P S P'
with its diagonal set to 1. That is a product plus a diagonal, so Q is applied without materializing it.
"""

from collections.abc import Callable
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays.matrices import binarize_matrix, normalize_row_sums
from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.checks import check_memory
from graphrec.models.graph.base import (
    NEIGHBOR_RANGES,
    NeighborModel,
    NeighborSettings,
    create_history_field,
    resolve_history_default,
)
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

BLOCK_COLUMN_COUNT = 64


class SimRankSettings(NeighborSettings):
    history: int | None = create_history_field(10)
    decay: float = Field(0.8, gt=0, lt=1, description="The factor by which similarity decays at each step.")
    rounds: int = Field(5, gt=0, le=100, description="How many times to update users and then items.")
    boost: float = Field(
        0.5, ge=0, le=2, description="Multiply by the related item's users ^ this; 0 is plain SimRank."
    )
    min_users: int = Field(1, gt=0, description="Exclude items with fewer users, which saves memory.")


class SimRank(NeighborModel[SimRankSettings]):
    ranges = NEIGHBOR_RANGES | {"decay": Range(0.3, 0.95), "rounds": Range(1, 8), "boost": Range(0.0, 1.2)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.neighbors import compute_top_k_by_blocks

        settings = self.settings = resolve_history_default(self.settings, data)
        kept_items = np.flatnonzero(data.item_degrees >= settings.min_users)
        required_bytes = (
            2 * 8 * (len(kept_items) ** 2 + BLOCK_COLUMN_COUNT * len(data.users) * run.threads)
        )  # twice the estimate
        hint = "Raise min_users to keep fewer items, or train rp3beta, whose memory is linear in the event count."
        check_memory(required_bytes, f"simrank on {len(kept_items):,} items", hint)
        similarities = _compute_simrank(
            binarize_matrix(data.matrix)[:, kept_items], settings.decay, settings.rounds, run.threads
        )
        similarities *= data.item_degrees[kept_items] ** settings.boost
        neighbor_matrix = compute_top_k_by_blocks(
            lambda rows: csr_array(similarities[rows]),
            np.full(len(kept_items), len(kept_items)),
            settings.neighbors,
            run.threads,
        )
        entries = neighbor_matrix.tocoo()
        self.neighbors = csr_array(
            (entries.data, (kept_items[entries.row], kept_items[entries.col])), shape=(len(data.items),) * 2
        )


def _compute_simrank(user_items: csr_array, decay: float, rounds: int, threads: int) -> np.ndarray:
    item_count = user_items.shape[1]
    user_to_item, item_to_user = normalize_row_sums(user_items), normalize_row_sums(user_items.T.tocsr())
    user_to_item_transposed = user_to_item.T.tocsr()
    similarities, half_product = (
        np.eye(item_count, dtype=np.float32),
        np.empty((item_count, item_count), np.float32),
    )
    blocks = [slice(start, start + BLOCK_COLUMN_COUNT) for start in range(0, item_count, BLOCK_COLUMN_COUNT)]
    diagonal_correction = np.empty(user_items.shape[0], np.float32)  # raises each user's self-similarity to 1

    def update_half_product(block: slice) -> np.ndarray:
        """Fill the `block` rows of S P' Q', and return their contribution to the diagonal of P S P'."""
        product = user_to_item @ similarities[:, block]
        half_product[block] = (item_to_user @ product).T
        transitions = user_to_item_transposed[block].tocoo()
        return np.bincount(
            transitions.col, transitions.data * product[transitions.col, transitions.row], len(product)
        )

    def update_similarities(block: slice) -> None:
        product = user_to_item @ (decay * half_product[:, block])
        transitions = item_to_user[block].tocoo()
        product[transitions.col, transitions.row] += diagonal_correction[transitions.col] * transitions.data
        similarities[:, block] = decay * (item_to_user @ product)

    with track_progress("SimRank", 2 * rounds * len(blocks), "blocks") as update_progress:

        def sum_over_blocks(process_block: Callable[[slice], np.ndarray | None]) -> np.ndarray | float:
            total: np.ndarray | float = 0
            for block_result in run_chunks(process_block, blocks, threads):
                total = total if block_result is None else total + block_result
                update_progress(1)
            return total

        for _ in range(rounds):
            diagonal_correction[:] = 1 - decay * sum_over_blocks(update_half_product)
            sum_over_blocks(update_similarities)
            np.fill_diagonal(similarities, 1)
    return similarities
