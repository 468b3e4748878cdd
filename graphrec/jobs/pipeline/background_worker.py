"""The process of a background job. It reads its request from standard input; see `background.py`."""

import json
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphrec.connection import Connection
from graphrec.errors import DatabaseError, GraphRecError
from graphrec.resources import limit_library_threads
from graphrec.store import background_jobs


def run_job(request: dict[str, Any]) -> None:
    arguments = request["connection"]
    with Connection(**arguments | {"auth": arguments["auth"] and tuple(arguments["auth"])}) as connection:
        threading.Thread(target=_renew_lease, args=(connection, request["id"]), daemon=True).start()
        error_message = None
        try:
            _run_work(connection, request["kind"], request["arguments"])
        except GraphRecError as error:
            error_message = str(error)
        background_jobs.finish_job(connection.store, request["id"], error_message)


def _run_work(connection: Connection, kind: str, arguments: dict[str, Any]) -> None:
    from graphrec.jobs.pipeline.project import read_project, run_project
    from graphrec.jobs.training.train import train_models

    if kind == "run":
        run_project(connection, read_project(Path(arguments["file"])))
    else:
        train_models(connection, arguments.pop("models"), **arguments)


def _renew_lease(connection: Connection, job_id: str) -> None:
    while True:
        time.sleep(background_jobs.LEASE_SECONDS / 10)
        with suppress(DatabaseError):
            background_jobs.renew_job(connection.store, job_id)


if __name__ == "__main__":
    limit_library_threads()
    run_job(json.load(sys.stdin))
