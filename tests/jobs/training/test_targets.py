"""`target` and `--split basket` through the command line, the client and graphrec.toml."""

import json

import pytest

from graphrec import UsageError
from tests.basket_data import build_basket_rows, generate_baskets
from tests.cli.test_rank_and_tune import run_command
from tests.datasets import get_item_ids


def get_live_targets(g):
    return {version["model"]: version["settings"]["events"]["target"] for version in g.list_live_versions()}


@pytest.fixture
def purchases(g):
    """Each user views four items on one day, and buys the first of them on the next."""
    rows = build_basket_rows(generate_baskets(60, max_basket_count=1), has_sessions=False)
    views = [row | {"type": "view"} for row in rows]
    buys = [
        row | {"type": "buy", "time": row["time"] + 86_400_000 + index} for index, row in enumerate(rows[::4])
    ]
    g.ingest([*views, *buys, {"user": "u000", "item": "late", "type": "view", "time": buys[-1]["time"]}])
    return buys


def test_target_is_kept_on_retraining_until_it_is_removed(g, purchases):
    run_command("train", "frequency", "--target", "Buy")
    g.train("frequency", settings={"events.gap": "2h"})
    assert get_live_targets(g) == {"frequency": ["buy"]}
    items = get_item_ids(g.recommend("u000", model="frequency", n=100))
    assert "late" in items[:4]
    assert purchases[0]["item"] not in items
    g.train("frequency", target="none")
    assert get_live_targets(g) == {"frequency": None}
    assert "late" not in get_item_ids(g.recommend("u000", model="frequency", n=100))


def test_evaluate_and_tune_use_target_of_live_version(g, purchases):
    g.train("frequency", target=["buy"])
    popular, frequency = g.evaluate()
    assert frequency.split.endswith("target buy")
    assert frequency.get_metric("hit") == frequency["hit@10"] == 1 > popular["hit@10"]
    assert g.tune("frequency", trials=1)["split"].endswith("target buy")
    g.train("popular", target="view")
    with pytest.raises(UsageError, match="frequency has buy, and popular has view"):
        g.evaluate()
    assert len(g.evaluate(target="buy")) == 2


@pytest.mark.parametrize("command", ["train", "evaluate", "tune"])
def test_mistyped_target_error_lists_event_types(g, purchases, command):
    with pytest.raises(UsageError, match=r"'by'.*Choose from: buy, view") as raised:
        getattr(g, command)("frequency", target="by")
    assert (raised.value.code, raised.value.field) == ("unknown_event_type", "target")


def test_project_file_sets_target(g, purchases, tmp_path):
    (path := tmp_path / "graphrec.toml").write_text('[models.frequency]\ntarget = "buy"\n')
    g.tune("frequency", trials=1, save=path)
    assert "events.target" not in path.read_text()
    g.run_project(path)
    assert get_live_targets(g) == {"frequency": ["buy"]}


def test_basket_split_reports_frequency_baseline_and_forget_erases_tifu_knn(g):
    g.ingest(build_basket_rows(generate_baskets(40), has_times=False))
    popular, frequency, tifu = results = g.evaluate("tifu-knn", split="basket", k=4)
    assert [result.model for result in results] == ["popular", "frequency", "tifu-knn"]
    assert min(frequency["repeat_recall@4"], tifu["repeat_recall@4"]) > 2 * popular["repeat_recall@4"]
    assert run_command("evaluate", "tifu-knn", "--split", "basket", "-k", "4", "--json") == json.loads(
        json.dumps(results)
    )
    assert "new_recall@10" in run_command("evaluate", "frequency", "--split", "basket")
    g.train("tifu-knn")
    g.forget("u001")
    assert g.model_cache.read_snapshot([], "tifu-knn")[1].recommender.model.user_frequencies.shape[0] == 39
