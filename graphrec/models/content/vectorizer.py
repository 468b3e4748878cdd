"""Map item content to `ContentFeatures`, with statistics that are fitted on the training catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import filter_entries, replace_values
from graphrec.data.item_content import ItemContent
from graphrec.models.content.features import ContentFeatures
from graphrec.models.embedding.vectors import normalize_rows

TITLE_TERM_WEIGHT = 3  # relative to one occurrence in the description
MAX_TERMS_PER_ITEM = 48
MAX_VECTOR_DIMENSION = 64  # per column; a longer vector is projected on its principal components
_PROJECTION_PREFIX = "projection."

# A matrix per kind of content, with unit or zero rows: attributes and terms are sparse, and each vector column dense.
type FeatureBlocks = list[csr_array | np.ndarray]


@dataclass(frozen=True, eq=False)
class ContentVectorizer:
    """The sparse columns of its features are the attributes, then the terms."""

    term_hashes: np.ndarray
    idf: np.ndarray  # one per sparse column; 0 for a column that no item or every item has
    # Vector column -> (1 + its dimension, reduced dimension): the projected mean, then the projection matrix.
    projections: Mapping[str, np.ndarray]
    block_weights: np.ndarray  # the relative weight of each of the `FeatureBlocks` in a cosine

    @classmethod
    def fit(cls, content: ItemContent) -> "ContentVectorizer":
        """Return a vectorizer with equal `block_weights`."""
        term_hashes = _get_term_hashes(content)
        blocks = content.attributes, _count_terms(content, term_hashes)
        item_counts = np.concatenate(
            [np.bincount(block.indices, minlength=block.shape[1]) for block in blocks]
        )
        idf = np.log(max(len(content), 1) / np.maximum(item_counts, 1)) * (item_counts > 0)
        projections = {name: _fit_projection(vectors) for name, vectors in content.vector_columns.items()}
        return cls(
            term_hashes, idf.astype(np.float32), projections, np.ones(2 + len(projections), np.float32)
        )

    @property
    def attribute_count(self) -> int:
        return len(self.idf) - len(self.term_hashes)

    def with_new_terms(self, content: ItemContent) -> "ContentVectorizer":
        """Return a copy with a column appended for each unknown term of `content`, weighted as the rarest term."""
        new_hashes = np.setdiff1d(_get_term_hashes(content), self.term_hashes, assume_unique=True)
        idf = np.pad(self.idf, (0, len(new_hashes)), constant_values=self.idf.max(initial=0))
        return replace(self, term_hashes=np.concatenate((self.term_hashes, new_hashes)), idf=idf)

    def transform(self, content: ItemContent) -> ContentFeatures:
        return self.combine_blocks(self.compute_blocks(content))

    def compute_blocks(self, content: ItemContent) -> FeatureBlocks:
        terms = _count_terms(content, self.term_hashes)
        terms.data = np.log1p(terms.data)
        return [
            _compute_tf_idf(content.attributes, self.idf[: self.attribute_count], None),
            _compute_tf_idf(terms, self.idf[self.attribute_count :], MAX_TERMS_PER_ITEM),
            *(self._project_column(content, name) for name in self.projections),
        ]

    def combine_blocks(self, blocks: FeatureBlocks) -> ContentFeatures:
        """Concatenate the weighted `blocks`, and scale each item's row to unit norm."""
        attributes, terms, *dense_blocks = (
            block * scale for block, scale in zip(blocks, np.sqrt(self.block_weights), strict=True)
        )
        profiles = hstack((attributes, terms), format="csr")
        vectors = np.hstack((np.zeros((profiles.shape[0], 0), np.float32), *dense_blocks))
        norms = np.sqrt(profiles.power(2).sum(axis=1) + np.square(vectors).sum(axis=1))
        norms[norms == 0] = 1
        profiles.data /= norms.repeat(np.diff(profiles.indptr))
        return ContentFeatures(profiles, vectors / norms[:, None])

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"term_hashes": self.term_hashes, "idf": self.idf, "block_weights": self.block_weights}
        return arrays | {_PROJECTION_PREFIX + name: matrix for name, matrix in self.projections.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ContentVectorizer":
        projections = {
            name.removeprefix(_PROJECTION_PREFIX): matrix
            for name, matrix in arrays.items()
            if name.startswith(_PROJECTION_PREFIX)
        }
        return cls(arrays["term_hashes"], arrays["idf"], projections, arrays["block_weights"])

    def _project_column(self, content: ItemContent, name: str) -> np.ndarray:
        """Return centered unit vectors. A column that is absent, or whose dimension has changed, gives zeros."""
        mean, matrix = self.projections[name][0], self.projections[name][1:]
        vectors = content.vector_columns.get(name)
        if vectors is None or vectors.shape[1] != len(matrix):
            return np.zeros((len(content), len(mean)), np.float32)
        return normalize_rows((normalize_rows(vectors) @ matrix - mean) * vectors.any(axis=1)[:, None])


def has_shared_content(content: ItemContent) -> bool:
    """Return whether there are vectors, or an attribute or a term that several items have, but not all."""
    blocks = content.attributes, content.text.title_terms.counts, content.text.description_terms.counts
    item_counts = np.concatenate([np.bincount(block.indices) for block in blocks])
    return bool(content.vector_columns) or bool(((item_counts > 1) & (item_counts < len(content))).any())


def _get_term_hashes(content: ItemContent) -> np.ndarray:
    return np.union1d(content.text.title_terms.hashes, content.text.description_terms.hashes)


def _count_terms(content: ItemContent, term_hashes: np.ndarray) -> csr_array:
    """Return the (items, `term_hashes`) matrix of weighted counts. Other terms are dropped."""
    total = csr_array((len(content), len(term_hashes)), dtype=np.float32)
    for terms, weight in ((content.text.title_terms, TITLE_TERM_WEIGHT), (content.text.description_terms, 1)):
        if terms.counts.nnz:
            _, rows, columns = np.intersect1d(
                terms.hashes, term_hashes, assume_unique=True, return_indices=True
            )
            mapping = ragged.build_incidence_matrix(rows, columns, (len(terms.hashes), len(term_hashes)))
            total += terms.counts @ (weight * mapping)
    return total


def _compute_tf_idf(counts: csr_array, idf: np.ndarray, max_entries: int | None) -> csr_array:
    """Return TF-IDF rows of unit norm, each with only its `max_entries` highest weights."""
    weights = replace_values(counts, counts.data * idf[counts.indices]).sorted_indices()
    is_kept = weights.data > 0
    if max_entries is not None:
        # The bit pattern of a non-negative float32 sorts as its value.
        keys = (ragged.get_row_indices(weights.indptr).astype(np.int64) << 32) - weights.data.view(np.int32)
        is_kept[keys.argsort(kind="stable")] &= ragged.get_positions_in_row(weights.indptr) < max_entries
    weights = filter_entries(weights, is_kept)
    norms = np.sqrt(weights.power(2).sum(axis=1))
    return replace_values(weights, weights.data / norms.repeat(np.diff(weights.indptr)))


def _fit_projection(vectors: np.ndarray) -> np.ndarray:
    """Return an entry of `ContentVectorizer.projections`. Centering removes the direction that all vectors share."""
    unit_vectors = normalize_rows(vectors[vectors.any(axis=1)])
    mean = unit_vectors.sum(axis=0) / (
        len(unit_vectors) + 1
    )  # shrunk, so that identical vectors are not zeroed
    unit_vectors -= mean
    components = np.linalg.eigh(unit_vectors.T @ unit_vectors)[1][:, : -MAX_VECTOR_DIMENSION - 1 : -1]
    return np.vstack((mean @ components, components)).astype(np.float32)
