"""Run a task in a child process, and send SIGKILL to the child, to Neo4j or to both at a chosen point.

A kill point is a step index and a delay. A step is a query, a commit, a file change or a process launch. The kill
is sent when the delay elapses or the next step begins, so it occurs during the task at any machine speed.
"""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, field

import neo4j

from graphrec.errors import GraphRecError
from graphrec.neo4j_server import process
from graphrec.neo4j_server.java import get_admin_marker
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store.model_registry.publish import ModelArtifact

AUDITED_EVENTS = {"os.rename", "os.mkdir", "shutil.rmtree", "subprocess.Popen", "socket.connect"}
PUBLISH_STEP = (
    f"{ModelArtifact.__name__}.{ModelArtifact.validate.__name__}"  # the step with which publishing begins
)
INSTRUMENTED_METHODS = [
    (neo4j.Session, "run"),
    (neo4j.Transaction, "run"),
    (neo4j.Transaction, "commit"),
    (ModelArtifact, ModelArtifact.validate.__name__),
]

process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(["tests.faults.preload"])


@dataclass(frozen=True)
class KillPoint:
    target: str  # "graphrec", "neo4j" or "both"
    step_index: int
    delay_seconds: float


@dataclass
class TaskOutcome:
    steps: list = field(default_factory=list)  # the name and time of each
    killed_step: str | None = None  # the step that was in progress
    finish_time: float | None = None  # when the task returned, which acknowledges its writes
    error: str | None = None  # the message of a GraphRecError
    crash_traceback: str | None = None


def run_task(task, workspace, kill_point=None):
    """Call `task(home)` in a child process, and return its `TaskOutcome`."""
    receiver, sender = process_context.Pipe(duplex=False)
    child = process_context.Process(
        target=_run_child, args=(task, workspace.home, kill_point, sender, dict(os.environ))
    )
    child.start()
    sender.close()
    outcome = TaskOutcome()
    with receiver, suppress(EOFError):
        while True:
            key, value = json.loads(receiver.recv_bytes())
            if key == "step":
                outcome.steps.append(value)
            else:
                setattr(outcome, key, value)
    child.join()
    return outcome


def find_java_pids(workspace):
    """Return the pids of the workspace's server, verification server and admin tool, each identified by its marker."""
    directories = workspace.directory, Workspace(workspace.staging_directory).directory
    record_files = (process.RUNNING_RECORD_FILE, process.STOPPED_RECORD_FILE)
    servers = [
        process.ServerRecord.load(directory, record_file)
        for directory in directories
        for record_file in record_files
    ]
    tool_pid = (
        process.find_process(get_admin_marker(workspace.staging_directory))
        if workspace.staging_directory.exists()
        else 0
    )
    return [server.pid for server in servers if server and server.is_alive()] + (
        [tool_pid] if tool_pid else []
    )


class KillInjector:
    def __init__(self, workspace, kill_point, sender):
        self._workspace = workspace
        self._kill_point = kill_point
        self._sender = sender
        self._steps = []
        self._lock = threading.RLock()

    def send_message(self, key, value):
        with self._lock:
            self._sender.send_bytes(json.dumps([key, value]).encode())

    def record_step(self, name):
        with self._lock:
            if self._kill_point and len(self._steps) > self._kill_point.step_index:
                self.send_kill()
            if self._kill_point and len(self._steps) == self._kill_point.step_index:
                threading.Timer(self._kill_point.delay_seconds, self.send_kill).start()
            self._steps.append(name)
            self.send_message("step", [name, time.monotonic()])

    def send_kill(self):
        with self._lock:
            if not (kill_point := self._kill_point):
                return
            java_pids = [] if kill_point.target == "graphrec" else find_java_pids(self._workspace)
            if kill_point.target != "graphrec" and not java_pids:
                return  # retry at a later step
            self._kill_point = None
            self.send_message("killed_step", self._steps[-1])
            for pid in java_pids + ([] if kill_point.target == "neo4j" else [os.getpid()]):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def handle_audit_event(self, event, arguments):
        if event in AUDITED_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            self.record_step(event)

    def instrument_method(self, owner, name):
        method = getattr(owner, name)

        def instrumented_method(*arguments, **keywords):
            self.record_step(f"{owner.__name__}.{name}")
            return method(*arguments, **keywords)

        setattr(owner, name, instrumented_method)

    def report_and_exit(self, key, value):
        with self._lock:
            self.send_message(key, value)
            os._exit(0)


def _run_child(task, home, kill_point, sender, environment):
    os.environ.clear()
    os.environ.update(environment)
    injector = KillInjector(Workspace(home), kill_point, sender)
    for owner, name in INSTRUMENTED_METHODS:
        injector.instrument_method(owner, name)
    sys.addaudithook(injector.handle_audit_event)
    try:
        task(home)
    except GraphRecError as error:
        injector.report_and_exit("error", str(error))
    except Exception:
        injector.report_and_exit("crash_traceback", traceback.format_exc())
    injector.report_and_exit("finish_time", time.monotonic())
