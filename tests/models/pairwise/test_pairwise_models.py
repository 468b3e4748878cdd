"""Behavior of the pairwise models beyond the model contract."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.splits.holdouts import create_holdout
from graphrec.data.vocabulary import Vocabulary
from graphrec.errors import GraphRecError
from graphrec.evaluate.ranking import evaluate_ranking
from graphrec.models import checks, registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.matrix import ease
from graphrec.models.pairwise import epochs
from graphrec.models.pairwise.sbpr import count_friend_items
from tests import datasets

CLUSTER_DATA = datasets.PlantedClusters().to_dataset()
HOLDOUT = create_holdout(CLUSTER_DATA, "last")
KINDS = ("bpr", "cml", "fism", "fm", "sbpr", "fpmc", "transrec")


def fit_model(kind, data=CLUSTER_DATA, run=Run(), **settings):  # noqa: B008
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, run)


def get_top_item_clusters(scores, n=6):
    return {CLUSTER_DATA.items[item][:2] for item in np.argsort(-scores)[:n]}


@pytest.mark.parametrize("kind", KINDS)
def test_unseen_users_are_folded_in(kind):
    events = HOLDOUT.train.events
    unseen = np.flatnonzero(HOLDOUT.users % 5 == 0)
    train = HOLDOUT.train.with_events(events.filter_by_mask(events.row % 5 != 0))
    holdout = replace(HOLDOUT, train=train, users=HOLDOUT.users[unseen], targets=HOLDOUT.targets[unseen])
    assert evaluate_ranking(fit_model(kind, train), holdout)["hit@10"] > 0.7  # chance is 0.23


@pytest.mark.parametrize("kind", ["bpr", "fism", "fm", "transrec"])
def test_large_dataset_uses_replicas_if_seeded_else_lock_free(kind, monkeypatch, caplog):
    monkeypatch.setattr(epochs, "MIN_PARALLEL_EXAMPLE_COUNT", 0)
    caplog.set_level("INFO")
    single_threaded, multi_threaded = (
        fit_model(kind, HOLDOUT.train, Run(threads=threads)) for threads in (1, 4)
    )
    assert single_threaded.to_bytes() == multi_threaded.to_bytes()
    assert evaluate_ranking(single_threaded, HOLDOUT)["hit@10"] > 0.8
    assert "lock-free" not in caplog.text
    assert (
        evaluate_ranking(fit_model(kind, HOLDOUT.train, Run(threads=4, is_deterministic=False)), HOLDOUT)[
            "hit@10"
        ]
        > 0.8
    )
    assert "lock-free" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_insufficient_memory_for_vectors_raises(kind, monkeypatch):
    monkeypatch.setattr(checks, "get_free_memory", lambda: 80_000)
    with pytest.raises(GraphRecError, match="Lower dim"):
        fit_model(kind, dim=1000)


@pytest.mark.parametrize(("kind", "message"), [("fm", "attributes.*try bpr"), ("sbpr", "links.*try bpr")])
def test_missing_input_error_suggests_another_model(kind, message):
    with pytest.raises(GraphRecError, match=message):
        fit_model(kind, datasets.build_history_dataset(datasets.NESTED_HISTORIES))


@pytest.mark.parametrize("kind", ["cml", "ease"])
def test_recorded_data_dependent_settings_reproduce_model(kind, monkeypatch):
    monkeypatch.setattr(ease, "MAX_WEIGHT_COUNT", 5 * len(CLUSTER_DATA.items))
    original = fit_model(kind)
    assert (
        fit_model(kind, **original.model.settings.model_dump(mode="json")).to_bytes() == original.to_bytes()
    )


def test_higher_event_weight_raises_score():
    rows = [
        (f"u{k}", item, kind)
        for k in range(20)
        for item, kind in (("A", "view"), ("B", "buy"), ("S", "view"))
    ]
    rows += [(f"v{k}", item, "view") for k in range(20) for item in "CDE"]
    user, item, kind = zip(*rows, strict=True)
    data = Dataset.from_columns(user, item, type=kind)
    query = Queries(Events.from_items(data.items.get_indices(["S"]), len(data.items)))
    for weights, first, second in (("buy:10", 1, 0), ("buy:0.1", 0, 1)):
        scores = fit_model("bpr", data, **{"events.weights": weights}).model.score(query)[0]
        assert scores[first] > scores[second] + 0.1


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_weight_range_does_not_diverge(kind):
    model = fit_model(kind, **{"events.half_life": "1m"}).model
    assert np.abs(model.factors).max() < 10


def test_fism_scores_match_formula_and_contributions_sum_to_them():
    data = CLUSTER_DATA.expand_vocabularies(
        CLUSTER_DATA.users, Vocabulary.from_keys([*CLUSTER_DATA.items, "zz"])
    )
    model, history = fit_model("fism", data, alpha=0.7).model, np.array([3, 48, 20, 5])  # 48 has no events
    query, items = Queries(Events.from_items(history, 49)), np.arange(48)
    expected = model.factors @ model.context_vectors[[3, 20, 5]].sum(axis=0) / 3**0.7 + model.bias
    np.testing.assert_allclose(model.score(query)[0, :48], expected[:48], atol=1e-5)
    contributions = model.compute_contributions(query, items)
    np.testing.assert_allclose(contributions.sum(axis=1) + model.bias[:48], expected[:48], atol=1e-5)
    assert not contributions[:, 1].any()


def test_fism_item_does_not_predict_itself():
    data = datasets.build_history_dataset({f"u{k}": "ABCDEF"[k % 6] for k in range(60)})
    model = fit_model("fism", data, regularization=0).model
    assert np.abs(np.einsum("ij,ij->i", model.factors, model.context_vectors)).max() < 0.05


def test_cml_ranks_by_distance_within_the_unit_ball():
    model = fit_model("cml").model
    _, users = model.get_user_vectors()
    assert np.linalg.norm(np.vstack((users, model.factors)), axis=1).max() < 1 + 1e-5
    distances = ((users[:, None] - model.factors) ** 2).sum(axis=2)
    scores = model.score(Queries(CLUSTER_DATA.events, state=users))
    np.testing.assert_allclose(-2 * scores + (users**2).sum(axis=1, keepdims=True), distances, atol=1e-5)


def test_fm_scores_cold_users_and_items_from_attributes():
    items = [(item, "city", item[:2]) for item in (*CLUSTER_DATA.items, "i3-new")]
    users = [(user, "city", f"i{user[1]}") for user in (*CLUSTER_DATA.users, "u2-new")] + [
        ("odd", "city", "nowhere")
    ]
    events = datasets.PlantedClusters().events
    data = Dataset.from_columns(
        list(events["user"]), list(events["item"]), item_attributes=items, user_attributes=users
    )
    model, query_users = fit_model("fm", data).model, data.users.get_indices(["u2-new", "u3-0", "odd"])
    scores = model.score(
        Queries(data.events.select_rows(query_users), attributes=data.user_attributes[query_users])
    )
    assert [data.items[item] for item in np.flatnonzero(model.get_cold_mask())] == ["i3-new"]
    assert {data.items[item][:2] for item in np.argsort(-scores[0])[:12]} == {"i2"}
    assert data.items.get_index("i3-new") in np.argsort(-scores[1])[:13]
    assert np.isneginf(scores[2]).all()


def test_friend_item_counts_exclude_own_items_and_distrusted_users():
    follows = [("u1", "u2", 1.0), ("u1", "u3", 5.0), ("u2", "u3", -1.0), ("u3", "u1", 1.0)]
    counts = count_friend_items(datasets.build_history_dataset(datasets.NESTED_HISTORIES, follows=follows))
    assert counts.toarray().tolist() == [[0, 0, 2, 1], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert counts.nnz == 2


def test_sbpr_ranks_friend_items_between_own_and_other_items():
    # cluster 0 follows cluster 2
    data = replace(CLUSTER_DATA, follows=csr_array(np.eye(120, k=60, dtype=np.float32)))
    scores = fit_model("sbpr", data, social=1).model.score(Queries(data.events.select_rows(np.array([0]))))[0]
    user_cluster_mean, cluster_1_mean, friend_mean, cluster_3_mean = scores.reshape(4, 12).mean(axis=1)
    assert user_cluster_mean > friend_mean > max(cluster_1_mean, cluster_3_mean) + 0.5


def test_sbpr_scores_empty_history_from_friends():
    empty_histories, friend_queries = (
        Events.from_columns([], [], (2, 48)),
        Queries(CLUSTER_DATA.events.select_rows(np.array([60, 61, 62]))),
    )
    friends = csr_array(np.array([[1, 1, 1], [0, 0, 0]], np.float32))
    scores = fit_model("sbpr").model.score(
        Queries(empty_histories, friends=friends, friend_queries=friend_queries)
    )
    assert get_top_item_clusters(scores[0]) == {"i2"}
    assert np.isneginf(scores[1]).all()
