import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from graphrec.cli import main
from graphrec.errors import DatabaseError, GraphRecError
from graphrec.jobs.admin.backup import create_backup, restore_backup
from graphrec.neo4j_server import snapshot
from graphrec.neo4j_server.workspace import Workspace
from tests.graphs import read_ordered_events


def run_db_command(*arguments):
    result = CliRunner().invoke(main, ["db", *map(str, arguments)])
    assert result.exit_code == 0, result.output


def get_recommendations(g):
    return {model: g.recommend_many(["u0-0", "u3-7"], model=model) for model in ("swing", "deepwalk")}


def test_restore_refreshes_open_client_and_truncated_backup_changes_nothing(g, planted_clusters, tmp_path):
    workspace, file = g.connection.workspace, tmp_path / "shop's.dump"
    g.train("swing", "deepwalk", seed=0)
    before, events = get_recommendations(g), read_ordered_events(g.connection.store)
    server = workspace.get_running_server()
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(run_db_command, "backup", file)
        while not backup.done():
            g.upsert_users([{"user": "live writer", "counter": time.monotonic_ns()}])
            assert get_recommendations(g) == before
            time.sleep(0.5)
        backup.result()
    assert workspace.get_running_server() == server
    assert os.name != "posix" or file.stat().st_mode & 0o077 == 0

    g.hide(before["swing"]["u0-0"][0].item)
    g.track("u3-7", before["swing"]["u3-7"][0].item)
    changed = get_recommendations(g)
    assert changed != before
    (tmp_path / "half").write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DatabaseError, match="cannot read that file"):
        restore_backup(workspace, tmp_path / "half")
    assert get_recommendations(g) == changed

    run_db_command("restore", file, "--yes")
    # Counted from the backup's catalog version, these two writes would reach the version that the client cached.
    g.hide("i3-0", hidden=False)
    g.hide("i3-0", hidden=False)
    assert get_recommendations(g) == before
    assert read_ordered_events(g.connection.store) == events
    assert g.cypher("nearest", item="i0-0", model="deepwalk")


def test_live_copy_repeats_until_no_store_file_changes(tmp_path, monkeypatch):
    source, target = tmp_path / "source", tmp_path / "target"
    store_file, segment, log = (
        source / name
        for name in (
            "databases/neo4j/store",
            "databases/neo4j/segment",
            "transactions/neo4j/neostore.transaction.db.0",
        )
    )
    for path in (store_file, segment, log):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a")
    copy_file, remaining_flushes = snapshot._copy_file, 0

    def copy_and_write(source, target, path):
        nonlocal remaining_flushes
        copy_file(source, target, path)
        if path.name == log.name:
            log.write_text(log.read_text() + "b")
            if remaining_flushes:
                remaining_flushes -= 1
                store_file.write_text(store_file.read_text() + "b")
                segment.unlink(missing_ok=True)

    monkeypatch.setattr(snapshot, "MIN_FILE_AGE_SECONDS", 0)
    monkeypatch.setattr(snapshot, "_copy_file", copy_and_write)
    remaining_flushes = 2
    assert snapshot.copy_live_database(source, target)
    assert [path.read_text() for path in target.rglob("*") if path.is_file()] == ["abb", "abb"]
    remaining_flushes = snapshot.MAX_PASS_COUNT
    assert not snapshot.copy_live_database(source, target)


def test_backup_requires_overwrite_flag_and_existing_graph(tmp_path):
    file = tmp_path / "events.csv"
    file.write_text("mine")
    with pytest.raises(GraphRecError, match="--overwrite"):
        create_backup(Workspace(tmp_path / "home"), file)
    with pytest.raises(GraphRecError, match="no graph"):
        create_backup(Workspace(tmp_path / "home"), file, overwrite=True)
    assert file.read_text() == "mine"


@pytest.mark.parametrize("old_graph_exists", [True, False])
def test_next_command_completes_interrupted_swap(tmp_path, old_graph_exists):
    workspace = Workspace(tmp_path)
    (workspace.directory / "incoming/new").mkdir(parents=True)
    if old_graph_exists:
        (workspace.data_directory / "old").mkdir(parents=True)
    with workspace.lock():
        assert [path.name for path in workspace.data_directory.iterdir()] == ["new"]
