"""Items with no training events in `blend` and `ranker`, as results and as history items."""

from functools import cache

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.data.vocabulary import Vocabulary
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.ensemble import cold_start
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.catalog_source import InMemoryCatalogSource, Popularity
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

SERIES_COUNT, SERIES_SIZE = 40, 6
SETTINGS = {"models": "rp3beta:4,rp3beta/recent:2,popular:0.2"}
KINDS = ("blend", "ranker")


@cache
def build_dataset(unused_items=()):
    """Simulate users who each choose items of two related series, 2k and 2k + 1. Only the series is an attribute."""
    rng, rows = np.random.default_rng(0), []
    for user in range(600):
        first_item = rng.integers(SERIES_COUNT // 2) * 2 * SERIES_SIZE
        items = first_item + rng.permutation(2 * SERIES_SIZE)[:6]
        rows += [(f"u{user}", f"s{item // SERIES_SIZE}-{item % SERIES_SIZE}") for item in items]
    users, items = zip(*rows, strict=True)
    return Dataset.from_columns(users, items, item_attributes=build_attribute_rows({*items, *unused_items}))


def build_attribute_rows(items):
    return [(item, "series", item.partition("-")[0]) for item in items]


@cache
def fit_model(kind, unused_items=()):
    settings = SETTINGS | ({"cases": 300, "trees": 10} if kind == "ranker" else {})
    model = registry.create_model(kind, settings)
    fitted = FittedModel.fit(kind, model, build_dataset(unused_items), Run(threads=1))
    return FittedModel.from_bytes(fitted.to_bytes())


def create_recommender(fitted, new_items):
    items = Vocabulary.from_keys((*fitted.items, *new_items))
    source = InMemoryCatalogSource(
        Popularity(np.ones(len(items))), attributes=build_attribute_rows(new_items)
    )
    return Recommender(fitted, Catalog(items, np.zeros(len(items), bool), source))


def build_query(recommender, history):
    items = recommender.catalog.items
    return Queries(Events.from_items(items.get_indices(history), len(items)))


def get_scored_items(recommender, history, n=20):
    ranked_lists = recommender.recommend(
        build_query(recommender, history), n, ListRules(), recommender.catalog.visible_mask
    )
    return [
        recommender.catalog.items[item] for item in ranked_lists.items[0, : ranked_lists.scored_counts[0]]
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_new_item_is_listed_only_for_similar_histories(kind):
    recommender = create_recommender(fit_model(kind), ["s0-new", "s9-new"])
    items = get_scored_items(recommender, ["s0-0", "s0-1"])
    assert "s0-new" in items
    assert "s9-new" not in items
    unextended_items = get_scored_items(create_recommender(fit_model(kind), []), ["s0-0", "s0-1"])
    assert [item for item in items if item != "s0-new"] == unextended_items[: len(items) - 1]


@pytest.mark.parametrize("kind", KINDS)
def test_many_new_items_do_not_displace_top_items(kind):
    recommender = create_recommender(fit_model(kind), [f"s0-new{index}" for index in range(100)])
    assert not any("new" in item for item in get_scored_items(recommender, ["s0-0", "s0-1"], 8))


@pytest.mark.parametrize("kind", KINDS)
def test_new_history_item_gives_items_chosen_with_its_series(kind):
    recommender = create_recommender(fit_model(kind), ["s2-new"])
    assert {item.partition("-")[0] for item in get_scored_items(recommender, ["s2-new"], 10)} == {"s2", "s3"}
    catalog = recommender.catalog
    similar_items = recommender.find_similar(catalog.items.get_indices(["s2-new"]), 6, catalog.visible_mask)
    assert {catalog.items[item] for item in similar_items.items[0]} == {f"s2-{index}" for index in range(6)}


def test_item_without_events_is_cold_if_it_was_in_training_catalog():
    recommender = create_recommender(fit_model("blend", ("s0-new",)), [])
    assert "s0-new" in get_scored_items(recommender, ["s0-0", "s0-1"])
    assert {item.partition("-")[0] for item in get_scored_items(recommender, ["s0-new"], 10)} == {"s0", "s1"}


def test_ranker_learns_from_masked_items_that_candidates_predict_cold_items():
    # Half of the targets are in the related series, which the history's content says nothing about.
    learned_weights = np.array(fit_model("ranker").model.cold_start_parameters[:-1])
    weight_changes = (learned_weights - cold_start.DEFAULT_PARAMETERS[:-1]).reshape(2, 3).sum(axis=0)
    assert weight_changes[2] > max(0, *weight_changes[:2])
    recommender = create_recommender(fit_model("ranker"), ["s1-new", "s9-new"])
    items = get_scored_items(recommender, ["s0-0", "s0-1"], 300)
    assert "s1-new" in items[:20]


@pytest.mark.parametrize("kind", KINDS)
def test_history_explains_scores_except_for_popularity(kind):
    recommender = create_recommender(fit_model(kind), ["s0-new", "s2-new"])
    query, model = (
        recommender.map_to_model_indices(build_query(recommender, ["s0-0", "s2-new"])),
        recommender.model,
    )
    items = recommender.items.get_indices(["s0-new", "s1-0", "s3-0"])
    scores = model.score(query)[0]
    member_contributions = model.get_member_contributions(query, items)
    np.testing.assert_allclose(sum(member_contributions.values()), scores[items], rtol=1e-5)
    contributions = model.compute_contributions(query, items)
    np.testing.assert_allclose(
        contributions.sum(axis=1) + member_contributions.get("popular", 0), scores[items], rtol=1e-5
    )
    assert contributions.argmax(axis=1).tolist() == [0, 0, 1]
    np.testing.assert_allclose(model.score_candidate_pool(query).toarray()[0], scores.clip(0), rtol=1e-4)
