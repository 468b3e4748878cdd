"""Embeddings, MLPs, dropout and item encoders that several networks use."""

from typing import override

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.arrays import ragged

ENCODING_BATCH_SIZE = 4096


def create_embedding(count: int, dim: int, std: float = 0.02) -> nn.Embedding:
    """Return `count` trainable vectors, initialized uniformly with standard deviation `std`."""
    weights = torch.empty(count, dim).uniform_(-std * 3**0.5, std * 3**0.5)
    return nn.Embedding.from_pretrained(weights, freeze=False)


def create_mlp(input_dim: int, hidden_dim: int, output_dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, output_dim))


class Dropout(nn.Module):
    """Dropout that draws random bits from numpy on the CPU, where PyTorch's takes a quarter of a training step."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    @override
    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.probability and values.is_cpu):
            return functional.dropout(values, self.probability, self.training)
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-values.numel() // 4))
        is_kept = bits.view(np.uint16)[: values.numel()] >= int(self.probability * 2**16)
        return values * torch.from_numpy(is_kept * np.float32(1 / (1 - self.probability))).view_as(values)


def unfold_windows(vectors: Tensor, width: int) -> Tensor:
    """Concatenate each `width` consecutive vectors of a row, so that a linear layer on the result is a convolution."""
    window_count = vectors.shape[1] - width + 1
    return torch.cat([vectors[:, start : start + window_count] for start in range(width)], 2)


def select_items_to_encode(items: Tensor, item_count: int) -> tuple[Tensor, Tensor]:
    """Return at most `item_count` items to encode, and the index of each of `items` among them."""
    if items.numel() >= item_count:
        return torch.arange(item_count, device=items.device), items
    return items.flatten(), torch.arange(items.numel(), device=items.device).view_as(items)


def pad_rows(matrix: csr_array, width: int) -> tuple[Tensor, Tensor]:
    """Return each row's padded column indices and L1-normalized values. Longer rows keep `width` random entries."""
    row = ragged.get_row_indices(matrix.indptr)
    entry = np.lexsort((torch.rand(matrix.nnz).numpy(), row))
    position = np.arange(matrix.nnz) - matrix.indptr[row]
    row, position, entry = (array[position < width] for array in (row, position, entry))
    shape = matrix.shape[0], position.max(initial=0) + 1
    columns, values = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    columns[row, position], values[row, position] = matrix.indices[entry], matrix.data[entry]
    return torch.from_numpy(columns), functional.normalize(torch.from_numpy(values), p=1)


class MeanEmbeddingBag(nn.Module):
    """Learns a vector per column of `matrix`, and embeds a row as the weighted mean of its columns' vectors."""

    def __init__(self, matrix: csr_array, dim: int, width: int = 32, std: float = 0.02) -> None:
        super().__init__()
        self.columns, self.column_weights = map(nn.Buffer, pad_rows(matrix, width))
        self.embedding = create_embedding(max(matrix.shape[1], 1), dim, std)

    @override
    def forward(self, rows: Tensor) -> Tensor:
        column_weights = self.column_weights[rows]
        return functional.embedding_bag(
            self.columns[rows], self.embedding.weight, per_sample_weights=column_weights, mode="sum"
        )


class ItemEncoder(nn.Module):
    """Computes item vectors from item features. After training, an embedding table of its outputs replaces it."""

    def __init__(self, n_items: int) -> None:
        super().__init__()
        self.n_items = n_items

    def encode_items(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    @override
    def forward(self, items: Tensor) -> Tensor:
        encoded_items, inverse_indices = select_items_to_encode(items, self.n_items)
        return functional.embedding(inverse_indices, self.encode_items(encoded_items))

    def to_embedding(self) -> nn.Embedding:
        batches = torch.arange(self.n_items).split(ENCODING_BATCH_SIZE)
        return nn.Embedding.from_pretrained(torch.cat([self.encode_items(batch) for batch in batches]))


class AttributeItemEncoder(ItemEncoder):
    """Encodes an item as its id embedding plus the mean of its attribute embeddings."""

    def __init__(self, item_attributes: csr_array, dim: int, std: float = 0.02) -> None:
        super().__init__(item_attributes.shape[0])
        self.id_embedding = create_embedding(self.n_items, dim, std)
        self.attributes = MeanEmbeddingBag(item_attributes, dim, std=std)

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        return self.id_embedding(items) + self.attributes(items)
