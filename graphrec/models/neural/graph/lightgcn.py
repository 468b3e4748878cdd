"""LightGCN (He et al., 2020): embeddings averaged over linear propagation layers on the user-item graph."""

from typing import Annotated, override

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Run
from graphrec.models.matrix.factor_model import FactorModel
from graphrec.models.neural import require_torch
from graphrec.models.neural.graph.settings import GRAPH_RANGES, LightGCNSettings
from graphrec.models.storage.schema import StoredAs


class LightGCN(FactorModel[LightGCNSettings]):
    ranges = GRAPH_RANGES

    item_messages: Annotated[
        np.ndarray, StoredAs("sources")
    ]  # each item's message to a user, summed over layers and scaled

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        with require_torch():
            from graphrec.models.neural.graph.gcn_networks import LightGCNNetwork
            from graphrec.models.neural.training.trainer import train_network

        node_vectors, layer_messages = train_network(
            LightGCNNetwork, "LightGCN", self.settings, data, run
        ).compute_final_vectors(data)
        self.item_messages = layer_messages.sum(axis=0) / (len(layer_messages) + 1)
        self.set_factors(data, node_vectors[: len(data.items)], node_vectors[len(data.items) :])

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        """Propagate the items' messages to a user who has no trained embedding."""
        degrees = queries.matrix @ self.get_embedded_mask()
        return queries.matrix @ self.item_messages * np.where(degrees > 0, degrees, 1)[:, None] ** -0.5
