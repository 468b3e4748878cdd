"""The list of repeats, and the items that a model with a target excludes."""

from dataclasses import replace

import numpy as np
import pytest

from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.boosts_and_caps import BoostsAndCaps
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.explain.item_status import get_item_status
from graphrec.recommend.recommender import Recommender
from graphrec.recommend.request import RecommendationRequest
from graphrec.recommend.rules import ListRules
from tests.models.test_contract import DATA, get_cached_model, recommend_for_users

ONLY_REPEATS = ListRules(only_repeats=True)
# (item, type) of the user "u", oldest first. The other users give each of A to F a score in `popular`.
HISTORY = [
    ("A", "buy"),
    ("B", "buy"),
    ("B", "buy"),
    ("C", "view"),
    ("D", "buy"),
    ("D", "return"),
    ("G", "buy"),
]
OTHER_HISTORIES = {"v": "ABCDEF", "w": "ACDE", "x": "AC"}


def create_shop_lookup(kind="popular", **settings):
    rows = [("u", *event) for event in HISTORY]
    rows += [(user, item, "buy") for user, items in OTHER_HISTORIES.items() for item in items]
    users, items, types = zip(*rows, strict=True)
    data = Dataset.from_columns(
        users, items, type=types, time=range(len(rows)), passed=[name == "return" for name in types]
    )
    fitted = FittedModel.fit(kind, registry.create_model(kind, settings), data, Run())
    return Recommender(fitted, Catalog.from_dataset(data)), Queries(data.events.select_rows(np.array([0])))


def list_items(recommender, query, rules, **arguments):
    catalog = recommender.catalog
    items = recommender.recommend(query, 10, rules, rules.get_allowed_mask(catalog), **arguments).items[0]
    return "".join(catalog.items[item] for item in items[items >= 0])


@pytest.mark.parametrize("kind", registry.MODELS)
def test_only_repeats_lists_exactly_the_history(kind):
    rows = [0, 37, 119]
    ranked_lists = recommend_for_users(get_cached_model(kind), rows, rules=ONLY_REPEATS)
    for row, items, scores, count in zip(
        rows, ranked_lists.items, ranked_lists.scores, ranked_lists.scored_counts, strict=True
    ):
        assert sorted(items[items >= 0]) == DATA.matrix[[row]].indices.tolist()
        assert (np.diff(scores[:count]) <= 0).all()
        assert not scores[count:].any()


def test_only_repeats_follows_scores_and_rules():
    recommender, query = create_shop_lookup()
    assert list_items(recommender, query, ONLY_REPEATS) == "CABG"  # A and C tie, and C is more recent
    assert list_items(recommender, query, replace(ONLY_REPEATS, exclude=("A",))) == "CBG"
    assert list_items(recommender, query, replace(ONLY_REPEATS, repeats=("view",))) == "C"
    boosts = BoostsAndCaps(np.array([1, 1, 1, 1, 1, 100, 10.0]))
    assert list_items(recommender, query, ONLY_REPEATS, boosts_and_caps=boosts) == "GCAB"


def test_unscored_repeats_follow_by_count_then_recency():
    recommender, query = create_shop_lookup()
    recommender.model.popularity[[0, 1, 6]] = -np.inf
    assert list_items(recommender, query, ONLY_REPEATS) == "CBGA"
    assert recommender.recommend(query, 10, ONLY_REPEATS, recommender.catalog.visible_mask).scored_counts == [
        1
    ]


def test_only_repeats_of_empty_history_is_empty():
    recommender, _ = create_shop_lookup()
    assert list_items(recommender, Queries(Events.from_columns([], [], (1, 7))), ONLY_REPEATS) == ""


def test_target_model_excludes_only_target_events_bans_and_seeds():
    recommender, query = create_shop_lookup(**{"events.target": "buy"})
    assert list_items(recommender, query, ListRules()) == "CEF"
    assert list_items(recommender, query, ONLY_REPEATS) == "ABG"
    assert "A" not in list_items(recommender, Queries(Events.from_items(np.array([0]), 7)), ListRules())
    statuses = [
        get_item_status(recommender, query, item, RecommendationRequest()).reason for item in (0, 2, 3)
    ]
    assert statuses == ["seen", "recommended", "passed"]
    assert (
        get_item_status(recommender, query, 2, RecommendationRequest(only_repeats=True)).rule
        == "only-repeats"
    )


@pytest.mark.parametrize(
    ("rules", "expected_flags"),
    [(ListRules(), (False, False)), (ListRules(repeats=True), (True, False)), (ONLY_REPEATS, (True, True))],
)
def test_repeat_rules_reach_the_model(rules, expected_flags, monkeypatch):
    recommender, query = create_shop_lookup()
    flags, score = [], recommender.model.score

    def record_flags(queries, candidates=None):
        flags.append((queries.allows_repeats, queries.only_repeats))
        return score(queries, candidates)

    monkeypatch.setattr(recommender.model, "score", record_flags)
    list_items(recommender, query, rules)
    assert flags == [expected_flags]
