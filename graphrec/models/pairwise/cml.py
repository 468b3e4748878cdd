"""Collaborative metric learning (Hsieh et al., 2017): a user is closer to positives than to negatives by a margin."""

from typing import override

import numpy as np
from pydantic import Field

from graphrec.data.dataset import Dataset
from graphrec.models.base import Range, Run
from graphrec.models.checks import require_events
from graphrec.models.matrix.factor_model import create_dim_field
from graphrec.models.pairwise.base import (
    PAIRWISE_RANGES,
    PairwiseModel,
    PairwiseSettings,
    compute_distance_biases,
    create_learning_rate_field,
    create_temperature_field,
)


class CMLSettings(PairwiseSettings):
    dim: int = create_dim_field(64, "The size of a vector; by default at most a twelfth of the items.")
    temperature: float = create_temperature_field(0)
    learning_rate: float = create_learning_rate_field(2)
    regularization: float | None = Field(
        0, ge=0, le=1, description="An L2 penalty, in addition to the unit-ball constraint."
    )
    margin: float = Field(
        0.8,
        gt=0,
        le=4,
        description="The hinge margin between a positive and a negative, in squared distance.",
    )


class CML(PairwiseModel[CMLSettings]):
    ranges = {name: PAIRWISE_RANGES[name] for name in ("dim", "epochs", "negatives", "learning_rate")} | {
        "margin": Range(0.25, 2.5)
    }

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        from graphrec.models.pairwise.trainer import PairwiseTrainer

        require_events(data, "cml")
        # only a small `dim` prevents overfitting on a small dataset
        if "dim" not in self.settings.model_fields_set:
            max_dim = max(int(np.count_nonzero(data.item_degrees)) // 12, 4)
            self.settings = self.settings.model_copy(update={"dim": min(self.settings.dim, max_dim)})
        trainer, dim = PairwiseTrainer(data, self.settings, run), self.settings.dim
        items, users = (
            trainer.create_table(len(vocabulary), dim, radius=1) for vocabulary in (data.items, data.users)
        )
        margin = self.settings.margin / 2  # scores differ by half the squared distances
        trainer.fit(
            data.events.distinct,
            items,
            users,
            excluded_negatives=data.matrix,
            uses_distance=True,
            margin=margin,
        )
        self.finalize_fit(
            data, items.vectors[:, :dim], users.vectors[:, :dim], compute_distance_biases(items.vectors)
        )
