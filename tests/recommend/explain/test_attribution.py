"""Every registered model can be explained, with no database."""

from dataclasses import replace

import numpy as np
import pytest

from graphrec.data.arrays import ragged, sparse
from graphrec.data.events import Events
from graphrec.evaluate.ranking import build_user_batch
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.explain import attribution, short_reasons
from graphrec.recommend.explain.item_status import get_item_status
from graphrec.recommend.recommender import Recommender, gather_scores
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.rules import ListRules
from tests.models.test_contract import DATA, HOLDOUT, REPEAT_ONLY_KINDS, get_cached_model


def recommend_for_user(kind, user=37):
    recommender = Recommender(get_cached_model(kind), Catalog.from_dataset(DATA))
    query = build_user_batch(get_cached_model(kind), HOLDOUT).to_queries(
        np.array([user]), get_cached_model(kind).reference_time
    )
    ranked_lists = recommender.recommend(query, 3, ListRules(), ~recommender.catalog.hidden)
    return (
        recommender,
        query,
        ranked_lists.items[0, : ranked_lists.scored_counts[0]],
        ranked_lists.scores[0, : ranked_lists.scored_counts[0]],
    )


@pytest.mark.parametrize("kind", REPEAT_ONLY_KINDS)
def test_repeat_only_model_is_explained(kind):
    recommender, query, items, _ = recommend_for_user(kind)
    assert len(items) == 0
    request = RecommendationRequest(n=100, only_repeats=True)
    assert get_item_status(recommender, query, query.events.item[0], request).rank <= len(query.events)


@pytest.mark.parametrize("kind", [kind for kind in registry.MODELS if kind not in REPEAT_ONLY_KINDS])
def test_every_model_is_explained(kind):
    recommender, query, items, scores = recommend_for_user(kind)
    assert len(items) == 3
    item_mask = ragged.build_incidence_matrix(items * 0, items, (1, len(DATA.items)))
    np.testing.assert_allclose(
        recommender.score(query, item_mask), scores[np.argsort(items)], rtol=1e-3, atol=1e-5
    )
    attributions = attribution.attribute_scores(recommender, query, items, scores, 200)
    assert attributions.history.tolist() == (
        query.events.item.tolist() if recommender.model.is_personalized else []
    )
    assert attributions.values.shape == (3, len(attributions.history))
    assert np.isfinite(attributions.values).all()
    for reason in short_reasons.get_reasons(recommender, query, items, scores):
        assert reason.item is None or reason.item in attributions.history
    if member_contributions := attribution.attribute_to_members(recommender, query, items[0]):
        assert sum(member_contributions.values()) == pytest.approx(scores[0], rel=1e-3, abs=1e-5)
    assert get_item_status(recommender, query, items[1], RecommendationRequest(n=1)).rank == 2
    assert get_item_status(recommender, query, query.events.item[0], RecommendationRequest()).reason == "seen"


@pytest.mark.parametrize("kind", ["swing", "adamic-adar"])
def test_leave_one_out_matches_exact_contributions(kind, monkeypatch):
    recommender, query, items, scores = recommend_for_user(kind)
    exact = attribution.attribute_scores(recommender, query, items, scores, 200)
    np.testing.assert_allclose(exact.values.sum(axis=1), scores, rtol=1e-5)
    monkeypatch.setattr(recommender.model, "compute_contributions", lambda *arguments: None)
    recommender.batch_size = 2
    truncated = attribution.attribute_scores(recommender, query, items, scores, 2)
    assert (truncated.method, truncated.history.tolist()) == (
        attribution.LEAVE_ONE_OUT,
        exact.history[-2:].tolist(),
    )

    leave_one_out = attribution.attribute_scores(recommender, query, items, scores, 200)
    assert leave_one_out.method == attribution.SUM
    np.testing.assert_allclose(leave_one_out.values, exact.values, atol=1e-6)


@pytest.mark.parametrize("kind", ["als", "content", "ease", "graph-filter", "item-cf", "markov"])
def test_exact_contributions_sum_to_score(kind):
    recommender, query, items, _ = recommend_for_user(kind)
    query = recommender.map_to_model_indices(replace(query, state=None))
    scores = gather_scores(recommender.model.score(query), items * 0, items)
    np.testing.assert_allclose(
        recommender.model.compute_contributions(query, items).sum(axis=1), scores, rtol=1e-4
    )


@pytest.mark.parametrize("is_large_catalog", [False, True])
def test_blend_attributes_member_contributions_to_history(is_large_catalog, monkeypatch):
    settings = {"models": "swing:2,ease/recent,popular,user-cf"}
    model = FittedModel.fit("blend", registry.create_model("blend", settings), DATA, Run()).model
    _, query, items, _ = recommend_for_user("swing")
    member_contributions = model.get_member_contributions(query, items)
    monkeypatch.setattr(
        sparse, "LARGE_CATALOG_ITEM_COUNT", 1 if is_large_catalog else sparse.LARGE_CATALOG_ITEM_COUNT
    )
    actual = model.compute_contributions(query, items)
    personalized_scores = sum(member_contributions[source] for source in ("swing", "ease/recent", "user-cf"))
    np.testing.assert_allclose(actual.sum(axis=1), personalized_scores, rtol=1e-4)
    model.weights[:, 1] = 0
    personalized_scores -= member_contributions["ease/recent"]
    swing_contributions = model.members["swing"].model.compute_contributions(query, items)
    np.testing.assert_allclose(
        model.compute_contributions(query, items),
        swing_contributions / swing_contributions.sum(1)[:, None] * personalized_scores[:, None],
        1e-4,
    )
    model.weights[:, 0] = 0
    del model.neighbors
    assert model.compute_contributions(query, items) is None


def test_embedding_score_is_contributions_plus_prior():
    recommender, query, items, scores = recommend_for_user("item2vec")
    attributions = attribution.attribute_scores(recommender, query, items, scores, 200)
    prior = np.cbrt(len(attributions.history)) * recommender.model._item_priors[items]
    np.testing.assert_allclose(attributions.values.sum(axis=1) + prior, scores, rtol=1e-5)


def test_single_history_item_can_be_reason_for_negative_score():
    recommender, query = (
        recommend_for_user("swing")[0],
        Queries(Events.from_items(np.array([4]), len(DATA.items))),
    )
    attributions = attribution.Attributions(np.array([4]), np.array([[-2.0], [-1.0]]), attribution.SUM)
    reasons = short_reasons.select_reasons(
        recommender, query, np.array([0, 1]), attributions, np.array([-2.0, -3.0])
    )
    assert [reason.item for reason in reasons] == [4, None]
