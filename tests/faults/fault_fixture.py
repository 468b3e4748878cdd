"""A small simulated graph, its expected contents, and a background client that uses it during faults."""

import itertools
import threading
from collections import Counter
from contextlib import contextmanager

import numpy as np

from graphrec import GraphRec
from graphrec.errors import DatabaseError
from tests.graphs import BASE_TIME, read_ordered_events

USER_COUNT, ITEM_COUNT = 40, 24
SIZE_SETTINGS = {
    "swing": "neighbors",
    "pure-svd": "dim",
}  # one publishes lists, the other vectors and an index

_LIVE_VERSION_QUERY = """
MATCH (m:Model {name: $model}) MATCH (v:Version {uuid: m.live}) MATCH (i:Item)
RETURN v.number, collect(size(i[coalesce(v.neighbors, v.vector)])), collect(size(i[coalesce(v.scores, v.vector)]))
"""


def get_version_size(version):
    """Return the length of a version's lists or vectors. Consecutive versions differ, so a mix of two is detectable."""
    return 2 + version % 5


def train_version(g, model, version):
    return g.train(model, threads=1, force=True, **{SIZE_SETTINGS[model]: get_version_size(version)})[
        0
    ].version


def get_event_key(event):
    return event["user"], event["item"], event["time"]


class FaultFixture:
    def __init__(self, home, seed):
        self.g = GraphRec(home=home)
        self.workspace = self.g.connection.workspace
        self.rng = np.random.default_rng(seed)
        # Only half of the user-item pairs occur. A full matrix, and therefore its vectors, would have rank 1.
        self._pairs = np.argwhere(self.rng.random((USER_COUNT, ITEM_COUNT)) < 0.5)
        self.acknowledged_events = Counter()
        self.unacknowledged_events = Counter()  # their write ended in a kill or an error
        self.read_count = self.tracked_count = 0
        self._clock = itertools.count(BASE_TIME)

    def generate_events(self, count):
        """Return `count` events with unused timestamps. The last two are identical, and must be stored as two
        events.
        """
        pairs = self.rng.choice(self._pairs, count - 1)
        events = [{"user": f"u{user}", "item": f"i{item}", "time": next(self._clock)} for user, item in pairs]
        return [*events, events[-1]]

    def read_stored_events(self):
        return Counter(
            (user, item, time) for user, item, _, time, *_ in read_ordered_events(self.g.connection.store)
        )

    def check_events(self):
        stored_events = self.read_stored_events()
        assert not self.acknowledged_events - stored_events, (
            f"Lost: {self.acknowledged_events - stored_events}"
        )
        assert not stored_events - self.acknowledged_events - self.unacknowledged_events, (
            f"Duplicated: {stored_events - self.acknowledged_events - self.unacknowledged_events}"
        )

    def check_live_version(self, model):
        """Assert that the live version is complete both in Cypher and through the client, and return its number."""
        [(version, *lengths)] = self.g.connection.store.read(_LIVE_VERSION_QUERY, model=model)
        assert lengths == [[get_version_size(version)] * ITEM_COUNT] * 2, (
            f"Version {version} of {model} is mixed: {lengths}"
        )
        result = self.g.similar("i0", model=model)
        scored_count = sum(row.source == model for row in result)
        assert scored_count == (get_version_size(result.version) if model == "swing" else len(result))
        self.read_count += 1
        return version

    def track_event(self):
        event = {"user": "u0", "item": "i0", "time": next(self._clock)}
        self.unacknowledged_events[get_event_key(event)] = 1
        self.g.track(**event)
        self.acknowledged_events[get_event_key(event)] = self.unacknowledged_events.pop(get_event_key(event))
        self.tracked_count += 1

    @contextmanager
    def use_in_background(self, model, *, expect_outage):
        """Track events and read `model` on another thread. Only `DatabaseError` is tolerated, and only if
        `expect_outage`.
        """
        stop_event, errors = threading.Event(), []

        def run_client_loop():
            while not stop_event.wait(0.05):
                try:
                    self.track_event()
                    if model:
                        self.check_live_version(model)
                except Exception as error:
                    if not (expect_outage and isinstance(error, DatabaseError)):
                        errors.append(error)

        thread = threading.Thread(target=run_client_loop)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
        if errors:
            raise errors[0]
