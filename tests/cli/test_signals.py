"""SIGTERM and SIGHUP, sent to real commands."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import psutil
import pytest

from graphrec.jobs.ingest.offline_import import MIN_EVENTS_IF_STOPPED
from graphrec.neo4j_server.workspace import Workspace
from tests import datasets

pytestmark = pytest.mark.timeout(400)


@contextmanager
def start_command(*arguments, hangup_handler="SIG_DFL", **variables):
    script = f"import signal; signal.signal(signal.SIGHUP, signal.{hangup_handler}); import graphrec.__main__"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with psutil.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_until(condition, process):
    while not (result := condition()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return result


def wait_for_child(process, argument_suffix):
    def find_child():
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                if any(argument.endswith(argument_suffix) for argument in child.cmdline()):
                    return child
        return None

    return wait_until(find_child, process)


def assert_clean_exit(process, signal_number):
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal_number


def test_interrupted_backup_leaves_neo4j_running_and_no_copy(g, workspace, tmp_path):
    g.track("u1", "A")
    server = workspace.get_running_server()
    with start_command("db", "backup", tmp_path / "graph.dump") as process:
        staging_server = wait_for_child(process, "--console-mode")
        process.send_signal(signal.SIGHUP)
        assert_clean_exit(process, signal.SIGHUP)
    assert workspace.get_running_server() == server
    wait_for_exit(staging_server)
    assert list(tmp_path.iterdir()) == []
    assert not workspace.staging_directory.exists()


def test_terminated_ingest_stops_the_importer_and_deletes_temporary_files(tmp_path):
    row_numbers = np.arange(MIN_EVENTS_IF_STOPPED)
    pl.DataFrame({"user": row_numbers // 10, "item": row_numbers % 97}).write_csv(tmp_path / "events.csv")
    (temporary_directory := tmp_path / "tmp").mkdir()
    workspace = Workspace(tmp_path / "home")
    variables = {"GRAPHREC_HOME": str(workspace.home), "TMPDIR": str(temporary_directory)}
    try:
        with start_command("ingest", tmp_path / "events.csv", **variables) as process:
            importer = wait_for_child(process, "full")
            assert any(temporary_directory.iterdir())
            process.terminate()
            assert_clean_exit(process, signal.SIGTERM)
        assert not importer.is_running()
        assert list(temporary_directory.iterdir()) == []
        assert not workspace.staging_directory.exists()
    finally:
        workspace.stop(graceful=False)


def wait_for_exit(process, timeout_seconds=10):
    """A process that was launched just as its parent was signalled exits on its own, and may stay a zombie."""
    deadline = time.monotonic() + timeout_seconds
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, f"{process} is still running"
            time.sleep(0.05)


def test_terminated_training_stops_the_gensim_worker_and_nohup_is_respected(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES))
    arguments = ["train", "deepwalk", "--engine", "gensim", "--set", "walks=10000000"]
    with start_command(*arguments, hangup_handler="SIG_IGN") as process:
        worker = wait_for_child(process, "gensim_worker.py")
        process.send_signal(signal.SIGHUP)
        process.terminate()
        assert_clean_exit(process, signal.SIGTERM)
    wait_for_exit(worker)
    assert g.status()["models"] == []
