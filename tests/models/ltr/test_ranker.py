"""Validation folds without leakage, tree scoring in numpy, and the blend and ranker models."""

from dataclasses import replace
from functools import cache

import lightgbm
import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

from graphrec.data.arrays.top_k import select_top_k
from graphrec.data.events import Events
from graphrec.data.splits.folds import create_folds
from graphrec.data.splits.history_order import infer_history_order
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import UsageError
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.embedding.vectors import normalize_rows
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr import mlp, similarity_features, trees
from graphrec.models.ltr.trainer import RankerTrainer
from tests import datasets, seasonal_data

HOLDOUT = create_holdout(seasonal_data.build_seasonal_dataset())
SETTINGS = {"models": "rp3beta,rp3beta/recent,popular", "cases": 400, "trees": 40, "candidates": 60}


def fit_model(kind, settings, data=HOLDOUT.train, threads=1):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run(threads=threads))


@cache
def fit_ranker(threads=1):
    return fit_model("ranker", SETTINGS, threads=threads)


def test_numpy_tree_scores_match_lightgbm(monkeypatch):
    rng = np.random.default_rng(0)
    boosters = []
    train = lightgbm.train
    features = rng.normal(size=(1500, 6)).round(1).astype(np.float32)
    labels = (features[:, 0] * features[:, 1] > 0.3) * 2 - (features[:, 2] > 1) * 0.5
    features[rng.random(features.shape) < 0.1] = np.nan
    monkeypatch.setattr(
        lightgbm, "train", lambda *args, **kwargs: boosters.append(train(*args, **kwargs)) or boosters[0]
    )
    tree_ensemble = trees.train_trees(
        trees.RankingData(features, labels, np.full(100, 15)), 20, Run(threads=1)
    )
    expected = boosters[0].predict(np.fmax(features, trees.MISSING_VALUE))
    np.testing.assert_allclose(tree_ensemble.score(features), expected, atol=1e-5)
    assert set(list(tree_ensemble.get_feature_importance("abcdef"))[:3]) == set("abc")


def test_targets_are_later_than_history_and_training_data():
    data = seasonal_data.build_seasonal_dataset()
    first_interaction_times = np.full(data.matrix.shape, np.iinfo(np.int64).max)
    np.minimum.at(first_interaction_times, (data.events.row, data.events.item), data.events.time)
    all_folds = list(create_folds(data, "times", 3, 500, 0))
    assert len(all_folds) == 3
    for fold in all_folds:
        query, item = fold.targets.nonzero()
        history_end_times = fold.histories.time[fold.histories.indptr[1:] - 1]
        assert set(query) == set(range(len(fold.users)))
        assert (first_interaction_times[fold.users[query], item] > history_end_times[query]).all()
        assert first_interaction_times[fold.users[query], item].min() > fold.train_data.events.last_time


@pytest.mark.parametrize("order", ["sequence", "unordered"])
def test_untimed_targets_are_absent_from_histories_and_training_data(order):
    all_folds = list(
        create_folds(
            seasonal_data.build_seasonal_dataset(seasonal_data.generate_events().drop("time")),
            order,
            3,
            500,
            0,
        )
    )
    assert sum(len(set(fold.users)) for fold in all_folds) == len(
        {user for fold in all_folds for user in fold.users}
    )
    for fold in all_folds:
        assert fold.targets.nnz >= len(fold.users) > 100
        assert not fold.targets.multiply(fold.histories.matrix + fold.train_data.matrix[fold.users]).nnz


def test_features_are_independent_of_future_items():
    def build_last_fold(data):
        trainer = RankerTrainer(
            registry.create_model("ranker", SETTINGS | {"windows": 1}).settings, data, Run(threads=1)
        )
        [(_, candidates)], [fold] = trainer.iterate_folds(), trainer.folds
        returning_queries = np.flatnonzero(candidates.has_new_events == 0)
        return fold, {
            fold.users[query]: candidates.select_queries(np.array([query])) for query in returning_queries
        }

    data = seasonal_data.build_seasonal_dataset()
    fold, before = build_last_fold(data)
    is_future, item = data.events.time > fold.train_data.events.last_time, data.events.item
    _, after = build_last_fold(
        data.with_events(replace(data.events, item=np.where(is_future, item[::-1], item)))
    )
    shared_users = before.keys() & after.keys()
    assert len(shared_users) > 50
    for user in shared_users:
        np.testing.assert_array_equal(before[user].source_scores, after[user].source_scores)
        np.testing.assert_array_equal(before[user].features, after[user].features)
    assert any((before[user].labels != after[user].labels).any() for user in shared_users)


def test_log_sorted_by_id_is_unordered_and_uses_random_split():
    events = seasonal_data.generate_events().drop("time").unique(maintain_order=True)
    numerically_sorted = events.sort("user", pl.col("item").str.slice(1).cast(int))
    for sorted_events in (numerically_sorted, events.sort("user", "item"), numerically_sorted.reverse()):
        assert infer_history_order(seasonal_data.build_seasonal_dataset(sorted_events)) == "unordered"
    assert infer_history_order(seasonal_data.build_seasonal_dataset(events)) == "sequence"
    assert "random" in create_holdout(seasonal_data.build_seasonal_dataset(numerically_sorted)).description
    assert "last" in create_holdout(seasonal_data.build_seasonal_dataset(events)).description


