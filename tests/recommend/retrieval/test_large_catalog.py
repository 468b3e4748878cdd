"""Approximate retrieval on large catalogs compared with exhaustive scoring. The tests lower the size thresholds."""

from dataclasses import replace

import numpy as np
import pytest

from graphrec.automl import model_search, search_plan
from graphrec.data.arrays import sparse
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.synthetic.shop import SyntheticShop
from graphrec.data.vocabulary import Vocabulary
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.baselines import attribute_index
from graphrec.models.ensemble import candidate_pool
from graphrec.models.ensemble.auto import AutoSettings
from graphrec.models.fitted import FittedModel
from graphrec.models.ltr import labeled_candidates
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.retrieval import ann_index, approximate
from graphrec.recommend.retrieval.query_batch import SimilarItemBatch
from graphrec.recommend.rules import ListRules
from tests import seasonal_data

RUN = Run(threads=1)
N = 10


@pytest.fixture(scope="module")
def shop_dataset():
    simulation = SyntheticShop(20_000, item_count=3000)
    rows = simulation.build_catalog().to_dicts()
    attributes = [(row["item"], kind, row[kind]) for row in rows for kind in ("brand", "category")]
    events = simulation.generate_events().drop_nulls("user")
    times = events["time"].dt.epoch("ms").to_numpy()
    return Dataset.from_columns(
        events["user"].to_list(), events["item"].to_list(), time=times, item_attributes=attributes
    )


def recommend_for_events(recommender, events, allowed=None, n=N):
    allowed = recommender.catalog.visible_mask if allowed is None else allowed
    return recommender.recommend(Queries(events), n, ListRules(), allowed)


def compute_recall(actual, exact):
    """Return the recall of `actual`. An item that ties with the last item of `exact` counts as a hit."""
    return np.mean(actual.scores >= exact.scores.min(axis=1, keepdims=True) - 1e-4)


@pytest.fixture(scope="module")
def ranker(shop_dataset):
    models = "rp3beta,markov/last,session-knn,content,trending,als"
    settings = {"models": models, "cases": 200, "windows": 1, "trees": 5, "each.als.epochs": 2}
    return FittedModel.fit("ranker", registry.create_model("ranker", settings), shop_dataset, RUN)


def lower_catalog_thresholds(monkeypatch):
    for module in (sparse, labeled_candidates):
        monkeypatch.setattr(module, "LARGE_CATALOG_ITEM_COUNT", 10)
    monkeypatch.setattr(sparse, "MAX_DENSE_LOOKUP_SIZE", 0)
    monkeypatch.setattr(candidate_pool, "CANDIDATES_PER_SOURCE", 50)


def test_candidate_pool_approximates_exact_lists_singly_and_in_batch(shop_dataset, ranker, monkeypatch):
    events, seeds = shop_dataset.events.select_rows(np.arange(60)), np.arange(0, 3000, 100)
    exhaustive = Recommender(ranker, Catalog.from_dataset(shop_dataset))
    exact, exact_similar = (
        recommend_for_events(exhaustive, events),
        exhaustive.find_similar(seeds, N, exhaustive.catalog.visible_mask),
    )
    lower_catalog_thresholds(monkeypatch)
    approximate = Recommender(FittedModel.from_bytes(ranker.to_bytes()), Catalog.from_dataset(shop_dataset))
    np.testing.assert_array_equal(
        approximate.find_similar(seeds, N, approximate.catalog.visible_mask).items, exact_similar.items
    )
    monkeypatch.setattr(approximate.model, "score", None)
    actual = recommend_for_events(approximate, events)
    assert np.mean([np.isin(*pair).mean() for pair in zip(actual.items, exact.items, strict=True)]) > 0.97
    assert (
        np.diff(approximate.model.score_candidate_pool(Queries(events)).indptr).mean()
        < len(shop_dataset.items) / 2
    )
    for row in range(5):
        np.testing.assert_allclose(
            recommend_for_events(approximate, events.select_rows(np.array([row]))).scores[0],
            actual.scores[row],
            1e-4,
        )


def test_pooled_candidate_has_exact_score(shop_dataset, monkeypatch):
    settings = {
        "models": "swing,session-knn/recent,content,popular,als,graph-filter",
        "fresh": "als:0",
        "each.als.epochs": 1,
        "each.graph-filter.dim": 8,
    }
    model = FittedModel.fit("blend", registry.create_model("blend", settings), shop_dataset, RUN).model
    queries = Queries(shop_dataset.events.select_rows(np.arange(30)))
    exact = model.score(queries)
    lower_catalog_thresholds(monkeypatch)
    actual = model.score_candidate_pool(queries).tocoo()
    expected, is_cold = exact[actual.row, actual.col], np.isin(actual.col, model.cold_items)
    np.testing.assert_allclose(actual.data[~is_cold], expected[~is_cold], atol=1e-3)
    # A cold item's score depends on the top 100 items, of which the pool may miss a few.
    np.testing.assert_allclose(actual.data[is_cold], expected[is_cold], rtol=0.01)


