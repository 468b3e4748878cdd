"""Two towers: one network embeds a history and the user's attributes, another an item and its attributes."""

from collections.abc import Sequence
from typing import Annotated, override

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Attribute, Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.matrix.factor_model import FactorModel
from graphrec.models.neural import require_torch
from graphrec.models.neural.collaborative.two_tower_settings import TwoTowerSettings
from graphrec.models.neural.settings import DROPOUT_RANGES
from graphrec.models.storage.schema import StoredAs


class TwoTower(FactorModel[TwoTowerSettings]):
    required_inputs = frozenset({"attributes"})
    ranges = DROPOUT_RANGES | {"recency": Range(0.0, 1.5), "length": (10, 20, 50)}

    attribute_vectors: np.ndarray  # embeddings of user attributes
    user_tower: Annotated[dict[str, np.ndarray], StoredAs("tower")]  # the state dict of the user MLP

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        with require_torch():
            from graphrec.models.neural.collaborative.two_tower_network import TwoTowerNetwork
            from graphrec.models.neural.training.trainer import train_network

        network = train_network(TwoTowerNetwork, "TwoTower", self.settings, data, run)
        self.attribute_vectors = network.attributes.embedding.weight.numpy()[: len(data.attributes)]
        self.user_tower = {name: weight.numpy() for name, weight in network.user_mlp.state_dict().items()}
        self.set_factors(
            data, network.items.get_parameter("weight").numpy(), bias=network.bias.weight.numpy()[:, 0]
        )

    def erase_attributes(self, indices: np.ndarray, attributes: Sequence[Attribute]) -> None:
        self.attribute_vectors[indices] = 0

    @override
    def fold_in(self, queries: Queries) -> np.ndarray:
        events = queries.events.distinct
        events = events.filter_by_mask(self.get_embedded_mask()[events.item]).take_latest(
            self.settings.length
        )
        weights = events.weight * (events.recency_rank + 1.0) ** -self.settings.recency
        normalized_weights = (weights / np.bincount(events.row, weights)[events.row]).astype(np.float32)
        users = (
            csr_array((normalized_weights, events.item, events.indptr), (len(queries), len(self.factors)))
            @ self.factors
        )
        if queries.attributes is not None:
            attribute_counts = np.maximum(np.diff(queries.attributes.indptr), 1)[:, None]
            users += queries.attributes @ self.attribute_vectors / attribute_counts
        users *= self.settings.dim**0.5
        hidden = np.maximum(users @ self.user_tower["0.weight"].T + self.user_tower["0.bias"], 0)
        return users + hidden @ self.user_tower["2.weight"].T + self.user_tower["2.bias"]
