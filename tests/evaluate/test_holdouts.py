"""Holdouts do not leak future events, and metrics match their definitions."""

import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

from graphrec.data.dataset import Dataset
from graphrec.data.ids import format_guest_id
from graphrec.data.splits import holdouts
from graphrec.errors import GraphRecError, UsageError
from graphrec.evaluate import embeddings, metrics, negatives, ranking
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.models import checks, registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from tests import datasets


def fit_model(kind, data):
    return FittedModel.fit(kind, registry.create_model(kind), data, Run())


def describe_queries(holdout):
    """Return each query's user, history and targets as ids."""
    items = np.array(holdout.train.items.keys)
    return [
        (
            holdout.train.users[user],
            "".join(items[holdout.histories.select_rows(np.array([user])).item]),
            "".join(items[targets > 0]),
        )
        for user, targets in zip(holdout.users, holdout.targets.toarray(), strict=True)
    ]


def test_time_cut_is_global_and_inclusive_for_test_set():
    data = Dataset.from_columns("uuuv", "ABCA", time=[1000, 2000, 3000, 3000])
    holdout = holdouts.create_holdout(data, cut="1970-01-01T00:00:02")
    assert holdout.train.events.time.tolist() == [1000]
    assert (describe_queries(holdout), holdout.cold_user_count) == ([("u", "A", "BC")], 1)


def test_degrees_exclude_events_after_cut():
    data = Dataset.from_columns("1122233331", "ABABCABCDC", time=range(10))
    fitted_model = fit_model("adamic-adar", holdouts.create_holdout(data, cut=0.95).train)
    assert fitted_model.model.score_similar_items(np.array([0]))[0, 1] == pytest.approx(3.074282, abs=1e-6)


def test_model_fitted_on_test_events_is_rejected():
    data = Dataset.from_columns("uv" * 10, "ABCDEFGHIJ" * 2, time=range(20), session="aabbccddeeffgghhiijj")
    for split in holdouts.SPLITS:
        with pytest.raises(GraphRecError, match="test events may have leaked"):
            ranking.evaluate_ranking(fit_model("popular", data), holdouts.create_holdout(data, split, 0.3))


def test_windows_are_consecutive():
    data = Dataset.from_columns("u" * 10, "ABCDEFGHIJ", time=range(10))
    assert [
        describe_queries(window) for window in holdouts.create_holdouts(data, cut=0.6, window_count=2)
    ] == [
        [("u", "ABCDEF", "GH")],
        [("u", "ABCDEFGH", "IJ")],
    ]


def test_new_guest_is_tested_on_last_item_and_excluded_from_training():
    data = Dataset.from_columns(["u", "u", *[format_guest_id("s")] * 4], "ABABCA", time=range(6))
    holdout = holdouts.create_holdout(data, cut=0.4)
    assert describe_queries(holdout) == [(format_guest_id("s"), "AB", "C")]
    assert len(holdout.train.events) == 2


def test_last_split_holds_out_last_new_item_with_ties_in_file_order():
    data = Dataset.from_columns("uuuuvw", "CBABAA", time=[5] * 6)
    assert describe_queries(holdouts.create_holdout(data, "last")) == [("u", "CB", "A")]
    assert describe_queries(holdouts.create_holdout(Dataset.from_columns("uuu", "CBA"))) == [("u", "CB", "A")]


def test_test_set_can_contain_new_users_and_items():
    train = Dataset.from_columns(
        "uv", "BD", item_attributes=[("D", "k", "x")], links=[("B", "D", "l", 1.0, True)]
    )
    holdout = holdouts.create_holdout_from_test_set(train, Dataset.from_columns("uuat", "ABDD"), "")
    assert (describe_queries(holdout), holdout.cold_user_count) == ([("u", "B", "A")], 2)
    assert holdout.train.item_attributes.toarray().tolist() == [[0], [0], [1]]
    assert dict(holdout.train.links.build_adjacency_matrix().todok()) == {(1, 2): 1}


@pytest.mark.parametrize(
    ("cut", "error"), [(0, UsageError), ("soon", UsageError), ("1999-01-01", GraphRecError)]
)
def test_invalid_cut_is_rejected(cut, error):
    with pytest.raises(error, match="cut"):
        holdouts.create_holdout(datasets.build_history_dataset(datasets.NESTED_HISTORIES), cut=cut)


def test_sampled_negatives_are_unseen_and_ties_do_not_favor_targets():
    holdout = negatives.add_sampled_negatives(
        holdouts.create_holdout(datasets.PlantedClusters().to_dataset(), "last"), 19
    )
    assert (np.diff(holdout.candidates.indptr) == 20).all()
    assert not holdout.candidates.multiply(holdout.train.matrix[holdout.users]).nnz
    constant = fit_model("popular", holdout.train)
    constant.model.popularity[:] = 1
    assert 0.35 < ranking.evaluate_ranking(constant, holdout)["hit@10"] < 0.65


