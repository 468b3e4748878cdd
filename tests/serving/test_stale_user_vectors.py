"""A stored user vector is not used once the history differs from the one that training read."""

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cosine

from graphrec.jobs.training import train
from graphrec.store.write import event_writer


def get_scores(rows):
    return {row.item: pytest.approx(row.score, abs=1e-4) for row in rows}


def get_folded_in_scores(g, user):
    query = "MATCH (:User {id: $user})-[:INTERACTED]->(i) RETURN i.id AS item"
    return get_scores(g.recommend(items=[row["item"] for row in g.cypher(query, user=user)], model="als"))


def test_merge_invalidates_vector_until_next_training(g, planted_clusters, tmp_path):
    g.train("als", dim=8, threads=1)
    g.merge_users("u1-0", "u0-0")
    expected = get_folded_in_scores(g, "u0-0")
    assert get_scores(g.recommend("u0-0", model="als")) == expected
    g.recommend_all(tmp_path / "lists.parquet", model="als")
    rows = pl.read_parquet(tmp_path / "lists.parquet").filter(user="u0-0")
    assert dict(rows.select("item", "score").rows()) == expected

    g.train("als", dim=8, threads=1, force=True)
    users, items = (g.vectors("als", of=of) for of in ("user", "item"))
    best = g.recommend("u0-0", model="als")[0]
    assert best.score == pytest.approx(users["u0-0"] @ items[best.item], abs=1e-6)


def test_merge_during_training_invalidates_published_vector(g, planted_clusters, monkeypatch):
    build_artifact = train.build_artifact

    def merge_and_build_artifact(*arguments):
        g.merge_users("u1-0", "u0-0")
        return build_artifact(*arguments)

    monkeypatch.setattr(train, "build_artifact", merge_and_build_artifact)
    g.train("als", dim=8, threads=1)
    assert get_scores(g.recommend("u0-0", model="als")) == get_folded_in_scores(g, "u0-0")


def test_load_that_overlaps_a_training_invalidates_its_users_vectors(g, planted_clusters, monkeypatch):
    reserve_event_orders = event_writer.reserve_event_orders

    def reserve_and_train(*arguments):
        first_order = reserve_event_orders(*arguments)
        g.train("als", dim=8, threads=1)
        return first_order

    monkeypatch.setattr(event_writer, "reserve_event_orders", reserve_and_train)
    g.ingest([{"user": "u0-0", "item": f"i3-{index}", "time": "2024-01-01"} for index in range(4)])
    assert get_scores(g.recommend("u0-0", model="als")) == get_folded_in_scores(g, "u0-0")


def test_nearest_query_uses_item_vectors_after_merge_or_retraction(g, planted_clusters):
    g.track("u2-0", "i3-0", type="view")
    g.track("u2-0", "i3-0", type="dislike")
    g.train("als", dim=8, threads=1)
    g.merge_users("u1-0", "u0-0")
    item_vectors = g.vectors("als")
    query = "MATCH (:User {id: $user})-[:INTERACTED]->(i) WHERE i.id <> 'i3-0' RETURN i.id AS item"
    for user in ("u0-0", "u2-0"):
        mean = np.mean([item_vectors[row["item"]] for row in g.cypher(query, user=user)], axis=0)
        rows = g.cypher("nearest", user=user, model="als")
        assert len(rows) == 10
        for row in rows:
            assert row["score"] == pytest.approx(1 - cosine(mean, item_vectors[row["item"]]), abs=1e-4)
