"""Forgetting a user removes their history and attribute values from saved models."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from graphrec.data.events import Events
from graphrec.errors import GraphRecError, NotFoundError
from graphrec.jobs.training import train
from graphrec.models import registry
from graphrec.models.airbnb.type_embedding import attribute_erasure
from graphrec.models.base import Queries, Run
from graphrec.models.fitted import FittedModel
from graphrec.models.storage.encoding import decode_file, encode_file
from graphrec.models.storage.erasure import erase_user_data
from graphrec.readers.datasets import build_dataset
from graphrec.serving import weights
from graphrec.store.model_registry import publish, versions
from graphrec.store.write import edits
from tests import datasets

# Only `gone` joins A to X and Y.
HISTORIES = datasets.NESTED_HISTORIES | {"gone": "AXY", "twin": "AB"}


SECRET = "Solitary Ltd"


def ingest_with_attributes(g):
    users = [{"user": user, "employer": SECRET if user == "gone" else "Acme"} for user in HISTORIES]
    g.ingest(datasets.build_event_rows(HISTORIES), users=users)


def count_secret_copies(store):
    """Count the Weights nodes that contain SECRET."""
    return sum(SECRET.encode() in record[0] for record in store.read("MATCH (w:Weights) RETURN w.data"))


def count_stored_histories(serialized_model):
    """Return the row count of a blend's user-cf member, and the sequence item count of its session-knn member."""
    members = FittedModel.from_bytes(serialized_model).model.members
    return members["user-cf"].model.user_items.shape[0], len(members["session-knn"].model.session_items)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("user-cf", {}),
        ("user-cf", {"per": "neighbor"}),
        ("session-knn", {}),
        ("session-knn", {"events.group": "session"}),
    ],
)
def test_model_erases_only_that_users_history(kind, settings):
    data = datasets.build_history_dataset(HISTORIES)
    serialized_model = FittedModel.fit(kind, registry.create_model(kind, settings), data, Run()).to_bytes()
    model = FittedModel.from_bytes(serialized_model).model
    query = Queries(Events.from_items(np.array([0]), len(data.items)))
    before = model.score(query).toarray()[0]
    event_orders = data.events.select_rows(data.users.get_indices(["gone"])).order
    assert [model.erase_histories(event_orders), model.erase_histories(event_orders)] == [True, False]
    after = model.score(query).toarray()[0]
    assert before.all()
    assert after[1:] == pytest.approx([*before[1:4], 0, 0])


def test_blend_erases_history_from_its_members():
    data, blend = (
        datasets.build_history_dataset(HISTORIES),
        registry.create_model("blend", {"models": "user-cf,session-knn,item-cf"}),
    )
    serialized_model = FittedModel.fit("blend", blend, data, Run()).to_bytes()
    assert erase_user_data(serialized_model, np.array([99]), set()) is None
    event_orders = data.events.select_rows(data.users.get_indices(["gone", "twin"])).order
    assert count_stored_histories(erase_user_data(serialized_model, event_orders, set())) == (3, 9)


def test_history_merged_after_training_is_erased_from_live_and_previous_versions(g):
    def get_scored_items():
        return {row.item for row in g.recommend(items=["A"], model="blend") if row.source != "fallback"}

    g.ingest(datasets.build_event_rows(HISTORIES))
    for _ in range(2):
        g.train("blend", models="user-cf,session-knn,item-cf", threads=1, force=True)
    store = g.connection.store
    [before] = versions.list_models(store)
    item_query = "MATCH (i:Item) RETURN properties(i) ORDER BY i.id"
    published = store.read(item_query)
    assert get_scored_items() >= {"X", "Y"}
    g.merge_users("gone", "twin")
    assert g.forget("twin") == 5

    [after] = versions.list_models(store)
    assert after["uuid"] != before["uuid"]
    assert after | {"uuid": before["uuid"]} == before
    assert store.read(item_query) == published
    assert store.read("RETURN COUNT { (:Version) }, COUNT { (:Weights) }")[0].values() == [2, 2]
    assert [
        count_stored_histories(versions.load_version(store, uuid)[1])
        for _, _, uuid in versions.list_retained_versions(store)
    ] == [(3, 9)] * 2
    g.rollback("blend")
    assert get_scored_items() >= {"B", "C"}


@pytest.mark.parametrize("published", ["after the deletion", "just before it"])
def test_concurrent_training_keeps_no_erased_data(g, monkeypatch, published):
    ingest_with_attributes(g)
    lazy_dataset, delete_user = train.LazyDataset(g.connection), edits.delete_user
    assert "gone" in lazy_dataset.data.users

    def train_blend():
        train.train_model(
            g.connection, "blend", {"models": "user-cf,session-knn"}, threads=1, dataset=lazy_dataset
        )

    if published == "just before it":
        monkeypatch.setattr(edits, "delete_user", lambda *arguments: train_blend() or delete_user(*arguments))
    g.forget("gone")
    if published == "after the deletion":
        g.track("gone", "A")
        train_blend()
    [(_, _, uuid)] = versions.list_retained_versions(g.connection.store)
    assert count_stored_histories(versions.load_version(g.connection.store, uuid)[1]) == (4, 11)
    assert count_secret_copies(g.connection.store) == 0


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("fm", {"dim": 4, "epochs": 2}),
        ("two-tower", {"dim": 4, "epochs": 2}),
        ("types", {"dim": 4, "user_type": "employer"}),
        ("metapath", {"paths": "item-user-item,user-employer-user-item", "learn": False}),
    ],
)
def test_erasing_an_attribute_changes_only_its_owners_scores(kind, settings):
    """The erased value is the only user attribute, which leaves `fm` with none."""
    planted_clusters = datasets.PlantedClusters()
    item_attributes = [(row["item"], "city", row["city"]) for row in planted_clusters.items.to_dicts()]
    data = build_dataset(
        planted_clusters.events,
        item_attributes=item_attributes,
        user_attributes=[("u0-0", "employer", SECRET)],
    )
    serialized_model = FittedModel.fit(
        kind, registry.create_model(kind, settings), data, Run(threads=1)
    ).to_bytes()
    erased = erase_user_data(serialized_model, np.zeros(0, np.int64), {("employer", SECRET)})
    assert SECRET.encode() not in erased

    def score(weights, attributes):
        scores = FittedModel.from_bytes(weights).score(Queries(data.events, attributes=attributes))
        return scores if isinstance(scores, np.ndarray) else scores.toarray()

    before, after = score(serialized_model, data.user_attributes), score(erased, data.user_attributes)
    np.testing.assert_allclose(after[1:], before[1:], atol=1e-6)
    assert not np.allclose(after[0], before[0])