def test_metrics_match_hand_computed_values():
    targets = csr_array([[0, 1, 1], [1, 0, 0]])
    scores = metrics.compute_accuracy(
        metrics.mask_hits(np.array([[0, 1], [-1, -1]]), targets), np.array([2, 1])
    )
    assert scores["ndcg"] == pytest.approx([0.386853, 0], abs=1e-6)
    assert [scores[name].mean() for name in ("hit", "recall", "mrr")] == [0.5, 0.25, 0.25]
    assert metrics.compute_coverage(np.tile(np.arange(10), (50, 1)), 1000) == 0.01
    assert metrics.compute_novelty(np.array([[0, 1, -1]]), np.array([8, 2]), 8) == 1
    assert metrics.compute_margin_of_error(np.array([0.0, 1.0] * 50)) == pytest.approx(0.0985, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, targets = rng.random((40, 30)), rng.random((40, 30)) < 0.2
    targets[:, 0] = True
    ranked_lists = np.argsort(-scores, axis=1)
    actual = metrics.compute_accuracy(
        metrics.mask_hits(ranked_lists[:, :5], csr_array(targets)), targets.sum(axis=1)
    )
    assert actual["ndcg"].mean() == pytest.approx(ndcg_score(targets, scores, k=5))
    single_targets = np.eye(30)[rng.integers(30, size=40)]
    actual = metrics.compute_accuracy(
        metrics.mask_hits(ranked_lists, csr_array(single_targets)), np.ones(40, int)
    )
    assert actual["mrr"].mean() == pytest.approx(
        label_ranking_average_precision_score(single_targets, scores)
    )
    features = (rng.random((30, 8)) < 0.2).astype(float)
    cosines = [cosine_similarity(features[row])[np.triu_indices(5, 1)].mean() for row in ranked_lists[:, :5]]
    assert metrics.compute_diversity(ranked_lists[:, :5], csr_array(features)) == pytest.approx(
        1 - np.mean(cosines)
    )


def test_diversity_memory_is_bounded_for_popular_items(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_CHUNK_ENTRY_COUNT", 20_000)
    features, ranked_lists = csr_array(np.ones((2, 5000), np.float32)), np.tile([0, 1], (200, 1))
    tracemalloc.start()
    try:
        assert metrics.compute_diversity(ranked_lists, features) == pytest.approx(0, abs=1e-9)
        assert tracemalloc.get_traced_memory()[1] < 200 * 5000 * 2
    finally:
        tracemalloc.stop()


def test_group_metrics_sum_to_overall_metrics():
    holdout = holdouts.create_holdout(datasets.PlantedClusters().to_dataset(), "random", 0.7)
    result = ranking.evaluate_ranking(fit_model("swing", holdout.train), holdout)
    assert sum(group["users"] * group["ndcg@10"] for group in result["by_activity"]) == pytest.approx(
        result["users"] * result["ndcg@10"]
    )
    assert sum(group["pairs"] for group in result["by_popularity"]) == holdout.targets.nnz


def test_rating_baseline_is_smoothed_item_mean():
    data = Dataset.from_columns("uuvv", "ABAB", time=[0, 1, 0, 9], value=[5, 2, 5, 1])
    result = evaluate_ratings(None, holdouts.create_holdout(data, cut=0.8))
    assert (result["ratings"], result["rmse"]) == (1, pytest.approx((2 + 5 * 4) / 6 - 1))


def test_quantity_values_are_not_evaluated_as_ratings():
    ratings = [("u", "A", 0, 5), ("u", "B", 1, 2), ("v", "A", 0, 5), ("w", "B", 1, 1), ("v", "B", 9, 1)]
    rating_rows = [(*row, "rate", row[3] < 2) for row in ratings]
    quantity_rows = [
        ("w", "A", 2, 40, "buy", False),
        ("w", "A", 3, -40, "return", True),
        ("u", "C", 9, 70, "buy", False),
    ]

    def compute_errors(rows, types):
        user, item, time, value, kind, passed = zip(*rows, ("v", "C", 9, np.nan, "view", False), strict=True)
        data = Dataset.from_columns(user, item, time=time, value=value, type=kind, passed=passed)
        holdout = holdouts.create_holdout(data, cut="1970-01-01T00:00:00.009")
        model = registry.create_model("slope-one", {"events.types": types, "familiar": 0})
        fitted_model = FittedModel.fit("slope-one", model, holdout.train, Run())
        results = evaluate_ratings(None, holdout, types), evaluate_ratings(fitted_model, holdout)
        return fitted_model.rating_scale.low, [(result["ratings"], result["rmse"]) for result in results]

    assert compute_errors(rating_rows + quantity_rows, ["rate"]) == compute_errors(rating_rows, None)


def test_held_out_links_are_removed_in_both_directions():
    ring = [(str(k), str((k + step) % 30), "l", 1.0, True) for k in range(30) for step in (1, -1)]
    holdout = embeddings.hold_out_links(Dataset.from_columns(links=ring))
    full_matrix, train_matrix = (
        data.links.build_adjacency_matrix().toarray()
        for data in (Dataset.from_columns(links=ring), holdout.train)
    )
    first, second = holdout.pairs.T
    assert (full_matrix[first, second] > 0).tolist() == holdout.labels.tolist() == [True] * 10 + [False] * 10
    assert not (train_matrix + train_matrix.T)[first, second].any()
    angles = np.array(holdout.train.items.keys, float) * 2 * np.pi / 30
    vectors = np.column_stack((np.cos(angles), np.sin(angles)))
    assert holdout.compute_auc(embeddings.compute_pair_cosines(vectors, holdout.pairs)) == 1


def test_label_f1_distinguishes_informative_vectors_from_noise():
    labels = np.eye(4)[np.arange(200) % 4]
    assert embeddings.compute_label_f1(labels, csr_array(labels), repeat_count=2) == {
        "micro_f1": 1,
        "macro_f1": 1,
    }
    noise = np.random.default_rng(0).random((200, 4))
    assert embeddings.compute_label_f1(noise, csr_array(labels), repeat_count=2)["micro_f1"] < 0.4


def test_label_count_exceeding_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 10_000)
    with pytest.raises(GraphRecError, match="fewer values"):
        embeddings.compute_label_f1(np.eye(100), csr_array(np.eye(100)))
