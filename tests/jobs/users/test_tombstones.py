"""Erasures and merges apply to every later write: files, frames, live events, deliveries and restores."""

import random
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from graphrec import GraphRec, NotFoundError
from graphrec.data.ids import NO_TIME
from graphrec.jobs.admin import backup
from graphrec.jobs.ingest import rejects
from graphrec.store.tombstones import Tombstone
from graphrec.store.write.user_resolution import resolve_events
from tests.graphs import (
    BASE_TIME,
    build_events,
    count_stored_events,
    read_node_attributes,
    read_node_properties,
    read_ordered_events,
    read_relationships,
)

EVENTS = build_events(
    ("alice", "A", BASE_TIME), ("alice", "A", BASE_TIME), ("alice", "B", BASE_TIME + 1), ("bob", "A", BASE_TIME + 2),
    ("carol", "C", BASE_TIME + 3), (None, "C", BASE_TIME + 4, None, None, "s1"),
)  # fmt: skip


def read_pairs(g):
    return sorted(event[:2] for event in read_ordered_events(g.connection.store))


def read_user_ids(g):
    return sorted(read_node_properties(g.connection.store, "User"))


@pytest.mark.parametrize("seed", range(20))
def test_table_resolution_matches_reference(seed):
    rng = random.Random(seed)
    tombstones = {
        user: Tombstone(
            rng.choice([None, rng.randrange(10)]),
            [(since, f"target{since}") for since in sorted(rng.sample(range(10), rng.randrange(4)))],
        )
        for user in "abc"
    }
    rows = [(rng.choice("abcd"), rng.choice([None, *range(12)])) for _ in range(100)]

    def get_expected_owner(user, time):
        tombstone, time = tombstones.get(user, Tombstone()), NO_TIME if time is None else time
        if tombstone.erased is not None and time <= tombstone.erased:
            return None
        started = [target for since, target in tombstone.merges if since <= time]
        return started[-1] if started else tombstone.merges[0][1] if tombstone.merges else user

    expected = [(get_expected_owner(user, time), time) for user, time in rows]
    events = pl.LazyFrame(rows, {"user": pl.String, "time": pl.Int64}, orient="row")
    assert resolve_events(events, tombstones).collect().rows() == [row for row in expected if row[0]]
    for (user, time), (owner, _) in zip(rows, expected, strict=True):
        assert tombstones.get(user, Tombstone()).get_owner(user, NO_TIME if time is None else time) == owner


@pytest.mark.parametrize("append", [False, True])
def test_reload_does_not_restore_erased_user(g, append):
    users = [{"user": "alice", "city": "Tiny"}, {"user": "bob", "city": "Oslo"}]
    follows = {"links": [{"from": "alice", "to": "bob"}, {"from": "bob", "to": "carol"}], "ends": "user,user"}
    g.ingest(EVENTS, users=users)
    g.ingest(**follows)
    assert g.forget("alice") == 3

    report = g.ingest(EVENTS, users=users, append=append)
    assert (report.read, report.erased, report.stored + report.already_stored) == (6, 3, 3)
    assert (report.users.stored, report.users.erased) == (1, 1)
    assert g.ingest(**follows).erased == 1
    assert g.ingest(build_events(("alice", "A"))).erased == 1
    assert g.record("alice", ["A"], "emailed") == 0
    g.track("alice", "A", time=BASE_TIME)
    contents = g.cypher("MATCH (n) RETURN properties(n) AS properties")
    assert "alice" not in str(contents)
    assert "Tiny" not in str(contents)
    with pytest.raises(NotFoundError) as raised:
        g.forget("alice")
    assert raised.value.code == "user_erased"


def test_event_after_erasure_starts_new_history(g):
    g.ingest(EVENTS)
    g.forget("alice")
    g.track("alice", "C")
    later = int(datetime.now(UTC).timestamp() * 1000)
    report = g.ingest(pl.concat([EVENTS, build_events(("alice", "D", later))]))
    assert (report.stored, report.erased) == (1, 3)
    assert [item for user, item in read_pairs(g) if user == "alice"] == ["C", "D"]
    assert g.record("alice", ["A"], "emailed") == 1


def test_erasure_covers_stored_events_in_an_eastern_time_zone(g):
    events = [{"user": "alice", "item": "A", "time": datetime.now(UTC) + timedelta(hours=9)}]
    g.ingest(events)
    g.forget("alice")
    assert g.ingest(events).erased == 1


def test_reload_after_merge_creates_no_duplicates(g):
    users = [{"user": "alice", "city": "Tiny"}, {"user": "bob", "city": "Oslo"}]
    follows = [
        {"from": "alice", "to": "bob", "weight": 1},
        {"from": "alice", "to": "carol", "weight": 5},
        {"from": "bob", "to": "carol", "weight": 2},
    ]
    g.ingest(EVENTS, users=users)
    g.ingest(links=follows, ends="user,user", directed=True)
    g.merge_users("s1", "alice", guest=True)
    g.merge_users("alice", "bob")
    expected = count_stored_events(g.connection.store)
    for _ in range(2):
        report = g.ingest(EVENTS, users=users)
        assert (report.stored, report.already_stored, report.redirected) == (0, 6, 4)
        assert g.ingest(links=follows[:2], ends="user,user", directed=True).redirected == 2
    assert count_stored_events(g.connection.store) == expected
    assert read_user_ids(g) == ["bob", "carol"]
    assert read_node_attributes(g.connection.store, "bob") == ["city=Oslo"]
    assert read_relationships(g.connection.store, "FOLLOWS") == [("bob", "carol", 2.0)]


