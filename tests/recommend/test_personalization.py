"""Reranking the list of some seed items for a user."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.base import Queries
from graphrec.models.fitted import FittedModel
from graphrec.recommend.boosts_and_caps import NO_BOOSTS_OR_CAPS, BoostsAndCaps
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.personalization import RERANKED_ITEM_COUNT, Personalization
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.rules import ListRules

ITEM_COUNT, SEED, HISTORY_ITEM = 80, 0, 1
FAVORITE, UNRELATED_FAVORITE = 5, 79


def create_recommender():
    """Item k has the similarity 1 - k / 100 to SEED, except UNRELATED_FAVORITE. HISTORY_ITEM has the two favorites."""
    data = Dataset.from_columns(items=[f"{item:02}" for item in range(ITEM_COUNT)])
    similarities = np.zeros((ITEM_COUNT, ITEM_COUNT), np.float32)
    similarities[SEED, 1:UNRELATED_FAVORITE] = 1 - np.arange(1, UNRELATED_FAVORITE) / 100
    similarities[HISTORY_ITEM, [FAVORITE, UNRELATED_FAVORITE]] = 1
    model = registry.create_model("swing")
    model.neighbors = csr_array(similarities)
    return Recommender(
        FittedModel("swing", model, data.items, data.attributes, 0), Catalog.from_dataset(data)
    )


def rank_similar_items(n, history=(HISTORY_ITEM,), boosts_and_caps=NO_BOOSTS_OR_CAPS, **rules):
    recommender = create_recommender()
    query = Queries(Events.from_columns([0] * len(history), history, (1, ITEM_COUNT)))
    return Personalization(recommender, query, ListRules(**rules)).rank_items(
        partial(recommender.find_similar, np.array([SEED])),
        n,
        recommender.catalog.visible_mask,
        boosts_and_caps,
    )


def test_user_reorders_related_items_and_adds_no_unrelated_one():
    ranked_lists = rank_similar_items(ITEM_COUNT)
    count = ranked_lists.scored_counts[0]
    assert ranked_lists.items[0, :count].tolist() == [FAVORITE, 2, 3, 4, *range(6, UNRELATED_FAVORITE)]
    assert (np.diff(ranked_lists.scores[0, :count]) < 0).all()


def test_user_without_history_gets_the_unpersonalized_list():
    recommender = create_recommender()
    expected = recommender.find_similar(np.array([SEED]), 10, recommender.catalog.visible_mask)
    actual = rank_similar_items(10, history=())
    assert (actual.items.tolist(), actual.scores.tolist()) == (
        expected.items.tolist(),
        expected.scores.tolist(),
    )


def test_shorter_list_is_prefix_of_longer_one():
    longest = rank_similar_items(RERANKED_ITEM_COUNT + 20).items[0].tolist()
    for n in (1, 10, RERANKED_ITEM_COUNT + 1):
        assert rank_similar_items(n).items[0].tolist() == longest[:n]


def test_history_is_listed_only_with_repeats():
    assert HISTORY_ITEM in rank_similar_items(3, repeats=True).items[0]
    assert rank_similar_items(3, history=(SEED, 7, 9), only_repeats=True).items[0].tolist() == [7, 9, -1]


def test_caps_apply_after_the_reranking():
    parity_matrix = csr_array(np.eye(2)[np.arange(ITEM_COUNT) % 2])
    caps = BoostsAndCaps(None, parity_matrix, np.array([1, 1]))
    assert rank_similar_items(3, boosts_and_caps=caps).items[0].tolist() == [FAVORITE, 2, -1]
