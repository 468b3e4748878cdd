"""GCN (Kipf and Welling, 2017) on the user-item graph: each layer is a propagation, a linear map and a ReLU."""

from typing import Annotated, override

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Run
from graphrec.models.matrix.factor_model import FactorModel
from graphrec.models.neural import require_torch
from graphrec.models.neural.graph.settings import GRAPH_RANGES, GCNSettings
from graphrec.models.storage.schema import StoredAs


class GCN(FactorModel[GCNSettings]):
    ranges = GRAPH_RANGES

    item_messages: Annotated[
        np.ndarray, StoredAs("sources")
    ]  # (layers, items, dim): each item's message to a user
    layer_weights: Annotated[np.ndarray, StoredAs("mixers")]

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        with require_torch():
            from graphrec.models.neural.graph.gcn_networks import GCNNetwork
            from graphrec.models.neural.training.trainer import train_network

        network = train_network(GCNNetwork, "GCN", self.settings, data, run)
        node_vectors, self.item_messages = network.compute_final_vectors(data)
        self.layer_weights = network.layer_weights.numpy()
        self.set_factors(data, node_vectors[: len(data.items)], node_vectors[len(data.items) :])

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        """Apply the layers to a user whose input embedding is zero."""
        degrees = 1 + (queries.matrix @ self.get_embedded_mask())[:, None]
        users = np.zeros((len(queries), self.settings.dim), np.float32)
        for messages, layer_weight in zip(self.item_messages, self.layer_weights, strict=True):
            users = (
                queries.matrix @ messages * degrees**-0.5 + np.maximum(users, 0) / degrees
            ) @ layer_weight
        return users
