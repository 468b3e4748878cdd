"""The operations that are killed. `create_task` returns the child's task, and `check_outcome` verifies the result."""

import hashlib
import os
import shutil
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from graphrec import GraphRec
from graphrec.jobs.admin import backup
from graphrec.neo4j_server import fetch
from graphrec.neo4j_server.workspace import Workspace
from graphrec.store.locking import format_lock
from tests.faults import kill_injector
from tests.faults.fault_fixture import ITEM_COUNT, USER_COUNT, get_event_key, train_version
from tests.graphs import read_relationships


def _call_with_client(function, home):
    function(GraphRec(home=home))


def _call_with_workspace(function, path, home):
    function(Workspace(home), path)


def _fetch_jars(checksums, directory, url, home=None):
    with patch.dict(os.environ, {fetch.MAVEN_MIRROR_VARIABLE: url}):
        fetch.fetch_jars(checksums, directory, "Neo4j")


class Operation:
    def __init__(self, fixture, scratch_directory, model=None):
        self.fixture = fixture
        self.scratch_directory = scratch_directory
        self.model = model
        self.g = fixture.g

    @contextmanager
    def set_up(self):
        """Create the events and model versions that the rounds need."""
        if not self.fixture.acknowledged_events:
            events = self.fixture.generate_events(400)
            self.g.ingest(events)
            self.fixture.acknowledged_events.update(map(get_event_key, events))
        while self.model and self.get_published_version() < 2:
            train_version(self.g, self.model, self.get_published_version() + 1)
        yield

    def get_published_version(self):
        query = "OPTIONAL MATCH (m:Model {name: $model}) RETURN coalesce(m.published, 0)"
        return self.g.connection.store.read(query, model=self.model)[0][0]

    def wait_for_pending_commit(self):
        """Wait for any commit that the killed process had sent, by acquiring the lock that it holds."""
        self.g.connection.store.write(f"MATCH (m:Model) {format_lock('m')}")

    def run_background_client(self, expect_outage):
        return self.fixture.use_in_background(self.model, expect_outage=expect_outage)

    def get_killable_steps(self, step_names):
        """Return the indices of the `step_names` during which the operation may be killed."""
        return range(len(step_names))


