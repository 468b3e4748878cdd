"""The term that text and vector columns add to the item vectors of `ges` and `eges`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphrec.data.item_content import ItemContent
from graphrec.models.content.content_map import ContentMap, select_training_items
from graphrec.models.content.vectorizer import ContentVectorizer
from graphrec.models.embedding.vectors import normalize_rows

TRAINED_ITEM_WEIGHT = 0.5  # of the predicted offset that is added to a trained unit vector


@dataclass(frozen=True, eq=False)
class ContentEmbedder:
    """Predicts the offset of an item's unit vector from the mean of those vectors."""

    vectorizer: ContentVectorizer
    content_map: ContentMap
    mean_vector: np.ndarray

    @classmethod
    def fit_transform(
        cls, content: ItemContent, vectors: np.ndarray, popularity: np.ndarray
    ) -> tuple["ContentEmbedder", np.ndarray]:
        """Fit on the nonzero rows of `vectors`. Also return `vectors`, each moved toward its prediction."""
        vectorizer = ContentVectorizer.fit(content)
        features, norms = vectorizer.transform(content), np.linalg.norm(vectors, axis=1)
        items = select_training_items((popularity + 1) * (norms > 0))
        unit_vectors = normalize_rows(vectors[items])
        mean_vector = unit_vectors.sum(axis=0) / max(len(items), 1)
        content_map = ContentMap.fit(features.select_rows(items), unit_vectors - mean_vector)
        offsets = TRAINED_ITEM_WEIGHT * norms[:, None] * content_map.predict_vectors(features)
        return cls(vectorizer, content_map, mean_vector), vectors + offsets

    def embed_items(self, content: ItemContent) -> np.ndarray:
        """Return a vector of about unit norm for each item, or zeros if training saw none of its features."""
        directions = self.content_map.predict_directions(self.vectorizer.transform(content))
        offset_norm = np.sqrt(np.maximum(1 - self.mean_vector @ self.mean_vector, 0))
        return (self.mean_vector + offset_norm * directions) * directions.any(axis=1)[:, None]

    def rotate(self, rotation: np.ndarray) -> "ContentEmbedder":
        rotation = rotation.astype(np.float32)
        content_map = replace(self.content_map, weights=self.content_map.weights @ rotation)
        return replace(self, content_map=content_map, mean_vector=self.mean_vector @ rotation)

    def to_arrays(self) -> dict[str, np.ndarray]:
        map_arrays = {"map_columns": self.content_map.sparse_columns, "map_weights": self.content_map.weights}
        return {**self.vectorizer.to_arrays(), **map_arrays, "mean_vector": self.mean_vector}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ContentEmbedder":
        content_map = ContentMap(arrays["map_columns"], arrays["map_weights"])
        return cls(ContentVectorizer.from_arrays(arrays), content_map, arrays["mean_vector"])
