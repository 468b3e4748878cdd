"""Records of background jobs. One runs at a time, across all processes and hosts.

    (:GraphrecJob {id, kind, started, ended, expires, error})

A running job renews `expires`. One that has no `ended` and has expired was killed. Times are from Neo4j's clock,
so that the clocks of the hosts need not agree.
"""

from typing import Literal, TypedDict
from uuid import uuid4

from graphrec.data.times import format_timestamp
from graphrec.errors import GraphRecError
from graphrec.store.driver import Store, Transaction
from graphrec.store.locking import format_lock

LEASE_SECONDS = 120
MAX_RECORD_COUNT = 20
MAX_ERROR_LENGTH = 2_000
KILLED_MESSAGE = "The job's process stopped without reporting a result."

type JobKind = Literal["train", "run"]


class BackgroundJob(TypedDict):
    """The result of `start_training`, and an element of that of `list_jobs`."""

    id: str
    kind: JobKind
    state: Literal["running", "succeeded", "failed"]
    started: str
    ended: str | None
    error: str | None


def create_job(store: Store, kind: JobKind, due_time: int | None = None) -> str | None:
    """Record a running job and return its id. Raise if another one is running.

    A scheduled job passes its `due_time`, and gets None if that or a later time was already claimed.
    """
    job_id = uuid4().hex

    def claim(tx: Transaction) -> str | None:
        query = f"""
            MATCH (g:Graphrec) {format_lock("g")}
            WITH g RETURN g.scheduled >= $due_time,
                COLLECT {{ MATCH (j:GraphrecJob) WHERE j.ended IS NULL AND j.expires > timestamp() RETURN j.id }}"""
        is_claimed, running_ids = tx.run(query, due_time=due_time).single(strict=True)
        if is_claimed:
            return None
        if running_ids:
            raise GraphRecError(
                f"The job {running_ids[0]} is still running.", code="job_running", hint="Wait until it ends."
            )
        statements = (
            "MATCH (g:Graphrec) SET g.scheduled = coalesce($due_time, g.scheduled)",
            "CREATE (:GraphrecJob {id: $id, kind: $kind, started: timestamp(), expires: timestamp() + $lease})",
            "MATCH (j:GraphrecJob {kind: $kind}) WITH j ORDER BY j.started DESC SKIP $max_count DELETE j",
        )
        for statement in statements:
            tx.run(
                statement,
                due_time=due_time,
                id=job_id,
                kind=kind,
                lease=LEASE_SECONDS * 1000,
                max_count=MAX_RECORD_COUNT,
            ).consume()
        return job_id

    return store.transact(claim)


def renew_job(store: Store, job_id: str) -> None:
    query = "MATCH (j:GraphrecJob {id: $id}) SET j.expires = timestamp() + $lease"
    store.write(query, id=job_id, lease=LEASE_SECONDS * 1000)


def finish_job(store: Store, job_id: str, error: str | None) -> None:
    query = (
        "MATCH (j:GraphrecJob {id: $id}) WHERE j.ended IS NULL SET j.error = $error, j.ended = timestamp()"
    )
    store.write(query, id=job_id, error=error and error[:MAX_ERROR_LENGTH])


def list_jobs(store: Store) -> list[BackgroundJob]:
    query = """
        MATCH (j:GraphrecJob) WITH j, j.ended IS NULL AND j.expires <= timestamp() AS was_killed
        RETURN j.id, j.kind, j.started, CASE WHEN was_killed THEN j.expires ELSE j.ended END,
            CASE WHEN was_killed THEN $killed_message ELSE j.error END
        ORDER BY j.started DESC"""
    return [
        BackgroundJob(
            id=job_id,
            kind=kind,
            state="running" if ended is None else "succeeded" if error is None else "failed",
            started=format_timestamp(started),
            ended=ended and format_timestamp(ended),
            error=error,
        )
        for job_id, kind, started, ended, error in store.read(query, killed_message=KILLED_MESSAGE)
    ]
