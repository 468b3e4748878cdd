"""Items as unit vectors of content features, and their cosine similarities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from graphrec.data.arrays import dense, ragged, sparse


@dataclass(frozen=True, eq=False)
class ContentFeatures:
    """A row is a sparse part followed by a dense part. An item's row has unit norm, or is zero without content."""

    profiles: csr_array  # (rows, attributes and terms): TF-IDF weights
    vectors: np.ndarray  # (rows, dimension), from the vector columns; the dimension is 0 if there are none

    def __len__(self) -> int:
        return len(self.vectors)

    @cached_property
    def postings(self) -> csr_array:
        """The transpose of `profiles`."""
        return self.profiles.T.tocsr()

    def select_rows(self, rows: np.ndarray) -> "ContentFeatures":
        indptr, entries = ragged.gather_rows(self.profiles.indptr, rows)
        profiles = sparse.build_csr(
            self.profiles.data[entries], self.profiles.indices[entries], indptr, self.profiles.shape[1]
        )
        return ContentFeatures(profiles, self.vectors[rows])

    def sum_rows(self, weights: csr_array) -> "ContentFeatures":
        """Return the weighted sums of rows, for `weights` of shape (sums, rows)."""
        return ContentFeatures(sparse.multiply_matrices(weights, self.profiles), weights @ self.vectors)

    def append_rows(self, other: "ContentFeatures") -> "ContentFeatures":
        """Return these rows followed by those of `other`, which may have additional sparse columns."""
        profiles = self.profiles
        widened = csr_array(
            (profiles.data, profiles.indices, profiles.indptr), shape=(len(self), other.profiles.shape[1])
        )
        return ContentFeatures(
            vstack((widened, other.profiles), "csr"), np.vstack((self.vectors, other.vectors))
        )

    def compute_dot_products(self, queries: "ContentFeatures") -> np.ndarray:
        """Return the dot product of each row of `queries` with each row, shape (queries, rows)."""
        if len(queries) == 1:
            products = (queries.profiles.data @ self.postings[queries.profiles.indices])[None]
        else:
            products = (queries.profiles @ self.postings).toarray()
        if self.vectors.shape[1]:
            products += dense.compute_dot_products(queries.vectors, self.vectors)
        return products

    def compute_paired_products(
        self, queries: "ContentFeatures", row: np.ndarray, item: np.ndarray
    ) -> np.ndarray:
        """Return the dot product of `queries[row[k]]` and `self[item[k]]` for each k."""
        indptr, entries = ragged.gather_rows(self.profiles.indptr, item)
        entry_pairs = ragged.get_row_indices(indptr)
        lookup_values = sparse.create_value_lookup(
            sparse.get_flat_indices(queries.profiles), queries.profiles.data, queries.profiles.shape
        )
        flat_indices = row[entry_pairs] * np.int64(self.profiles.shape[1]) + self.profiles.indices[entries]
        products = np.bincount(
            entry_pairs, lookup_values(flat_indices) * self.profiles.data[entries], len(item)
        )
        return products + np.einsum("ij,ij->i", queries.vectors[row], self.vectors[item])

    def compute_similarities(
        self, rows: np.ndarray, columns: np.ndarray, column_features: "ContentFeatures | None" = None
    ) -> np.ndarray:
        """Return the dot products between two short lists of items, shape (`rows`, `columns`).

        `columns` index `column_features`, which default to these features.
        """
        other = self if column_features is None else column_features
        shared = np.unique(self.profiles.indices[ragged.gather_rows(self.profiles.indptr, rows)[1]])
        left = sparse.extract_dense_block(self.profiles, rows, shared)
        right = sparse.extract_dense_block(other.profiles, columns, shared)
        return left @ right.T + self.vectors[rows] @ other.vectors[columns].T

    def append_columns(self, vectors: np.ndarray) -> "ContentFeatures":
        """Return these features with `vectors` as additional dense columns."""
        return ContentFeatures(
            self.profiles, np.hstack((self.vectors, vectors)) if self.vectors.size else vectors
        )
