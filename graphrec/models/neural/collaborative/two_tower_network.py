"""The network of `two-tower`. Its model scores with numpy, without PyTorch."""

from typing import override

from scipy.sparse import csr_array
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.neural.collaborative.two_tower_settings import TwoTowerSettings
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.layers.common import AttributeItemEncoder, Dropout, MeanEmbeddingBag, create_mlp
from graphrec.models.neural.network import DotProductNetwork


class ItemTower(AttributeItemEncoder):
    def __init__(self, item_attributes: csr_array, dim: int) -> None:
        super().__init__(item_attributes, dim)
        self.layers = create_mlp(dim, dim, dim)
        for parameter in self.layers[2].parameters():
            nn.init.zeros_(parameter)

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        vectors = super().encode_items(items)
        return vectors + self.layers(vectors)


class TwoTowerNetwork(DotProductNetwork[TwoTowerSettings]):
    is_sequential = False

    def __init__(self, settings: TwoTowerSettings, n_items: int) -> None:
        super().__init__(settings, n_items)
        self.dropout = Dropout(settings.dropout)
        self.user_mlp = create_mlp(settings.dim, 2 * settings.dim, settings.dim)

    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        self.items = ItemTower(data.item_attributes, self.settings.dim)
        self.attributes = MeanEmbeddingBag(data.user_attributes, self.settings.dim, std=0)

    @override
    def encode(self, histories: PaddedHistories) -> Tensor:
        settings = self.settings
        users = histories.pool_mean(self.items(histories.items), settings.recency) + self.attributes(
            histories.rows
        )
        users = self.dropout(users * settings.dim**0.5)
        return users + self.user_mlp(users)
