"""The lists that a version publishes on Item nodes for Cypher, besides its main neighbor lists and vectors."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.events import Events
from graphrec.models.base import ABSENT, Queries
from graphrec.models.capabilities import HasNeighbors
from graphrec.models.fitted import FittedModel
from graphrec.store.model_registry import slots
from graphrec.store.model_registry.lease import Lease
from graphrec.store.model_registry.versions import Slot

MAX_RANKED_ITEMS = 1000  # of a model that is not personalized


@dataclass(frozen=True, eq=False)
class PublishedLists:
    """Both mappings are keyed by model kind."""

    auxiliary_kinds: list[str] = field(default_factory=list)
    neighbors: dict[str, csr_array] = field(default_factory=dict)  # of the auxiliary models
    top_scores: dict[str, dict[str, float]] = field(default_factory=dict)  # item id -> score

    @classmethod
    def from_model(cls, fitted: FittedModel) -> Self:
        auxiliary_models = fitted.auxiliary_models
        return cls(
            list(auxiliary_models),
            {
                kind: auxiliary.model.neighbors
                for kind, auxiliary in auxiliary_models.items()
                if isinstance(auxiliary.model, HasNeighbors)
            },
            {
                model.kind: _get_top_scores(model)
                for model in (fitted, *auxiliary_models.values())
                if not model.model.is_personalized
            },
        )

    def get_property_names(self, slot: Slot) -> dict[str, str]:
        """Map each key on the Version node, such as `trending_score`, to the Item property that it names."""
        keys = [f"{kind}_{suffix}" for kind in self.neighbors for suffix in ("neighbors", "scores")]
        keys += [f"{kind}_score" for kind in self.top_scores]
        return {key: f"{slot.vector_property}_{key}" for key in keys}

    def write_properties(self, lease: Lease, slot: Slot, items: list[str]) -> None:
        """Write the lists. `items` has the id of each row and column of `neighbors`."""
        names = self.get_property_names(slot)
        for kind, matrix in self.neighbors.items():
            slots.write_neighbors(lease, names[f"{kind}_neighbors"], names[f"{kind}_scores"], items, matrix)
        for kind, scores in self.top_scores.items():
            slots.write_item_scores(lease, names[f"{kind}_score"], scores)


def _get_top_scores(fitted: FittedModel) -> dict[str, float]:
    scores = fitted.score(Queries(Events.from_columns([], [], (1, len(fitted.items)))))[0]
    top_items = np.argsort(-scores, kind="stable")[:MAX_RANKED_ITEMS]
    return {fitted.items[item]: float(scores[item]) for item in top_items if scores[item] > ABSENT}
