"""EASE, SLIM, the graph filter, PureSVD and ALS against slow reference implementations."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import checks, registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.matrix import als, slim, symmetric_matrix, truncated_svd
from tests import datasets

KINDS = ("ease", "slim", "graph-filter", "pure-svd", "als")
LOW_RANK_SETTINGS = {"graph-filter": {"dim": 8}}


def simulate_dataset(seed=0, user_count=150, item_count=60, weighted=False):
    """Return ratings with skewed item popularity. The last item has no events."""
    rng = np.random.default_rng(seed)
    user, item = np.nonzero(
        rng.random((user_count, item_count)) < 0.6 / np.sqrt(1 + rng.permutation(item_count))
    )
    names = [f"{k:03}" for k in user], [f"{k:03}" for k in item]
    data = Dataset.from_columns(*names, items=["unused"], value=rng.integers(1, 6, len(user)))
    weight = rng.uniform(0.5, 2, len(user)) if weighted else np.ones(len(user))
    return data.with_events(replace(data.events, weight=weight.astype(np.float32)))


def fit_model(kind, data, threads=1, **settings):
    model = registry.create_model(kind, settings)
    model.fit(data, Run(threads=threads))
    return model


def to_dense(data):
    return data.matrix.toarray().astype(float)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Reduce block and chunk sizes, so that a small dataset is split like a large one."""
    sizes = {
        symmetric_matrix: {"STRIP_ROW_COUNT": 16, "UPDATE_COLUMN_COUNT": 24},
        truncated_svd: {"BLOCK_COLUMN_COUNT": 8, "BLOCK_ROW_COUNT": 25},
    }
    for module, values in (sizes | {slim: {"CHUNK_CANDIDATE_COUNT": 300}, als: {"CHUNK_COST": 500}}).items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def reference_ease(x, l2, activity=0, damping=0):
    inverse = np.linalg.inv((x.T * np.maximum(x.sum(axis=1), 1) ** -activity) @ x + l2 * np.eye(x.shape[1]))
    damping_factors = np.maximum((x > 0).sum(axis=0), 1) ** damping
    return (np.eye(len(inverse)) - inverse / inverse.diagonal()) * damping_factors[:, None] / damping_factors


@pytest.mark.parametrize(("weighted", "activity", "damping"), [(False, 0, 0), (True, 0.5, 0.2)])
def test_ease_matches_closed_form(weighted, activity, damping):
    data = simulate_dataset(weighted=weighted)
    model = fit_model("ease", data, l2=7, activity=activity, damping=damping)
    np.testing.assert_allclose(
        model.weights.toarray(), reference_ease(to_dense(data), 7, activity, damping), atol=1e-5
    )


def test_ease_keeps_largest_magnitude_weights():
    data = simulate_dataset()
    expected = reference_ease(to_dense(data), 7)
    expected[np.abs(expected) < np.sort(np.abs(expected))[:, [-10]]] = 0
    assert (expected < 0).any()
    np.testing.assert_allclose(
        fit_model("ease", data, l2=7, activity=0, neighbors=10).weights.toarray(), expected, atol=1e-5
    )


def test_ease_keeps_most_active_items_and_logs_count(caplog):
    data = simulate_dataset()
    with caplog.at_level(logging.INFO):
        weights = fit_model("ease", data, l2=7, activity=0, items=20).weights.toarray()
    assert "20 most active of 60 items" in caplog.text
    kept = np.sort(np.argsort(-data.item_degrees, kind="stable")[:20])
    expected = np.zeros_like(weights)
    expected[np.ix_(kept, kept)] = reference_ease(to_dense(data)[:, kept], 7)
    np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_ease_rejects_l2_too_small_for_collinear_items():
    with pytest.raises(GraphRecError, match="l2 is too small"):
        fit_model("ease", datasets.build_history_dataset({"u1": "AB"}), l2=1e-12, activity=0)


