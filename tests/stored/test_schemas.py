"""A model's stored names change only through a migration."""

from typing import Annotated

import numpy as np
import pytest

from graphrec.models import registry
from graphrec.models.base import Model, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.progress_suppression import suppress_progress
from graphrec.models.settings import Settings
from graphrec.models.storage.conversion import get_field_values
from graphrec.models.storage.migrations import MIGRATIONS
from graphrec.models.storage.schema import StoredAs
from graphrec.store.model_registry import versions
from graphrec.store.read.dataset import read_dataset
from tests import datasets
from tests.stored import export, schemas

# Stored fields whose names training selects from the data: members, sources and meta-paths.
DATA_DEPENDENT_FIELDS = {"members", "sources", "witnesses", "metapath.weights"}


def test_stored_schemas_match_the_snapshot():
    snapshot = schemas.read_snapshot()
    if messages := schemas.find_unversioned_changes(snapshot):
        pytest.fail("\n".join([*messages, schemas.INSTRUCTIONS]))
    current = {kind: schemas.describe_schema(kind) for kind in registry.TRAINABLE_MODELS}
    assert current == snapshot, "Record the new model or version: `python -m tests.stored.schemas`."


def test_migration_versions_are_consecutive_and_name_registered_models():
    assert [migration.version for migration in MIGRATIONS] == list(range(2, len(MIGRATIONS) + 2))
    assert {kind for migration in MIGRATIONS for kind in migration.kinds} <= registry.TRAINABLE_MODELS.keys()


def get_nested_names(value):
    """Return the keys of a dict, and the strings and dict keys in a list."""
    if isinstance(value, dict):
        return set(value)
    if isinstance(value, list):
        return {name for element in value for name in get_nested_names(element)}
    return {value} if isinstance(value, str) else set()


def test_nested_names_of_released_models_match_a_new_fit(g):
    """Covers state-dict keys, feature names and dataclass fields, which exist only in a fitted model."""
    store, differences, checked_fields = g.connection.store, [], set()
    export.import_graph(store, export.read_fixture(export.ALL_MODELS_FIXTURE) | {"indexes": []})
    data = read_dataset(store)
    for version in versions.list_models(store):
        released = FittedModel.from_bytes(versions.load_version(store, version["uuid"])[1])
        released_names = {
            field: names
            for field, value in get_field_values(released.model).items()
            if not {field, f"{released.kind}.{field}"} & DATA_DEPENDENT_FIELDS
            and (names := get_nested_names(value))
        }
        if not released_names or version["model"] == registry.AUTO:
            continue
        with suppress_progress():
            refitted = FittedModel.fit(
                released.kind, type(released.model)(released.model.settings), data, Run(threads=1)
            )
        for field, old_names in released_names.items():
            value = get_field_values(refitted.model)[field]
            new_names = get_nested_names(value)
            # A list may grow: a saved model keeps using the features that it lists.
            if old_names - new_names or (isinstance(value, dict) and new_names - old_names):
                differences.append(
                    f"{released.kind}.{field}: removed={sorted(old_names - new_names)}, "
                    f"added={sorted(new_names - old_names)}"
                )
            checked_fields.add(f"{released.kind}.{field}")
    assert not differences, "Append a Migration with `renamed_keys` to graphrec/models/storage/migrations.py."
    assert checked_fields >= {"ranker.forest", "ranker.fact_names", "sasrec.weights", "metapath.user_layout"}


class RenamedPopular(Model[Settings]):
    user_counts: Annotated[np.ndarray, StoredAs("popularity")]

    def fit(self, data, run):
        self.user_counts = data.popularity

    def score(self, queries, candidates=None):
        return np.tile(self.user_counts, (len(queries), 1))


class RedeclaredPopular(RenamedPopular):
    user_counts: np.ndarray


class UnmarkedPopular(Model[Settings]):
    user_counts: np.ndarray


def replace_popular_class(monkeypatch, model_class):
    get_original_class = registry._import_class
    monkeypatch.setattr(
        registry,
        "_import_class",
        lambda kind: model_class if kind == "popular" else get_original_class(kind),
    )


@pytest.mark.parametrize("model_class", [RenamedPopular, RedeclaredPopular])
def test_renamed_class_and_attribute_keep_the_stored_name(monkeypatch, model_class):
    saved = FittedModel.fit(
        "popular",
        registry.create_model("popular"),
        datasets.build_history_dataset(datasets.NESTED_HISTORIES),
        Run(),
    ).to_bytes()
    snapshot = {"popular": schemas.describe_schema("popular")}
    replace_popular_class(monkeypatch, model_class)
    loaded = FittedModel.from_bytes(saved)
    assert loaded.model.user_counts.tolist() == [3, 3, 2, 1]
    assert loaded.to_bytes() == saved
    assert schemas.find_unversioned_changes(snapshot) == []


def test_snapshot_update_refuses_a_change_without_a_migration(monkeypatch):
    replace_popular_class(monkeypatch, UnmarkedPopular)
    with pytest.raises(SystemExit, match=r"(?s)popular changed its fields.*user_counts.*StoredAs"):
        schemas.main()
