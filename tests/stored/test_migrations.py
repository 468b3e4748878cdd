"""Migrations convert saved fields and settings, in members and on Version nodes too."""

from copy import deepcopy

import numpy as np
import pytest

from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.storage import migrations
from graphrec.models.storage.encoding import decode_file, encode_file
from graphrec.models.storage.migration import Migration
from graphrec.models.storage.stored_model import IncompatibleModelError
from graphrec.store import browse
from graphrec.store.model_registry import versions
from tests import datasets

NEXT_VERSION = migrations.get_latest_version() + 1


@pytest.fixture
def add_migration(monkeypatch):
    def add(kinds, **changes):
        migration = Migration(NEXT_VERSION, kinds, **changes)
        monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, migration])

    return add


def fit_blend_file():
    blend = registry.create_model("blend", {"models": "swing@a,popular", "each.swing@a.neighbors": 2})
    return decode_file(
        FittedModel.fit(
            "blend", blend, datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES), Run()
        ).to_bytes()
    )


def test_member_fields_settings_and_overrides_are_migrated_once(add_migration):
    file = fit_blend_file()
    swing = file.model.fields["members"]["swing@a"]
    expected_neighbors = swing.fields["neighbors"].toarray()
    swing.fields["halved"] = swing.fields.pop("neighbors") / 2
    swing.settings["top"] = swing.settings.pop("neighbors")
    swing.settings["obsolete"] = True
    del swing.settings["alpha"], swing.settings["events"]["gap"]
    file.model.settings["each"] = {"swing@a.top": 2, "swing@a.obsolete": True}
    saved = encode_file(file)
    with pytest.raises(IncompatibleModelError):
        FittedModel.from_bytes(saved)

    add_migration(
        ["swing"],
        added_settings={"alpha": 7.5, "events.gap": "3h"},
        renamed_settings={"top": "neighbors"},
        removed_settings=["obsolete"],
        edit_fields=lambda fields: fields.update(neighbors=fields.pop("halved") * 2),
    )
    for blend in (
        FittedModel.from_bytes(saved),
        FittedModel.from_bytes(FittedModel.from_bytes(saved).to_bytes()),
    ):
        model = blend.model.members["swing@a"].model
        assert (model.settings.alpha, model.settings.events.gap, model.settings.neighbors) == (7.5, "3h", 2)
        assert blend.model.settings.each == {"swing@a.neighbors": 2}
        np.testing.assert_array_equal(model.neighbors.toarray(), expected_neighbors)
    assert migrations.get_schema_version("popular") < NEXT_VERSION


@pytest.mark.parametrize("overrides", [{"events.old": 1}, {"events": {"old": 1}}])
def test_search_ranker_overrides_are_renamed(add_migration, overrides):
    add_migration(["listing"], renamed_settings={"events.old": "events.new"})
    actual = migrations.migrate_settings(
        "search-ranker", NEXT_VERSION - 1, {"listing": overrides, "types": deepcopy(overrides)}
    )
    assert actual["listing"] in ({"events.new": 1}, {"events": {"new": 1}})
    assert actual["types"] == overrides


def test_renamed_keys_match_whole_components():
    new_keys = {"feed": "mlp", "end.bias": "norm.bias", "heat": "decayed_popularity"}
    fields = {
        "weights": {"blocks.0.feed.weight": 1, "feedback.weight": 2, "end.bias": 3, "end.weight": 4},
        "names": ["heat", "short heat"],
        "layout": [{"feed": "feed"}],
    }
    Migration(2, ["sasrec"], renamed_keys=dict.fromkeys(fields, new_keys)).migrate_fields("sasrec", fields)
    assert fields == {
        "weights": {"blocks.0.mlp.weight": 1, "feedback.weight": 2, "norm.bias": 3, "end.weight": 4},
        "names": ["decayed_popularity", "short heat"],
        "layout": [{"mlp": "feed"}],
    }


@pytest.mark.parametrize("changes", [{"schema_version": NEXT_VERSION}, {"kind": "added-later"}])
@pytest.mark.parametrize("position", [0, 1], ids=["composite", "member"])
def test_model_from_newer_release_is_rejected(changes, position):
    file = fit_blend_file()
    vars(list(file.model.iter_models())[position]).update(changes)
    with pytest.raises(IncompatibleModelError, match="Upgrade graphrec") as raised:
        FittedModel.from_bytes(encode_file(file))
    assert raised.value.code == "model_from_newer_release"


def test_version_node_settings_are_migrated_when_read(g, add_migration):
    g.ingest(datasets.build_event_rows(datasets.EXAMPLE_HISTORIES))
    for _ in range(2):
        g.train("swing", neighbors=2, force=True)
    add_migration(["swing"], added_settings={"added": 0}, renamed_settings={"neighbors": "top"})
    [live] = versions.list_models(g.connection.store)
    for version in (live, browse.read_previous_versions(g.connection.store)["swing"]):
        assert (version["settings"]["top"], version["settings"]["added"]) == (2, 0)
        assert version["metrics"]["asked"]["settings"] == {"top": 2}

    g.train("swing", neighbors=2, force=True)
    assert "added" not in versions.list_models(g.connection.store)[0]["settings"]
