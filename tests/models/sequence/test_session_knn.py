"""session-knn against a reference implementation of its formula."""

import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.sequence import session_knn
from tests import datasets


def fit_model(histories, **settings):
    return FittedModel.fit(
        "session-knn",
        registry.create_model("session-knn", settings),
        datasets.build_history_dataset(histories),
        Run(),
    )


def score_histories(fitted_model, queries):
    rows = [row for row, items in enumerate(queries) for _ in items]
    items = fitted_model.items.get_indices(item for items in queries for item in items)
    return fitted_model.model.score(
        Queries(Events.from_columns(rows, items, (len(queries), len(fitted_model.items))))
    ).toarray()


def reference_scores(sessions, query, settings):
    """`sessions` are newest first."""
    seeds = {item: settings.decay**age for age, item in enumerate(query[::-1][: settings.history])}
    similarities = np.zeros(len(sessions))
    for item, weight in seeds.items():
        item_sessions = [index for index, session in enumerate(sessions) if item in session]
        for index in item_sessions[: settings.sample]:
            recency = 2 ** (-settings.recency * index / (len(sessions) - 1))
            similarities[index] += (
                weight * recency / len(sessions[index]) ** 0.5 / len(item_sessions) ** settings.damping
            )
    votes = dict.fromkeys("ABCDEFGHIJKL", 0.0)
    for index in np.argsort(-similarities)[: min(settings.neighbors, np.count_nonzero(similarities))]:
        anchor = np.argmax([seeds.get(item, 0) for item in sessions[index]])
        for position, item in enumerate(sessions[index]):
            direction_weight = settings.backward if position < anchor else 1
            votes[item] += (
                similarities[index] ** settings.power
                * settings.reach ** abs(position - anchor)
                * direction_weight
            )
    return list(votes.values())


@pytest.mark.parametrize("settings", [{}, {"neighbors": 5, "sample": 7, "history": 3, "power": 2.5}])
def test_scores_match_formula(settings, monkeypatch):
    monkeypatch.setattr(session_knn, "QUERY_BATCH_SIZE", 4)
    rng = np.random.default_rng(0)
    sessions = ["".join(rng.permutation([*"ABCDEFGHIJKL"])[: rng.integers(2, 7)]) for _ in range(70)]
    train_sessions, queries = sessions[:60], ["", *sessions[60:]]
    fitted_model = fit_model(
        {f"s{index}": session for index, session in enumerate(train_sessions)}, **settings
    )
    expected = [
        reference_scores(train_sessions[::-1], query, fitted_model.model.settings) for query in queries
    ]
    np.testing.assert_allclose(score_histories(fitted_model, queries), expected, rtol=1e-5)


def test_earlier_items_disambiguate_next_item():
    [after_a, after_b] = score_histories(fit_model({"s1": "AXP", "s2": "BXQ"}, recency=0), ["AX", "BX"])[
        :, 2:4
    ]
    assert after_a[0] > after_a[1]
    assert after_b[1] > after_b[0]


def test_long_history_is_split_into_segments():
    fitted_model = fit_model({"u": [f"i{k:04}" for k in range(1000)]})
    assert np.diff(fitted_model.model.session_offsets).max() == session_knn.MAX_SESSION_LENGTH
    assert np.argsort(-score_histories(fitted_model, [["i0500"]])[0])[:2].tolist() == [500, 501]


def test_single_item_histories_raise():
    with pytest.raises(GraphRecError, match="two items or more"):
        fit_model({"a": "A", "b": "BB"})
