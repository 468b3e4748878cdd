"""`predict`, from the command line and the client, against a real Neo4j."""

import pytest

from graphrec import GraphRec
from graphrec.data.splits.holdouts import Holdout
from graphrec.errors import NotFoundError, UsageError
from graphrec.evaluate.ratings import evaluate_ratings
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.store.read.dataset import read_dataset
from tests import datasets
from tests.cli.test_commands import run_command, run_json_command

# Even users give even items 5 and odd items 1, and odd users the reverse.
RATINGS = [
    {"user": f"u{user}", "item": f"i{item}", "value": 1 if (user + item) % 2 else 5}
    for user in range(40)
    for item in range(12)
    if item != user % 12
]


def test_predict_requires_model_trained_on_ratings(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES))
    g.train("item-cf", "popular")
    with pytest.raises(NotFoundError, match="graphrec train bias-svd"):
        g.predict("u1", "C")
    with pytest.raises(UsageError, match="popular ranks items and does not predict"):
        g.predict("u1", "C", "popular")
    with pytest.raises(UsageError, match="item-cf was trained on no ratings"):
        g.predict("u1", "C", "item-cf")


class TestTrainedRatingModels:
    @pytest.fixture(scope="class")
    @staticmethod
    def g(workspace, clear_graph):
        clear_graph()
        with GraphRec(home=workspace.home) as g:
            g.ingest(RATINGS)
            g.ingest(links=[{"from": "fan", "to": "u0"}], ends="user,user", directed=True)
            g.train("item-cf", "slope-one", "bias-svd", "social-mf", seed=1)
            yield g

    def test_served_predictions_match_evaluation(self, g):
        data = read_dataset(g.connection.store)
        test_events = data.events.filter_by_mask(data.events.row == data.users.get_index("u0"))
        items = " ".join(data.items[item] for item in test_events.item)
        for kind in ("item-cf", "slope-one", "bias-svd", "social-mf"):
            fitted_model = FittedModel.fit(kind, registry.create_model(kind), data, Run(seed=1))
            expected_mae = evaluate_ratings(
                fitted_model, Holdout(data, data.events, test_events, None, None, "")
            )["mae"]
            predictions = [
                row["rating"] for row in run_json_command(f"predict u0 {items} --model {kind}")["items"]
            ]
            assert abs(test_events.value - predictions).mean() == pytest.approx(expected_mae, abs=1e-5)

    def test_default_model_predicts_in_input_order(self, g):
        result = run_json_command("predict u0 i3 i0 i3")
        assert (result["model"], result["version"], result["notes"]) == ("bias-svd", 1, [])
        assert [row["item"] for row in result["items"]] == ["i3", "i0", "i3"]
        assert [row["rating"] for row in result["items"]] == pytest.approx([1, 5, 1], abs=1.2)
        assert g.predict("u0", "i0") == result["items"][1]["rating"]
        item, rating, source = run_command("predict u0 i0").stdout.split()[3:]
        assert (item, float(rating), source) == ("i0", round(g.predict("u0", "i0"), 2), "bias-svd")

    def test_new_ratings_apply_immediately_and_predictions_are_clipped(self, g):
        for item in range(0, 10, 2):
            g.track("gushing", f"i{item}", value=50)
        for model in ("bias-svd", "slope-one", "item-cf", "social-mf"):
            assert g.predict("gushing", "i10", model) == 5

    def test_user_without_ratings_is_predicted_from_friends(self, g):
        assert g.predict("fan", "i0", "social-mf") > g.predict("fan", "i1", "social-mf") + 0.3

    def test_unknown_user_gets_item_mean_and_note(self, g):
        result = run_json_command("predict nobody i0")
        assert result["items"] == [{"item": "i0", "rating": pytest.approx(3, abs=0.3), "source": "fallback"}]
        assert "Unknown user 'nobody'." in result["notes"]

    def test_cold_item_gets_user_baseline_rating(self, g):
        g.ingest(
            [{"user": "grump", "item": f"i{item}", "value": 1} for item in range(12)], items=[{"item": "a"}]
        )
        [row] = run_json_command("predict grump a")["items"]
        assert row == {"item": "a", "rating": pytest.approx(3 - 2 * 12 / 17, abs=0.1), "source": "fallback"}

    def test_unknown_or_missing_item_is_rejected(self, g):
        with pytest.raises(NotFoundError, match="Unknown item 'zz'"):
            g.predict("u0", "zz")
        assert "Missing argument" in run_command("predict u0", expected_exit_code=2).output

    def test_model_with_vanished_factors_predicts_from_biases(self, g):
        g.train("bias-svd", name="faded", shrink=1e4, epochs=60)
        [row] = run_json_command("predict u0 i0 --model faded")["items"]
        assert row == {"item": "i0", "rating": pytest.approx(3.5, abs=1.5), "source": "faded"}
