"""Attributes and links as a knowledge graph: triples of head, relation and tail."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError

KnowledgeLossWeight = Annotated[
    float, Field(ge=0, description="The weight of the knowledge graph's link prediction loss.")
]


def require_knowledge_graph(data: Dataset, model_name: str) -> None:
    if not data.item_attributes.nnz and not len(data.links):
        raise GraphRecError(
            f"{model_name} needs item attributes or links, and the graph has none.",
            hint="Load some with --items FILE, or try ease.",
        )


def compute_tail_loss(predicted_tails: Tensor, positive_tails: Tensor, negative_tails: Tensor) -> Tensor:
    """Return the BPR loss of each triple's predicted tail vector, given its true tail and a corrupted one."""
    return functional.softplus((predicted_tails * (negative_tails - positive_tails)).sum(1)).mean()


class KnowledgeGraph(nn.Module):
    """Node indices are items first, then attributes. Each triple also has an inverse, with its own relation.

    An isolated node gets a self-loop, so that every node has an outgoing triple.
    """

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        links = data.links
        item_attributes = data.item_attributes.tocoo()
        names = [relations for relations, _ in data.attributes]
        kinds = Vocabulary.from_keys(names)
        heads = np.concatenate((item_attributes.row, links.source))
        tails = np.concatenate((len(data.items) + item_attributes.col, links.target))
        relations = np.concatenate((kinds.get_indices(names)[item_attributes.col], len(kinds) + links.kind))
        self.n_nodes = links.n_nodes
        self.n_relations = 1 + 2 * (len(kinds) + len(links.kinds))
        isolated_nodes = np.setdiff1d(np.arange(self.n_nodes), np.concatenate((heads, tails)))
        columns = (
            (heads, tails, isolated_nodes),
            (1 + 2 * relations, 2 + 2 * relations, 0 * isolated_nodes),
            (tails, heads, isolated_nodes),
        )
        triples = np.stack([np.concatenate(column) for column in columns]).astype(np.int64)
        self.triples = nn.Buffer(torch.from_numpy(triples[:, np.lexsort(triples[::-1])]))
        self.head_offsets = nn.Buffer(torch.from_numpy(ragged.compute_indptr(triples[0], self.n_nodes)))

    def sample_outgoing(self, nodes: Tensor) -> Tensor:
        """Sample one outgoing triple of each of `nodes`, and return the heads, relations and tails."""
        offsets, degrees = self.head_offsets[nodes], self.head_offsets[nodes + 1] - self.head_offsets[nodes]
        return self.triples[:, offsets + torch.randint_like(nodes, 2**62) % degrees]

    def sample_triples(self, count: int, head_limit: int | None = None) -> tuple[Tensor, ...]:
        """Sample `count` triples with uniform heads, below `head_limit` if given, and a corrupted tail for each."""
        heads, relations, tails = self.sample_outgoing(
            torch.randint(head_limit or self.n_nodes, (count,), device=self.triples.device)
        )
        return heads, relations, tails, tails.roll(1)

    def to_adjacency(self) -> csr_array:
        heads, _, tails = self.triples.numpy()
        return ragged.build_incidence_matrix(heads, tails, (self.n_nodes, self.n_nodes))
