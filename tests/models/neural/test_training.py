"""The training loop, and planted patterns beyond those in the model contract tests."""

import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphrec.data.arrays import ragged
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import checks, registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.neural.training.validation import ValidationHoldout
from tests import datasets

CLUSTER_HOLDOUT = create_holdout(datasets.PlantedClusters().to_dataset(), "last")
RING_SIZE = 20
RING_DATA = datasets.build_history_dataset(
    {
        f"u{user}": [f"{(user + step) % RING_SIZE:02}" for step in range(4 + user % 3)]
        for user in range(6 * RING_SIZE)
    }
)


def fit_model(kind, data=CLUSTER_HOLDOUT.train, **settings):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ("sasrec", "gru4rec", "bert4rec", "narm", "sr-gnn", "rum", "attrec")),
        *((kind, {}) for kind in ("two-tower", "din", "dien", "caser", "svae")),
        ("narm", {"encoder": "cnn"}),
        ("narm", {"encoder": "cnn-gru"}),
        ("rum", {"memory": "feature"}),
        ("gru4rec", {"loss": "bpr-max", "negatives": 10}),
        ("sasrec", {"negatives": 5}),
    ],
)
def test_sequence_models_learn_ring_direction(kind, settings):
    model = fit_model(kind, RING_DATA, epochs=10, validation=0, learning_rate=0.01, dim=32, **settings).model
    walks = (np.arange(RING_SIZE)[:, None] + np.arange(-1, 4)) % RING_SIZE
    queries = Queries(
        Events.from_columns(
            np.repeat(np.arange(RING_SIZE), 3), walks[:, 1:4].flatten(), (RING_SIZE, RING_SIZE)
        )
    )
    scores = np.take_along_axis(model.score(queries), walks, 1)
    assert np.mean(scores[:, 4] > scores[:, 0]) >= 0.9


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(
            ("nais", {"attention": attention_type, "pretrain": False})
            for attention_type in ("product", "concat", "item", "pair")
        ),
        ("nais", {"beta": 1}),
        ("dmf", {"top_rating": 5}),
        ("attrec", {"loss": "hinge"}),
        ("lightgcn", {"loss": "softmax", "negatives": 4}),
    ],
)
def test_model_variants_learn_planted_clusters(kind, settings):
    assert (
        evaluate_ranking(
            fit_model(kind, epochs=8, validation=0, learning_rate=0.01, **settings), CLUSTER_HOLDOUT
        )["hit@10"]
        > 0.8
    )


def test_dkn_learns_from_titles_without_attributes():
    without_attributes = CLUSTER_HOLDOUT.train.without_attributes("city").without_attributes("size")
    with_titles = without_attributes.with_titles(
        {item: f"The {item[:2]} story" for item in without_attributes.items}
    )
    assert (
        evaluate_ranking(fit_model("dkn", with_titles), replace(CLUSTER_HOLDOUT, train=with_titles))["hit@10"]
        > 0.8
    )


@pytest.mark.parametrize("kind", ["din", "dien"])
def test_reranker_scores_only_retrieved_or_given_candidates(kind):
    fitted = fit_model(kind, epochs=1, candidates=3, recall="item-cf")
    query = Queries(Events.from_items(np.array([0]), 48))
    recall_scores = fitted.model.members["item-cf"].score(query).toarray()[0]
    scored_items = np.flatnonzero(np.isfinite(fitted.model.score(query)[0]))
    assert scored_items[0] == 0
    assert sorted(recall_scores[scored_items[1:]]) == sorted(recall_scores)[-3:]
    candidates = ragged.build_incidence_matrix(np.array([0]), np.array([40]), (1, 48))
    assert np.flatnonzero(np.isfinite(fitted.model.score(query, candidates)[0])).tolist() == [40]


def test_early_stopping_keeps_best_epoch(monkeypatch, caplog):
    def fit_with_validation_scores(validation_scores, **settings):
        remaining_scores = iter(validation_scores)
        monkeypatch.setattr(ValidationHoldout, "compute_ndcg", lambda self, network: next(remaining_scores))
        return fit_model("gru4rec", **settings).model.weights

    with caplog.at_level(logging.INFO):
        stopped_weights = fit_with_validation_scores([0.1, 0.3, 0.2, 0.25], patience=2)
    assert "keeps epoch 2 of 4" in caplog.text
    np.testing.assert_equal(stopped_weights, fit_with_validation_scores([0.1, 0.3], epochs=2))


def test_training_restores_torch_rng_state_and_thread_count():
    rng_state, threads = torch.get_rng_state(), torch.get_num_threads()
    FittedModel.from_bytes(fit_model("sasrec", epochs=1).to_bytes()).score(Queries(CLUSTER_HOLDOUT.histories))
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("kind", "histories", "settings", "message"),
    [
        ("sasrec", {"u": "A", "v": "B"}, {}, "needs events in sequence"),
        ("mult-vae", {"u": "AA", "v": "B"}, {}, "users with several items"),
        ("gru4rec", {"u": "AB"}, {}, "Set validation=0"),
        *(
            (kind, datasets.NESTED_HISTORIES, {}, "needs item attributes or links")
            for kind in ("ripplenet", "mkr", "dkn")
        ),
    ],
)
def test_insufficient_data_is_rejected(kind, histories, settings, message):
    with pytest.raises(GraphRecError, match=message):
        fit_model(kind, datasets.build_history_dataset(histories), **settings)


def test_network_exceeding_free_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 2**20)
    with pytest.raises(GraphRecError, match=r"SASRec needs .* Lower dim"):
        fit_model("sasrec", dim=4000)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [("sasrec", {"heads": 5}, "multiple of heads"), ("din", {"recall": "swng"}, "Did you mean 'swing'")],
)
def test_invalid_settings_are_rejected(kind, settings, message):
    with pytest.raises(UsageError, match=message):
        registry.create_model(kind, settings)


WITHOUT_TORCH_SCRIPT = """
import pathlib, sys, numpy as np
sys.modules["torch"] = None
from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries
from graphrec.models.fitted import FittedModel
for path in pathlib.Path(sys.argv[1]).iterdir():
    model = FittedModel.from_bytes(path.read_bytes())
    assert np.isfinite(model.score(Queries(Events.from_items(np.array([0]), 48)))).all()
for row in registry.describe_models():
    try:
        model = registry.create_trainable(row["model"])
        if "neural" in type(model).__module__:
            model.fit(None, None)
    except GraphRecError as error:
        assert "--extra torch" in str(error)
        print(row["model"])
"""


def test_without_torch_vector_models_score_and_only_neural_fits_fail(tmp_path):
    for kind in ("lightgcn", "gcn", "graphsage", "pinsage", "two-tower"):
        (tmp_path / kind).write_bytes(fit_model(kind, epochs=1).to_bytes())
    failed_models = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TORCH_SCRIPT, tmp_path], text=True
    ).split()
    assert failed_models == [
        name for name, entry in registry.MODELS.items() if entry.path.startswith("neural.")
    ]
