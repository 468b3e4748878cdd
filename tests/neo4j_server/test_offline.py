"""The offline importer's failures and memory limit."""

import re

import pytest

from graphrec.errors import DatabaseError
from graphrec.neo4j_server import offline
from graphrec.neo4j_server.workspace import Workspace


def test_importer_obeys_the_memory_limit_and_reports_the_cause_of_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "get_available_memory", lambda: 400 * 2**20)
    workspace = Workspace(tmp_path)
    with workspace.lock(), offline.create_staging_directory(workspace) as directory:
        (directory / "items.csv").write_text(":ID,price:long\n0,cheap\n")
        with pytest.raises(DatabaseError, match=r"items\.csv: line 1 Invalid value for property `price`"):
            offline.run_importer(directory, ["--id-type=actual", "--nodes=Item=./items.csv"])
    output = (workspace.directory / "admin.log").read_text(encoding="utf-8")
    assert re.search(r"Configured max memory: 200\.0+MiB", output)
    assert not workspace.staging_directory.exists()
