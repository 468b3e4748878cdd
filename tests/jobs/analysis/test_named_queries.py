"""The named queries over published models, compared with the client's results."""

import pytest

from graphrec import GraphRec
from graphrec.errors import DatabaseError, NotFoundError
from tests import datasets

ITEM, USER = "i0-1", "u0-1"


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        datasets.PlantedClusters().ingest_into(g)
        g.track(USER, g.recommend(USER, model="swing")[0].item, type="dislike")
        g.train("swing", history=3)
        g.train("node2vec", dim=8, seed=1)
        g.hide(g.similar(ITEM, model="swing")[0].item)
        g.track("late", "arrival")  # an item with no list and no vector
        yield g


def get_approximate_scores(rows):
    return [(row["item"], pytest.approx(row["score"], abs=1e-6)) for row in rows]


def get_model_scores(recommendations, model):
    return [(row.item, row.score) for row in recommendations if row.source == model]


def test_similar_and_recommend_queries_match_client(g):
    assert get_approximate_scores(g.cypher("similar", item=ITEM, n=4)) == get_model_scores(
        g.similar(ITEM, model="swing", n=4), "swing"
    )
    assert (
        get_approximate_scores(g.cypher("recommend", user=USER))
        == get_model_scores(g.recommend(USER, model="swing"), "swing")
        != []
    )
    basket = ["i1-1", "i2-2", "i1-3", "i3-4"]
    recommendations = g.recommend(items=basket, model="swing", exclude=["i3-5"])
    assert get_approximate_scores(g.cypher("recommend", items=basket, exclude=["i3-5"])) == get_model_scores(
        recommendations, "swing"
    )


def test_cold_item_does_not_count_toward_history_limit(g):
    basket = ["i1-1", "i2-2", "i1-3", "arrival"]
    rows = g.cypher("recommend", items=basket, n=40)
    assert get_approximate_scores(rows) == get_model_scores(
        g.recommend(items=basket, model="swing", n=40), "swing"
    )
    parts = g.cypher("why", items=basket, item=rows[0]["item"])
    assert sum(part["score"] for part in parts) == pytest.approx(rows[0]["score"])


def test_recommend_skips_hidden_items(g):
    *hidden, last = (row["item"] for row in g.cypher("recommend", user=USER, n=4))
    g.hide(hidden)
    rows = g.cypher("recommend", user=USER, n=1)
    g.hide(hidden, hidden=False)
    assert [row["item"] for row in rows] == [last]


def test_why_contributions_sum_to_score(g):
    [best] = g.cypher("recommend", user=USER, n=1)
    parts = g.cypher("why", user=USER, item=best["item"])
    assert len(parts) > 1
    assert sum(part["score"] for part in parts) == pytest.approx(best["score"])


def test_nearest_returns_unscaled_cosine(g):
    rows = g.cypher("nearest", item=ITEM, model="node2vec", n=40)
    assert get_approximate_scores(rows) == get_model_scores(
        g.similar(ITEM, model="node2vec", n=40), "node2vec"
    )


def test_nearest_filters_before_truncation(g):
    rows = g.cypher("nearest", item=ITEM, model="node2vec", kind="city", value="city2", n=20)
    assert sorted(row["item"] for row in rows) == sorted(f"i2-{k}" for k in range(datasets.ITEMS_PER_CLUSTER))
    returned_items = {row["item"] for row in g.cypher("nearest", user=USER, model="node2vec", n=100)}
    assert returned_items == set(datasets.get_item_ids(g.recommend(USER, model="node2vec", n=100))) - {
        "arrival"
    }


def test_neighborhood_is_capped_and_reports_it(g):
    rows = g.cypher("neighborhood", item=ITEM, max_users=3, n=2)
    nodes = {(node["labels"][0], str(node["properties"])) for row in rows for node in row["path"]["nodes"]}
    assert sorted(label for label, _ in nodes) == ["Attribute"] * 2 + ["Item"] * 3 + ["User"] * 3
    assert {row["capped"] for row in rows} == {True}
    assert {row["capped"] for row in g.cypher("neighborhood", item=ITEM, max_users=99)} == {False}


def test_statistics_query_returns_counts(g):
    statistics = {row["statistic"]: row["value"] for row in g.cypher("statistics")}
    expected = {
        "users": 121,
        "items": 49,
        "events": 721,
        "passed pairs": 1,
        "hidden items": 1,
        "follows": 360,
    }
    assert expected.items() <= statistics.items()


@pytest.mark.parametrize("model", ["swing", "node2vec"])
def test_similar_relationships_are_replaced_without_duplicates(g, model):
    with pytest.raises(DatabaseError, match="--write"):
        g.cypher("link-similar", model=model)
    count_query = "MATCH ()-[r:SIMILAR {model: $model}]->() RETURN count(r) AS relationships"
    for n in (3, 2, 0):
        created = g.cypher("link-similar", model=model, n=n, write=True)
        assert created[0]["relationships"] == g.cypher(count_query, model=model)[0]["relationships"] == 48 * n


def test_cold_item_has_no_rows(g):
    assert g.cypher("similar", item="arrival") == g.cypher("nearest", item="arrival", model="node2vec") == []
    assert g.cypher("why", user="late", item=ITEM) == g.cypher("recommend", user="late") == []


def test_untrained_model_is_named_in_error(g):
    with pytest.raises(NotFoundError, match="no model 'eges'"):
        g.cypher("nearest", item=ITEM)
