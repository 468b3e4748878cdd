"""Fit what a registry name stands for: one model or, for `auto`, the model that a search selects."""

from graphrec.automl.model_search import search_models
from graphrec.data.dataset import Dataset
from graphrec.models.base import Model, Run
from graphrec.models.ensemble.auto import ModelSearch
from graphrec.models.fit_result import FitResult
from graphrec.models.fitted import FittedModel

type Trainable = Model | ModelSearch


def fit_trainable(kind: str, trainable: Trainable, data: Dataset, run: Run) -> FitResult:
    if isinstance(trainable, Model):
        return FitResult(FittedModel.fit(kind, trainable, data, run))
    return search_models(trainable.settings, data, run)
