"""Neighborhood models against dense reference implementations of their formulas."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.errors import GraphRecError
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.user_batch import UserBatch
from tests import datasets

RNG = np.random.default_rng(0)
X = (RNG.random((40, 70)) < np.linspace(0.15, 0.6, 70)).astype(float)
R = X * RNG.integers(0, 5, X.shape)  # 0 is a rating too
ITEM_DEGREES, USER_DEGREES, COOCCURRENCES = X.sum(0), X.sum(1), X.T @ X
USER_MEANS, ITEM_MEANS = R.sum(1) / USER_DEGREES, R.sum(0) / ITEM_DEGREES


def build_dataset(x, names=None):
    users, items = np.nonzero(x)
    names = names or [f"u{user:02}" for user in range(len(x))]
    return Dataset.from_columns([names[u] for u in users], [f"i{i:02}" for i in items], value=R[users, items])


DATA = build_dataset(X)
ALL_QUERIES, ALL_CANDIDATES = Queries(DATA.events), csr_array(np.ones(X.shape))


def fit_model(kind, data=DATA, **settings):
    settings = {"events.low_rating": None} | settings  # the formulas count every rating
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run()).model


def fit_neighbor_matrix(kind, **settings):
    return fit_model(kind, **{"neighbors": 100} | settings).neighbors.toarray()


def assert_neighbors_close(actual, expected):
    np.testing.assert_allclose(actual, expected * (1 - np.eye(len(expected))), rtol=1e-4, atol=1e-7)


def reference_cosine(x, shrink=0):
    norms = np.linalg.norm(x, axis=0)
    return x.T @ x / (np.outer(norms, norms) + shrink)


def reference_correlation(centered, mask):
    squares = (centered**2).T @ mask
    return np.maximum(centered.T @ centered / (np.sqrt(squares * squares.T) + 1), 0)


BM25 = (
    X
    * np.log1p(70 / (1 + USER_DEGREES))[:, None]
    * 2.2
    / (1.2 * (0.25 + 0.75 * ITEM_DEGREES / ITEM_DEGREES.mean()) + 1)
)
ITEM_CF_CASES = [
    ({}, reference_cosine(X)),
    ({"shrink": 7}, reference_cosine(X, 7)),
    ({"support": 5}, reference_cosine(X) * COOCCURRENCES / (COOCCURRENCES + 5)),
    ({"values": True}, reference_cosine(R)),
    ({"similarity": "cooccurrence", "shrink": 3}, COOCCURRENCES),
    (
        {"similarity": "jaccard", "shrink": 2},
        COOCCURRENCES / (ITEM_DEGREES[:, None] + ITEM_DEGREES - COOCCURRENCES + 2),
    ),
    (
        {"similarity": "conditional", "damping": 0.3},
        COOCCURRENCES / np.outer(ITEM_DEGREES, ITEM_DEGREES**0.3),
    ),
    ({"similarity": "conditional", "damping": 0, "per": "candidate"}, COOCCURRENCES / ITEM_DEGREES[:, None]),
    (
        {"weighting": "iuf"},
        (X.T / np.log1p(USER_DEGREES)) @ X / np.sqrt(np.outer(ITEM_DEGREES, ITEM_DEGREES)),
    ),
    ({"weighting": "bm25", "shrink": 4}, reference_cosine(BM25, 4)),
    ({"similarity": "pearson", "shrink": 1}, reference_correlation(X * (R - ITEM_MEANS), X)),
    ({"similarity": "adjusted-cosine", "shrink": 1}, reference_correlation(X * (R - USER_MEANS[:, None]), X)),
]


@pytest.mark.parametrize(
    ("settings", "expected"), ITEM_CF_CASES, ids=[str(case[0]) for case in ITEM_CF_CASES]
)
def test_item_cf_similarities_match_formulas(settings, expected):
    assert_neighbors_close(fit_neighbor_matrix("item-cf", **{"shrink": 0} | settings), expected)


def test_item_cf_cosine_matches_worked_example():
    data = datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES)
    scores = fit_model("item-cf", data, shrink=0).score(Queries(data.events)).toarray()
    assert scores[1, 2:] == pytest.approx([1.244017, 0.761802, 0.353553], abs=1e-6)


def test_normalized_scores_with_baseline_are_deviations_from_means():
    weights = reference_cosine(X) - np.eye(70)
    expected = X.mean(0) + (X - X.mean(0)) @ (weights / weights.sum(0))
    model = fit_model("item-cf", shrink=0, per="candidate", normalize=True, baseline=True)
    np.testing.assert_allclose(model.score(ALL_QUERIES).toarray(), expected, atol=1e-6)


def test_per_setting_limits_neighbors_per_row_or_column():
    assert (np.count_nonzero(fit_neighbor_matrix("item-cf", neighbors=3), axis=1) == 3).all()
    assert (np.count_nonzero(fit_neighbor_matrix("item-cf", neighbors=3, per="candidate"), axis=0) == 3).all()
    both = fit_neighbor_matrix("rp3beta", neighbors=3, per="both")
    assert np.count_nonzero(both, axis=0).max() == np.count_nonzero(both, axis=1).max() == 3


@pytest.mark.parametrize("centered", [False, True])
def test_predicted_ratings_are_weighted_means(centered):
    model = fit_model("item-cf", centered=centered)
    weights, means = model.neighbors.toarray(), centered * ITEM_MEANS
    expected = means + (X * (R - means)) @ weights / (X @ weights)
    np.testing.assert_allclose(
        model.predict_ratings(ALL_QUERIES, ALL_CANDIDATES), expected.ravel(), atol=1e-5
    )

    model = fit_model("user-cf", centered=centered, similarity="pearson", shrink=1)
    weights, means = (
        reference_correlation((X * (R - USER_MEANS[:, None])).T, X.T),
        centered * USER_MEANS[:, None],
    )
    with np.errstate(invalid="ignore"):
        expected = means + weights @ (X * (R - means)) / (weights @ X)
    np.testing.assert_allclose(
        model.predict_ratings(ALL_QUERIES, ALL_CANDIDATES), expected.ravel(), atol=1e-5
    )


@pytest.mark.parametrize("kind", ["item-cf", "user-cf"])
def test_missing_ratings_give_nan_predictions_and_reject_pearson(kind):
    data = datasets.build_history_dataset(datasets.NESTED_HISTORIES)
    assert np.isnan(fit_model(kind, data).predict_ratings(Queries(data.events), data.matrix)).all()
    with pytest.raises(GraphRecError, match="pearson needs ratings"):
        fit_model(kind, data, similarity="pearson")


@pytest.mark.parametrize(("weighting", "x"), [(None, X), ("bm25", BM25)])
@pytest.mark.parametrize("per", ["user", "neighbor"])
def test_user_cf_sums_nearest_users(weighting, x, per):
    similarities = reference_cosine(x.T, 3)
    similarities *= (
        similarities
        >= (np.sort(similarities)[:, [-5]] if per == "user" else np.sort(similarities)[:, -6]) - 1e-9
    )
    model = fit_model("user-cf", neighbors=5, history=None, shrink=3, weighting=weighting, per=per)
    np.testing.assert_allclose(model.score(ALL_QUERIES).toarray(), similarities @ X, rtol=1e-4)


def test_user_cf_bytes_are_independent_of_user_ids():
    renamed = build_dataset(X, [f"v{index}" for index in RNG.permutation(len(X))])
    first, second = (
        FittedModel.fit("user-cf", registry.create_model("user-cf"), data, Run()) for data in (DATA, renamed)
    )
    assert first.to_bytes() == second.to_bytes()


@pytest.mark.parametrize("weighted", [False, True])
def test_rp3beta_matches_formula(weighted):
    x = X * (1 + weighted * R)
    data = DATA.with_events(replace(DATA.events, weight=x[X > 0].astype(np.float32)))
    expected = (x / x.sum(0)).T ** 0.7 @ (x / x.sum(1)[:, None]) ** 0.7 / ITEM_DEGREES**0.3 * (1 - np.eye(70))
    assert_neighbors_close(
        fit_neighbor_matrix("rp3beta", data=data, alpha=0.7, beta=0.3, normalize=False), expected
    )
    assert_neighbors_close(
        fit_neighbor_matrix("rp3beta", data=data, alpha=0.7, beta=0.3, normalize=True),
        expected / expected.sum(1)[:, None],
    )


def test_simrank_matches_alternating_iteration():
    to_items, to_users, items = X / USER_DEGREES[:, None], (X / ITEM_DEGREES).T, np.eye(70)
    for _ in range(3):
        users = 0.7 * to_items @ items @ to_items.T
        np.fill_diagonal(users, 1)
        items = 0.7 * to_users @ users @ to_users.T
        np.fill_diagonal(items, 1)
    assert_neighbors_close(fit_neighbor_matrix("simrank", decay=0.7, rounds=3, boost=0), items)
    assert (fit_neighbor_matrix("simrank", min_users=15).any(axis=0) == (ITEM_DEGREES >= 15)).all()


def test_simrank_raises_on_insufficient_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10_000))
    with pytest.raises(GraphRecError, match="Raise min_users"):
        fit_model("simrank")


def test_friends_decays_second_hop_and_excludes_self():
    follows = [("a", "b", 3.0), ("a", "c", 1.0), ("b", "a", 1.0), ("b", "d", 1.0), ("new", "c", 1.0)]
    data = datasets.build_history_dataset({"a": "A", "b": "B", "c": "BC", "d": "D"}, follows=follows)
    queries = UserBatch(data.events, follows=data.follows).to_queries(data.users.get_indices(["a", "new"]), 0)
    scores = fit_model("friends", data, decay=0.5).score(queries)
    assert scores.toarray().tolist() == [[0, 1, 0.25, 0.5 * 0.75 * 0.5], [0, 1, 1, 0]]
    assert scores.nnz == 5


def test_trending_decays_by_half_life_or_event_fraction():
    data = datasets.build_history_dataset({"a": "A", "b": "A", "c": "B"})  # a minute apart
    assert fit_model("trending", data, half_life="1m").decayed_popularity.tolist() == [0.75, 1]
    assert fit_model("trending", data, share=1 / 3).decayed_popularity.tolist() == [0.75, 1]
    with pytest.raises(GraphRecError, match="needs timestamps"):
        fit_model("trending")


def test_hub_is_scored_from_first_users_in_sample_order(caplog):
    data = datasets.build_history_dataset(
        {f"u{k}": ["hub", f"i{k // 2}"] for k in range(100_000)} | {"lone": ["hub"]}
    )
    with caplog.at_level("INFO"):
        model = fit_model("adamic-adar", data, max_users=10)
    sampled_users = [user for user in (data.users[index] for index in data.sample_order) if user != "lone"][
        :10
    ]
    related = model.score_similar_items(data.items.get_indices(["hub"])).indices
    assert {data.items[item] for item in related} == {f"i{int(user[1:]) // 2}" for user in sampled_users}
    assert "1 item was scored from a sample of 10 users" in caplog.text


@pytest.mark.parametrize("kind", ["item-cf", "user-cf", "rp3beta", "simrank"])
def test_history_defaults_to_unlimited_without_timestamps(kind):
    assert fit_model(kind).settings.history is None
    assert (
        fit_model(kind, history=10).settings.history
        == fit_model(kind, datasets.build_history_dataset(datasets.NESTED_HISTORIES)).settings.history
        == 10
    )
