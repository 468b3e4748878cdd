"""A few seeded rounds of kill injection. `python -m tests.faults.rounds` runs the full set."""

import pytest

from tests.faults.fault_fixture import FaultFixture
from tests.faults.operations import Download, Ingest, Publish, Rollback, Train
from tests.faults.rounds import run_operation, run_round


@pytest.fixture(scope="module")
def fault_fixture(workspace, clear_graph):
    clear_graph()
    fixture = FaultFixture(workspace.home, seed=0)
    with fixture.g:
        yield fixture


@pytest.mark.parametrize(
    ("operation_class", "model", "targets"),
    [
        (Download, None, ["graphrec"] * 3),
        (Train, "swing", ["graphrec"]),
        (Rollback, "swing", ["graphrec"] * 2),
        (Publish, "swing", ["graphrec"] * 3),
        (Ingest, None, ["graphrec", "graphrec", "neo4j"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_kill_loses_no_data_and_needs_no_manual_cleanup(
    fault_fixture, tmp_path, operation_class, model, targets
):
    operation = operation_class(fault_fixture, tmp_path, model)
    with operation.set_up():
        baseline = run_operation(operation)
        for target in targets:
            _, outcome = run_round(operation, baseline, target)
            assert outcome.killed_step
            assert target == "neo4j" or not outcome.finish_time
