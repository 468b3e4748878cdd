"""The named queries apply a model's target and low ratings, as the client does."""

import pytest

from tests import datasets

OTHER_EVENTS = datasets.build_event_rows({"a": "ABCDE", "b": "ABCDE", "c": "ABD", "d": "CE"}, type="buy")


@pytest.mark.parametrize(
    ("history", "settings", "expected_items", "expected_repeats"),
    [
        ([("A", "buy", None), ("B", "view", None)], {"events.target": "buy"}, "BCDE", "A"),
        ([("A", "rate", 5), ("B", "rate", 1)], {"events.low_rating": 3}, "CDE", "A"),
    ],
)
def test_recommend_and_repeats_match_client(g, history, settings, expected_items, expected_repeats):
    g.ingest(OTHER_EVENTS)
    for item, event_type, value in history:
        g.track("u", item, type=event_type, value=value)
    g.train("swing", settings=settings)
    recommendations = g.recommend("u")
    assert sorted(datasets.get_item_ids(recommendations)) == list(expected_items)
    assert [(row["item"], row["score"]) for row in g.cypher("recommend", user="u")] == [
        (row.item, pytest.approx(row.score)) for row in recommendations
    ]
    assert [row["item"] for row in g.cypher("repeats", user="u", model="swing")] == list(expected_repeats)
    assert datasets.get_item_ids(g.recommend("u", only_repeats=True)) == list(expected_repeats)
