"""The workspace's cache of weights files, and which event fields a lookup reads."""

import pytest

from graphrec import GraphRec
from graphrec.serving import weights
from graphrec.store.model_registry import versions
from tests.graphs import BASE_TIME, build_events

EVENTS = [(user, item, BASE_TIME, None, 5.0) for user in "uv" for item in "ABC"] + [
    ("w", "A", BASE_TIME, None, 2.5)
]


@pytest.fixture
def trained_client(g, monkeypatch):
    monkeypatch.setattr(weights, "MIN_CACHED_BYTES", 0)
    g.ingest(build_events(*EVENTS))
    g.train("swing")
    return g


def recommend_with_new_client():
    with GraphRec() as g:
        return g.recommend("w", model="swing")


def list_weights_files(g):
    return [file for file in (g.connection.workspace.data_directory / "weights").iterdir() if not file.suffix]


def test_cached_weights_file_is_used_unless_corrupt_or_stale(trained_client, monkeypatch):
    expected = recommend_with_new_client()
    assert [row.source for row in expected] == ["swing"] * 2
    [file] = list_weights_files(trained_client)
    with monkeypatch.context() as patch:
        patch.delattr(versions, "load_version")
        assert recommend_with_new_client() == expected
    contents = file.read_bytes()
    for size in (0, 20, len(contents) - 8):
        file.unlink()
        file.write_bytes(contents[:size])
        assert recommend_with_new_client() == expected
        assert file.read_bytes() == contents
    trained_client.train("swing", force=True)
    assert recommend_with_new_client().version == 2
    assert len(list_weights_files(trained_client)) == 1
    assert not file.exists()


def test_lookup_reads_event_values_once_new_version_requires_them(trained_client):
    assert [trained_client.recommend("w", model="swing")[0].source for _ in range(2)] == ["swing"] * 2
    trained_client.train("swing", settings={"events.min_value": 3}, force=True)
    assert trained_client.recommend("w", model="swing")[0].source == "fallback"
