"""Shared code of the models that embed cold items from their attributes."""

from copy import copy
from typing import Annotated, Self

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.arrays import ragged
from graphrec.models.embedding.settings import VectorSettings
from graphrec.models.embedding.vectors import CosineEmbeddingModel
from graphrec.models.storage.schema import StoredAs


class ColdStartEmbeddingModel[S: VectorSettings](CosineEmbeddingModel[S]):
    """An embedding model that can embed an item from its catalog attributes alone."""

    is_cold: Annotated[
        np.ndarray, StoredAs("from_attributes")
    ]  # a mask of the items whose vector is derived from attributes

    def get_cold_mask(self) -> np.ndarray:
        return self.is_cold

    def get_untrained_items(self) -> np.ndarray:
        """Return the indices of the items that are cold or have no vector."""
        return np.flatnonzero(self.is_cold | ~self.vectors.any(axis=1))

    def copy_with_item_count(self, item_count: int, *extra_attributes: str) -> Self:
        """Return a copy whose per-item arrays, including `extra_attributes`, are zero-padded to `item_count` rows."""
        model = copy(self)
        for name in ("vectors", "popularity", "is_cold", *extra_attributes):
            rows = getattr(self, name)
            padding = np.zeros_like(rows, shape=(item_count - len(rows), *rows.shape[1:]))
            setattr(model, name, np.concatenate((rows, padding)))
        return model

    def set_cold_vectors(self, items: np.ndarray, vectors: np.ndarray) -> None:
        self.vectors[items], self.is_cold[items] = vectors, vectors.any(axis=1)
        self.clear_caches()


def normalize_by_kind(attributes: csr_array, kinds: np.ndarray) -> csr_array:
    """Divide a weight of 1 among a row's values of each attribute kind, so that five genres weigh as one brand."""
    group_keys = (
        ragged.get_row_indices(attributes.indptr).astype(np.int64) * len(kinds) + kinds[attributes.indices]
    )
    _, inverse, counts = np.unique(group_keys, return_inverse=True, return_counts=True)
    weights = attributes.astype(np.float32)
    weights.data = (1 / counts[inverse]).astype(np.float32)
    return weights
