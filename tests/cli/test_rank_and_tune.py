"""`rank` and `tune` through a real Neo4j."""

import json
import shlex
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from graphrec import GraphRecError
from graphrec.cli import main
from graphrec.data.slates import MAX_SLATE_SIZE
from graphrec.data.splits.holdouts import create_holdout
from graphrec.errors import UsageError
from graphrec.jobs.training import train
from graphrec.models.graph.rp3beta import RP3Beta
from graphrec.store.read.dataset import read_dataset
from tests import datasets
from tests.datasets import get_item_ids


def run_command(*arguments, expected_exit_code=0):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == expected_exit_code, (result.output, result.exception)
    return json.loads(result.stdout) if "--json" in arguments else result.output


def generate_search_events():
    """Yield sessions that book the hotel whose photos they viewed, or else the first hotel of the slate."""
    for session_index in range(200):
        hotels = [f"h{(7 * session_index + 3 * position) % 40}" for position in range(5)]
        row = {
            "session": f"s{session_index}",
            "time": datasets.START_TIME + 3_600_000 * session_index,
            "impressions": None,
        }
        booked_hotel = hotels[session_index % 5 if session_index % 2 else 0]
        if session_index % 2:
            yield row | {"item": booked_hotel, "type": "photo"}
        yield row | {
            "item": booked_hotel,
            "type": "book",
            "impressions": "|".join(hotels),
            "time": row["time"] + 9000,
        }


def test_rank_keeps_every_item_with_any_model(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES), items=[{"item": "E"}])
    g.hide("C")
    slate = ["zz", "D", "E", "C", "A", 7, "C"]
    ranking = g.rank(slate, user="u1")
    assert get_item_ids(ranking) == ["A", "C", "C", "zz", "D", "E", "7"]
    assert [row.source for row in ranking] == ["swing"] * 3 + ["fallback"] * 4
    assert [row.score for row in ranking[:2]] == pytest.approx([0.326103, 0.144338], abs=1e-6)
    assert ranking.notes == ["Not in the graph: 'zz', '7'."]

    g.train("rp3beta", "popular")
    assert (g.rank(slate, user="u1").model, g.rank([], user="u1")) == ("rp3beta", [])
    unknown_user_ranking = g.rank(slate, user="nobody", model="rp3beta")
    assert (get_item_ids(unknown_user_ranking), {row.source for row in unknown_user_ranking}) == (
        list(map(str, slate)),
        {"fallback"},
    )
    assert get_item_ids(g.rank(["D", "B", "A"], user="nobody", model="popular")) == ["B", "A", "D"]

    g.track(None, "D", session="s1")
    output = run_command("rank", "--session", "s1", "--model", "rp3beta", "E", "C", "--json")
    assert [(row["item"], row["source"]) for row in output["items"]] == [("C", "rp3beta"), ("E", "fallback")]
    assert "Ranking requires `user`, `session` or both" in run_command("rank", "A", expected_exit_code=2)
    assert len(g.rank(range(MAX_SLATE_SIZE), user="u1")) == MAX_SLATE_SIZE
    with pytest.raises(UsageError, match="at most 1,000"):
        g.rank(range(MAX_SLATE_SIZE + 1), user="u1")


def test_search_ranker_uses_live_session_events(g):
    g.ingest(pl.DataFrame(generate_search_events(), infer_schema_length=None))
    _, report = g.train("swing", "search-ranker")
    assert "position" in report.to_json()["importance"]
    slate = ["never seen", "h1", "h2", "opened today", "h3"]
    before = g.rank(slate, session="new")
    assert (before.model, before[0].item, {row.source for row in before}) == (
        "search-ranker",
        slate[0],
        {"search-ranker"},
    )
    assert g.rank([], session="new") == []
    g.track(None, "opened today", session="new", type="photo")
    assert get_item_ids(g.rank(slate, session="new"))[0] == "opened today"
    assert get_item_ids(g.rank(slate, user="just signed in", session="new"))[0] == "opened today"

    baseline, ranked = run_command("evaluate", "search-ranker", "--shown", "book", "--json")
    assert (baseline["model"], baseline["mrr"] < 0.8, ranked["mrr"]) == ("as-shown", True, 1)
    tuned = g.tune("search-ranker", trials=1)
    assert (tuned["metric"], tuned["best"]) == ("mrr", 1)


