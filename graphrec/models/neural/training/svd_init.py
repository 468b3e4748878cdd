"""Initial embeddings from the leading singular vectors of the interactions.

From a random initialization, a network needs many epochs to learn item similarity. This costs a fraction of one.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from graphrec.data.events import Events

POWER_ITERATIONS = 3
# Fraction of the mean degree added to each degree, so that isolated events do not dominate.
DEGREE_SMOOTHING = 0.1
COOCCURRENCE_WINDOW = 5  # the maximum distance between two co-occurring items in a history
SEQUENCE_STD, GRAPH_STD = 0.06, 0.3  # the typical magnitude of a vector's components


def embed_sequences(events: Events, dim: int) -> Tensor:
    """Return item vectors that are similar for items with similar contexts in the histories."""
    cooccurrences = csr_array((events.n_items, events.n_items), dtype=np.float32)
    for distance in range(1, COOCCURRENCE_WINDOW + 1):
        first = np.flatnonzero(events.recency_rank >= distance)
        pairs = events.item[first], events.item[first + distance]
        cooccurrences += csr_array(
            (np.full(len(first), 1 / distance, np.float32), pairs), cooccurrences.shape
        )
    rows, _ = _project_on_singular_vectors((cooccurrences + cooccurrences.T).sqrt(), dim)
    return functional.normalize(rows) * SEQUENCE_STD * dim**0.5


def embed_graph(matrix: csr_array, dim: int) -> Tensor:
    """Return a vector for each item, then for each user."""
    users, items = _project_on_singular_vectors(matrix, dim)
    nodes = torch.cat((items, functional.normalize(users, dim=0)))
    return nodes * GRAPH_STD * (len(nodes) / 2) ** 0.5


def _project_on_singular_vectors(matrix: csr_array, dim: int) -> tuple[Tensor, Tensor]:
    """Normalize `matrix` by its square-root degrees, and approximate its top `dim` right singular vectors.

    Return the rows projected onto that basis, and the basis.
    """
    row_degrees, column_degrees = (
        sums + DEGREE_SMOOTHING * sums.mean() + 1e-9 for sums in (matrix.sum(axis=1), matrix.sum(axis=0))
    )
    matrix = (matrix * row_degrees[:, None] ** -0.5 * column_degrees**-0.5).tocsr().astype(np.float32)
    basis = torch.randn(matrix.shape[1], dim)
    for _ in range(POWER_ITERATIONS):
        basis = torch.linalg.qr(torch.from_numpy(matrix.T @ (matrix @ basis.numpy()))).Q
    basis = functional.pad(basis, (0, dim - basis.shape[1]))
    return torch.from_numpy(matrix @ basis.numpy()), basis
