"""A symmetric matrix stored as its lower triangle and inverted in place."""

from functools import partial

import numpy as np

from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

STRIP_ROW_COUNT = 256
UPDATE_COLUMN_COUNT = (
    1024  # columns updated at once, so that the product is still in cache when it is subtracted
)


class SymmetricMatrix:
    """Strip k stores a block of rows, up to the end of its diagonal block.

    LAPACK would need the full square, cannot be interrupted, and rounds differently for each thread count.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.blocks = [
            slice(start, min(start + STRIP_ROW_COUNT, size)) for start in range(0, size, STRIP_ROW_COUNT)
        ]
        self.strips = [np.zeros((rows.stop - rows.start, rows.stop), np.float32) for rows in self.blocks]

    def get_block_rows(self, k: int) -> np.ndarray:
        """Return a copy of block k's rows at full width."""
        return np.hstack((self.strips[k], *(strip[:, self.blocks[k]].T for strip in self.strips[k + 1 :])))

    def get_diagonal(self) -> np.ndarray:
        squares = (strip[:, rows] for strip, rows in zip(self.strips, self.blocks, strict=True))
        return np.concatenate([square.diagonal() for square in squares])

    def invert(self, threads: int) -> None:
        """Replace the matrix with its negated inverse by block sweeps. Raise LinAlgError unless it is positive
        definite.
        """
        order = range(len(self.strips))[::-1]  # the longest strips first, so that threads end together
        with track_progress("Inverting", self.size, "items") as update_progress:
            for k, block in enumerate(self.blocks):
                panel = self.get_block_rows(k)
                pivot = _invert_positive_definite(panel[:, block])
                list(run_chunks(partial(self._sweep_strip, k, panel, pivot), order, threads))
                update_progress(len(panel))

    def _sweep_strip(self, k: int, panel: np.ndarray, pivot: np.ndarray, strip_index: int) -> None:
        strip, rows, block = self.strips[strip_index], self.blocks[strip_index], self.blocks[k]
        if strip_index == k:
            strip[:, block] = -pivot
            return
        solved = panel[:, rows].T @ pivot
        for start in range(0, rows.stop, UPDATE_COLUMN_COUNT):
            span = slice(start, min(start + UPDATE_COLUMN_COUNT, rows.stop))
            strip[:, span] -= solved @ panel[:, span]
        if strip_index > k:
            strip[:, block] = solved
        else:
            self.strips[k][:, rows] = solved.T


def _invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    from scipy.linalg import lapack

    cholesky_factor, status = lapack.dpotrf(matrix, lower=True)
    if status:
        raise np.linalg.LinAlgError
    lower_triangle = lapack.dpotri(cholesky_factor, lower=True, overwrite_c=True)[0]
    return (lower_triangle + np.tril(lower_triangle, -1).T).astype(np.float32)
