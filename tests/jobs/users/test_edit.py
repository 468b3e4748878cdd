import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import polars as pl
import pytest

from graphrec.errors import NotFoundError, UsageError
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.tracking import track_event
from graphrec.jobs.users.edit import forget_user, hide_items, merge_users
from graphrec.readers.options import SourceOptions
from tests.graphs import (
    BASE_TIME,
    build_events,
    count_nodes,
    read_marker_properties,
    read_node_attributes,
    read_node_properties,
    read_ordered_events,
    read_relationships,
)

TRACKING_SCRIPT = """
import sys
from graphrec.connection import Connection
from graphrec.jobs.ingest.tracking import track_event
with Connection() as connection:
    for n in range(40):
        track_event(connection, f"u{n % 3}", f"i{n % 2}")
assert "polars" not in sys.modules
"""


def test_tracked_events_equal_ingested_events(connection):
    rows = [("7", "A", BASE_TIME, "buy", None, None, 2.0), ("7", "A", BASE_TIME + 1, None, 4.0, "s", None)]
    rows += [
        (None, "A", BASE_TIME, "dislike", None, "s", None),
        ("7", "B", BASE_TIME, None, -1.0, None, None),
    ]
    track_event(connection, 7, "A", time=BASE_TIME // 1000, type=" Buy ", dwell=2)
    track_event(connection, "7", "A", time=BASE_TIME + 1, value=4, session="s")
    track_event(connection, None, "A", time="2023-11-15T06:13:20+08:00", type="dislike", session="s")
    track_event(
        connection,
        7.0,
        "B",
        time=datetime.fromtimestamp(BASE_TIME / 1000, UTC).replace(tzinfo=None),
        value=-1,
    )
    assert [event[2] for event in read_ordered_events(connection.store)] == [False, False, True, True]
    assert ingest_sources(connection, build_events(*rows)).already_stored == 4


def test_event_time_defaults_to_now_and_untimed_events_stay_null(connection):
    ingest_sources(connection, build_events(("u", "A")))
    track_event(connection, "u", "A")
    first, second = read_ordered_events(connection.store)
    assert first[3] is None
    assert second[3] == pytest.approx(time.time() * 1000, abs=60_000)


def test_only_new_item_increments_catalog_version(connection):
    catalog_versions = []
    for item in "AAB":
        track_event(connection, "u", item)
        catalog_versions.append(read_marker_properties(connection.store)["catalog"])
    assert catalog_versions == [1, 1, 2]


@pytest.mark.parametrize(
    "invalid_fields",
    [{"user": None}, {"item": " "}, {"time": "soon"}, {"time": float("nan")}, {"value": "5"}, {"dwell": -1}],
)
def test_invalid_event_is_rejected(connection, invalid_fields):
    with pytest.raises(UsageError):
        track_event(connection, **{"user": "u", "item": "A"} | invalid_fields)
    assert count_nodes(connection.store) == 0


def test_tracking_works_after_graph_is_emptied(connection, clear_graph):
    track_event(connection, "u", "A")
    clear_graph()
    track_event(connection, "u", "B")
    assert [event[1] for event in read_ordered_events(connection.store)] == ["B"]


def test_concurrent_threads_and_processes_lose_no_events(connection):
    processes = [subprocess.Popen([sys.executable, "-c", TRACKING_SCRIPT]) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        ingest_future = pool.submit(
            ingest_sources, connection, build_events(*((f"u{n % 3}", f"i{n % 2}") for n in range(100)))
        )
        tracked_count = 0
        while not tracked_count or any(process.poll() is None for process in processes):
            tracked_count += len(
                list(pool.map(lambda n: track_event(connection, f"u{n % 3}", f"i{n % 2}"), range(100)))
            )
    assert [process.returncode for process in processes] == [0, 0]
    assert len(read_ordered_events(connection.store)) == 80 + ingest_future.result().read + tracked_count


def test_hide_is_atomic(connection):
    ingest_sources(connection, build_events(("u", "1"), ("u", "AB")))
    with pytest.raises(NotFoundError, match="'zz'"):
        hide_items(connection, ["AB", "zz"])
    assert read_node_properties(connection.store, "Item")["AB"] == {"id": "AB"}
    assert hide_items(connection, ["AB", 1]) == 2
    hide_items(connection, "AB", hidden=False)
    assert read_node_properties(connection.store, "Item") == {
        "1": {"id": "1", "hidden": True},
        "AB": {"id": "AB"},
    }


def test_forget_deletes_events_and_orphaned_attributes(connection):
    users = pl.DataFrame({"user": ["u", "v", "w"], "city": ["Tiny", "Oslo", "Oslo"]})
    ingest_sources(connection, build_events(("u", "A"), ("u", "A"), ("v", "A")), users=users)
    assert forget_user(connection, "u") == 2
    assert [event[0] for event in read_ordered_events(connection.store)] == ["v"]
    assert [record[0] for record in connection.store.read("MATCH (a:Attribute) RETURN a.value")] == ["Oslo"]
    with pytest.raises(NotFoundError):
        forget_user(connection, "u")


def test_guest_merge_preserves_history(connection):
    rows = [
        ("u", "A", None, "view"),
        (None, "A", BASE_TIME, None, 1.0, "s"),
        (None, "B", BASE_TIME, "skip", None, "s"),
    ]
    ingest_sources(connection, build_events(*rows))
    before = read_ordered_events(connection.store)
    assert merge_users(connection, "s", "u", guest=True) == 2
    assert read_ordered_events(connection.store) == [("u", *event[1:]) for event in before]
    assert list(read_node_properties(connection.store, "User")) == ["u"]


def test_merge_keeps_links_and_prefers_target_properties(connection):
    users = pl.DataFrame(
        {"user": ["a", "b", "c"], "city": ["Oslo", "Rome", "Rome"], "tier": ["x", None, "x"]}
    )
    ingest_sources(connection, users=users)
    friends = pl.DataFrame({"from": ["a", "a"], "to": ["b", "c"]})
    ingest_sources(connection, links=friends, options=SourceOptions.parse(ends="user,user", directed=False))
    merge_users(connection, "a", "b")
    assert read_relationships(connection.store, "FOLLOWS") == [("b", "c", 1.0), ("c", "b", 1.0)]
    assert read_node_attributes(connection.store, "b") == ["city=Rome", "tier=x"]
    assert (
        read_node_properties(connection.store, "User")["b"].items() >= {"city": "Rome", "tier": "x"}.items()
    )


def test_session_and_user_with_same_id_are_distinct(connection):
    ingest_sources(connection, build_events(("17", "A"), (None, "B", None, None, None, "17")))
    track_event(connection, None, "B", session="s")
    with pytest.raises(NotFoundError, match="--guest"):
        merge_users(connection, "s", "u")
    assert forget_user(connection, "s", guest=True) == 1
    merge_users(connection, 17, "u", guest=True)
    with pytest.raises(NotFoundError):
        merge_users(connection, 17, "u", guest=True)
    with pytest.raises(UsageError, match="itself"):
        merge_users(connection, "u", "u")
    assert [event[:2] for event in read_ordered_events(connection.store)] == [("17", "A"), ("u", "B")]


def test_merge_concurrent_with_tracking_loses_no_events(connection):
    def track_and_merge(n):
        track_event(connection, "u" if n % 3 == 0 else None, f"i{n % 4}", session="s")
        if n % 10 == 1:
            try:
                merge_users(connection, "s", "u", guest=True)
            except NotFoundError:
                return  # another thread merged first

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(track_and_merge, range(400)))
    assert len(read_ordered_events(connection.store)) == 400


def test_merge_and_forget_span_multiple_transactions(connection, monkeypatch):
    monkeypatch.setattr("graphrec.store.write.edits.MAX_PAIRS_PER_TRANSACTION", 2)
    rows = [("big", item) for item in "AABCD"] + [("big", "E", None, "skip"), ("other", "A"), ("third", "A")]
    ingest_sources(connection, build_events(*rows))
    assert merge_users(connection, "big", "other") == 6
    assert sorted(event[1] for event in read_ordered_events(connection.store) if event[0] == "other") == [
        *"AAABCDE"
    ]
    assert forget_user(connection, "other") == 7
    assert connection.store.read("MATCH (u:User) RETURN collect(u.id)")[0][0] == ["third"]