def test_types_erases_the_same_keys_with_and_without_saved_buckets(monkeypatch):
    planted_clusters = datasets.PlantedClusters()
    data = build_dataset(
        planted_clusters.events,
        item_attributes=[(row["item"], "city", row["city"]) for row in planted_clusters.items.to_dicts()],
        user_attributes=[("u0-0", "employer", SECRET), ("u0-1", "employer", "Acme"), ("u0-0", "age", "30")],
    )
    model = registry.create_model("types", {"dim": 4, "user_type": "age,employer"})
    serialized_model = FittedModel.fit("types", model, data, Run(threads=1)).to_bytes()
    file = decode_file(serialized_model)
    file.model.fields["user_attribute_buckets"] = None
    saved_without_buckets = encode_file(file)

    def erase_keys(weights):
        erased = erase_user_data(weights, np.zeros(0, np.int64), {("employer", SECRET)})
        return FittedModel.from_bytes(erased).model.type_keys.tolist()

    assert erase_keys(serialized_model) == erase_keys(saved_without_buckets) != model.type_keys.tolist()
    monkeypatch.setattr(attribute_erasure, "MAX_ENUMERATED_TYPE_COUNT", 1)
    assert len(erase_keys(serialized_model)) < len(model.type_keys)
    with pytest.raises(GraphRecError, match="too many"):
        erase_keys(saved_without_buckets)


def test_replaced_value_is_erased_from_weights_and_mapped_files(g, monkeypatch):
    monkeypatch.setattr(weights, "MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(publish, "PART_BYTES", 200)  # the header spans several parts
    ingest_with_attributes(g)
    g.train("swing", threads=1)
    g.ingest(users=[{"user": "gone", "employer": "Acme"}])
    expected = g.similar("A")
    directory = g.connection.workspace.data_directory / "weights"
    assert any(SECRET.encode() in path.read_bytes() for path in directory.iterdir())
    g.forget("gone")
    assert not any(SECRET.encode() in path.read_bytes() for path in directory.iterdir())
    [(_, _, uuid)] = versions.list_retained_versions(g.connection.store)
    assert SECRET.encode() not in versions.load_version(g.connection.store, uuid)[1]
    assert list(g.similar("A")) == list(expected)


def test_forget_deletes_the_weights_of_a_killed_first_training(g, monkeypatch):
    ingest_with_attributes(g)
    monkeypatch.setattr(publish, "_switch_live_version", lambda *arguments: sys.exit())
    with pytest.raises(SystemExit):
        g.train("swing", threads=1)
    assert count_secret_copies(g.connection.store) == 1
    g.forget("gone")
    assert count_secret_copies(g.connection.store) == 0


def save_as_newer_release(serialized_model):
    file = decode_file(serialized_model)
    return encode_file(replace(file, model=replace(file.model, schema_version=10**6)))


@pytest.mark.parametrize(
    "corrupt",
    [save_as_newer_release, lambda serialized_model: serialized_model[:-100]],
    ids=["newer", "truncated"],
)
def test_forget_fails_on_an_unloadable_version_and_can_be_repeated(g, corrupt):
    ingest_with_attributes(g)
    g.train("blend", models="user-cf,session-knn", threads=1)
    g.train("swing", threads=1)
    store, match_blend = g.connection.store, "MATCH (:Version {model: 'blend'})-[:PART]->(w)"
    [(serialized_model,)] = store.read(f"{match_blend} RETURN w.data")
    store.write(f"{match_blend} SET w.data = $data", data=corrupt(serialized_model))
    for _ in range(2):
        with pytest.raises(GraphRecError, match="blend version 1") as raised:
            g.forget("gone")
        assert raised.value.code == "erasure_incomplete"
    assert edits.find_users(store, ["gone"]) == []
    assert count_secret_copies(store) == 1

    store.write(f"{match_blend} SET w.data = $data", data=serialized_model)
    assert g.forget("gone") == 3
    assert count_secret_copies(store) == 0
    assert count_stored_histories(store.read(f"{match_blend} RETURN w.data")[0][0]) == (4, 11)
    with pytest.raises(NotFoundError):
        g.forget("gone")


def test_erasure_of_a_neural_model_imports_no_torch(g):
    ingest_with_attributes(g)
    g.train("gru4rec", "two-tower", dim=4, epochs=1, threads=1)
    code = """
import sys
from graphrec import GraphRec
with GraphRec(home=sys.argv[1]) as g:
    print(g.forget("gone"), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code, g.connection.workspace.home], text=True)
    assert output.split() == ["3", "False"]
    assert count_secret_copies(g.connection.store) == 0
