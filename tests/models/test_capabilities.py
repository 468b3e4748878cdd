"""A model that declares a fast path scores the same through it, and the registry's groups match the classes."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from graphrec.evaluate.ranking import build_user_batch
from graphrec.models import registry
from graphrec.models.base import ABSENT, Model
from graphrec.models.candidates import TopCandidates
from graphrec.models.capabilities import GeneratesCandidates, HasItemFactors, PredictsRatings
from graphrec.models.fitted import CompositeModel
from graphrec.models.storage.schema import get_stored_fields
from graphrec.models.storage.stored_model import MEMBERS_FIELD
from tests.models.test_contract import (
    ALL_USERS,
    DATA,
    HOLDOUT,
    fit_model,
    get_cached_model,
    parametrize_all_models,
    parametrize_models_where,
)


def build_queries(fitted_model):
    queries = build_user_batch(fitted_model, HOLDOUT).to_queries(ALL_USERS, fitted_model.reference_time)
    return fitted_model.preprocess_queries(queries)


def to_dense(scores):
    return scores.toarray() if isinstance(scores, csr_array) else scores


def assert_scores_equal(actual, expected):
    assert np.any(np.isfinite(expected) & (expected != 0))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@parametrize_models_where(lambda model: model.has_dot_product_score)
def test_dot_product_matches_score(kind):
    fitted_model = get_cached_model(kind)
    model, queries = fitted_model.model, build_queries(fitted_model)
    assert isinstance(model, HasItemFactors)
    factors, biases = model.get_item_factors()
    vectors, bias_weights, is_scorable = model.embed_queries(queries)
    scores = vectors @ factors.T + (0 if biases is None else np.outer(bias_weights, biases))
    is_scored = np.outer(is_scorable, model.get_embedded_mask())
    assert_scores_equal(np.where(is_scored, scores, ABSENT), model.score(queries))


@parametrize_models_where(lambda model: model.has_unit_item_factors)
def test_unit_item_factors_match_item_similarity(kind):
    model = get_cached_model(kind).model
    items = np.flatnonzero(model.get_embedded_mask())
    factors = model.get_item_factors()[0][items]
    assert_scores_equal(factors @ factors.T, model.score_similar_items(items)[:, items])


@parametrize_models_where(lambda model: model.get_item_matrix is not Model.get_item_matrix)
def test_item_matrix_product_matches_score(kind):
    fitted_model = get_cached_model(kind)
    model, queries = fitted_model.model, build_queries(fitted_model)
    if (item_matrix := model.get_item_matrix()) is None:
        assert not model.is_neighbor_sum
        return
    scores = to_dense(model.score(queries))
    assert_scores_equal((model.get_seed_weights(queries) @ item_matrix).toarray(), scores)
    if model.is_neighbor_sum:
        latest_items = queries.events.distinct.take_latest(model.settings.history).matrix
        assert_scores_equal((latest_items @ model.neighbors).toarray(), scores)


@pytest.mark.parametrize(
    ("kind", "settings"), [("item-cf", {"baseline": True}), ("graph-filter", {"dim": 8})]
)
def test_setting_that_adds_a_score_term_disables_item_matrix(kind, settings):
    assert fit_model(kind, settings=settings).model.get_item_matrix() is None


@pytest.mark.parametrize(
    ("kind", "settings"), [("content", {}), ("graph-filter", {"dim": 8}), ("graph-filter", {"dim": 0})]
)
def test_generated_candidates_match_score(kind, settings):
    fitted_model = fit_model(kind, settings=settings)
    model, queries = fitted_model.model, build_queries(fitted_model)
    assert isinstance(model, GeneratesCandidates)
    candidates = model.create_candidate_generator(5, DATA.popularity)(queries)
    order = np.argsort(candidates.row, kind="stable")
    row, item = candidates.row[order], candidates.item[order]
    is_top = isinstance(candidates, TopCandidates)
    scores = candidates.score_pairs(row, item) if is_top else candidates.scores[order]
    assert_scores_equal(scores, to_dense(model.score(queries))[row, item])


@parametrize_all_models
def test_only_composites_store_members(kind):
    model_class = registry.get_model_class(kind)
    assert (MEMBERS_FIELD in get_stored_fields(model_class)) == issubclass(model_class, CompositeModel)


def test_registry_groups_match_model_classes():
    classes = {kind: registry.get_model_class(kind) for kind in registry.MODELS}
    assert {kind for kind, cls in classes.items() if "cypher" in cls.engines} == set(registry.CYPHER_MODELS)
    assert all(issubclass(classes[kind], PredictsRatings) for kind in registry.DEFAULT_RATING_KINDS)
    assert classes.keys() >= registry.SHARED_USER_KINDS | registry.ATTRIBUTE_MODEL_KINDS
