"""GraphSAGE (Hamilton et al., 2017) on items: a vector is computed from attributes and sampled neighbors."""

from copy import copy
from typing import TYPE_CHECKING, Annotated, Self, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.embedding.vectors import CosineEmbeddingModel, normalize_rows
from graphrec.models.neural import require_torch
from graphrec.models.neural.graph.settings import SageSettings
from graphrec.models.neural.settings import (
    NEURAL_RANGES,
)
from graphrec.models.storage.schema import StoredAs

if TYPE_CHECKING:
    from graphrec.models.neural.graph.sage_networks import SageNetwork


class SageModel[S: SageSettings](CosineEmbeddingModel[S]):
    rotated_attributes = ("vectors", "output_layer")
    ranges = NEURAL_RANGES | {"layers": (1, 2), "neighbors": (5, 10, 25, 50), "prior": Range(0.0, 0.2)}

    attribute_vectors: np.ndarray  # zeros for an attribute that no trained item has
    # The layers' weights for an item without neighbors. The last row of each is its bias.
    hidden_layers: Annotated[np.ndarray, StoredAs("hidden")]
    output_layer: Annotated[np.ndarray, StoredAs("out")]
    is_cold: Annotated[np.ndarray, StoredAs("from_attributes")]  # a mask of the items that have no events

    def get_network_class(self) -> "type[SageNetwork]":
        raise NotImplementedError

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        with require_torch():
            from graphrec.models.neural.training.trainer import train_network

        network = train_network(self.get_network_class(), type(self).__name__, self.settings, data, run)
        is_trained = data.item_degrees > 0
        attributes, self.hidden_layers, self.output_layer = network.cold_start_weights
        self.attribute_vectors = (
            attributes[: len(data.attributes)] * (is_trained @ data.item_attributes > 0)[:, None]
        )
        self.set_vectors(network.items.get_parameter("weight").numpy() * is_trained[:, None], data)
        self.is_cold = np.zeros(len(is_trained), bool)
        self._embed_cold_items(data.item_attributes)

    def get_cold_mask(self) -> np.ndarray:
        return self.is_cold

    def with_catalog(self, item_attributes: csr_array) -> Self:
        model = copy(self)
        padding = (0, item_attributes.shape[0] - len(self.vectors))
        model.vectors = np.pad(self.vectors, (padding, (0, 0)))
        model.popularity = np.pad(self.popularity, padding)
        model.is_cold = np.pad(self.is_cold, padding)
        model._embed_cold_items(item_attributes)
        return model

    def _embed_cold_items(self, item_attributes: csr_array) -> None:
        """Encode each item that has no trained vector from its known attributes."""
        items = np.flatnonzero(self.is_cold | ~self.vectors.any(axis=1))
        attribute_counts = item_attributes[items] @ self.attribute_vectors.any(axis=1)
        vectors = normalize_rows(item_attributes[items] @ self.attribute_vectors)
        for layer in self.hidden_layers:
            vectors = normalize_rows(np.maximum(vectors @ layer[:-1] + layer[-1], 0))
        self.vectors[items] = (
            normalize_rows(vectors @ self.output_layer[:-1] + self.output_layer[-1])
            * (attribute_counts > 0)[:, None]
        )
        self.is_cold[items] = attribute_counts > 0
        self.clear_caches()


class GraphSAGE(SageModel[SageSettings]):
    @override
    def get_network_class(self) -> "type[SageNetwork]":
        from graphrec.models.neural.graph.sage_networks import SageNetwork

        return SageNetwork