def test_merged_id_reads_and_writes_its_target(g):
    g.ingest(EVENTS)
    g.ingest(build_events(("dave", "A", BASE_TIME), ("dave", "D", BASE_TIME), ("dave", "E", BASE_TIME)))
    g.merge_users("alice", "bob")
    g.track("alice", "C")
    assert g.record("alice", ["D"], "emailed") == 1
    assert "alice" not in read_user_ids(g)
    assert ("bob", "C") in read_pairs(g)
    options = {"model": "adamic-adar", "exclude_events": "emailed:1d", "strict": True}
    assert [row.item for row in g.recommend("alice", **options)] == ["E"]
    recommendations_by_user = g.recommend_many(["alice", "bob"], **options)
    assert list(recommendations_by_user["alice"]) == list(recommendations_by_user["bob"])
    with pytest.raises(NotFoundError, match="merged into user 'bob'"):
        g.forget("alice")


def test_erasing_target_erases_its_aliases(g):
    g.ingest(EVENTS)
    g.merge_users("s1", "alice", guest=True)
    g.merge_users("alice", "bob")
    assert g.forget("bob") == 5
    assert g.ingest(EVENTS).erased == 5
    assert read_user_ids(g) == ["carol"]


def test_merge_follows_aliases_and_can_be_reversed(g):
    g.ingest(EVENTS)
    g.merge_users("alice", "bob")
    g.merge_users("carol", "alice")
    assert read_user_ids(g) == [" guest:s1", "bob"]
    g.merge_users("bob", "alice")
    assert g.ingest(EVENTS).stored == 0
    assert read_user_ids(g) == [" guest:s1", "alice"]


def test_shared_session_belongs_to_latest_login(g):
    g.ingest(EVENTS)
    g.merge_users("s1", "alice", guest=True)
    assert g.merge_users("s1", "bob", guest=True) == 0
    g.track(None, "Z", session="s1")
    assert g.ingest(EVENTS).stored == 0
    assert {("alice", "C"), ("bob", "Z")} <= set(read_pairs(g))


def test_writes_concurrent_with_merge_and_erasure_leave_no_node(g):
    g.ingest(EVENTS)

    def write(index):
        if index == 20:
            g.merge_users("carol", "bob")
            g.forget("alice")
        elif index % 10 == 9:
            g.ingest(build_events(("alice", "A", BASE_TIME + index), ("carol", "A", BASE_TIME + index)))
        else:
            g.track("alice", "A", time=BASE_TIME + index)
            g.track("carol", "A", time=BASE_TIME + index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(60)))
    assert read_user_ids(g) == [" guest:s1", "bob"]
    assert sum(user == "bob" for user, _ in read_pairs(g)) == 2 + 59


def test_rejects_files_are_private_redacted_and_deleted(g, workspace, tmp_path):
    source, custom_path = tmp_path / "events.csv", tmp_path / "bad.csv"
    source.write_text(
        "user,item,time\n"
        + "".join(f"{user},A,2023-01-01\n" for user in ("alice", "malice", "bob", "carol", "dave"))
        + 'alice,B,soon\nmalice,B,soon\n"Doe, Jane",B,soon\n'
    )

    def load_and_read_rejects():
        paths = [g.ingest(source).rejects_file, g.ingest(source, rejects=custom_path).rejects_file]
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o600]
        return paths

    paths = load_and_read_rejects()
    assert (g.forget("alice"), g.forget("Doe, Jane")) == (1, 0)
    for _ in range(2):
        for path in paths:
            rows = pl.read_csv(path).select("line", "row").rows()
            assert rows == [(7, "(erased)"), (8, "malice,B,soon"), (9, "(erased)")]
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
        load_and_read_rejects()
    rejects.delete_rejects_files(workspace)
    assert [path.exists() for path in paths] == [False, True]


def test_restore_repeats_later_erasures_and_merges(tmp_path):
    with GraphRec(home=tmp_path / "home") as g:
        workspace, backup_path = g.connection.workspace, tmp_path / "graph.dump"
        try:
            g.ingest(EVENTS)
            backup.create_backup(workspace, backup_path)
            g.forget("alice")
            after_erasure = build_events(("alice", "D", int(datetime.now(UTC).timestamp() * 1000)))
            g.merge_users("carol", "erin")

            counts = backup.restore_backup(workspace, backup_path)
            assert (counts.erased_users, counts.merged_users) == (1, 1)
            assert g.ingest(EVENTS).stored == 0
            assert read_pairs(g) == [(" guest:s1", "C"), ("bob", "A"), ("erin", "C")]
            assert g.ingest(after_erasure).stored == 1

            workspace.reset()
            assert backup.restore_backup(workspace, backup_path).erased_users == 1
            assert read_user_ids(g) == [" guest:s1", "bob", "carol"]
            assert "alice" not in (workspace.home / "erasures.json").read_text()
        finally:
            workspace.stop(graceful=False)
