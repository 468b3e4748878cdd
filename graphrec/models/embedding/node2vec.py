"""node2vec: DeepWalk with second-order random walks, biased by `p` and `q` (Grover and Leskovec, 2016)."""

from graphrec.models.base import Range
from graphrec.models.embedding.node_embedding import RandomWalkModel
from graphrec.models.embedding.settings import WALK_RANGES, BiasedWalkSettings


class Node2Vec(RandomWalkModel[BiasedWalkSettings]):
    ranges = WALK_RANGES | dict.fromkeys("pq", Range(0.25, 4.0, log=True))
