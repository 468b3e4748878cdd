"""Translation-based recommendation (He et al., 2017): the next item is near the last item plus a user vector."""

from typing import override

import numpy as np
from pydantic import Field

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.models.base import Queries, Range, Run
from graphrec.models.pairwise.base import compute_distance_biases
from graphrec.models.sequence.transitions import (
    TransitionModel,
    TransitionSettings,
    create_recency_field,
    extract_transitions,
    get_last_item_vectors,
)


class TransRecSettings(TransitionSettings):
    recency: float = create_recency_field(1)
    radius: float = Field(3, gt=0, le=100, description="Items are kept within this distance of the origin.")


class TransRec(TransitionModel[TransRecSettings]):
    """An item's score is its bias minus half its squared distance from the last item plus the user's translation."""

    ranges = TransitionModel.ranges | {"radius": Range(1.0, 5.0)}

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        positives, context = extract_transitions(data, "transrec")
        settings, user_count, item_count = self.settings, len(data.users), len(data.items)
        trainer = PairwiseTrainer(data, settings, run)
        # The row after the items is the translation that all users share.
        items, users = (
            trainer.create_table(item_count + 1, settings.dim, settings.radius),
            trainer.create_table(user_count, settings.dim),
        )
        users.vectors[:] = 0
        global_translation = ragged.build_incidence_matrix(
            np.arange(user_count), np.full(user_count, item_count), (user_count, item_count + 1)
        )
        excluded_negatives = data.matrix if settings.spare_seen else None
        trainer.fit(
            positives,
            items,
            users,
            items,
            context=context,
            query_features=global_translation,
            excluded_negatives=excluded_negatives,
            uses_distance=True,
        )
        factors, translations = (
            items.vectors[:-1, : settings.dim],
            (users.vectors + items.vectors[-1])[:, : settings.dim],
        )
        self.finalize_fit(data, factors, translations, items.bias[:-1] + compute_distance_biases(factors))

    @override
    def compute_context_vectors(self, queries: Queries) -> np.ndarray:
        return get_last_item_vectors(self.factors, self.get_embedded_mask(), queries.events)
