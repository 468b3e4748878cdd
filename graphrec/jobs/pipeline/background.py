"""Start a training or a run of graphrec.toml in a process of its own, so that it cannot stall a server."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from graphrec.connection import Connection
from graphrec.errors import DatabaseError
from graphrec.store import background_jobs
from graphrec.store.background_jobs import BackgroundJob, JobKind

WORKER_MODULE = "graphrec.jobs.pipeline.background_worker"


def start_job(
    connection: Connection, kind: JobKind, arguments: dict[str, Any], due_time: int | None = None
) -> BackgroundJob | None:
    """Start the job, unless `due_time` was already claimed. The process runs to its end, even if this one exits."""
    # The request goes through a pipe, because other users can read a command line and it holds the password.
    request = {"connection": connection.get_arguments(), "kind": kind, "arguments": arguments}
    store = connection.get_writable_store()
    if (job_id := background_jobs.create_job(store, kind, due_time)) is None:
        return None
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", WORKER_MODULE],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        process_group=None if sys.platform == "win32" else 0,
        # `serve` limits its workers to one BLAS thread.
        env={name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"},
    )
    assert process.stdin
    with process.stdin:
        process.stdin.write(json.dumps(request | {"id": job_id}).encode())

    def report_crash() -> None:
        if exit_code := process.wait():
            with suppress(DatabaseError):  # the lease then expires
                background_jobs.finish_job(connection.store, job_id, f"The job exited with code {exit_code}.")

    threading.Thread(target=report_crash, daemon=True).start()
    return next(job for job in background_jobs.list_jobs(store) if job["id"] == job_id)
