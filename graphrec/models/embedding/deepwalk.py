"""DeepWalk: skip-gram on plain random walks (Perozzi et al., 2014)."""

from graphrec.models.embedding.node_embedding import RandomWalkModel
from graphrec.models.embedding.settings import WalkSettings


class DeepWalk(RandomWalkModel[WalkSettings]):
    pass
