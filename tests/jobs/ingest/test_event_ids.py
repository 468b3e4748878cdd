"""An event with an `event_id` is stored once, on every write path."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import polars as pl
import pytest

from graphrec.jobs.ingest.tracking import track_events
from tests.graphs import BASE_TIME, read_ordered_events

DAY_MS = 86_400_000


def create_row(event_id, item="A", delay=0, **fields):
    return {
        "user": "u",
        "item": item,
        "time": BASE_TIME + delay,
        "type": "buy",
        "event_id": event_id,
    } | fields


def read_events(g):
    """Return each event's user, item and passed flag."""
    return [event[:3] for event in read_ordered_events(g.connection.store)]


def read_event_ids(g):
    query = "MATCH ()-[r:INTERACTED|PASSED]->() UNWIND r.event_ids AS id RETURN id ORDER BY id"
    return [row["id"] for row in g.cypher(query)]


@pytest.fixture(params=["live", "file"])
def store_rows(request, g):
    """Return a function that stores rows and returns the number of new events."""
    if request.param == "live":
        return lambda *rows: track_events(g.connection, rows).counts.stored
    return lambda *rows: g.ingest(list(rows), column={"event_id": "event_id"}).stored


def test_repeated_id_is_stored_once_whatever_its_time(g, store_rows):
    assert store_rows(create_row("e1"), create_row("e1", delay=2000), create_row("e2")) == 2
    assert store_rows(create_row("e1", delay=30 * DAY_MS), create_row("e3")) == 1
    assert store_rows(create_row("e2", type=None, value=3, session="s")) == 0
    assert len(read_events(g)) == 3
    assert read_event_ids(g) == ["e1", "e2", "e3"]


def test_distinct_events_can_share_an_id(g, store_rows):
    order = [
        create_row("o1", value=1),
        create_row("o1", value=2),
        create_row("o1", "B"),
        create_row("o1", user="v"),
    ]
    assert store_rows(*order) == 4
    assert store_rows(*order, create_row("o1", type="refund")) == 1
    page = create_row("p1", "C", type=None, impressions=["C", "D", "E"])
    assert store_rows(page) == 3
    assert store_rows(page | {"time": BASE_TIME + 1}) == 0
    assert store_rows(create_row("p1", "D", type=None)) == 1
    assert len(read_events(g)) == 9


def test_export_does_not_duplicate_live_event(g):
    event_id = uuid4()
    g.track("u", "A", type="buy", time=BASE_TIME, event_id=event_id)
    report = g.ingest([create_row(str(event_id), delay=2000), create_row("e2", delay=2000)])
    assert (report.stored, report.already_stored, report.possible_duplicates) == (1, 1, 0)
    g.track("u", "A", type="buy", event_id="e2")
    assert g.ingest([create_row("e2")], append=True).stored == 0
    assert len(read_events(g)) == 2


def test_concurrent_retries_store_one_event(g):
    def send(attempt):
        row = create_row("e1", delay=attempt)
        return g.ingest([row]).stored if attempt % 4 == 0 else track_events(g.connection, [row]).counts.stored

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(send, range(8))) == 1
    assert len(read_events(g)) == 1


def test_merge_keeps_one_event_for_each_id(g):
    guest_rows = [
        create_row("e1"),
        create_row("e2", delay=5),
        create_row(None, delay=9),
        create_row("e3", "B"),
    ]
    track_events(g.connection, [row | {"user": None, "session": "s"} for row in guest_rows])
    g.ingest([create_row("e1", delay=2000), create_row("e3", "B", delay=2000)])
    g.merge_users("s", "u", guest=True)
    assert sorted(read_events(g)) == [("u", "A", False)] * 3 + [("u", "B", False)]
    g.track(None, "A", session="s", type="buy", event_id="e1")
    assert g.ingest([create_row("e2", delay=DAY_MS)]).stored == 0
    assert read_event_ids(g) == ["", "e1", "e2", "e3"]


@pytest.mark.parametrize("in_one_call", [False, True])
@pytest.mark.parametrize("ids_first", [False, True])
def test_id_column_in_only_one_export_creates_no_duplicates(g, in_one_call, ids_first):
    with_ids = pl.DataFrame([create_row(f"e{index}", dwell=1.5) for index in range(3)])
    exports = [with_ids[:2].drop("event_id"), with_ids][:: -1 if ids_first else 1]
    for sources in [exports] if in_one_call else exports:
        g.ingest(sources)
    assert read_event_ids(g) == ["e0", "e1", "e2"]
    assert (
        read_ordered_events(g.connection.store) == [("u", "A", False, BASE_TIME, "buy", None, None, 1.5)] * 3
    )


def test_detected_non_id_column_drops_no_events(g):
    report = g.ingest([create_row("view", user=user, delay=delay) for user in "uv" for delay in (0, 1)])
    assert report.stored == 4
    assert any("not used as event_id" in note for note in report.notes)
    assert g.ingest(pl.DataFrame([create_row(0.5, "B"), create_row(0.5, "B", delay=1)])).stored == 2
    assert read_event_ids(g) == []
    assert g.ingest([create_row("concert", "C"), create_row("concert", "C", delay=DAY_MS)]).stored == 2


def test_detected_row_numbers_match_only_at_a_similar_time(g):
    g.track("u", "A", type="buy", time=BASE_TIME, event_id=1)
    assert g.ingest([create_row(1, delay=2000), create_row(2, "B")]).stored == 1
    assert g.ingest([create_row(1, delay=DAY_MS), create_row(2, "B", delay=DAY_MS)]).stored == 2


def test_exported_events_keep_their_ids(g, tmp_path, clear_graph):
    track_events(g.connection, [create_row("007", impressions=["A", "B"]), create_row(None, delay=1)])
    expected = read_ordered_events(g.connection.store)
    g.export("events", tmp_path / "events.csv")
    assert g.ingest(tmp_path / "events.csv").stored == 0
    clear_graph()
    g.ingest(tmp_path / "events.csv")
    assert read_ordered_events(g.connection.store) == expected
    assert read_event_ids(g) == ["", "007", "007"]


def test_report_counts_rows_that_resemble_live_events(g):
    track_events(g.connection, [create_row(None, item) for item in "ABCDE"])
    rows = [
        create_row(None, "A", delay=2000),
        create_row("e1", "B", delay=-2000),
        create_row(None, "C", delay=60_000),
        create_row(None, "D", delay=2000, type="view"),
        create_row(None, "E"),
        create_row(None, "E", delay=1000),  # the stored event is the previous row
    ]
    report = g.ingest(rows).to_json()
    assert (report["stored"], report["possible_duplicates"]) == (5, 2)
    assert any("look like stored ones, such as live events: 2." in note for note in report["notes"])
