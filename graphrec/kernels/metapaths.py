"""Meta-path scores for many items: lay out the steps for `metapath_rows`, and run it in chunks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.kernels import metapath_rows, top_k
from graphrec.kernels.neighbors import (
    MAX_CHUNK_COST,
    RowRange,
    SparseRows,
    assemble_top_k_matrix,
    split_rows_by_cost,
)
from graphrec.parallel import run_chunks


class PathMatrices(NamedTuple):
    """One meta-path as arrays, which `metapath_rows` documents."""

    steps: list[csr_array]  # binary
    row_scales: list[np.ndarray]
    source_scales: np.ndarray
    target_scales: np.ndarray


class MetaPathScorer:
    """The sum of the scores of several item-to-item paths."""

    def __init__(self, paths: Sequence[PathMatrices], is_pathsim: bool) -> None:
        steps = [step for path in paths for step in path.steps]
        step_offsets = np.cumsum([0, *(len(path.steps) for path in paths)], dtype=np.int64)
        source_scales, target_scales = (
            np.array([path.source_scales for path in paths]),
            np.array([path.target_scales for path in paths]),
        )
        self._paths, self._item_count = paths, target_scales.shape[1]
        self._kernel_arguments = (
            _stack_steps(steps, [scales for path in paths for scales in path.row_scales]),
            (
                step_offsets,
                source_scales,
                target_scales,
                bool((target_scales == target_scales[:, :1]).all()),
                is_pathsim,
            ),
            max(max(step.shape) for step in steps),
        )

    def compute_top_k(self, neighbor_count: int, rounding_scale: float, threads: int) -> csr_array:
        """Return each item's top `neighbor_count` scores, rounded to multiples of 1 / `rounding_scale`."""
        row_costs = np.sum([_estimate_row_costs(path.steps) for path in self._paths], axis=0)
        unit_divisors = np.ones(self._item_count)

        def process_rows(row_range: RowRange) -> SparseRows:
            capacity = int(np.minimum(row_costs[slice(*row_range)], self._item_count).sum()) + 1
            return top_k.select_from_rows(
                metapath_rows.select_candidates(
                    *self._kernel_arguments, row_range, neighbor_count, rounding_scale, capacity
                ),
                unit_divisors,
                neighbor_count,
                rounding_scale,
            )

        return assemble_top_k_matrix(
            process_rows, row_costs, neighbor_count, self._item_count, np.dtype(float), threads
        )

    def score_histories(self, histories: csr_array) -> np.ndarray:
        """Return the dense (queries, items) scores, summed over each row of `histories` with no pruning."""
        scores = np.zeros(histories.shape)
        arrays = (
            histories.indptr.astype(np.int64),
            histories.indices.astype(np.int64),
            histories.data.astype(float),
        )
        metapath_rows.accumulate_history_scores(*self._kernel_arguments, arrays, scores)
        return scores


def compute_squared_norms(
    steps: list[csr_array], row_scales: list[np.ndarray], weights: np.ndarray, threads: int
) -> np.ndarray:
    """Return `P ** 2 @ weights` without materializing P, the product of `steps` with their `row_scales`."""
    if not steps:
        return weights
    if len(steps) == 1:
        return row_scales[0] ** 2 * (steps[0] @ weights)
    stacked_steps, max_node_count = _stack_steps(steps, row_scales), max(max(step.shape) for step in steps)
    chunks = split_rows_by_cost(_estimate_row_costs(steps), MAX_CHUNK_COST)
    chunk_results = run_chunks(
        lambda row_range: metapath_rows.compute_squared_norms(
            stacked_steps, max_node_count, row_range, weights
        ),
        chunks,
        threads,
    )
    return np.concatenate(list(chunk_results))


def _stack_steps(steps: list[csr_array], row_scales: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    first_rows = np.cumsum([0, *(step.shape[0] for step in steps[:-1])]).astype(np.uint64)
    indptr = np.concatenate([[0], *(np.diff(step.indptr) for step in steps)]).cumsum().astype(np.uint64)
    return (
        first_rows,
        indptr,
        np.concatenate([step.indices for step in steps]).astype(np.uint32),
        np.concatenate(row_scales),
    )


def _estimate_row_costs(steps: list[csr_array]) -> np.ndarray:
    """Return an upper bound on the edges traversed from each item. Walks that reach the same node are merged."""
    row_costs, edge_count = np.zeros(steps[-1].shape[1]), 0
    for step in reversed(steps):
        edge_count += step.nnz
        row_costs = np.minimum(step @ (row_costs + 1), edge_count)
    return row_costs.astype(np.int64)
