"""The similarity of a history item and a scored item that `content` learns from events."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from graphrec.data.arrays import ragged
from graphrec.data.arrays.matrices import replace_values
from graphrec.data.events import Events
from graphrec.models.base import Run
from graphrec.models.content import collaborative_space
from graphrec.models.content.content_map import ContentMap
from graphrec.models.content.features import ContentFeatures

EMBEDDING_WEIGHT = 1 / 3  # of the embeddings' cosine; the weighted content cosine has the remainder
MAX_EMBEDDING_ELEMENTS = 16_000_000  # items times dimensions; a larger catalog gets a lower dimension


@dataclass(frozen=True, eq=False)
class LearnedSimilarity:
    """A mean of two cosines: of the reweighted content, and of collaborative embeddings.

    The scored item's embedding is always predicted from its content, so items with no events compete with the others.
    """

    feature_weights: np.ndarray  # one per sparse column known in training; later columns weigh 1
    weighted_values: np.ndarray  # replaces `ContentFeatures.profiles.data`
    map_columns: np.ndarray  # this and `map_weights` are the fields of the `ContentMap`
    map_weights: np.ndarray
    predicted_embeddings: np.ndarray  # a unit or zero row per item
    # The trained embedding, or else the predicted one, scaled to the weight of its cosine relative to the other.
    seed_embeddings: np.ndarray

    @classmethod
    def fit(
        cls, features: ContentFeatures, events: Events, dimension: int, run: Run
    ) -> "LearnedSimilarity | None":
        """Return None if `dimension` is 0, or if too few items co-occur in `events`."""
        dimension = min(dimension, MAX_EMBEDDING_ELEMENTS // len(features))
        if not dimension or not (sample := collaborative_space.count_cooccurrences(events, run.seed)):
            return None
        items, cooccurrences = sample
        feature_weights = collaborative_space.compute_feature_weights(cooccurrences, features.profiles[items])
        features = _reweight_features(features, feature_weights)
        embeddings = collaborative_space.embed_items(cooccurrences, dimension, run)
        content_map = ContentMap.fit(features.select_rows(items), embeddings)
        predicted_embeddings = content_map.predict_directions(features)
        seed_embeddings = predicted_embeddings.copy()
        seed_embeddings[items] = embeddings
        return cls(
            feature_weights,
            features.profiles.data,
            content_map.sparse_columns,
            content_map.weights,
            predicted_embeddings,
            _scale_seed_embeddings(seed_embeddings),
        )

    def with_new_items(self, new_features: ContentFeatures) -> "LearnedSimilarity":
        new_features = _reweight_features(new_features, self.feature_weights)
        embeddings = ContentMap(self.map_columns, self.map_weights).predict_directions(new_features)
        return replace(
            self,
            weighted_values=np.append(self.weighted_values, new_features.profiles.data),
            predicted_embeddings=np.vstack((self.predicted_embeddings, embeddings)),
            seed_embeddings=np.vstack((self.seed_embeddings, _scale_seed_embeddings(embeddings))),
        )

    def build_factors(self, features: ContentFeatures) -> tuple[ContentFeatures, ContentFeatures]:
        """Return the seeds' and the results' rows, whose dot product is the similarity / (1 - EMBEDDING_WEIGHT)."""
        weighted = ContentFeatures(replace_values(features.profiles, self.weighted_values), features.vectors)
        return weighted.append_columns(self.seed_embeddings), weighted.append_columns(
            self.predicted_embeddings
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "LearnedSimilarity | None":
        """Return None if `arrays` do not include those of `to_arrays`."""
        return cls(*(arrays[field.name] for field in fields(cls))) if "seed_embeddings" in arrays else None


def _scale_seed_embeddings(embeddings: np.ndarray) -> np.ndarray:
    return embeddings * (EMBEDDING_WEIGHT / (1 - EMBEDDING_WEIGHT))


def _reweight_features(features: ContentFeatures, feature_weights: np.ndarray) -> ContentFeatures:
    """Multiply the sparse columns by `feature_weights`, and keep the norm of each row."""
    profiles = features.profiles
    column_weights = np.pad(feature_weights, (0, profiles.shape[1] - len(feature_weights)), constant_values=1)
    values, row = profiles.data * column_weights[profiles.indices], ragged.get_row_indices(profiles.indptr)
    values *= np.sqrt(np.bincount(row, profiles.data**2)[row] / np.bincount(row, values**2)[row])
    return ContentFeatures(replace_values(profiles, values), features.vectors)