def test_ranker_learns_seasonality_that_sources_miss():
    blend = fit_model("blend", {"models": SETTINGS["models"]})
    assert (
        evaluate_ranking(fit_ranker(), HOLDOUT)["ndcg@10"] > 1.3 * evaluate_ranking(blend, HOLDOUT)["ndcg@10"]
    )
    importance = fit_ranker().model.get_feature_importance()
    assert sum(importance.values()) == pytest.approx(1, abs=0.01)
    assert any(
        feature_name in next(iter(importance))
        for feature_name in (
            "decayed_popularity",
            "trend",
            "item_age",
            "mean_history_position",
            "last_item_rate",
        )
    )


def test_ranker_scores_are_independent_of_threads_serialization_and_batching():
    assert fit_ranker(3).to_bytes() == fit_ranker().to_bytes()
    events = HOLDOUT.histories.select_rows(HOLDOUT.users[:20])
    scores, loaded = (
        fit_ranker().model.score(Queries(events)),
        FittedModel.from_bytes(fit_ranker().to_bytes()).model,
    )
    for row in (0, 7):
        query = Queries(events.select_rows(np.array([row])))
        np.testing.assert_allclose(loaded.score(query)[0], scores[row], rtol=1e-5)
        top_items = np.argsort(-scores[row])[:5]
        contributions = loaded.get_member_contributions(query, top_items)
        np.testing.assert_allclose(sum(contributions.values()), scores[row, top_items], rtol=1e-5)
        assert contributions.keys() == set(loaded.sources)
        blend_scores = loaded.copy_without_reranker().score(query)[0, top_items]
        assert (scores[row, top_items] - blend_scores).max() > 0


def test_blend_sums_square_roots_normalized_by_top_unseen_score():
    data = datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES)
    blend = fit_model(
        "blend", {"models": "adamic-adar:2,swing", "each.swing.beta": 0, "fresh": "swing:3"}, data
    ).model
    # From A, Adamic/Adar gives B, C and D 3.074282, 1.631587 and 0.721348, and Swing gives 11/12 and 1/4.
    adamic_adar_scores, swing_scores = (
        np.sqrt(np.array([3.074282, 1.631587, 0.721348]) / 3.074282),
        np.sqrt([1, 3 / 11, 0]),
    )
    item_list_events = Events.from_items(np.array([0]), 5)
    stored_events = replace(item_list_events, order=np.array([0]), time=np.array([datasets.START_TIME]))
    for events, weight in ((stored_events, 1), (item_list_events, 3)):
        expected = [-np.inf, *(2 * adamic_adar_scores + weight * swing_scores), -np.inf]
        np.testing.assert_allclose(blend.score(Queries(events))[0], expected, rtol=1e-5)


def test_serialization_preserves_member_event_settings_and_requirements():
    data = datasets.PlantedClusters().to_dataset()
    member_settings = {"popular@buys": {"events.types": "buy"}, "friends.decay": 0}
    loaded = FittedModel.from_bytes(
        fit_model(
            "blend", {"models": "popular,popular@buys,friends", "each": member_settings}, data
        ).to_bytes()
    )
    totals = [
        np.maximum(loaded.model.members[name].model.popularity, 0).sum()
        for name in ("popular", "popular@buys")
    ]
    assert totals == [720, 120]
    assert (loaded.model.required_inputs, loaded.model.friend_hop_count) == ({"friends"}, 1)


def test_cold_item_is_similar_to_items_with_shared_attributes():
    brands = [("A", "brand", "x"), ("new", "brand", "x"), ("B", "brand", "y"), ("C", "brand", "y")]
    data = datasets.build_history_dataset(datasets.NESTED_HISTORIES, item_attributes=brands)
    scores_for_a, scores_for_new = fit_model(
        "blend", {"models": "swing,content"}, data
    ).model.score_similar_items(data.items.get_indices(["A", "new"]))
    assert (
        scores_for_a[1] > scores_for_a[2] > scores_for_a[4] > scores_for_a[3]
    )  # B and C by co-occurrence, then the new item; D is unscored
    assert np.flatnonzero(np.isfinite(scores_for_new[:4])).tolist() == [0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": "swong"}, "Did you mean 'swing'"),
        ({"models": "swing/old"}, "Unknown view 'old'"),
        ({"models": "swing:0"}, "a weight above 0"),
        ({"each.ease.l2": 1}, "Unknown member 'ease'"),
        ({"each.swing.dimm": 1}, "Unknown setting 'dimm'"),
        ({"fresh": "ease"}, "add it to models"),
        ({"models": "auto"}, "cannot be an ensemble member"),
    ],
)
def test_invalid_member_settings_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        fit_model("blend", settings, datasets.build_history_dataset(datasets.NESTED_HISTORIES))


