"""Top-k neighbor matrices: split the rows into chunks, run a kernel on each, and concatenate the results."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from graphrec.kernels import long_rows, swing, top_k
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

type RowRange = tuple[int, int]  # start and stop
# (entry count per row, concatenated columns, concatenated values)
type SparseRows = tuple[np.ndarray, np.ndarray, np.ndarray]

# Multiply-adds per chunk. This bounds a chunk's memory, and the delay before Ctrl-C takes effect.
MAX_CHUNK_COST = 2_000_000
MIN_SPLIT_SPEEDUP = 4  # long rows are split only if that divides the multiply-adds by more than this


def compute_top_k_product(
    left: csr_array,
    right: csr_array,
    neighbor_count: int,
    threads: int,
    *,
    row_scale: np.ndarray | float = 1,
    column_scale: np.ndarray | float = 1,
    row_offset: np.ndarray | float = 0,
    column_offset: np.ndarray | float = 0,
    product_scale: float = 0,
    include_diagonal: bool = False,
    rounding_scale: float = 0,
) -> csr_array:
    """Return the top `neighbor_count` entries of each row of `left @ right`, in the dtype of `left`.

    Each product p is first divided by `row_scale * column_scale + row_offset + column_offset + product_scale * p`.
    The diagonal is excluded unless `include_diagonal`. If `rounding_scale` is not 0, scores are rounded to
    multiples of its reciprocal before selection.
    """
    row_count, column_count, dtype = left.shape[0], right.shape[1], left.dtype
    normalizer_terms = row_scale, column_scale, row_offset, column_offset
    vectors = [
        np.full(size, term, dtype)
        for term, size in zip(normalizer_terms, (row_count, column_count) * 2, strict=True)
    ]
    normalizer = (*vectors, dtype.type(product_scale))
    selection_options = (neighbor_count, include_diagonal, float(rounding_scale))
    row_costs = compute_product_costs(left, right)
    split = long_rows.split_long_rows(
        right, neighbor_count + 1, vectors[1], vectors[3]
    )  # one more, for the diagonal
    split_row_costs = (
        compute_product_costs(left, split.retained) if split and left.data.min(initial=1) > 0 else row_costs
    )
    if split and MIN_SPLIT_SPEEDUP * split_row_costs.sum() < row_costs.sum():
        row_costs = split_row_costs
        process_rows = _create_split_worker(left, split, normalizer, row_costs, selection_options)
    else:
        operands = (*_get_unsigned_indices(left), left.data), to_kernel_operand(right, dtype)

        def process_rows(row_range: RowRange) -> SparseRows:
            return top_k.select_from_product(*operands, normalizer, row_costs, row_range, *selection_options)

    long_rows.check_pair_count(row_costs, right.nnz)
    return assemble_top_k_matrix(process_rows, row_costs, neighbor_count, column_count, dtype, threads)


def _create_split_worker(
    left: csr_array,
    split: long_rows.LongRowSplit,
    normalizer: tuple,
    row_costs: np.ndarray,
    selection_options: tuple,
) -> Callable[[RowRange], SparseRows]:
    """Return a worker that sums the retained entries, adds the deferred ones, then normalizes and selects."""
    row_count, column_count, dtype = left.shape[0], split.retained.shape[1], left.dtype
    operands = (*_get_unsigned_indices(left), left.data), to_kernel_operand(split.retained, dtype)
    long_row_weights = left[:, split.long_row_indices]
    deferred = split.deferred.indptr, split.deferred.indices, split.deferred.data
    unit_normalizer = (
        *map(np.ones_like, normalizer[:2]),
        *map(np.zeros_like, normalizer[2:4]),
        dtype.type(0),
    )
    identity_matrix = (
        np.arange(row_count + 1, dtype=np.uint64),
        np.arange(row_count, dtype=np.uint32),
        np.ones(row_count, dtype),
    )

    def process_rows(row_range: RowRange) -> SparseRows:
        counts, columns, values = sums = top_k.select_from_product(
            *operands, unit_normalizer, row_costs, row_range, column_count, True, 0.0
        )
        long_rows.add_deferred_entries(sums, long_row_weights[slice(*row_range)].toarray(), deferred)
        indptr = np.zeros(row_range[1] + 1, np.uint64)
        indptr[row_range[0] + 1 :] = counts.cumsum()
        return top_k.select_from_product(
            identity_matrix, (indptr, columns, values), normalizer, row_costs, row_range, *selection_options
        )

    return process_rows


def compute_top_k_swing(
    user_items: csr_array,
    sampled_item_users: csr_array,
    user_weights: np.ndarray,
    alpha: float,
    damping_factors: np.ndarray,
    neighbor_count: int,
    threads: int,
    rounding_scale: float,
    pair_partition: tuple[int, int] = (0, 1),
) -> csr_array:
    """Return each item's top `neighbor_count` Swing scores over its users in `sampled_item_users` (items, users).

    Scores are divided by `damping_factors` and rounded to multiples of 1 / `rounding_scale`. A `pair_partition` of
    (k, n) counts only partition k of n of the user pairs.
    """
    user_items.sort_indices()
    arrays = _get_unsigned_indices(user_items), _get_unsigned_indices(sampled_item_users)
    row_costs, dominant_users = swing.compute_item_costs(arrays[0][0], arrays[1])
    long_rows.check_pair_count(row_costs, user_items.nnz)
    shared_item_counts = _count_shared_items(user_items, threads)
    column_count = user_items.shape[1]
    user_index_dtype = np.uint16 if np.diff(sampled_item_users.indptr).max(initial=0) < 2**16 else np.uint32

    def process_rows(row_range: RowRange) -> SparseRows:
        chunk_costs = row_costs[slice(*row_range)]
        posting_lists = np.empty(chunk_costs.max() * 5 // 2, user_index_dtype)
        capacity = int(np.minimum(chunk_costs // 2, column_count).sum()) + 1
        scores = swing.compute_swing_rows(
            *arrays,
            dominant_users,
            user_weights,
            float(alpha),
            shared_item_counts,
            row_range,
            pair_partition,
            posting_lists,
            capacity,
        )
        return top_k.select_from_rows(scores, damping_factors, neighbor_count, float(rounding_scale))

    return assemble_top_k_matrix(
        process_rows, row_costs, neighbor_count, column_count, np.dtype(float), threads
    )


def compute_top_k_by_blocks(
    compute_block: Callable[[slice], csr_array], row_costs: np.ndarray, neighbor_count: int, threads: int
) -> csr_array:
    """Return the top `neighbor_count` off-diagonal entries per row of a square matrix built by `compute_block`.

    `row_costs` bounds each row's entry count. This is the slower path, for scores that `compute_top_k_product`
    cannot express.
    """

    def process_rows(row_range: RowRange) -> SparseRows:
        scores = compute_block(slice(*row_range))
        scores.data[scores.indices == np.repeat(np.arange(*row_range), np.diff(scores.indptr))] = 0
        scores.eliminate_zeros()
        arrays = scores.indptr.astype(np.int64), scores.indices.astype(np.uint32), scores.data.astype(float)
        return top_k.select_from_rows(arrays, np.ones(len(row_costs)), neighbor_count, 0.0)

    return assemble_top_k_matrix(
        process_rows, row_costs, neighbor_count, len(row_costs), np.dtype(np.float32), threads
    )


def compute_product_costs(left: csr_array, right: csr_array) -> np.ndarray:
    """Return the number of multiply-adds in each row of `left @ right`."""
    return top_k.compute_row_costs(*_get_unsigned_indices(left), _get_unsigned_indices(right)[0])


def accumulate_dense_product(left: csr_array, right: csr_array, out: np.ndarray, threads: int = 1) -> None:
    """Add `left @ right` to the dense array `out`, which has the dtype of `left`."""
    indptr, indices = _get_unsigned_indices(left)
    right_operand = to_kernel_operand(right, left.dtype)

    def process_rows(row_range: RowRange) -> None:
        top_k.accumulate_dense_product(
            (indptr[row_range[0] :], indices, left.data), right_operand, out[slice(*row_range)]
        )

    list(
        run_chunks(
            process_rows,
            split_rows_by_cost(top_k.compute_row_costs(indptr, indices, right_operand[0]), MAX_CHUNK_COST),
            threads,
        )
    )


def to_kernel_operand(matrix: csr_array, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (indptr, indices, data) with unsigned indices. The data is empty if all values are 1."""
    is_all_ones = (matrix.data[:64] == 1).all() and (matrix.data == 1).all()
    values = np.empty(0, dtype) if is_all_ones else matrix.data.astype(dtype, copy=False)
    return (*_get_unsigned_indices(matrix), values)


