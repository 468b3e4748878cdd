"""A reason names a history item only if that item drives the score and says something about the user."""

from dataclasses import replace

import numpy as np
import pytest

from graphrec.data.arrays import ragged
from graphrec.data.dataset import Dataset
from graphrec.data.events import Events
from graphrec.models import registry
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.recommend.catalog import Catalog
from graphrec.recommend.explain import attribution, short_reasons
from graphrec.recommend.explain.short_reasons import Reason
from graphrec.recommend.recommender import Recommender

BACON, EGGS, FUEL, SAFFRON, TEA = range(5)
USER_COUNT = 100


@pytest.fixture(scope="module")
def recommender():
    """All users have fuel, most have eggs, and a few have each other item."""
    user_counts = {"bacon": 10, "eggs": 80, "fuel": USER_COUNT, "saffron": 2, "tea": 5}
    pairs = [(f"u{user}", item) for item, count in user_counts.items() for user in range(count)]
    filler_items = [f"z{index}" for index in range(20)]
    data = Dataset.from_columns(*zip(*pairs, strict=True), items=filler_items)
    return Recommender(
        FittedModel.fit("swing", registry.create_model("swing"), data, Run()), Catalog.from_dataset(data)
    )


def create_query(recommender, items, allows_repeats=False, **columns):
    columns.setdefault("type", ["buy"] * len(items))
    events = Events.from_columns([0] * len(items), items, (1, len(recommender.items)), **columns)
    return Queries(events, allows_repeats=allows_repeats)


@pytest.mark.parametrize(
    ("item", "fuel_fraction", "bacon_fraction", "expected"),
    [
        (EGGS, 0.7, 0.3, Reason("Because you bought", BACON)),
        (EGGS, 0.95, 0.05, Reason("Popular now")),
        (SAFFRON, 0.95, 0.05, Reason("Because of your history")),
    ],
)
def test_ubiquitous_or_weak_item_is_not_named(recommender, item, fuel_fraction, bacon_fraction, expected):
    attributions = attribution.Attributions(
        np.array([BACON, FUEL]), np.array([[bacon_fraction, fuel_fraction]]), attribution.SUM
    )
    query = create_query(recommender, [BACON, FUEL])
    assert short_reasons.select_reasons(recommender, query, np.array([item]), attributions, np.ones(1)) == [
        expected
    ]


@pytest.mark.parametrize(
    ("types", "times", "expected"),
    [
        (["buy"] * 3, [1, 2, 3], "You buy this often"),
        (["play"] * 3, None, "You play this often"),
        (["buy"] * 3, [1, 1, 1], "You bought this before"),
        (["view", "view", "buy"], [1, 2, 3], "You bought this before"),
        ([""] * 3, [1, 2, 3], "You choose this often"),
    ],
)
def test_repeat_has_the_verb_of_its_events(recommender, types, times, expected):
    query = create_query(recommender, [TEA] * 3, allows_repeats=True, type=types, time=times)
    items = np.array([TEA])
    assert short_reasons.get_reasons(recommender, query, items, np.ones(1)) == [Reason(expected)]
    assert short_reasons.get_fallback_reasons(recommender, query, items) == [Reason(expected)]


@pytest.mark.parametrize(("tea_fraction", "expected_item"), [(0.2, BACON), (0.3, TEA)])
def test_blend_names_an_unrelated_item_only_for_a_large_part(recommender, tea_fraction, expected_item):
    blend = registry.create_model("blend")
    blend.neighbors = ragged.build_incidence_matrix(
        np.array([BACON]), np.array([EGGS]), (len(recommender.items),) * 2
    )
    blend_recommender = Recommender(replace(recommender.fitted, model=blend), recommender.catalog)
    attributions = attribution.Attributions(
        np.array([BACON, TEA]), np.array([[0.15, tea_fraction]]), attribution.SUM
    )
    query = create_query(recommender, [BACON, TEA])
    [reason] = short_reasons.select_reasons(
        blend_recommender, query, np.array([EGGS]), attributions, np.ones(1)
    )
    assert reason.item == expected_item


def test_low_rated_item_is_no_reason():
    rows = [(user, item, 5.0) for user in "abc" for item in "XYZ"] + [("u", "Y", 5.0), ("u", "X", 0.5)]
    users, items, values = zip(*rows, strict=True)
    data = Dataset.from_columns(users, items, value=values, type=["rate"] * len(rows))
    recommender = Recommender(
        FittedModel.fit("swing", registry.create_model("swing"), data, Run()), Catalog.from_dataset(data)
    )
    query = Queries(data.events.select_rows(np.array([3])), allows_repeats=True)
    items = data.items.get_indices("XZ")
    reasons = short_reasons.get_reasons(recommender, query, items, recommender.score_items(query, items))
    assert reasons == [Reason("Because you rated", data.items.get_index("Y"))] * 2