def test_tuning_excludes_test_period(g, planted_clusters, monkeypatch):
    fitted_datasets, original_fit = [], RP3Beta.fit
    monkeypatch.setattr(
        RP3Beta,
        "fit",
        lambda model, data, run: fitted_datasets.append(data) or original_fit(model, data, run),
    )
    last_split_result = g.tune("rp3beta", trials=4, seed=1, split="last")
    # Of each user's six events, one is held out for validation and one for testing.
    assert {len(data.events) for data in fitted_datasets} == {120 * 4}
    assert last_split_result["trials"][0]["settings"] == {}
    assert (
        last_split_result["best"]
        == max(trial["score"] for trial in last_split_result["trials"])
        >= last_split_result["default"]
    )

    # A time split needs returning users, so add later events on the adjacent user's items.
    events = datasets.PlantedClusters().events.drop("passed", "session")
    g.ingest(
        events.with_columns(
            time=datasets.START_TIME + 10**9 + pl.int_range(720) % 6 * 10**7,
            item=pl.col("item").shift(6, fill_value="i0-0"),
        )
    )
    data = read_dataset(g.connection.store)
    before_test = create_holdout(data, cut=0.8).train
    result = g.tune("rp3beta", trials=2, cut=0.8)
    assert result["split"] == create_holdout(before_test, cut=0.8).description
    assert fitted_datasets[-1].events.last_time < before_test.events.last_time
    assert g.status()["models"] == []


def test_tuned_settings_are_trained_saved_and_rerun_with_one_dataset_read(
    g, planted_clusters, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("graphrec.toml").write_text(
        '# Mine\n[models.auto]\nbudget = 1\n[models.tail]\nmodel = "rp3beta"\nper = "both"\n'
    )
    command = ["tune", "rp3beta", "--split", "last", "--trials", "3", "--set", "neighbors=7", "--as", "tail"]
    result = run_command(*command, "--train", "--save", "--json")
    assert {"neighbors": 7, "per": "both"}.items() <= result["settings"].items()
    assert (result["trained"]["model"], result["saved"]) == ("tail", "graphrec.toml")
    assert Path("graphrec.toml").read_text().startswith("# Mine\n")

    def get_live_model():
        [model] = [model for model in g.status()["models"] if model["model"] == "tail"]
        return model["version"], {name: model["settings"][name] for name in result["settings"]}

    assert get_live_model() == (1, result["settings"])
    reads = []
    monkeypatch.setattr(train, "read_dataset", lambda store: reads.append(1) or read_dataset(store))
    assert [report["model"] for report in run_command("run", "--json")["models"]] == ["auto", "tail"]
    assert (get_live_model(), len(reads)) == ((2, result["settings"]), 1)
    [line] = [line for line in run_command(*command).splitlines() if line.startswith("Best: ")]
    assert run_command("train", *shlex.split(line)[1:], "--json")[0]["model"] == "rp3beta"


def test_tune_handles_budget_ratings_and_invalid_arguments(g, planted_clusters):
    assert len(g.tune("swing", split="last", budget="0.001s")["trials"]) == 1
    rating_result = g.tune("item-cf", split="last", ratings=True, trials=3)
    assert (rating_result["metric"], rating_result["best"]) == (
        "rmse",
        min(trial["score"] for trial in rating_result["trials"]),
    )
    with pytest.raises(GraphRecError, match=r"No trial of listing finished\. Training diverged"):
        g.tune("listing", split="last", trials=2, settings={"learning_rate": 1e6})
    for arguments, message in (
        (["swing", "--trials", "0"], "--trials must be"),
        (["swing", "--budget", "nan"], "Setting budget"),
        (["swing", "--ratings"], "does not predict ratings"),
        (["swing", "--as", "popular"], "name of another model"),
        (["auto"], "Cannot tune auto"),
        (["swign"], "Did you mean 'swing'"),
    ):
        assert message in run_command("tune", *arguments, expected_exit_code=2)