def _count_shared_items(user_items: csr_array, threads: int) -> np.ndarray:
    """Return the (users, users) shared item counts, or an empty array if they would be much larger than the log."""
    user_count = user_items.shape[0]
    if user_count**2 > 64 * user_items.nnz or np.diff(user_items.indptr).max(initial=0) >= 2**16:
        return np.zeros((0, 0), np.uint16)
    shared_item_counts = np.zeros((user_count, user_count), np.uint16)
    item_users = user_items.T.tocsr()
    arrays = _get_unsigned_indices(user_items), _get_unsigned_indices(item_users)
    chunks = split_rows_by_cost(compute_product_costs(user_items, item_users), MAX_CHUNK_COST)
    list(
        run_chunks(
            lambda row_range: swing.count_shared_items(*arrays, row_range, shared_item_counts),
            chunks,
            threads,
        )
    )
    return shared_item_counts


def assemble_top_k_matrix(
    process_rows: Callable[[RowRange], SparseRows],
    row_costs: np.ndarray,
    neighbor_count: int,
    column_count: int,
    dtype: np.dtype,
    threads: int,
) -> csr_array:
    """Run `process_rows` over all rows in chunks, and return the results as one CSR matrix.

    A row yields at most `neighbor_count` entries, and at most its value in `row_costs`.
    """
    capacity = int(np.minimum(row_costs, min(neighbor_count, column_count)).sum())
    index_dtype = np.int32 if capacity < 2**31 else np.int64
    indptr, columns, values = (
        np.zeros(len(row_costs) + 1, index_dtype),
        np.empty(capacity, index_dtype),
        np.empty(capacity, dtype),
    )
    # Each chunk clears scratch arrays of `column_count`, so its cost must exceed that. A small job still gets
    # several chunks.
    chunks = split_rows_by_cost(
        row_costs,
        max(MAX_CHUNK_COST // (4 if row_costs.sum() < 16 * MAX_CHUNK_COST else 1), 4 * column_count),
    )
    with track_progress("Finding neighbors", len(row_costs), "rows") as update_progress:
        for (start, stop), sparse_rows in zip(chunks, run_chunks(process_rows, chunks, threads), strict=True):
            indptr[start + 1 : stop + 1] = indptr[start] + sparse_rows[0].cumsum()
            columns[indptr[start] : indptr[stop]], values[indptr[start] : indptr[stop]] = sparse_rows[1:]
            update_progress(stop - start)
    return csr_array(
        (values[: indptr[-1]], columns[: indptr[-1]], indptr), shape=(len(row_costs), column_count)
    )


def split_rows_by_cost(row_costs: np.ndarray, chunk_cost: int) -> list[RowRange]:
    """Return consecutive row ranges whose `row_costs` each sum to about `chunk_cost`."""
    starts = np.flatnonzero(np.diff((row_costs.cumsum() - row_costs) // chunk_cost, prepend=-1))
    return list(pairwise([*starts.tolist(), len(row_costs)]))


def _get_unsigned_indices(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.int32, copy=False).view(np.uint32)
