"""Slope One (Lemire and Maclachlan, 2005): a user's ratings plus the mean rating differences between items."""

from itertools import pairwise
from typing import Annotated, override

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from graphrec.data.arrays import sparse
from graphrec.data.arrays.matrices import binarize_matrix, replace_values
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.checks import check_memory
from graphrec.models.graph.base import create_neighbors_field
from graphrec.models.rating.base import RatingModel, RatingSettings
from graphrec.models.rating_scale import PRIOR_RATING_COUNT
from graphrec.models.storage.schema import StoredAs
from graphrec.parallel import run_chunks
from graphrec.progress import track_progress

CHUNK_PAIR_COUNT = 4_000_000  # pairs of ratings compared per chunk
ENTRY_BYTES = 36  # three 4-byte values, in three copies during concatenation and transposition


class SlopeOneSettings(RatingSettings):
    neighbors: int = create_neighbors_field(
        300, "Compare each item with this many items, those with the most common raters."
    )
    weighted: bool = Field(
        True, description="Weight each comparison by the two items' number of common raters."
    )
    shrink: float = Field(
        30,
        ge=0,
        description="Shrink toward the item mean plus the user bias, as a pseudo-count of raters.",
    )


class SlopeOne(RatingModel[SlopeOneSettings]):
    name = "slope-one"
    ranges = {
        "shrink": Range(3.0, 300.0, log=True),
        "weighted": (True, False),
        "familiar": Range(0.1, 3.0, log=True),
    }

    weights: csr_array  # (rated items, candidates)
    weighted_deviations: Annotated[
        np.ndarray, StoredAs("gaps")
    ]  # per entry of `weights`: weight * mean(candidate rating - item rating)
    rater_counts: Annotated[np.ndarray, StoredAs("raters")]
    item_means: Annotated[np.ndarray, StoredAs("means")]

    @property
    def neighbors(self) -> csr_array:
        return self.item_similarities

    def score_similar_items(self, items: np.ndarray) -> csr_array:
        return self.item_similarities[items]

    @override
    def fit_ratings(self, rated: csr_array, data: Dataset, run: Run) -> None:
        self.rater_counts = np.bincount(rated.indices, minlength=rated.shape[1]).astype(np.float32)
        self.item_means = (rated.sum(axis=0) / (self.rater_counts + PRIOR_RATING_COUNT)).astype(np.float32)
        deviation_matrix = _compute_deviation_matrix(rated, self.settings.neighbors, run.threads)
        counts, deviations = (
            np.ascontiguousarray(deviation_matrix.data.real),
            np.ascontiguousarray(deviation_matrix.data.imag),
        )
        self.weights = (
            replace_values(deviation_matrix, counts)
            if self.settings.weighted
            else binarize_matrix(deviation_matrix)
        )
        self.weighted_deviations = deviations if self.settings.weighted else deviations / counts

    @override
    def predict_standardized(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        rated = self.get_standardized_ratings(queries.events)
        mask, deviations = binarize_matrix(rated), replace_values(self.weights, self.weighted_deviations)
        totals = (
            sparse.multiply_matrices(rated, self.weights).toarray()
            + sparse.multiply_matrices(mask, deviations).toarray()
        )
        weights = sparse.multiply_matrices(mask, self.weights).toarray()
        user_biases = (rated.sum(axis=1) - mask @ self.item_means) / (
            np.diff(rated.indptr) + PRIOR_RATING_COUNT
        )
        baseline = self.item_means + user_biases.astype(np.float32)[:, None]
        # Comparisons from the same rater are not independent, so cap the support at the rater count.
        support = np.minimum(weights, self.rater_counts)
        confidence = support / np.maximum(support + self.settings.shrink, 1)
        return baseline + confidence * (totals - baseline * weights) / np.maximum(weights, 1), weights > 0


def _compute_deviation_matrix(rated: csr_array, neighbor_count: int, threads: int) -> csr_array:
    """Return a complex (rated items, candidates) matrix: common rater counts (real) and summed deviations
    (imaginary).
    """
    from graphrec.kernels.long_rows import check_pair_count
    from graphrec.kernels.ratings import compute_slope_one_rows

    item_ratings, item_count = rated.T.tocsr(), rated.shape[1]
    cost = binarize_matrix(item_ratings) @ np.diff(rated.indptr)
    check_pair_count(cost, rated.nnz)
    max_row_sizes = np.minimum(cost, min(neighbor_count, item_count)).astype(np.int64)
    check_memory(
        ENTRY_BYTES * max_row_sizes.sum(),
        "The deviation matrix of slope-one",
        "Lower neighbors, or try bias-svd.",
    )
    operands = [
        (matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data)
        for matrix in (item_ratings, rated)
    ]
    chunk_boundaries = np.flatnonzero(np.diff(cost.cumsum() // CHUNK_PAIR_COUNT)) + 1

    def compute_chunk(item_range: tuple[int, int]) -> tuple[np.ndarray, ...]:
        capacity = max_row_sizes[slice(*item_range)].sum()
        row_sizes, columns = np.empty(item_range[1] - item_range[0], np.int64), np.empty(capacity, np.int32)
        entries = np.empty(capacity, np.complex64)
        entry_count = compute_slope_one_rows(
            *operands,
            *item_range,
            neighbor_count,
            (row_sizes, columns, entries.view(np.float32).reshape(-1, 2)),
        )
        update_progress(len(row_sizes))
        return row_sizes, columns[:entry_count], entries[:entry_count]

    with track_progress("Comparing items", item_count, "items") as update_progress:
        chunks = list(
            run_chunks(compute_chunk, pairwise([0, *chunk_boundaries.tolist(), item_count]), threads)
        )
    row_sizes, columns, entries = map(np.concatenate, zip(*chunks, strict=True))
    indptr = np.append(0, row_sizes.cumsum()).astype(np.int32 if len(columns) < 2**31 else np.int64)
    return csr_array((entries, columns, indptr), shape=(item_count, item_count)).T.tocsr()
