"""Structured errors of the training path, failures within a batch of models, and the keywords of `evaluate`."""

import json

import pytest
from click.testing import CliRunner

from graphrec import GraphRecError, UsageError
from graphrec.cli import main
from graphrec.jobs.pipeline.project import read_project
from graphrec.models import registry
from tests import seasonal_data


def get_live_versions(g):
    return {model["model"]: model["version"] for model in g.status()["models"]}


@pytest.mark.parametrize(
    ("kind", "settings", "code", "field", "hint"),
    [
        ("swign", {}, "unknown_model", "model", "Did you mean 'swing'?"),
        ("eges", {"dimm": 8}, "unknown_setting", "dimm", "Did you mean 'dim'?"),
        ("eges", {"events.since": "soon"}, "invalid_setting", "events.since", ""),
        ("blend", {"models": "swign"}, "unknown_model", "models", "Did you mean 'swing'?"),
        ("blend", {"models": "swing/lsat"}, "unknown_view", "models", "Did you mean 'last'?"),
        ("blend", {"each.swing.alpah": 1}, "unknown_setting", "each.swing.alpah", "Did you mean 'alpha'?"),
    ],
)
def test_invalid_model_or_setting_has_code_field_and_hint(kind, settings, code, field, hint):
    with pytest.raises(UsageError) as raised:
        registry.create_model(kind, settings)
    assert (raised.value.code, raised.value.field) == (code, field)
    assert hint in (raised.value.hint or "")


def test_project_file_error_keeps_its_code(tmp_path):
    (tmp_path / "graphrec.toml").write_text("[models.eges]\ndimm = 8\n")
    with pytest.raises(UsageError, match="model eges: Unknown setting 'dimm'") as raised:
        read_project(tmp_path / "graphrec.toml")
    assert (raised.value.code, raised.value.field) == ("unknown_setting", "dimm")


def test_guard_rejection_does_not_cancel_other_models(g, tmp_path):
    g.ingest(seasonal_data.generate_events())
    g.train("trending")
    with pytest.raises(GraphRecError) as raised:
        g.train("trending", share=100)
    assert (raised.value.code, raised.value.field) == ("guard_rejected", "force")

    with pytest.raises(GraphRecError) as raised:
        g.train("trending", "bias-svd", "popular", share=100)
    error_codes = {name: error.code for name, error in raised.value.failures.items()}
    assert error_codes == {"trending": "guard_rejected", "bias-svd": "insufficient_data"}
    assert [report.model for report in raised.value.reports] == ["popular"]

    result = CliRunner().invoke(main, ["train", "trending", "popular", "--set", "share=100", "--json"])
    assert result.exit_code == 1
    assert [(report["model"], report["version"]) for report in json.loads(result.stdout)] == [("popular", 2)]
    assert "trending was not published" in result.stderr

    (tmp_path / "graphrec.toml").write_text("[models.trending]\nshare = 100\n[models.popular]\n")
    result = CliRunner().invoke(main, ["run", str(tmp_path / "graphrec.toml"), "--json"])
    assert result.exit_code == 1
    output = json.loads(result.stdout)
    assert [(failure["model"], failure["code"]) for failure in output["failures"]] == [
        ("trending", "guard_rejected")
    ]
    assert [report["model"] for report in output["models"]] == ["popular"]
    assert get_live_versions(g) == {"trending": 1, "popular": 3}


def test_train_reports_outlying_times_and_publishes_the_reference_time(g, caplog):
    g.ingest(seasonal_data.generate_events())
    g.track("u1", "i0")
    g.train("trending", settings={"events.since": "30d"})
    assert "Outlying event times: 1," in caplog.text
    assert g.status()["models"][0]["cut"] == seasonal_data.generate_events()["time"].max()


def test_evaluate_applies_settings_given_as_keywords(g):
    g.ingest(seasonal_data.generate_events())
    result = g.evaluate("trending", k=5, share=100)[1]
    assert result == g.evaluate("trending", k=5, settings={"share": 100})[1]
    assert result["ndcg@5"] < g.evaluate("trending", k=5)[1]["ndcg@5"] / 2


@pytest.mark.parametrize(
    ("keyword", "code"),
    [("spilt", "unknown_setting"), ("options", "unknown_setting"), ("sep", "unused_option")],
)
def test_evaluate_rejects_keywords_that_would_have_no_effect(g, keyword, code):
    with pytest.raises(UsageError) as raised:
        g.evaluate("trending", **{keyword: ";"})
    assert (raised.value.code, raised.value.field) == (code, keyword)