class Download(Operation):
    """Download jars from a Maven repository on loopback."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    @contextmanager
    def set_up(self):
        self.directory = self.scratch_directory / "jars"
        root = self.scratch_directory / "repository"
        self.jars = {f"part{index}": self.fixture.rng.bytes(300_000) for index in range(12)}
        for name, content in self.jars.items():
            (root / "example" / name / "1").mkdir(parents=True, exist_ok=True)
            (root / "example" / name / "1" / f"{name}-1.jar").write_bytes(content)
        checksums = {f"example:{name}:1": hashlib.sha256(jar).hexdigest() for name, jar in self.jars.items()}
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(self.Handler, directory=root)) as server:
            server.handle_error = lambda *_: None  # its client gets killed
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            self.fetch_jars = partial(
                _fetch_jars, checksums, self.directory, f"http://127.0.0.1:{server.server_port}"
            )
            yield
            server.shutdown()

    def run_background_client(self, expect_outage):
        return nullcontext()

    def create_task(self):
        shutil.rmtree(self.directory, ignore_errors=True)
        return self.fetch_jars

    def check_outcome(self, outcome):
        self.fetch_jars()
        actual = {path.name: path.read_bytes() for path in self.directory.iterdir()}
        assert actual == {"complete": b""} | {f"{name}-1.jar": jar for name, jar in self.jars.items()}


class FirstLoad(Operation):
    """Load an empty workspace with the offline importer, and start its server for the first time."""

    def set_up(self):
        return nullcontext()

    def run_background_client(self, expect_outage):
        return nullcontext()

    def create_task(self):
        self.fixture.workspace.reset()
        self.events = self.fixture.generate_events(400)
        self.fixture.acknowledged_events, self.fixture.unacknowledged_events = (
            Counter(map(get_event_key, self.events)),
            Counter(),
        )
        return partial(_call_with_client, partial(GraphRec.ingest, events=self.events))

    def check_outcome(self, outcome):
        assert self.g.ingest(self.events).stored in ((0,) if outcome.finish_time else (0, len(self.events)))
        self.fixture.check_events()
        assert not self.fixture.workspace.staging_directory.exists()


class Ingest(Operation):
    """Ingest events, items and links over Bolt."""

    def create_task(self):
        self.weight = float(self.fixture.rng.integers(1, 10**6))
        self.brands = [f"b{self.weight}-{item % 3}" for item in range(ITEM_COUNT)]
        self.sources = {
            "events": self.fixture.generate_events(200),
            "items": [{"item": f"i{item}", "brand": brand} for item, brand in enumerate(self.brands)],
            "links": [
                {"from": f"i{item}", "to": "i0", "weight": self.weight} for item in range(1, ITEM_COUNT)
            ],
        }
        return partial(_call_with_client, partial(GraphRec.ingest, **self.sources))

    def check_outcome(self, outcome):
        events = Counter(map(get_event_key, self.sources["events"]))
        missing_count = (events - self.fixture.read_stored_events()).total()
        assert not (outcome.finish_time and missing_count)
        assert self.g.ingest(**self.sources).stored <= missing_count  # a final commit may have been in flight
        self.fixture.acknowledged_events += events
        self.fixture.check_events()
        store = self.g.connection.store
        assert [link[2] for link in read_relationships(store, "LINKED")] == [self.weight] * (ITEM_COUNT - 1)
        assert [link[1] for link in read_relationships(store, "HAS")] == [
            self.brands[item] for item in sorted(range(ITEM_COUNT), key=str)
        ]


class Train(Operation):
    """Read the graph and fit a model."""

    def get_killable_steps(self, step_names):
        return range(step_names.index(kill_injector.PUBLISH_STEP))

    def create_task(self):
        self.previous_version, self.next_version = (
            self.fixture.check_live_version(self.model),
            self.get_published_version() + 1,
        )
        return partial(_call_with_client, partial(train_version, model=self.model, version=self.next_version))

    def check_outcome(self, outcome):
        self.wait_for_pending_commit()
        assert self.fixture.check_live_version(self.model) in (
            (self.next_version,) if outcome.finish_time else (self.previous_version, self.next_version)
        )
        version = self.get_published_version() + 1
        assert (
            train_version(self.g, self.model, version)
            == version
            == self.fixture.check_live_version(self.model)
        )
        self.fixture.check_events()
        leftover_query = """RETURN COUNT { (:Model {name: $model})-->() },
            COUNT { (n:Version|Weights) WHERE NOT ()-->(n) },
            COUNT { MATCH (i:Item) UNWIND keys(i) AS k WITH k WHERE k STARTS WITH $prefix
                RETURN DISTINCT left(k, $n) }"""
        property_prefix = f"_{self.model.replace('-', '_')}_"
        assert tuple(
            self.g.connection.store.read(
                leftover_query, model=self.model, prefix=property_prefix, n=len(property_prefix) + 1
            )[0]
        ) == (
            2,
            0,
            2,
        )


class Publish(Train):
    """Write a version, make it live, and delete the oldest version."""

    def get_killable_steps(self, step_names):
        return range(step_names.index(kill_injector.PUBLISH_STEP), len(step_names))


class Rollback(Operation):
    def create_task(self):
        self.previous_version = self.fixture.check_live_version(self.model)
        return partial(_call_with_client, partial(GraphRec.rollback, model=self.model))

    def check_outcome(self, outcome):
        self.wait_for_pending_commit()
        live_version, rollback_result = (
            self.fixture.check_live_version(self.model),
            self.g.rollback(self.model),
        )
        assert (rollback_result["replaced"], rollback_result["version"]) == (
            live_version,
            self.fixture.check_live_version(self.model),
        )
        assert self.previous_version in (
            (rollback_result["version"],)
            if outcome.finish_time
            else (rollback_result["version"], live_version)
        )
        self.fixture.check_events()


class Backup(Operation):
    def run_background_client(self, expect_outage):
        return nullcontext()

    def create_task(self):
        self.fixture.track_event()
        self.dump_path = self.scratch_directory / "backup.dump"
        self.dump_path.unlink(missing_ok=True)
        return partial(_call_with_workspace, backup.create_backup, self.dump_path)

    def check_outcome(self, outcome):
        assert self.dump_path.exists() or not outcome.finish_time
        self.fixture.check_events()
        self.fixture.check_live_version(self.model)


class Restore(Backup):
    @contextmanager
    def set_up(self):
        with super().set_up():
            self.dump_path = self.scratch_directory / "restored.dump"
            self.saved_events = self.fixture.read_stored_events()
            self.expected_lists = self._get_recommendations()
            backup.create_backup(self.fixture.workspace, self.dump_path, overwrite=True)
            yield

    def _get_recommendations(self):
        return self.g.recommend_many(
            [f"u{user}" for user in range(1, USER_COUNT)], model=self.model, n=2, repeats=True
        )

    def create_task(self):
        self.fixture.track_event()  # so that the two graphs differ
        return partial(_call_with_workspace, backup.restore_backup, self.dump_path)

    def check_outcome(self, outcome):
        if outcome.finish_time or self.fixture.read_stored_events() == self.saved_events:
            self.fixture.acknowledged_events, self.fixture.unacknowledged_events = (
                self.saved_events.copy(),
                Counter(),
            )
        self.fixture.check_events()
        assert self._get_recommendations() == self.expected_lists
