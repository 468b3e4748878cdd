"""SLIM (Ning and Karypis, 2011): non-negative elastic net regression of each item on its nearest items."""

from collections.abc import Callable
from typing import override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array, hstack

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import filter_entries, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.checks import check_memory, require_events
from graphrec.models.graph.base import NeighborModel, NeighborSettings, create_neighbors_field
from graphrec.models.matrix.item_weights import compute_mean_squared_norm, create_l2_field
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

DEFAULT_L2_MULTIPLIER = 3  # the default `l2` is this times `compute_mean_squared_norm`
CHUNK_CANDIDATE_COUNT = 50_000  # candidates in a chunk of targets
MAX_GRAM_SIZE = 2**27  # entries of the dense Gram matrix: 512 MiB
HUB_COST_RATIO = 4  # an item is a hub if iterating its users costs this many times more than its Gram row


class SlimSettings(NeighborSettings):
    neighbors: int = create_neighbors_field(
        200, "Each item is regressed on this many of its nearest, by cosine."
    )
    l1: float = Field(0.1, ge=0, le=1e9, description="The penalty that makes weights sparse.")
    l2: float | None = create_l2_field()
    epochs: int = Field(30, gt=0, lt=2**31, description="Passes of coordinate descent, at most.")
    tolerance: float = Field(
        0.02, ge=0, description="Stop when no weight moves by this fraction of the largest."
    )


class Slim(NeighborModel[SlimSettings]):
    ranges = {
        "l1": Range(0.001, 10, log=True),
        "l2": Range(1, 3000, log=True),
        "neighbors": (100, 200, 500),
        "history": (None, 5, 20, 100),
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.kernels.neighbors import compute_top_k_product, split_rows_by_cost

        require_events(data, "slim")
        user_items, neighbor_count = data.matrix, min(self.settings.neighbors, len(data.items))
        check_memory(
            24 * neighbor_count * len(data.items) + 4 * run.threads * neighbor_count**2,
            "slim",
            "Lower neighbors.",
        )
        item_users = user_items.T.tocsr()
        squared_norms = replace_values(item_users, item_users.data**2).sum(axis=1)
        norms = np.sqrt(np.maximum(squared_norms, 1e-30))
        candidates = compute_top_k_product(
            item_users, user_items, neighbor_count, run.threads, column_scale=norms
        )
        solve = self._create_solver(user_items, item_users, squared_norms, candidates, run.threads)

        def solve_chunk(chunk: tuple[int, int]) -> int:
            """Replace the candidates' cosines with weights. Coordinate descent converges fastest with the nearest
            first.
            """
            indptr = candidates.indptr[chunk[0] : chunk[1] + 1]
            span, indptr = slice(indptr[0], indptr[-1]), indptr - indptr[0]
            items, values = candidates.indices[span], candidates.data[span]
            order = np.argsort(2.0 * ragged.get_row_indices(indptr) - values / values.max(initial=1e-30))
            items[:] = items[order]
            products, values[:] = values[order] * norms[items], 0
            solve((indptr.astype(np.uint64), items.astype(np.uint32), products, values))
            return chunk[1] - chunk[0]

        with track_progress("Training", len(data.items), "items") as update_progress:
            for item_count in run_chunks(
                solve_chunk,
                split_rows_by_cost(np.diff(candidates.indptr), CHUNK_CANDIDATE_COUNT),
                run.threads,
            ):
                update_progress(item_count)
        candidates.eliminate_zeros()
        self.neighbors = candidates.T.tocsr()

    def _create_solver(
        self,
        user_items: csr_array,
        item_users: csr_array,
        squared_norms: np.ndarray,
        candidates: csr_array,
        threads: int,
    ) -> Callable[[tuple], None]:
        """Return a solver that uses the dense Gram matrix if it is small, and else iterates each candidate's users."""
        from graphrec.kernels import slim
        from graphrec.kernels.neighbors import accumulate_dense_product, to_kernel_operand

        settings, item_count = self.settings, user_items.shape[1]
        l2 = settings.l2 or DEFAULT_L2_MULTIPLIER * compute_mean_squared_norm(user_items)
        solver_options = (
            np.float32(settings.l1),
            np.float32(l2),
            settings.epochs,
            np.float32(settings.tolerance),
        )
        if item_count**2 > MAX_GRAM_SIZE:
            hubs = _find_hubs(user_items, item_users, candidates)
            read_matrix, write_matrix = (
                _factor_gram_around_hubs(hubs, user_items, item_users)
                if len(hubs)
                else (item_users, item_users)
            )
            operands = (
                to_kernel_operand(read_matrix, item_users.dtype),
                to_kernel_operand(write_matrix, item_users.dtype),
                read_matrix.shape[1],
            )
            return lambda chunk: slim.solve_with_residuals(chunk, squared_norms, *operands, solver_options)
        check_memory(4 * item_count**2, "slim", "Try graph-filter.")
        gram = np.zeros((item_count, item_count), np.float32)
        accumulate_dense_product(item_users, user_items, gram, threads)
        return lambda chunk: slim.solve_with_gram(chunk, squared_norms, gram, solver_options)


def _find_hubs(user_items: csr_array, item_users: csr_array, candidates: csr_array) -> np.ndarray:
    """Return the items with too many users to iterate for every target that has them as a candidate."""
    from graphrec.kernels.neighbors import compute_product_costs

    candidate_counts = np.bincount(candidates.indices, minlength=candidates.shape[1])
    gram_row_sizes = np.minimum(
        compute_product_costs(item_users, user_items), len(candidate_counts)
    )  # an upper bound
    cost_ratios = (
        candidate_counts
        * np.diff(item_users.indptr)
        / np.maximum(gram_row_sizes * candidate_counts.mean(), 1)
    )
    hubs = np.argsort(-cost_ratios, kind="stable")[: np.count_nonzero(cost_ratios > HUB_COST_RATIO)]
    return hubs[gram_row_sizes[hubs].cumsum() <= max(MAX_GRAM_SIZE // 16, 4 * user_items.nnz)]


def _factor_gram_around_hubs(
    hubs: np.ndarray, user_items: csr_array, item_users: csr_array
) -> tuple[csr_array, csr_array]:
    """Return two matrices whose product is the item Gram matrix, and that contain none of the hubs' user entries.

    In addition to the per-user values, coordinate descent then tracks each hub's weight and its dot product with
    the current fit.
    """
    is_not_hub = np.ones(item_users.shape[0], bool)
    is_not_hub[hubs] = False
    hub_products = (item_users[hubs] @ user_items).T.tocsr()
    hub_indicators = ragged.build_incidence_matrix(hubs, np.arange(len(hubs)), hub_products.shape)
    non_hub_users, non_hub_products = (
        filter_entries(matrix, np.repeat(is_not_hub, np.diff(matrix.indptr)))
        for matrix in (item_users, hub_products)
    )
    return hstack((non_hub_users, non_hub_products, hub_indicators), "csr"), hstack(
        (non_hub_users, hub_indicators, hub_products), "csr"
    )
