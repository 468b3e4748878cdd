"""Pruning, and the cost of reloading a growing log."""

import random

import pytest

from graphrec.errors import UsageError
from graphrec.jobs.ingest import event_load
from graphrec.store import tombstones
from graphrec.store.write import edits
from tests.graphs import BASE_TIME, build_events, read_ordered_events

DAY = 86_400_000
CUTOFF = "2023-11-20T12:00:00"
CUTOFF_TIME = 1_700_481_600_000


def create_rows(day_count, seed=0):
    generator = random.Random(seed)
    return [
        (
            f"u{generator.randrange(6)}",
            f"i{generator.randrange(5)}",
            BASE_TIME + day * DAY + index,
            generator.choice(["view", "buy", "dislike", None]),
            generator.choice([None, 2.0]),
        )
        for day in range(day_count)
        for index in range(8)
    ]


@pytest.fixture
def compared_counts(monkeypatch):
    """The number of events that each load compares with the graph."""
    counts, write_events = [], event_load.write_events

    def record_count(load, event_log):
        counts.append(event_log.event_count)
        return write_events(load, event_log)

    monkeypatch.setattr(event_load, "write_events", record_count)
    return counts


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: None,
        lambda g: g.forget("u1"),
        lambda g: g.merge_users("u1", "u2"),
        lambda g: g.prune(CUTOFF[:10]),
    ],
)
def test_growing_export_compares_only_its_new_days(g, compared_counts, edit):
    g.ingest(build_events(*create_rows(10)))
    edit(g)
    g.track("u3", "new item")
    g.ingest(build_events(*reversed(create_rows(10))), keep="item <> 'absent'")
    g.ingest(build_events(*create_rows(10), ("u4", "i0", BASE_TIME + 20 * DAY)))
    assert compared_counts == [80, 1]


def test_late_event_of_a_known_day_is_stored(g):
    rows = create_rows(3)
    g.ingest(build_events(*rows))
    report = g.ingest(build_events(*rows, rows[0], ("u0", "late", BASE_TIME + DAY)))
    assert (report.stored, report.already_stored) == (2, 24)


def test_prune_deletes_exactly_the_earlier_dated_events(g, monkeypatch):
    monkeypatch.setattr(edits, "MAX_PAIRS_PER_TRANSACTION", 7)
    log = build_events(*create_rows(10), ("u0", "i0", None, "view"), ("u0", "i1", CUTOFF_TIME))
    g.ingest(log)
    initial_events = read_ordered_events(g.connection.store)
    expected = [event for event in initial_events if event[3] is None or event[3] >= CUTOFF_TIME]
    preview = g.prune(CUTOFF, dry_run=True)
    assert (preview.pruned, preview.remaining) == (48, len(expected))
    assert read_ordered_events(g.connection.store) == initial_events
    assert g.prune(CUTOFF) == preview
    assert read_ordered_events(g.connection.store) == expected
    report = g.ingest(log)
    assert (report.stored, report.filtered) == (0, 48)
    g.prune("2000-01-01")
    assert g.ingest(log).stored == 48


@pytest.mark.parametrize("before", ["2999-01-01", "31/01/2024", "", "99999999999d"])
def test_invalid_cutoff_is_rejected(g, before):
    with pytest.raises(UsageError, match="before"):
        g.prune(before)


@pytest.mark.parametrize("is_merged", [False, True])
def test_forget_after_prune_erases_the_saved_history(g, is_merged):
    g.ingest(build_events(*create_rows(10)))
    g.train("user-cf")
    g.prune(CUTOFF)
    g.prune(CUTOFF)
    if is_merged:
        g.merge_users("u1", "new user")
    g.forget("new user" if is_merged else "u1")
    assert g.model_cache.read_snapshot([], "user-cf")[1].recommender.model.user_items.shape[0] == 5


def test_empty_guests_are_deleted_once_no_version_predates_the_pruning(g):
    g.ingest(build_events(*create_rows(10), (None, "i0", BASE_TIME, None, None, "old session")))
    g.prune(CUTOFF)
    g.train("popular")
    g.prune(CUTOFF)
    assert g.status()["guests"] == 0
    assert g.cypher("MATCH (u:User) WHERE u._pruned_orders IS NOT NULL RETURN u") == []


@pytest.mark.parametrize("users", [["u1"], ["u0", "u1", "u2", "u3", "unknown"]])
def test_scanning_the_tombstones_finds_those_of_a_lookup(g, monkeypatch, users):
    g.ingest(build_events(*create_rows(10)))
    g.forget("u1")
    g.merge_users("u2", "u3")
    expected = tombstones.read_tombstones(g.connection.store.read, users)
    monkeypatch.setattr(tombstones, "MIN_SCAN_USER_COUNT", 1)
    assert tombstones.read_tombstones(g.connection.store.read, users) == expected
    assert expected.keys() == {"u1", "u2"}.intersection(users)
