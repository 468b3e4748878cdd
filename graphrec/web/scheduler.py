"""The thread of `serve` that starts the scheduled runs of graphrec.toml."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphrec.client import GraphRec
from graphrec.errors import DatabaseError, GraphRecError

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 10


@contextmanager
def run_scheduler(project_file: Path) -> Iterator[None]:
    """Start each run that becomes due during the block. The file is reread every time, so edits take effect."""
    stop_event = threading.Event()

    def poll_schedule() -> None:
        logged_message = ""
        with GraphRec(auto_start=False) as g:
            while not stop_event.is_set():
                try:
                    if project_file.exists() and (job := g.start_due_run(project_file)):
                        logger.info("Started the scheduled run %s of %s.", job["id"], project_file)
                except GraphRecError as error:
                    # A run that is delayed by an outage or by another job starts at a later poll.
                    is_delay = isinstance(error, DatabaseError) or error.code == "job_running"
                    if not is_delay and str(error) != logged_message:
                        logger.warning("Cannot start the scheduled run: %s", logged_message := str(error))
                stop_event.wait(POLL_INTERVAL_SECONDS)

    threading.Thread(target=poll_schedule, name="scheduler", daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