def test_published_neighbors_are_top_positive_weights(monkeypatch):
    monkeypatch.setattr("graphrec.models.matrix.item_weights.PUBLISHED_NEIGHBOR_COUNT", 5)
    model = fit_model("ease", simulate_dataset())
    expected = np.maximum(model.weights.toarray(), 0)
    expected[expected < np.sort(expected)[:, [-5]]] = 0
    np.testing.assert_array_equal(model.neighbors.toarray(), expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("solver", ["by users", "around hubs", "by gram"])
def test_slim_matches_reference_elastic_net(monkeypatch, solver, weighted):
    monkeypatch.setattr(slim, "MAX_GRAM_SIZE", 10**6 * (solver == "by gram"))
    monkeypatch.setattr(
        slim, "_find_hubs", lambda *_: np.array([7, 0, 3] if solver == "around hubs" else [], int)
    )
    data = simulate_dataset(weighted=weighted)
    weights = fit_model("slim", data, l1=0.5, l2=4, tolerance=1e-6, epochs=300).neighbors.toarray()
    gram = to_dense(data).T @ to_dense(data)
    for target in range(len(gram)):
        others = np.arange(len(gram)) != target
        cholesky_factor = np.linalg.cholesky(gram[np.ix_(others, others)] + 4 * np.eye(len(gram) - 1))
        expected = nnls(cholesky_factor.T, np.linalg.solve(cholesky_factor, gram[others, target] - 0.5))[0]
        np.testing.assert_allclose(weights[others, target], expected, atol=1e-4)
    assert not weights.diagonal().any()


def test_slim_regresses_only_on_nearest_items():
    data = simulate_dataset(weighted=True)
    gram = to_dense(data).T @ to_dense(data)
    cosines = (gram - np.diag(gram.diagonal())) / np.sqrt(gram.diagonal() + 1e-9)[:, None]
    weights = fit_model("slim", data, neighbors=4).neighbors.toarray()
    assert weights.any()
    assert not weights[cosines < np.sort(cosines, axis=0)[-4] - 1e-5].any()


@pytest.mark.parametrize(("count", "user_count"), [(5, 150), (30, 150), (100, 150), (30, 12)])
def test_truncated_svd_matches_dense_svd(count, user_count):
    data = simulate_dataset(user_count=user_count)
    values, vectors = truncated_svd.compute_truncated_svd(data.matrix, count, 12, Run(threads=2))
    _, singular, right = np.linalg.svd(to_dense(data))
    rank = min(count, np.count_nonzero(singular > 1e-6))
    np.testing.assert_allclose(values, singular[:rank] ** 2, rtol=1e-3)
    np.testing.assert_allclose(vectors @ vectors.T, right[:rank].T @ right[:rank], atol=2e-3)


def test_graph_filter_matches_formula():
    data = simulate_dataset(weighted=True)
    x = to_dense(data)
    items, users = np.maximum(x.sum(axis=0), 1), x.sum(axis=1)
    links = (x.T / np.maximum(users, 1) ** 0.5) @ x / items[:, None] ** 0.7 / items**0.3
    np.fill_diagonal(links, 0)
    links = (links / links.max()) ** 1.3
    _, singular, right = np.linalg.svd(x / np.sqrt(np.maximum(users, 1)[:, None] * items))
    values, basis = singular[:6] ** 2, right[:6].T
    scale = abs(np.trace(basis.T @ (links / items**0.4) @ basis)) / values.sum()
    gains = scale * (2 * values.mean() - 0.5 * np.minimum(values, 2.5 * values.mean()))
    low_rank_scores = (
        (x @ basis * gains) @ basis.T * items**0.4 * (users[:, None] / (x > 0).sum(axis=1).mean()) ** 0.4
    )
    model = fit_model("graph-filter", data, target=0.3, dim=6, low_pass=2, sharpen=0.5, epochs=12)
    scores = model.score(Queries(data.events))
    np.testing.assert_allclose(scores[:, :-1], (x @ links + low_rank_scores)[:, :-1], atol=2e-3)
    assert np.isneginf(scores[:, -1]).all()


def test_low_rank_term_recovers_planted_clusters_and_skips_empty_history():
    holdout = create_holdout(datasets.PlantedClusters().to_dataset(), "last")
    fitted_model = FittedModel.fit(
        "graph-filter", registry.create_model("graph-filter", {"dim": 8}), holdout.train, Run()
    )
    assert (
        evaluate_ranking(
            FittedModel.fit("popular", registry.create_model("popular"), holdout.train, Run()), holdout
        )["hit@10"]
        < 0.5
    )
    assert evaluate_ranking(fitted_model, holdout)["hit@10"] > 0.8
    loaded, queries = FittedModel.from_bytes(fitted_model.to_bytes()).model, Queries(holdout.train.events)
    np.testing.assert_array_equal(loaded.score(queries), fitted_model.model.score(queries))
    assert np.isneginf(loaded.score(Queries(Events.from_columns([], [], (1, 48))))).all()


@pytest.mark.parametrize("kind", ["ease", "graph-filter"])
def test_contributions_sum_to_score(kind):
    data = simulate_dataset(weighted=True)
    model = fit_model(kind, data, history=4, **LOW_RANK_SETTINGS.get(kind, {}))
    query = Queries(data.events.select_rows(np.array([3])))
    contributions, scores = (
        model.compute_contributions(query, np.arange(60)),
        csr_array(model.score(query)).toarray(),
    )
    np.testing.assert_allclose(contributions.sum(axis=1), scores[0, :60], atol=1e-5)
    assert contributions.shape[1] > 4
    assert not contributions[:, :-4].any()


def test_pure_svd_matches_truncated_svd():
    data = simulate_dataset()
    left, singular, right = np.linalg.svd(to_dense(data), full_matrices=False)
    scores = fit_model("pure-svd", data, dim=6, epochs=12).score(Queries(data.events))
    np.testing.assert_allclose(scores[:, :-1], (left[:, :6] * singular[:6] @ right[:6])[:, :-1], atol=2e-3)


def test_mean_fill_reconstructs_ratings_and_imputes_item_means():
    data = simulate_dataset()
    model, queries = fit_model("pure-svd", data, dim=60, fill="mean"), Queries(data.events)
    predicted = model.predict_ratings(queries, csr_array(np.ones(data.matrix.shape))).reshape(
        data.matrix.shape
    )
    expected = np.tile(model.bias, (len(queries), 1))
    expected[data.events.row, data.events.item] = data.events.value
    np.testing.assert_allclose(predicted, expected, atol=2e-3)
    most_rated_item = data.item_degrees.argmax()
    assert model.bias[most_rated_item] == pytest.approx(
        data.events.value[data.events.item == most_rated_item].mean(), abs=0.05
    )


def test_pure_svd_rating_errors_name_fill_setting():
    with pytest.raises(GraphRecError, match=r"needs ratings.*fill=zero"):
        fit_model("pure-svd", datasets.build_history_dataset(datasets.NESTED_HISTORIES), fill="mean")
    data = simulate_dataset()
    with pytest.raises(UsageError, match="fill=mean"):
        fit_model("pure-svd", data).predict_ratings(Queries(data.events), data.matrix)


def reference_least_squares(x, fixed, alpha, l2):
    fixed, penalty = fixed.astype(float), l2 * np.eye(fixed.shape[1])
    systems = ((fixed.T * (1 + alpha * row), row > 0) for row in x)
    return np.array(
        [np.linalg.solve(left @ fixed + penalty, left @ preferences) for left, preferences in systems]
    )


@pytest.mark.parametrize("dim", [3, 20])
def test_als_converges_to_least_squares_fixed_point(dim):
    data = simulate_dataset(weighted=True)
    model, x = fit_model("als", data, dim=dim, alpha=3, l2=8, epochs=150), to_dense(data)
    active, users = model.get_user_vectors()
    np.testing.assert_allclose(users, reference_least_squares(x, model.factors, 3, 8)[active], atol=2e-3)
    np.testing.assert_allclose(model.factors, reference_least_squares(x[active].T, users, 3, 8), atol=2e-3)
    assert np.abs(users).max() > 0.1


def test_als_folds_in_exactly_only_users_without_stored_vector():
    data = simulate_dataset(weighted=True)
    model = fit_model("als", data, dim=9, alpha=3, l2=8)
    state = np.full((len(data.users), 9), np.nan, np.float32)
    expected = reference_least_squares(to_dense(data), model.factors, 3, 8)
    state[::3] = expected[::3] = 7
    np.testing.assert_allclose(
        model.compute_user_vectors(Queries(data.events, state=state)), expected, atol=1e-5
    )


def test_sparse_candidate_scores_match_dense_scores():
    data = simulate_dataset()
    model, queries = (
        fit_model("pure-svd", data, fill="mean"),
        Queries(data.events.filter_by_mask(data.events.row > 0)),
    )
    row = np.arange(len(queries))
    scores = model.score(queries, csr_array((np.ones(len(row)), (row, row % 61))))
    expected = model.score(queries)[row, row % 61]
    assert np.diff(scores.indptr).tolist() == np.isfinite(expected).tolist()
    np.testing.assert_allclose(scores.data, expected[np.isfinite(expected)], atol=1e-5)


def test_session_vectors_are_not_used_as_user_vectors():
    data = datasets.PlantedClusters().to_dataset()
    holdout = create_holdout(
        data.with_events(replace(data.events, session=data.events.recency_rank.astype("i4") // 3)), "last"
    )
    model = registry.create_model("als", {"events.group": "session", "dim": 4})
    assert evaluate_ranking(FittedModel.fit("als", model, holdout.train, Run()), holdout)["hit@10"] > 0.8


@pytest.mark.parametrize("kind", KINDS)
def test_fit_is_independent_of_thread_count(kind):
    data = simulate_dataset()
    models = (registry.create_model(kind, LOW_RANK_SETTINGS.get(kind)) for _ in range(2))
    single_threaded, multi_threaded = (
        FittedModel.fit(kind, next(models), data, Run(threads=threads)) for threads in (1, 3)
    )
    assert single_threaded.to_bytes() == multi_threaded.to_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_missing_events_or_insufficient_memory_raises(kind, monkeypatch):
    with pytest.raises(GraphRecError, match=f"{kind} needs events.*deepwalk"):
        fit_model(kind, Dataset.from_columns(links=[("A", "B", "link", 1.0, False)]))
    monkeypatch.setattr(checks, "get_free_memory", lambda: 100)
    with pytest.raises(GraphRecError, match=r"GB is free\. Lower"):
        fit_model(kind, simulate_dataset())
