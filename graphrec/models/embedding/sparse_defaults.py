"""The training defaults of `ges` and `eges`, which depend on the sparsity of the log.

In a mixture, an item's id embedding receives only a fraction of each gradient. With few events per item, it is then
undertrained at the learning rate that suits `bge`.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from graphrec.data.dataset import Dataset
from graphrec.data.walk_graphs import WalkGraph
from graphrec.models.embedding.denoising import DenoisingSettings

MAX_SPARSE_MEAN_DEGREE = 50  # users per item
MIN_SPARSE_ITEM_COUNT = 1_000  # a smaller catalog gets more walks per item, and converges at the usual rate


class MixtureSettings(DenoisingSettings):
    window: int | None = Field(  # type: ignore[assignment]
        None,
        gt=0,
        le=1000,
        description="The maximum context distance; by default 5, or more on a sparse log.",
    )
    learning_rate: float | None = Field(  # type: ignore[assignment]
        None, gt=0, description="The initial learning rate; by default 0.035, or more on a sparse log."
    )
    context: float | None = Field(  # type: ignore[assignment]
        None,
        ge=0,
        le=100,
        description="The weight of the output vector; by default 1, or 0.5 on a sparse log.",
    )


class MixtureDefaults(NamedTuple):
    setting_values: dict[str, float]
    # The initial sum of an item's attribute weights in `eges`, relative to its id's weight. None is 1 per kind.
    attribute_weight: float | None = None

    def resolve_settings(self, settings: MixtureSettings) -> MixtureSettings:
        """Return `settings` with each None replaced by its default."""
        values = {
            name: value for name, value in self.setting_values.items() if getattr(settings, name) is None
        }
        return settings.model_copy(update=values)


BASE_DEFAULTS = MixtureDefaults(
    {name: DenoisingSettings.model_fields[name].default for name in ("window", "learning_rate", "context")}
)
SPARSE_TRANSITION_DEFAULTS = MixtureDefaults({"window": 7, "learning_rate": 0.065, "context": 0.5}, 0.5)
SPARSE_BIPARTITE_DEFAULTS = MixtureDefaults({"window": 8, "learning_rate": 0.06, "context": 1.0}, 0.2)


def select_defaults(data: Dataset, graph: WalkGraph) -> MixtureDefaults:
    """Return the sparse defaults for `graph` if the items have attributes and few users each."""
    item_count = np.count_nonzero(data.item_degrees)
    is_sparse = (
        item_count >= MIN_SPARSE_ITEM_COUNT and data.item_degrees.sum() < MAX_SPARSE_MEAN_DEGREE * item_count
    )
    if not (is_sparse and data.item_attributes.nnz) or graph.kind == "links":
        return BASE_DEFAULTS
    return SPARSE_BIPARTITE_DEFAULTS if graph.is_bipartite else SPARSE_TRANSITION_DEFAULTS
