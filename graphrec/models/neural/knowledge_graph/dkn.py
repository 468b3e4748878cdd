"""DKN (Wang et al., 2018): a convolution encodes an item's title and links, with attention over the history."""

import re
from typing import override

import numpy as np
import torch
from scipy.sparse import block_diag, csr_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.dataset import Dataset
from graphrec.data.vocabulary import Vocabulary
from graphrec.models.base import Run
from graphrec.models.neural.base import NeuralModel
from graphrec.models.neural.histories import PaddedHistories
from graphrec.models.neural.knowledge_graph.triples import KnowledgeGraph, require_knowledge_graph
from graphrec.models.neural.layers.common import ItemEncoder, MeanEmbeddingBag, pad_rows
from graphrec.models.neural.rerank.ctr_network import CtrNetwork
from graphrec.models.neural.settings import CandidateAwareSettings, HistoryLength, LearningRate, NegativeCount
from graphrec.models.neural.training.losses import MASKED_LOGIT
from graphrec.models.neural.training.trainer import check_parameter_memory

MAX_WORD_COUNT, MAX_ENTITY_COUNT = 10, 10  # per item
CONTEXT_NEIGHBOR_COUNT = 4  # neighbors averaged into an entity's context embedding
FILTER_WIDTHS = 1, 2


class DKNSettings(CandidateAwareSettings):
    length: HistoryLength = 10
    negatives: NegativeCount = 8
    learning_rate: LearningRate = 0.01


class KnowledgeCNN(ItemEncoder):
    """An item's tokens are its title's words, then its linked nodes. A node's second channel is its neighbors' mean."""

    def __init__(self, data: Dataset, dim: int) -> None:
        super().__init__(len(data.items))
        graph = KnowledgeGraph(data).to_adjacency()
        titles = [re.findall(r"\w+", title.casefold())[:MAX_WORD_COUNT] for title in data.titles]
        vocabulary = Vocabulary.from_keys(word for title in titles for word in title)
        words = np.full((self.n_items, max(map(len, titles), default=0)), -1)
        for row, title in zip(words, titles, strict=False):
            row[: len(title)] = graph.shape[0] + vocabulary.get_indices(title)
        nodes, node_weights = pad_rows(graph[: self.n_items], MAX_ENTITY_COUNT)
        self.tokens = nn.Buffer(
            torch.cat((torch.from_numpy(words), nodes.masked_fill(node_weights == 0, -1)), 1)
        )
        check_parameter_memory((graph.shape[0] + len(vocabulary)) * dim, "DKN")
        no_context = csr_array((len(vocabulary), len(vocabulary)))
        self.context = MeanEmbeddingBag(
            block_diag((graph, no_context), "csr"), dim, CONTEXT_NEIGHBOR_COUNT, std=0.1
        )
        self.filters = nn.ModuleList(nn.Linear(2 * dim, width * dim, bias=False) for width in FILTER_WIDTHS)
        self.out = nn.Linear(len(FILTER_WIDTHS) * dim, dim, bias=False)

    @override
    def encode_items(self, items: Tensor) -> Tensor:
        # Items share most of their tokens, so the filters are applied to each token once, and then summed.
        tokens = self.tokens[items]
        unique_tokens, inverse_indices = functional.pad(tokens, (0, max(FILTER_WIDTHS) - 1), value=-1).unique(
            return_inverse=True
        )
        token_indices = unique_tokens.clamp(min=0)
        length = tokens.shape[1]
        channels = (
            torch.cat((self.context.embedding(token_indices), self.context(token_indices)), 1)
            * (unique_tokens >= 0)[:, None]
        )
        padding = MASKED_LOGIT * (tokens < 0)[..., None]
        features = []
        for width, filters in zip(FILTER_WIDTHS, self.filters, strict=True):
            sums = padding
            for offset, responses in enumerate(filters(channels).chunk(width, 1)):
                sums = sums + functional.embedding(inverse_indices[:, offset : offset + length], responses)
            features.append(sums.max(1).values.tanh())
        return self.out(torch.cat(features, 1))


class DKNNetwork(CtrNetwork[DKNSettings]):
    @override
    def initialize_from_data(self, data: Dataset, run: Run) -> None:
        if not any(data.titles):
            require_knowledge_graph(data, "DKN")
        self.items = KnowledgeCNN(data, self.settings.dim)

    @override
    def compute_interest(self, vectors: Tensor, histories: PaddedHistories, candidates: Tensor) -> Tensor:
        logits = self.attention(candidates, vectors).masked_fill(~histories.is_valid[:, None], MASKED_LOGIT)
        return logits.softmax(2) @ vectors


class DKN(NeuralModel[DKNSettings]):
    network_class = DKNNetwork
