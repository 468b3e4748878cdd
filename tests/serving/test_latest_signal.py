"""Every lookup path applies the latest signal of a user and an item."""

import polars as pl
import pytest

from tests import datasets

DAY_MS = 86_400_000
HISTORY_START_TIME = datasets.START_TIME + 30 * DAY_MS
KEPT, DISLIKED, TARGET = "i0-0", "i1-0", "i0-1"


def load_history(g, user, *events):
    """Store `item:type` events for `user`, one day apart, after the events of the planted clusters."""
    for index, event in enumerate(events):
        item, event_type = event.split(":")
        g.track(user, item, type=event_type, time=HISTORY_START_TIME + index * DAY_MS)


def get_scores(rows):
    return {row.item: pytest.approx(row.score, abs=1e-5) for row in rows if row.source != "fallback"}


def get_cypher_scores(g, query, **parameters):
    return {row["item"]: row["score"] for row in g.cypher(query, n=100, **parameters)}


@pytest.fixture
def retracting_user(g, planted_clusters):
    """Load a user who disliked an item after viewing it, and a control user who never viewed it."""
    load_history(
        g, "retracting", f"{DISLIKED}:view", f"{KEPT}:view", f"{DISLIKED}:dislike", f"{KEPT}:impression"
    )
    load_history(g, "control", f"{KEPT}:view", f"{DISLIKED}:dislike")


def test_disliked_item_seeds_no_list(g, retracting_user, tmp_path):
    models = ["swing", "als", "blend", "markov"]
    for model in models:
        g.train(model, threads=1)
    for model in [*models, "adamic-adar"]:
        # An `items` history is folded in, so this also checks that the stored `als` vector is not used.
        expected = get_scores(g.recommend(items=[KEPT], exclude=[DISLIKED], model=model, n=100))
        assert get_scores(g.recommend("retracting", model=model, n=100)) == expected, model
    expected = get_scores(g.recommend("control", model="swing", n=100))
    assert get_scores(g.rank([*expected, "i1-1", DISLIKED], user="retracting", model="swing")) == expected
    g.recommend_all(tmp_path / "lists.parquet", model="swing", n=100)
    rows = pl.read_parquet(tmp_path / "lists.parquet").filter(user="retracting", source="swing")
    assert dict(rows.select("item", "score").rows()) == expected

    explanation = g.explain("retracting", "i1-1", model="swing")
    assert not explanation["parts"]
    assert DISLIKED not in [node.get("item") for node in explanation["graph"]["nodes"]]
    assert "retracting" not in [row["user"] for row in g.audience("i1-1", model="swing", n=500)["users"]]
    assert g.rank([DISLIKED, "i3-3"], user="retracting", model="als")[-1].source == "fallback"


def test_named_queries_equal_lookups(g, retracting_user):
    load_history(g, "rebuying", f"{DISLIKED}:buy", f"{DISLIKED}:return", f"{KEPT}:view", f"{DISLIKED}:buy")
    g.train("swing", threads=1)
    g.train("markov", threads=1)
    for user in ("retracting", "rebuying"):
        for model in ("swing", "adamic-adar"):
            assert get_cypher_scores(g, model, user=user) == get_scores(g.recommend(user, model=model, n=100))
        for model in ("swing", "markov"):
            expected = get_scores(g.recommend(user, model=model, n=100))
            assert get_cypher_scores(g, "recommend", user=user, model=model) == expected
            assert (
                sum(row["score"] for row in g.cypher("why", user=user, item=TARGET, model=model))
                == expected[TARGET]
            )
    assert g.cypher("why", user="retracting", item="i1-1") == []
    assert "i1-1" in get_cypher_scores(g, "swing", user="retracting", cut=HISTORY_START_TIME + 2 * DAY_MS)


def test_friends_disliked_item_is_not_recommended(g, retracting_user):
    follows = pl.DataFrame({"from": ["follower", "retracting"], "to": ["retracting", "u2-0"]})
    g.ingest(links=follows, ends="user,user", directed=True)
    g.train("friends", decay=0)
    assert list(get_scores(g.recommend("follower", model="friends"))) == [KEPT]
    paths = "user-follows-user-item,item-user-item"
    g.train("metapath", paths=paths, weights="1,1", threads=1)
    for user in ("follower", "retracting"):
        expected = get_scores(g.recommend(user, model="metapath", n=100))
        assert DISLIKED not in expected
        assert get_cypher_scores(g, "metapath", user=user, paths=paths, weights="1,1") == expected


@pytest.mark.parametrize(
    ("types", "reason"),
    [("buy return buy", "seen"), ("cart remove_from_cart", "seen"), ("buy buy return", "passed")],
)
def test_only_latest_negative_signal_bans_repeat(g, planted_clusters, types, reason):
    load_history(g, "customer", f"{KEPT}:view", *(f"{TARGET}:{type}" for type in types.split()))
    assert g.explain("customer", TARGET)["reason"] == reason
    for repeats in (False, True):
        is_eligible = repeats and reason == "seen"
        assert (
            TARGET in datasets.get_item_ids(g.recommend("customer", repeats=repeats, n=100))
        ) == is_eligible
        audience = g.audience(TARGET, n=500, repeats=repeats)["users"]
        assert ("customer" in [row["user"] for row in audience]) == is_eligible
