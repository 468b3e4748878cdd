"""Kill graphrec, Neo4j or both at random points, and verify the graph. See `python -m tests.faults.rounds --help`."""

import os
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from tests.faults import kill_injector
from tests.faults.fault_fixture import FaultFixture
from tests.faults.operations import Backup, Download, FirstLoad, Ingest, Publish, Restore, Rollback, Train

KILL_TARGETS = ("graphrec", "neo4j", "both")
MAX_SAMPLE_ATTEMPTS = 20

# Operation, model, and round count per kill target. A round that restarts the JVM takes ten times as long.
ROUND_PLAN = [
    (Download, None, (20, 0, 0)),
    (FirstLoad, None, (5, 4, 3)),
    (Backup, "swing", (2, 1, 1)),
    (Restore, "swing", (5, 4, 3)),
    (Ingest, None, (33, 7, 2)),
    (Train, "swing", (16, 3, 1)),
    (Publish, "swing", (25, 5, 2)),
    (Publish, "pure-svd", (23, 5, 2)),
    (Rollback, "swing", (21, 5, 2)),
]


def run_operation(operation, kill_point=None):
    """Run `operation` once, with a kill at `kill_point` if given, and verify the graph."""
    task, expect_outage = operation.create_task(), kill_point is not None and kill_point.target != "graphrec"
    with operation.run_background_client(expect_outage):
        outcome = kill_injector.run_task(task, operation.fixture.workspace, kill_point)
    assert not outcome.crash_traceback, outcome.crash_traceback
    assert not outcome.error or (expect_outage and outcome.killed_step), outcome.error
    operation.check_outcome(outcome)
    return outcome


def sample_kill_point(operation, baseline, target):
    """Sample half uniformly over time and half uniformly over steps, because the riskiest steps are the shortest."""
    names, times = zip(*baseline.steps, strict=True)
    step_indices, rng = np.array(operation.get_killable_steps(names)), operation.fixture.rng
    durations = np.diff([*times, baseline.finish_time])
    time_weights = durations[step_indices] / durations[step_indices].sum()
    step_index = int(rng.choice(step_indices, p=(time_weights + 1 / len(step_indices)) / 2))
    return kill_injector.KillPoint(target, step_index, float(rng.random() * durations[step_index]))


def run_round(operation, baseline, target):
    """Return a kill point and its outcome. Sample again if the task finished before the kill."""
    for _ in range(MAX_SAMPLE_ATTEMPTS):
        kill_point = sample_kill_point(operation, baseline, target)
        if (outcome := run_operation(operation, kill_point)).killed_step:
            return kill_point, outcome
    raise AssertionError(
        f"The task finished before {target} was killed in all {MAX_SAMPLE_ATTEMPTS} attempts."
    )


def _run_and_report(operation, round_counts, totals):
    name = " ".join(filter(None, [type(operation).__name__, operation.model]))
    with operation.set_up():
        baseline = run_operation(operation)
        for target in np.repeat(KILL_TARGETS, round_counts).tolist():
            start = time.monotonic()
            try:
                kill_point, outcome = run_round(operation, baseline, target)
                result = "completed" if outcome.finish_time else outcome.error or "killed"
                description = (
                    f"step {kill_point.step_index + 1} of "
                    f"{len(baseline.steps)} ({outcome.killed_step}): {result}"
                )
            except Exception:
                totals["failed"] += 1
                description = f"FAILED\n{traceback.format_exc()}"
            totals["rounds"] += 1
            click.echo(
                f"{totals['rounds']:3} {time.monotonic() - start:5.1f} s  {name}, {target}, {description}"
            )


@click.command(help=__doc__)
@click.option(
    "--rounds", default=200, help="Approximate total number of rounds, distributed as in ROUND_PLAN."
)
@click.option("--seed", default=0)
@click.option("--only", multiple=True, help="Run only this operation, such as Restore.")
def main(rounds, seed, only):
    scale, totals = rounds / sum(sum(round_counts) for *_, round_counts in ROUND_PLAN), Counter()
    with TemporaryDirectory(prefix="graphrec-faults-") as scratch_directory:
        # A server runs for only seconds here, so the optimizing JIT compiler would cost more than it saves.
        os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")
        os.environ.update(GRAPHREC_HEAP="384m", GRAPHREC_PAGE_CACHE="32m", TMPDIR=scratch_directory)
        fixture = FaultFixture(Path(scratch_directory) / "home", seed)
        try:
            for operation_class, model, round_counts in ROUND_PLAN:
                if not only or operation_class.__name__ in only:
                    _run_and_report(
                        operation_class(fixture, Path(scratch_directory), model),
                        [round(scale * n) for n in round_counts],
                        totals,
                    )
        finally:
            fixture.workspace.stop(graceful=False)
    click.echo(
        f"{totals['rounds']} rounds, {totals['failed']} failed. "
        f"The background client tracked {fixture.tracked_count:,} events and read {fixture.read_count:,} versions."
    )
    sys.exit(bool(totals["failed"]))


if __name__ == "__main__":
    main()