def test_candidate_pool_matches_exact_candidates_with_many_attribute_ties(monkeypatch):
    rng, ids = np.random.default_rng(0), [f"i{index:04}" for index in range(9000)]
    attributes = [(item, kind, str(rng.integers(3))) for item in ids for kind in "abc"]
    interacted = rng.choice(ids, 90).tolist()
    data = Dataset.from_columns(
        [f"u{k // 3}" for k in range(90)], interacted, items=ids, item_attributes=attributes
    )
    model = FittedModel.fit("blend", registry.create_model("blend", {"models": "content"}), data, RUN).model
    queries = Queries(data.events)
    lower_catalog_thresholds(monkeypatch)
    monkeypatch.setattr(attribute_index, "ITEMS_PER_ATTRIBUTE", 5)
    exact, actual = (
        labeled_candidates.select_candidates(scores, data.events, 40)
        for scores in (model.score(queries), model.score_candidate_pool(queries).toarray())
    )
    scores = model.score(queries)
    np.testing.assert_allclose(
        *(np.take_along_axis(scores, candidates, 1) for candidates in (actual, exact)), 1e-5
    )
    # different attribute kinds can also tie, up to rounding
    assert (np.sort(actual) == np.sort(exact)).all(axis=1).mean() > 0.7


def test_auto_searches_on_user_sample_and_fits_on_all_users(monkeypatch):
    data = seasonal_data.build_seasonal_dataset()
    lower_catalog_thresholds(monkeypatch)
    monkeypatch.setattr(search_plan, "SAMPLE_EVENT_COUNT", len(data.events) // 2)
    monkeypatch.setattr(search_plan, "HUGE_CATALOG_ITEM_COUNT", 10)
    sample = search_plan.sample_search_data(data, AutoSettings(), Run())
    assert len(sample.events) / len(data.events) == pytest.approx(0.5, abs=0.1)
    np.testing.assert_array_equal(
        sample.events.item, data.events.select_rows(data.users.get_indices(sample.users)).item
    )
    assert not {"als", "user-cf/recent"} & set(
        search_plan.create_plan(sample, AutoSettings(), Run(), 2).ranker_settings.models
    )
    monkeypatch.setattr(search_plan, "MAX_QUERY_COUNT", 200)
    monkeypatch.setattr(search_plan, "MEMBER_FIT_BUDGET_FRACTION", 0.01)
    result = model_search.search_models(AutoSettings(), data, RUN)
    assert result.search_results
    expected_model = FittedModel.fit(
        "rp3beta", result.fitted_model.model.settings.create_member("rp3beta"), data, RUN
    )
    assert (
        result.fitted_model.model.members["rp3beta"].model.neighbors != expected_model.model.neighbors
    ).nnz == 0


@pytest.fixture(scope="module")
def indexed_models():
    """Return histories that each stay in one cluster of vectors, and the model without and with an ANN index."""
    rng, item_count = np.random.default_rng(0), 20_000
    ids = [f"i{index:05}" for index in range(item_count)]
    history_items = (rng.integers(200, size=(100, 1)) * 100 + rng.integers(100, size=(100, 4))).ravel()
    data = Dataset.from_columns(
        [f"u{k // 4}" for k in range(len(history_items))], [ids[item] for item in history_items], items=ids
    )
    model = registry.create_model("item2vec")
    model.set_vectors(
        rng.normal(size=(200, 8)).repeat(100, axis=0) + 0.2 * rng.normal(size=(item_count, 8)), data
    )
    exact_model = FittedModel("item2vec", model, data.items, data.attributes, data.events.last_time)
    assert ann_index.build_index(exact_model, data, RUN) is None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ann_index, "MIN_ITEM_COUNT", item_count)
        patch.setattr(ann_index, "CALIBRATION_QUERY_COUNT", 100)
        serialized_model = replace(
            exact_model, ann_index=ann_index.build_index(exact_model, data, RUN)
        ).to_bytes()
    return data, exact_model, FittedModel.from_bytes(serialized_model)


