"""Fixtures in Neo4j's own file formats: a backup, a workspace whose server was killed, and their contents.

`python -m tests.stored.workspace` writes them from simulated data. Those of format 1 were written by the release
that stores format 1 in Neo4j 5.26. They represent the files that users have, so none is ever overwritten.
"""

import gzip
import json
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from graphrec import GraphRec
from graphrec.jobs.admin.backup import create_backup
from graphrec.store.schema import FORMAT
from tests import datasets
from tests.graphs import read_ordered_events

USERS, ITEM = ["u0-0", "u2-7"], "i1-1"


def get_fixture_paths(stored_format):
    """Return the paths of the backup, the workspace archive and the expected contents."""
    suffixes = (".dump", "-workspace.tar.xz", "-workspace.json.gz")
    return [Path(__file__).with_name(f"format-{stored_format}{suffix}") for suffix in suffixes]


def read_contents(g):
    """Return every event, and ranked lists from each model and from the vector index, as JSON values."""
    lists = {"nearest": [[row["item"], row["score"]] for row in g.cypher("nearest", item=ITEM)]}
    for model in ("swing", "eges"):
        lists[f"{model} {ITEM}"] = [[row.item, row.score] for row in g.similar(ITEM, model=model)]
        for user in USERS:
            lists[f"{model} {user}"] = [[row.item, row.score] for row in g.recommend(user, model=model)]
    return {"events": [list(event) for event in read_ordered_events(g.connection.store)], "lists": lists}


def write_fixtures(g):
    backup_path, archive_path, contents_path = get_fixture_paths(FORMAT)
    workspace = g.connection.workspace
    workspace.create_directories()
    workspace.password_file.write_text("simulated-workspace")
    datasets.PlantedClusters().ingest_into(g)
    g.train("swing", seed=1)
    g.train("eges", seed=1, dim=8)
    contents = {"backup": read_contents(g)}
    create_backup(workspace, backup_path)
    # No checkpoint follows these writes, so the next server must recover them from the transaction log.
    g.track(USERS[0], "i3-0", time=datasets.START_TIME + 2 * 10**9, type="buy")
    g.train("eges", seed=2, dim=8)
    contents["workspace"] = read_contents(g)
    workspace.get_running_server().terminate(graceful=False)
    with tarfile.open(archive_path, "x:xz") as archive:
        for path in (
            workspace.data_directory,
            workspace.password_file,
        ):  # logs and process records contain local paths
            archive.add(path, path.relative_to(workspace.home))
    with gzip.open(contents_path, "xt", encoding="utf-8") as file:
        json.dump(contents, file)


if __name__ == "__main__":
    with TemporaryDirectory() as home, GraphRec(home=home) as client:
        try:
            write_fixtures(client)
        finally:
            client.connection.workspace.stop(graceful=False)
