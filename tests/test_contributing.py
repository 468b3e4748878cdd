"""The example in docs/contributing.md works as written."""

import re
import sys

import numpy as np
import pytest

from graphrec.automl.tuning import SearchSpace
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import graph, registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from tests import datasets


@pytest.fixture
def dice_model_name(tmp_path, monkeypatch):
    """Write the page's example module, register its model, and yield the model's name."""
    page = (datasets.REPOSITORY_ROOT / "docs" / "contributing.md").read_text("utf-8")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M))
    (tmp_path / "dice.py").write_text(blocks["python"], "utf-8")
    monkeypatch.setattr(graph, "__path__", [*graph.__path__, str(tmp_path)])
    [(name, entry)] = eval(f"{{{blocks['text']}}}", vars(registry)).items()
    for mapping in (registry.MODELS, registry.TRAINABLE_MODELS):
        monkeypatch.setitem(mapping, name, entry)
    yield name
    sys.modules.pop("graphrec.models.graph.dice", None)


def test_example_model_is_fitted_saved_and_scored(dice_model_name):
    fitted = FittedModel.fit(
        dice_model_name,
        registry.create_model(dice_model_name, {"shrink": "1"}),
        datasets.build_history_dataset(datasets.NESTED_HISTORIES),
        Run(),
    )
    model = FittedModel.from_bytes(fitted.to_bytes()).model
    scores = model.score(Queries(Events.from_items(np.array([0]), 4))).toarray()[0]
    assert scores == pytest.approx([0, 2 * 3 / (3 + 3 + 1), 2 * 2 / (3 + 2 + 1), 2 * 1 / (3 + 1 + 1)])
    assert list(SearchSpace(dice_model_name, {}).ranges) == ["shrink"]
    holdout = create_holdout(datasets.PlantedClusters().to_dataset(), "last")
    assert (
        evaluate_ranking(
            FittedModel.fit(dice_model_name, registry.create_model(dice_model_name), holdout.train, Run()),
            holdout,
        )["hit@10"]
        > 0.8
    )
