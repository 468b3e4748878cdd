"""The names and settings of the relation models."""

from pydantic import Field

from graphrec.models.graph.base import NeighborSettings, create_neighbors_field

SUBSTITUTES, COMPLEMENTS = "substitutes", "complements"


class RelationSettings(NeighborSettings):
    neighbors: int = create_neighbors_field(30)


class ComplementSettings(RelationSettings):
    correction: float = Field(
        1, ge=0, le=1, description="The strength of the popularity correction; 0 ranks by probability alone."
    )
