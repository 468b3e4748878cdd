"""Transition models on histories with a planted order."""

from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from tests import datasets

ITEM_COUNT = 20
CONSECUTIVE_HISTORIES = {
    f"u{user:03}": [f"{user % 17 + step:02}" for step in range(4)] for user in range(170)
}  # 00 01 02 03
parametrize_transition_models = pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("markov", {}),
        ("markov", {"dim": 10}),
        ("fpmc", {"dim": 10, "spare_seen": False}),
        ("transrec", {"spare_seen": False}),
    ],
)


def fit_model(kind, histories, settings):
    return FittedModel.fit(
        kind, registry.create_model(kind, settings), datasets.build_history_dataset(histories), Run()
    )


def score_histories(model, *histories, item_count=ITEM_COUNT):
    rows = np.repeat(np.arange(len(histories)), [len(history) for history in histories])
    item_scores = model.score(
        Queries(Events.from_columns(rows, np.concatenate(histories), (len(histories), item_count)))
    )
    return item_scores.toarray() if isinstance(item_scores, csr_array) else item_scores


@parametrize_transition_models
def test_next_item_ranks_first(kind, settings):
    model = FittedModel.from_bytes(fit_model(kind, CONSECUTIVE_HISTORIES, settings).to_bytes()).model
    item_scores = score_histories(model, *([item] for item in range(ITEM_COUNT - 1)))
    np.fill_diagonal(item_scores, -np.inf)
    assert (item_scores.argmax(axis=1) == np.arange(1, ITEM_COUNT)).mean() > 0.75


@pytest.mark.parametrize("kind", ["fpmc", "transrec"])
def test_user_preference_disambiguates_same_last_item(kind):
    histories = {f"u{k}": "AXB" if k % 2 else "CXD" for k in range(60)}
    after_a, after_c = score_histories(fit_model(kind, histories, {}).model, [0, 4], [2, 4], item_count=5)
    assert after_a[1] > after_a[3]
    assert after_c[3] > after_c[1]


@pytest.mark.parametrize("kind", ["fpmc", "transrec"])
def test_published_user_vector_includes_last_item(kind):
    model = fit_model(kind, CONSECUTIVE_HISTORIES, {}).model
    item_scores = model.get_user_vectors()[1][0] @ model.factors.T + model.bias
    assert item_scores[4:].argmax() == 0


@pytest.mark.parametrize("window", [1, 3])
def test_markov_probabilities_and_scores_match_reference_counts(window):
    rng = np.random.default_rng(0)
    histories = {f"u{user}": "".join(rng.choice(list("ABCDEF"), 8)) for user in range(15)}
    counts = Counter()
    for history in histories.values():
        for position, item in enumerate(history):
            for distance, later in enumerate(history[position + 1 : position + 1 + window], 1):
                counts[item, later] += (item != later) / distance
    probabilities = np.array([[counts[a, b] for b in "ABCDEF"] for a in "ABCDEF"])
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    model = fit_model("markov", histories, {"window": window, "history": 2, "recency": 2}).model
    np.testing.assert_allclose(model.neighbors.toarray(), probabilities, atol=1e-6)
    np.testing.assert_allclose(
        score_histories(model, [5, 1, 3], item_count=6)[0], probabilities[3] + probabilities[1] / 4, atol=1e-6
    )


def test_factorized_markov_rows_sum_to_one_except_terminal_items():
    probabilities = fit_model("markov", datasets.NESTED_HISTORIES, {"dim": 4}).model.neighbors.toarray()
    np.testing.assert_allclose(probabilities.sum(axis=1), [1, 1, 1, 0], atol=1e-6)
    assert not probabilities.diagonal().any()
    with pytest.raises(GraphRecError, match=r"epoch \d"):
        fit_model("markov", datasets.NESTED_HISTORIES, {"dim": 4, "training.learning_rate": 1e6})


@parametrize_transition_models
@pytest.mark.parametrize("histories", [{"u1": "A", "u2": "B"}, {"u1": "AA", "u2": "BB"}])
def test_histories_without_transitions_raise(kind, settings, histories):
    with pytest.raises(GraphRecError, match="Try "):
        fit_model(kind, histories, settings)
