"""Evaluation through the client, and the user context that a model can require."""

import numpy as np
import pytest

from graphrec import GraphRecError, UsageError
from graphrec.jobs.training.evaluate import EvaluationConfig, _create_models
from graphrec.models import registry
from graphrec.models.base import Model
from graphrec.models.settings import Settings
from tests import seasonal_data


def test_evaluate_uses_trained_settings_and_publishes_nothing(g, planted_clusters):
    g.train("swing", name="narrow", neighbors=1)
    popular, narrow, swing = g.evaluate("narrow", "swing", split="last", k=5)
    assert swing["hit@5"] > narrow["hit@5"] > popular["hit@5"]
    assert g.evaluate("narrow", split="last", k=5, settings={"neighbors": 100})[1]["hit@5"] == swing["hit@5"]
    assert [(model["model"], model["version"]) for model in g.status()["models"]] == [("narrow", 1)]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("metapath", {"history": 7}), ("ease", {"events.since": "900d"}), ("cml", {"epochs": 1})],
)
def test_settings_selected_during_training_are_reselected(g, connection, kind, settings):
    g.ingest(seasonal_data.generate_events())
    g.train(kind, name="mine", settings=settings)
    [(resolved_kind, model)] = _create_models(connection, ["mine"], {}, EvaluationConfig()).values()
    expected = registry.create_model(kind, settings).settings
    assert (resolved_kind, model.settings) == (kind, expected)
    assert model.settings.model_fields_set == expected.model_fields_set


def test_evaluate_with_test_file_and_explicit_negatives(g, planted_clusters, tmp_path):
    test_rows = [
        {"user": "u0-0", "item": g.recommend("u0-0")[0].item},
        {"user": "u1-0", "item": "unheard of"},
        {"user": "new", "item": "i0-0"},
    ]
    result = g.evaluate("swing", test=test_rows, k=1)[1]
    assert (result["hit@1"], result["users"], result["cold_users"]) == (0.5, 2, 1)
    negatives = [{"user": user, "item": "zz"} for user in ("u0-0", "u1-0")]
    assert g.evaluate("swing", test=test_rows, negatives=negatives, k=2)[1]["hit@2"] == 1
    with pytest.raises(GraphRecError, match="'u1-0' has no negatives"):
        g.evaluate("swing", test=test_rows, negatives=negatives[:1])
    (tmp_path / "test.csv").write_text("user,item\nu0-0,i0-1\nu0-1,\n")
    with pytest.raises(GraphRecError, match="line 3"):
        g.evaluate("swing", test=tmp_path / "test.csv")


def test_label_link_and_rating_evaluation(g, planted_clusters):
    popular, eges = g.evaluate("eges", labels="city", seed=0)
    assert eges["macro_f1"] > 0.8 > popular["macro_f1"]
    # the target attribute is withheld
    assert g.evaluate("eges", labels="size", seed=0)[1]["macro_f1"] < 0.75
    g.ingest(
        links=[
            {"from": f"i{c}-{a}", "to": f"i{c}-{b}"} for c in range(4) for a in range(12) for b in range(a)
        ]
    )
    popular, deepwalk = g.evaluate("deepwalk", split="links", settings={"graph": "links"}, seed=0)
    assert deepwalk["auc"] > 0.95 > popular["auc"]
    baseline, item_cf = g.evaluate("item-cf", split="random", ratings=True)
    assert baseline["rmse"] == pytest.approx(np.sqrt(2), abs=0.2)  # the ratings are uniform from 1 to 5
    assert item_cf["predicted"] > 0.9


def test_model_trained_on_attribute_must_be_named_explicitly(g, planted_clusters):
    g.train("eges", dim=8, walks=2)
    with pytest.raises(UsageError, match="eges may have learned from city"):
        g.consistency("city")
    assert g.consistency("city", "eges")["groups"][0]["items"] == 48


class UserContextProbe(Model[Settings]):
    """Scores item 0 by stored state, item 1 by attributes, and items 2 and 3 by events one and two follows away."""

    required_inputs = frozenset({"state", "attributes", "friends"})
    n_items: int

    def fit(self, data, run):
        self.n_items, self._user_count = len(data.items), len(data.users)

    def get_user_vectors(self):
        return np.arange(self._user_count), np.arange(1, self._user_count + 1, dtype=np.float32)[:, None]

    def score(self, queries, candidates=None):
        scores = np.full((len(queries), self.n_items), -np.inf)
        scores[:, 0] = np.nan_to_num(queries.state[:, 0], nan=-1)
        scores[:, 1] = queries.attributes.sum(axis=1)
        scores[:, 2] = queries.friends @ np.diff(queries.friend_queries.events.indptr)
        scores[:, 3] = (
            queries.friends
            @ queries.friend_queries.friends
            @ np.diff(queries.friend_queries.friend_queries.events.indptr)
        )
        return scores


def test_query_contains_state_attributes_and_two_hops_of_friends(g, planted_clusters, monkeypatch):
    monkeypatch.setattr(registry, "_import_class", lambda name: UserContextProbe)
    g.ingest(users=[{"user": "u0-1", "tier": "gold"}, {"user": "u0-2", "tier": "gold"}])
    g.train("popular")

    def get_scores():
        recommendations = g.recommend("u0-1", repeats=True, n=4)
        return [row.score for row in sorted(recommendations, key=lambda row: row.item)]

    assert get_scores() == [2, 1, 3 * 6, 9 * 6]
    g.track("u0-1", "i0-0")
    assert get_scores()[0] == -1
