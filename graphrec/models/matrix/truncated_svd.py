"""The leading singular vectors of a sparse matrix, by subspace iteration with Chebyshev filters."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from graphrec.models.base import Run
from graphrec.models.checks import check_memory
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

BLOCK_COLUMN_COUNT = 32  # filtered at once: few enough to stay in cache
BLOCK_ROW_COUNT = 4096  # multiplied at once
MAX_FILTER_DEGREE = 6
MAX_FILTER_GAIN = 1e3  # above this, float32 would lose the weaker components
MIN_WHITENING_EIGENVALUE = 1e-3  # the smallest for which one round of whitening gives orthogonal columns
MIN_EIGENVALUE_FRACTION = 1e-6  # an eigenvalue below this fraction of the largest is rounding error


def compute_truncated_svd(
    matrix: csr_array, rank: int, epochs: int, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `rank` eigenvalues of matrixᵀ matrix in descending order, and their eigenvectors as columns."""
    column_count = matrix.shape[1]
    basis_size = min(rank + max(rank // 8, 16), column_count)  # oversampling speeds up convergence
    check_memory(16 * column_count * basis_size + 32 * basis_size**2, f"Finding {rank} factors", "Lower dim.")
    operands = matrix.astype(np.float32), matrix.T.tocsr().astype(np.float32)

    def filter_basis(basis: np.ndarray, cutoff: float, degree: int) -> np.ndarray:
        blocks = (
            np.ascontiguousarray(basis[:, span]) for span in _split_range(basis.shape[1], BLOCK_COLUMN_COUNT)
        )
        return np.hstack(
            list(run_chunks(partial(_apply_filter, operands, cutoff, degree), blocks, run.threads))
        )

    basis = np.random.default_rng(run.seed).standard_normal((column_count, basis_size), np.float32)
    with threadpool_limits(1), track_progress("Factoring", epochs, "passes") as update_progress:
        cutoff, degree = 0.0, 1
        for _ in range(epochs):
            basis = _orthonormalize(filter_basis(basis, cutoff, degree), run.threads)
            eigenvalues, rotation = np.linalg.eigh(
                _compute_inner_products(basis, filter_basis(basis, 0, 1), run.threads)
            )
            basis = _multiply_by_blocks(basis, rotation[:, ::-1], run.threads)
            eigenvalues = eigenvalues[::-1]
            cutoff, degree = _choose_filter(eigenvalues)
            update_progress(1)
    kept_count = min(
        rank, np.count_nonzero(eigenvalues > MIN_EIGENVALUE_FRACTION * eigenvalues.max(initial=0))
    )
    return eigenvalues[:kept_count], basis[:, :kept_count]


def _choose_filter(eigenvalues: np.ndarray) -> tuple[float, int]:
    """Return the cutoff and the degree of the next Chebyshev filter."""
    if (
        not len(eigenvalues) or eigenvalues[-1] <= MIN_EIGENVALUE_FRACTION * eigenvalues[0]
    ):  # the basis spans the whole row space
        return 0, 1
    growth = np.arccosh(2 * eigenvalues[0] / eigenvalues[-1] - 1 + MIN_EIGENVALUE_FRACTION)
    return eigenvalues[-1], int(np.clip(np.arccosh(MAX_FILTER_GAIN) / growth, 1, MAX_FILTER_DEGREE))


def _apply_filter(
    operands: tuple[csr_array, csr_array], cutoff: float, degree: int, block: np.ndarray
) -> np.ndarray:
    """Apply the Chebyshev polynomial that damps eigenvalues below `cutoff`, or matrixᵀ matrix if `cutoff` is 0."""
    matrix, transposed = operands
    if not cutoff:
        return transposed @ (matrix @ block)
    previous = None
    for _ in range(degree):
        image = transposed @ (matrix @ block)
        image *= np.float32(2 / cutoff)
        image -= block
        if previous is not None:
            image *= 2
            image -= previous
        previous, block = block, image
    return block


def _orthonormalize(block: np.ndarray, threads: int) -> np.ndarray:
    """Whiten the columns. Nearly parallel ones take more rounds, and those that stay dependent are dropped."""
    for is_last_round in (False, False, True):
        gram = _compute_inner_products(block, block, threads)
        norms = np.sqrt(np.maximum(gram.diagonal(), 1e-30))
        eigenvalues, rotation = np.linalg.eigh(gram / np.outer(norms, norms))
        rotation = rotation / np.sqrt(np.maximum(eigenvalues, MIN_EIGENVALUE_FRACTION)) / norms[:, None]
        block = _multiply_by_blocks(
            block, rotation[:, eigenvalues > MIN_WHITENING_EIGENVALUE] if is_last_round else rotation, threads
        )
        if eigenvalues.min(initial=1) > MIN_WHITENING_EIGENVALUE:
            break
    return block


def _compute_inner_products(left: np.ndarray, right: np.ndarray, threads: int) -> np.ndarray:
    partial_products = run_chunks(
        lambda rows: left[rows].T @ right[rows], _split_range(len(left), BLOCK_ROW_COUNT), threads
    )
    return sum(partial_products, np.zeros((left.shape[1], right.shape[1])))


def _multiply_by_blocks(tall: np.ndarray, small: np.ndarray, threads: int) -> np.ndarray:
    small = np.ascontiguousarray(small, np.float32)
    return np.vstack(
        list(run_chunks(lambda rows: tall[rows] @ small, _split_range(len(tall), BLOCK_ROW_COUNT), threads))
    )


def _split_range(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]
