"""Saving model settings to graphrec.toml."""

import pytest

from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.pipeline.project import read_project
from graphrec.jobs.pipeline.project_edit import read_model_settings, save_model_settings

ORIGINAL_TOML = """\
# Nightly job
[models.swing]  # for product pages
alpha = 2  # chosen in May
beta = 0.1
seed = 4
events.group = "session"

# The long tail
[models.rp3beta]
"""
EXPECTED_TOML = """\
# Nightly job
[models.swing]  # for product pages
alpha = 3.5  # chosen in May
seed = 4
events.group = "session"
history = "none"

# The long tail
[models.rp3beta]
"""
TUNED_SETTINGS = {
    "alpha": 3.5,
    "history": None,
    "events.half_life": None,
    "events.weights": {"add to cart": 2.0},
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_save_changes_only_the_settings(tmp_path, newline):
    path = tmp_path / "graphrec.toml"
    path.write_text(ORIGINAL_TOML, newline=newline)
    save_model_settings(
        path, "swing", "swing", "native", {"alpha": 3.5, "events.group": "session", "history": None}
    )
    assert path.read_bytes().decode() == EXPECTED_TOML.replace("\n", newline)


@pytest.mark.parametrize(
    "text",
    [
        None,
        ORIGINAL_TOML,
        '[models.mine]\nmodel = "swing"',
        '[models.mine]\nmodel = "swing"\nevents.gap = "2h"\nevents.half_life = "9d"\nevents.group = "user"\n',
        '[models.mine]\nmodel = "swing"\n"events.half_life" = "9d"\n',
        '[models.mine]\nmodel = "swing"\n# ages\n[models.mine.events]\nhalf_life = "9d"\n[models.popular]\n',
        '[models.mine]\nmodel = "swing"\n[models.popular]\n[models.mine.events]\nhalf_life = "9d"\n',
        '[models]\nmine = { model = "swing", events = { gap = "2h" } }\n',
        '[models]\nmine.model = "swing"\nmine.beta = 0.3\npopular = {}\n',
        "models = { popular = {} }\n",
    ],
)
def test_saved_settings_round_trip_in_any_toml_layout(tmp_path, text):
    path = tmp_path / "graphrec.toml"
    other_models = []
    if text:
        path.write_text(text)
        other_models = [entry for entry in read_project(path).models if entry.name != "mine"]
    save_model_settings(
        path, "mine", "swing", "cypher" if not text else "native", TUNED_SETTINGS if text else {"alpha": 3.5}
    )
    expected = TUNED_SETTINGS | {"history": "none", "events.half_life": "none"} if text else {"alpha": 3.5}
    assert read_model_settings(path, "mine", "swing") == ("native" if text else "cypher", expected)
    assert [entry for entry in read_project(path).models if entry.name != "mine"] == other_models


def test_conflicting_invalid_or_unwritable_file_is_rejected(tmp_path):
    path = tmp_path / "graphrec.toml"
    path.write_text('[models.mine]\nmodel = "swing"\n')
    with pytest.raises(UsageError, match="mine is a swing model"):
        read_model_settings(path, "mine", "rp3beta")
    path.write_text("[models")
    with pytest.raises(UsageError, match="not TOML"):
        read_model_settings(path, "mine", "swing")
    with pytest.raises(GraphRecError, match="Cannot write"):
        read_model_settings(tmp_path / "no such" / "graphrec.toml", "mine", "swing")


def test_save_is_atomic_and_preserves_symlink_and_mode(tmp_path, monkeypatch):
    (target_path := tmp_path / "real.toml").write_text(ORIGINAL_TOML)
    target_path.chmod(0o600)
    (path := tmp_path / "graphrec.toml").symlink_to(target_path)

    def raise_disk_full(file, *args, **options):
        file.write_bytes(b"")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.write_text", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            save_model_settings(path, "swing", "swing", "native", {"alpha": 3.5})
    assert target_path.read_text() == ORIGINAL_TOML
    save_model_settings(path, "swing", "swing", "native", {"alpha": 3.5})
    assert ("alpha = 3.5" in target_path.read_text(), target_path.stat().st_mode & 0o777) == (True, 0o600)
