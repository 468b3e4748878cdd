"""The transpose of a CSR matrix as a parallel counting sort. SciPy's is single-threaded."""

from itertools import pairwise

import numpy as np
from numpy import uint64
from scipy.sparse import csr_array

from graphrec.kernels.caching import kernel
from graphrec.parallel import run_chunks

MIN_BLOCK_ENTRIES = 1 << 20


def transpose(matrix: csr_array, threads: int) -> csr_array:
    """Return `matrix.T.tocsr()`. The result does not depend on `threads`."""
    row_count, column_count = matrix.shape
    block_count = min(threads, matrix.nnz // max(MIN_BLOCK_ENTRIES, column_count))
    if block_count < 2:
        return matrix.T.tocsr()
    boundaries = matrix.indptr.searchsorted(
        np.linspace(0, matrix.nnz, block_count + 1).astype(matrix.indptr.dtype)
    )
    offsets = np.zeros((block_count, column_count), matrix.indptr.dtype)
    blocks = list(zip(offsets, pairwise(boundaries.tolist()), strict=True))
    list(run_chunks(lambda block: _count_columns(matrix.indptr, matrix.indices, *block), blocks, threads))
    indptr = np.zeros(column_count + 1, matrix.indptr.dtype)
    _convert_to_offsets(offsets, indptr)
    source = matrix.indptr, matrix.indices, matrix.data
    indices, data = np.empty_like(matrix.indices), np.empty_like(matrix.data)
    list(run_chunks(lambda block: _scatter_entries(*source, *block, indices, data), blocks, threads))
    return csr_array((data, indices, indptr), shape=(column_count, row_count))


@kernel()
def _count_columns(
    indptr: np.ndarray, indices: np.ndarray, counts: np.ndarray, rows: tuple[int, int]
) -> None:
    for entry in range(indptr[rows[0]], indptr[rows[1]]):
        counts[uint64(indices[uint64(entry)])] += 1


@kernel()
def _convert_to_offsets(counts: np.ndarray, indptr: np.ndarray) -> None:
    """Replace each block's count of each column with the offset of its first entry, and fill `indptr`."""
    offset = 0
    for column in range(counts.shape[1]):
        for block in range(len(counts)):
            counts[block, column], offset = offset, offset + counts[block, column]
        indptr[column + 1] = offset


@kernel()
def _scatter_entries(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    offsets: np.ndarray,
    rows: tuple[int, int],
    transposed_indices: np.ndarray,
    transposed_data: np.ndarray,
) -> None:
    for row in range(rows[0], rows[1]):
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            column = uint64(indices[entry])
            offset = uint64(offsets[column])
            transposed_indices[offset], transposed_data[offset] = row, data[entry]
            offsets[column] += 1