def test_stored_index_reaches_recall_without_full_scan(indexed_models, monkeypatch):
    data, exact_model, indexed_model = indexed_models
    exhaustive, approximate = (
        Recommender(fitted_model, Catalog.from_dataset(data)) for fitted_model in (exact_model, indexed_model)
    )
    monkeypatch.setattr(approximate.model, "_compute_cosines", None)
    assert (
        compute_recall(
            recommend_for_events(approximate, data.events), recommend_for_events(exhaustive, data.events)
        )
        >= 0.99
    )
    seeds, visible = np.arange(0, 20_000, 199), exhaustive.catalog.visible_mask
    assert (
        compute_recall(
            approximate.find_similar(seeds, N, visible), exhaustive.find_similar(seeds, N, visible)
        )
        >= 0.99
    )
    assert "mips_index" not in vars(approximate.retrieval_context)
    np.testing.assert_array_equal(
        recommend_for_events(approximate, data.events, n=30).items[:, :N],
        recommend_for_events(approximate, data.events).items,
    )


@pytest.mark.parametrize("allowed_count", [20_000, 10_000])
def test_pagination_is_consistent_when_index_misses_items(indexed_models, allowed_count):
    data, exact_model, indexed_model = indexed_models
    exhaustive, quick = (
        Recommender(fitted_model, Catalog.from_dataset(data)) for fitted_model in (exact_model, indexed_model)
    )
    quick.retrieval_context.ann_index.ivf_index.remove_ids(np.arange(0, 20_000, 3))
    allowed = np.random.default_rng(0).permutation(20_000) < allowed_count
    longest, exact = (
        recommend_for_events(fitted_model, data.events, allowed, 150) for fitted_model in (quick, exhaustive)
    )
    assert (longest.items != exact.items).any()
    true_scores = np.take_along_axis(exact_model.model.score(Queries(data.events)), longest.items, axis=1)
    np.testing.assert_allclose(longest.scores, true_scores, atol=1e-5)
    score_changes = np.diff(longest.scores)
    assert ((score_changes > 0).sum(axis=1) <= 1).all()  # only where the exact tail starts
    assert (score_changes > 0).any()
    assert all(len(set(row)) == 150 for row in longest.items.tolist())
    assert np.mean([np.isin(*pair).mean() for pair in zip(longest.items, exact.items, strict=True)]) > 0.99
    for n in (N, 45, approximate.MAX_APPROXIMATE_RANKS, 60, 100):
        np.testing.assert_array_equal(
            recommend_for_events(quick, data.events, allowed, n).items, longest.items[:, :n]
        )


@pytest.mark.parametrize(
    ("allowed_count", "n"), [(7, N), (100, N), (10_000, N), (20_000, approximate.MAX_APPROXIMATE_RANKS + 1)]
)
def test_result_count_is_exact_under_any_filter(indexed_models, allowed_count, n):
    data, exact_model, indexed_model = indexed_models
    # whole clusters, so that half of the users have no allowed item in their cluster
    allowed = np.arange(20_000) < allowed_count
    exact, actual = (
        recommend_for_events(Recommender(fitted_model, Catalog.from_dataset(data)), data.events, allowed, n)
        for fitted_model in (exact_model, indexed_model)
    )
    np.testing.assert_array_equal(actual.scored_counts, exact.scored_counts)
    assert allowed[actual.items[actual.items >= 0]].all()
    assert compute_recall(actual, exact) >= 0.98


def test_items_added_after_indexing_are_retrieved(indexed_models):
    _, exact_model, indexed_model = indexed_models
    extended_model = registry.create_model("item2vec")
    extended_model.vectors = np.vstack((exact_model.model.vectors, exact_model.model.vectors[5]))
    extended_model.vectors[19_000], extended_model.vectors[6] = extended_model.vectors[5], 0
    extended_model.popularity = np.append(exact_model.model.popularity, 0)
    index = ann_index.AnnIndex.load(indexed_model, extended_model)
    items, scores = index.create_search(SimilarItemBatch(extended_model, np.array([5])).embed_queries())(
        0, 100
    )
    assert set(items[scores > 0.9999]) == {5, 19_000, 20_000}
    assert 6 not in items


def test_fallback_scans_popularity_ranking_until_n_items_are_found(shop_dataset):
    fitted_model = FittedModel(
        "popular",
        registry.create_model("popular"),
        Vocabulary(shop_dataset.items.keys),
        shop_dataset.attributes,
        0,
    )
    fitted_model.model.popularity = np.full(len(shop_dataset.items), -np.inf, np.float32)
    recommender, allowed = (
        Recommender(fitted_model, Catalog.from_dataset(shop_dataset)),
        np.zeros(len(shop_dataset.items), bool),
    )
    least_popular = recommender.catalog.get_popularity().ranking[-N:]
    allowed[least_popular] = True
    assert (
        recommend_for_events(recommender, Events.from_columns([], [], (1, len(allowed))), allowed)
        .items[0]
        .tolist()
        == least_popular.tolist()
    )
