"""A graph in any released format loads completely. A failure here means that users' existing graphs would break."""

import json

import numpy as np
import pytest
import safetensors.numpy

from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.models.fitted import FittedModel
from graphrec.models.storage.stored_model import IncompatibleModelError
from tests import datasets
from tests.graphs import read_ordered_events
from tests.stored import export

GRAPH_EXPORTS = sorted(
    path for path in export.FIXTURE_DIRECTORY.glob("*.json.gz") if "workspace" not in path.name
)


def drop_new_keys(actual, saved):
    """Return `actual` without the keys that `saved` lacks, such as the settings that a migration added."""
    if isinstance(actual, dict) and isinstance(saved, dict) and saved:
        return {name: drop_new_keys(actual[name], saved[name]) for name in actual if name in saved}
    if isinstance(actual, list) and isinstance(saved, list):
        return [drop_new_keys(*pair) for pair in zip(actual, saved, strict=True)]
    return actual


@pytest.mark.parametrize("path", GRAPH_EXPORTS, ids=lambda path: path.name)
def test_exported_graph_gives_same_scores_and_accepts_writes(g, path):
    saved = export.read_fixture(path)
    export.import_graph(g.connection.store, saved)
    status = g.status()
    assert drop_new_keys(status, saved["status"]) == saved["status"]
    actual_scores = export.collect_scores(g, [model["model"] for model in status["models"]])
    for model in status["models"]:
        assert any(
            scores for query, scores in saved["answers"].items() if query.startswith(f"{model['model']} ")
        )
    for query, scores in saved["answers"].items():
        assert actual_scores[query] == pytest.approx(scores, rel=1e-4, abs=1e-5), query

    assert g.ingest(datasets.PlantedClusters().events.drop("passed")).stored == 0
    g.track(export.USERS[0], export.ITEM)
    assert len(read_ordered_events(g.connection.store)) == status["events"] + 1
    assert g.train("swing", threads=1, force=True)[0].version == 3


def test_all_models_fixture_has_every_model_of_its_release():
    kinds = {model["model"] for model in export.read_fixture(export.ALL_MODELS_FIXTURE)["status"]["models"]}
    assert len(kinds - export.VARIANTS.keys()) == len(kinds & registry.TRAINABLE_MODELS.keys()) == 69


def test_export_refuses_to_overwrite_a_fixture(tmp_path):
    (output_path := tmp_path / "format-1.json.gz").write_bytes(b"released")
    with pytest.raises(SystemExit, match="never overwritten"):
        export.main(output_path)
    assert output_path.read_bytes() == b"released"


def edit_header(saved, edit):
    """Return `saved` with `edit` applied to its header, as another release might have written it."""
    tensors = safetensors.numpy.load(saved)
    edit(header := json.loads(tensors["header"].tobytes()))
    return safetensors.numpy.save(tensors | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize(
    "edit",
    [
        lambda header: header["fields"].pop(),
        lambda header: header["fields"].append("dropped_since"),
        lambda header: header["settings"].pop("alpha"),
        lambda header: header["settings"]["events"].pop("half_life"),
        lambda header: header["settings"].update(dropped_since=1),
    ],
)
def test_mismatched_fields_or_settings_raise(edit):
    saved = FittedModel.fit(
        "swing",
        registry.create_model("swing"),
        datasets.build_history_dataset(datasets.NESTED_HISTORIES),
        Run(),
    ).to_bytes()
    assert FittedModel.from_bytes(edit_header(saved, lambda header: None)).kind == "swing"
    with pytest.raises(IncompatibleModelError, match="Train it again"):
        FittedModel.from_bytes(edit_header(saved, edit))


def test_incompatible_model_does_not_block_ingest_and_is_replaced_by_training(g, planted_clusters, caplog):
    g.train("eges", dim=8, threads=1)
    store = g.connection.store
    [(saved,)] = store.read("MATCH (w:Weights) RETURN w.data")
    store.write(
        "MATCH (w:Weights) SET w.data = $data", data=edit_header(saved, lambda header: header["fields"].pop())
    )
    with pytest.raises(IncompatibleModelError):
        g.similar("i0-0", model="eges")
    assert g.ingest(items=[{"item": "new", "city": "city2"}]).stored == 1
    assert "do not match schema version" in caplog.text
    g.train("eges", dim=8, threads=1)
    assert g.similar("new", model="eges").version == 2