def test_similarity_features_match_reference_implementation():
    members = registry.create_model("blend", {"models": "rp3beta,als"}).settings.fit_members(
        ["rp3beta", "als"], HOLDOUT.train, Run(threads=1)
    )
    neighbor_matrix, vectors = (
        members["rp3beta"].model.neighbors.toarray(),
        normalize_rows(members["als"].model.factors),
    )
    rng, events = np.random.default_rng(0), HOLDOUT.histories.select_rows(HOLDOUT.users[:6])
    events = events.filter_by_mask(events.row != 2)
    items = np.array([rng.permutation(events.n_items)[:40] for _ in range(6)])
    blend_scores = -np.sort(rng.random(items.shape, np.float32))
    feature_sources = similarity_features.select_feature_sources(members)
    actual = similarity_features.compute_features(members, feature_sources, events, items, blend_scores)
    assert len(actual) == len(similarity_features.get_feature_names(feature_sources)) == 8
    for row, candidates in enumerate(items):
        history = events.select_rows(np.array([row])).distinct.item[-similarity_features.MAX_HISTORY_LENGTH :]
        probabilities, top_slice = softmax(blend_scores[row]), slice(similarity_features.TOP_CANDIDATE_COUNT)
        candidate_scores = probabilities[top_slice] @ neighbor_matrix[candidates[top_slice]][:, candidates]
        neighbor_scores, cosines = (
            neighbor_matrix[history][:, candidates],
            vectors[history] @ vectors[candidates].T,
        )
        if not len(history):
            neighbor_scores = cosines = np.zeros((1, len(candidates)))
        expected = [
            *(
                neighbor_scores.max(0),
                neighbor_scores.max(0) / (neighbor_scores.sum(0) + 1e-9),
                (neighbor_scores > 0).mean(0),
                np.sqrt(candidate_scores / candidate_scores.max()),
            ),
            *(
                cosines.max(0),
                cosines.mean(0),
                cosines[-1],
                probabilities @ vectors[candidates] @ vectors[candidates].T,
            ),
        ]
        np.testing.assert_allclose(actual[:, row], expected, atol=1e-4)


def generate_ranking_data(score_function, query_count, seed):
    """Return queries of five rows each, in which the row that maximizes `score_function` is the positive."""
    features = np.random.default_rng(seed).normal(size=(query_count * 5, 4)).astype(np.float32)
    features[:, 3] = 0
    scores = score_function(features).reshape(query_count, 5)
    labels = (scores == scores.max(axis=1, keepdims=True)).ravel().astype(np.float32)
    return trees.RankingData(features, labels, np.full(query_count, 5), np.zeros(len(labels), np.float32))


def test_mlp_learns_interaction_and_ignores_constant_feature():
    train_data, test_data = (
        generate_ranking_data(lambda x: x[:, 0] * x[:, 1], 1000, seed) for seed in (0, 1)
    )
    network = mlp.train_mlp(train_data, 20, 0)
    scores = network.score(test_data.features)
    assert test_data.labels.reshape(-1, 5)[np.arange(1000), scores.reshape(-1, 5).argmax(axis=1)].mean() > 0.8
    np.testing.assert_array_equal(network.score(test_data.features + np.float32([0, 0, 0, 9])), scores)


def test_mlp_gradients_match_finite_differences():
    ranking_data = generate_ranking_data(lambda x: x[:, 0], 30, 0)
    network = mlp.MLP(
        *(parameter.astype(float) for parameter in mlp.train_mlp(ranking_data, 2, 0).to_arrays().values())
    )

    def compute_loss():
        scores = network.compute_activations(ranking_data.features) @ network.output_weights
        return -np.log(softmax(scores.reshape(-1, 5), axis=1).ravel()) @ ranking_data.labels / 30

    for parameter, gradient in zip(
        (network.hidden_weights, network.hidden_biases, network.output_weights),
        network.compute_gradients(ranking_data),
        strict=True,
    ):
        for index in range(4):
            initial_loss = compute_loss()
            parameter.flat[index] += 1e-6
            assert (compute_loss() - initial_loss) / 1e-6 == pytest.approx(gradient.flat[index], abs=1e-4)


@pytest.mark.parametrize("width", [7, 330, 6001])
def test_top_k_matches_full_sort(width):
    scores = np.maximum(np.random.default_rng(width).normal(-2, 1, (9, width)), 0)
    scores[0, -1] = 9
    actual = select_top_k(scores, 10)
    np.testing.assert_array_equal(np.take_along_axis(scores, actual, 1), -np.sort(-scores)[:, :10])
    assert all(len(set(row)) == len(row) for row in actual.tolist())


@pytest.mark.parametrize("width", [8, 11, 5000])
def test_top_k_breaks_ties_by_lower_column(width):
    scores = np.random.default_rng(0).integers(1, 40, (6, width)).astype(np.float32)
    np.testing.assert_array_equal(
        select_top_k(scores, 10), np.argsort(-scores, axis=1, kind="stable")[:, :10]
    )
