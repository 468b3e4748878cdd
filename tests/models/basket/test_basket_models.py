"""`frequency` and `tifu-knn` against slow references."""

from collections import Counter

import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.basket import tifu_knn
from graphrec.models.fitted import FittedModel
from graphrec.models.storage.erasure import erase_user_data
from tests.basket_data import build_basket_rows, build_dataset, generate_baskets

BASKETS = generate_baskets(80)
DATA = build_dataset(build_basket_rows(BASKETS))
parametrize_basket_layouts = pytest.mark.parametrize(
    "layout", [{}, {"has_times": False}, {"has_sessions": False}], ids=["both", "sessions", "times"]
)


def fit_model(kind, data=DATA, **settings):
    return FittedModel.fit(kind, registry.create_model(kind, settings), data, Run())


def compute_reference_vector(baskets, settings):
    vectors = np.array([[item in basket for item in DATA.items] for basket in reversed(baskets)], float)
    decayed = vectors * settings.basket_decay ** np.arange(len(baskets))[:, None]
    group_count = min(settings.groups, len(baskets))
    groups = [rank * group_count // len(baskets) for rank in range(len(baskets))]
    group_means = [decayed[np.equal(groups, group)].mean(axis=0) for group in range(group_count)]
    return np.mean([settings.group_decay**group * mean for group, mean in enumerate(group_means)], axis=0)


def compute_reference_scores(settings):
    vectors = np.array([compute_reference_vector(baskets, settings) for baskets in BASKETS.values()])
    scores = []
    for vector in vectors:
        distances = np.linalg.norm(vectors - vector, axis=1)
        max_distance = np.sort(distances)[min(settings.neighbors, len(vectors) // 10) - 1]
        neighbor_mean = vectors[distances <= max_distance].mean(axis=0)
        scores.append(settings.alpha * vector + (1 - settings.alpha) * neighbor_mean)
    return np.array(scores)


@parametrize_basket_layouts
def test_frequency_counts_baskets_and_breaks_ties_by_popularity(layout):
    data = build_dataset(build_basket_rows(BASKETS, **layout))
    scores = fit_model("frequency", data).score(Queries(data.events)).toarray()
    counts = [Counter(item for basket in baskets for item in set(basket)) for baskets in BASKETS.values()]
    totals = sum(counts, Counter())
    for user_scores, user_counts in zip(scores, counts, strict=True):
        assert user_scores.astype(int).tolist() == [user_counts[item] for item in data.items]
        ranked_items = [data.items[item] for item in np.argsort(-user_scores)[: len(user_counts)]]
        sort_keys = [(user_counts[item], totals[item]) for item in ranked_items]
        assert sort_keys == sorted(sort_keys, reverse=True)


def test_frequency_counts_each_event_without_sessions_or_times_but_an_item_list_once():
    data = build_dataset([{"user": "u", "item": item} for item in "ABAA"])
    fitted_model = fit_model("frequency", data)
    assert fitted_model.score(Queries(data.events)).toarray().astype(int).tolist() == [[3, 1]]
    item_list = Queries(Events.from_items(np.array([0, 1, 0]), 2))
    assert fitted_model.score(item_list).toarray().astype(int).tolist() == [[1, 1]]


def test_frequency_attributes_each_score_to_its_own_item():
    model, query = fit_model("frequency").model, Queries(DATA.events.select_rows(np.array([3])))
    items = np.arange(len(DATA.items))
    contributions = model.compute_contributions(query, items)
    np.testing.assert_array_equal(contributions.sum(axis=1), model.score(query).toarray()[0])
    assert contributions.argmax(axis=0).tolist() == query.events.distinct.item.tolist()


@parametrize_basket_layouts
@pytest.mark.parametrize(
    "settings",
    [
        {"neighbors": 5, "groups": 3},
        {"neighbors": 5, "basket_decay": 0.8},
        {"neighbors": 100, "alpha": 0},
        {"alpha": 1, "groups": 5},
    ],
)
def test_tifu_knn_matches_reference(layout, settings, monkeypatch):
    monkeypatch.setattr(tifu_knn, "BLOCK_SIMILARITY_COUNT", 2000)
    data = build_dataset(build_basket_rows(BASKETS, **layout))
    fitted_model = fit_model("tifu-knn", data, **settings)
    expected = compute_reference_scores(fitted_model.model.settings)
    np.testing.assert_allclose(fitted_model.score(Queries(data.events)).toarray(), expected, atol=1e-6)


def test_tifu_knn_keeps_most_recently_active_users():
    data = build_dataset(
        [{"user": user, "item": user, "time": time} for user, time in zip("abc", (2, 1, 3), strict=True)]
    )
    stored_frequencies = fit_model("tifu-knn", data, max_users=2).model.user_frequencies
    assert sorted(data.items[item] for item in stored_frequencies.indices) == ["a", "c"]


def test_tifu_knn_scores_oldest_item_of_long_history():
    data = build_dataset([{"user": "u", "item": item} for item in "A" + "B" * 3000])
    assert (fit_model("tifu-knn", data).score(Queries(data.events)).toarray() > 0).all()


@pytest.mark.parametrize("settings", [{}, {"events.group": "session"}])
def test_erased_tifu_knn_equals_model_trained_without_user(settings):
    erased_orders = DATA.events.select_rows(np.array([4])).order
    erased = erase_user_data(fit_model("tifu-knn", **settings).to_bytes(), erased_orders, set())
    remaining_data = DATA.with_events(DATA.events.filter_by_mask(DATA.events.row != 4))
    assert erased == fit_model("tifu-knn", remaining_data, **settings).to_bytes()


def test_tifu_knn_scores_own_items_after_all_users_are_erased():
    erased = erase_user_data(fit_model("tifu-knn").to_bytes(), DATA.events.order, set())
    scores = FittedModel.from_bytes(erased).score(Queries(DATA.events))
    np.testing.assert_array_equal(scores.toarray() > 0, DATA.matrix.toarray() > 0)
