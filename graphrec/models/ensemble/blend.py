"""`blend`: a weighted sum of member models' normalized scores."""

from collections.abc import Sequence
from typing import Self, override

import numpy as np
from pydantic import Field, model_validator

from graphrec.data.dataset import Dataset
from graphrec.models.base import Run
from graphrec.models.ensemble import cold_start
from graphrec.models.ensemble.base import Ensemble
from graphrec.models.ensemble.members import EnsembleSettings, NamedWeights, SourceWeights


class BlendSettings(EnsembleSettings):
    models: SourceWeights = Field(
        {"swing": 1, "rp3beta": 1}, description="The models and their weights, as `swing:2,ease`."
    )
    fresh: NamedWeights = Field(
        {}, description="Weight overrides for item lists and for histories with events since training."
    )

    @model_validator(mode="after")
    def _validate_fresh_sources(self) -> Self:
        if unknown_sources := self.fresh.keys() - self.models.keys():
            raise ValueError(f"fresh names {min(unknown_sources)}, which is not in models; add it to models")
        return self


class Blend(Ensemble[BlendSettings]):
    def __init__(
        self, settings: BlendSettings, cold_start_parameters: Sequence[float] = cold_start.DEFAULT_PARAMETERS
    ) -> None:
        super().__init__(settings)
        self._initial_cold_start_parameters = cold_start_parameters

    @override
    def fit(self, data: Dataset, run: Run) -> None:
        settings = self.settings
        weights = [
            list(source_weights.values())
            for source_weights in (settings.models, settings.models | settings.fresh)
        ]
        self.fit_members(
            list(settings.models), np.array(weights), data, run, (), self._initial_cold_start_parameters
        )

    def create_without_reranker(self) -> "Blend":
        return Blend(self.get_settings_without_reranker(), self.get_cold_start_parameters())
