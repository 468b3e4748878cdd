"""Similarity functions shared by item-based and user-based collaborative filtering."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import binarize_matrix, replace_values
from graphrec.data.events import Events
from graphrec.errors import GraphRecError

CORRELATION_SIMILARITIES = ("pearson", "adjusted-cosine")  # computed over co-rated entries
BM25_K1, BM25_B = 1.2, 0.75


class SimilarityNormalizer(NamedTuple):
    """Maps a dot product p to p / (row_scale * column_scale + row_offset + column_offset + product_scale * p)."""

    row_scale: np.ndarray
    column_scale: np.ndarray
    row_offset: np.ndarray
    column_offset: np.ndarray
    product_scale: float

    @classmethod
    def from_similarity(
        cls,
        similarity: str,
        row_squares: np.ndarray,
        column_squares: np.ndarray,
        shrink: float,
        damping: float = 0,
    ) -> "SimilarityNormalizer":
        """`row_squares` and `column_squares` are squared norms, which for binary data are entry counts."""
        if similarity == "jaccard":
            return cls(0 * row_squares, 0 * column_squares, row_squares + shrink, column_squares, -1)
        if similarity == "cooccurrence":
            shrink = 0
        exponents = {"cosine": (0.5, 0.5), "conditional": (1, damping), "cooccurrence": (0, 0)}[similarity]
        return cls(
            row_squares ** exponents[0],
            column_squares ** exponents[1],
            0 * row_squares + shrink,
            0 * column_squares,
            0,
        )

    def transpose(self) -> "SimilarityNormalizer":
        """Return the normalizer of the transposed product."""
        return SimilarityNormalizer(
            self.column_scale, self.row_scale, self.column_offset, self.row_offset, self.product_scale
        )

    def normalize(self, dot_products: csr_array, first_row: int = 0) -> csr_array:
        """Normalize `dot_products`, a block of the product's rows that starts at `first_row`."""
        row, column = first_row + ragged.get_row_indices(dot_products.indptr), dot_products.indices
        denominators = (
            self.row_scale[row] * self.column_scale[column]
            + self.row_offset[row]
            + self.column_offset[column]
        )
        return replace_values(
            dot_products, dot_products.data / (denominators + self.product_scale * dot_products.data)
        )


class CenteredRatings(NamedTuple):
    """Mean-centered ratings, with their squares and their binary mask, which a correlation needs."""

    centered: csr_array
    squares: csr_array
    mask: csr_array

    @classmethod
    def from_matrix(cls, centered: csr_array) -> "CenteredRatings":
        return cls(centered, replace_values(centered, centered.data**2), binarize_matrix(centered))


def compute_correlations(rows: CenteredRatings, columns: CenteredRatings, shrink: float) -> csr_array:
    """Return the cosine of each row with each column, over the entries that both have rated."""
    squared_norm_products = (rows.squares @ columns.mask).multiply(rows.mask @ columns.squares)
    scores = (rows.centered @ columns.centered).multiply(
        replace_values(squared_norm_products, 1 / (np.sqrt(squared_norm_products.data) + shrink))
    )
    return replace_values(
        scores, np.where(scores.data > 1e-9, scores.data, 0)
    )  # drop non-positive correlations


def apply_support_shrinkage(
    scores: csr_array, rows: csr_array, columns: csr_array, support: float
) -> csr_array:
    """Multiply each score by c / (c + support), where c is the overlap of the binary row and column."""
    if not support:
        return scores
    overlap_counts = rows @ columns
    return scores.multiply(
        replace_values(overlap_counts, overlap_counts.data / (overlap_counts.data + support))
    )


def apply_bm25(matrix: csr_array, item_totals: np.ndarray) -> csr_array:
    """Apply BM25 weighting to the (users, items) `matrix`, with items as documents and users as terms."""
    degrees = np.diff(matrix.indptr)
    nonzero_totals = item_totals[item_totals > 0]
    idf = np.log1p(len(nonzero_totals) / (1 + degrees))
    length_norms = 1 - BM25_B + BM25_B * item_totals * len(nonzero_totals) / (nonzero_totals.sum() or 1)
    saturated = matrix.data * (BM25_K1 + 1) / (BM25_K1 * length_norms[matrix.indices] + matrix.data)
    return replace_values(matrix, (saturated * np.repeat(idf, degrees)).astype(np.float32))


def build_rating_matrix(events: Events, required_by: str | None = None) -> csr_array:
    """Return the (rows, items) matrix of each pair's latest rating, including the ratings of passed events.

    If `required_by` names a setting, raise when there are no ratings.
    """
    rated = events.filter_by_mask(events.rating_mask)
    if required_by and not len(rated):
        raise GraphRecError(
            f"{required_by} needs ratings, and the events have none.", hint="Load with --column value=RATING."
        )
    latest = (replace(rated, passed=np.zeros(len(rated), bool)) if rated.passed.any() else rated).distinct
    # With int64 offsets, scipy would convert the other operand's indices in every product.
    csr_components = latest.value.copy(), latest.item.copy(), latest.indptr.astype(np.int32)
    matrix = csr_array(csr_components, shape=(events.n_rows, events.n_items))
    matrix.sort_indices()
    return matrix


def compute_weighted_means(totals: csr_array, weights: csr_array, candidates: csr_array) -> np.ndarray:
    """Return totals / weights at each stored entry of `candidates`, or NaN where there is no weight."""
    if not candidates.nnz:
        return np.empty(0)
    coordinates = ragged.get_row_indices(candidates.indptr), candidates.indices
    weight = weights.toarray()[coordinates]
    return totals.toarray()[coordinates] / np.where(weight > 0, weight, np.nan)
