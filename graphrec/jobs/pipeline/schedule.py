"""The `schedule` of graphrec.toml: a cron expression, in UTC."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cronsim import CronSim, CronSimError

from graphrec.connection import Connection
from graphrec.errors import UsageError
from graphrec.jobs.pipeline.background import start_job
from graphrec.jobs.pipeline.project_file import read_toml
from graphrec.store.background_jobs import BackgroundJob


def find_latest_due_time(path: Path, now: datetime | None = None) -> datetime | None:
    """Return the latest time up to `now` at which the project in `path` was due, or None if it has no schedule."""
    if (expression := read_toml(path).get("schedule")) is None:
        return None
    try:
        # The reverse iterator excludes its start.
        return next(CronSim(str(expression), (now or datetime.now(UTC)) + timedelta(seconds=1), reverse=True))
    except (CronSimError, StopIteration) as error:
        raise UsageError(
            f"{path}: schedule {expression!r} is invalid: {str(error) or 'it is never due'}.",
            field="schedule",
            hint='Write a cron expression in UTC, such as "0 3 * * *" for 03:00 every day.',
        ) from None


def start_due_run(connection: Connection, path: Path) -> BackgroundJob | None:
    """Start a run of the project if no process has started one since it was last due."""
    if (due_time := find_latest_due_time(path)) is None:
        return None
    return start_job(connection, "run", {"file": str(path.resolve())}, int(due_time.timestamp()) * 1000)
