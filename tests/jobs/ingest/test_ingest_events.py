import csv
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from graphrec.connection import Connection
from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.ingest.bulk_load import ingest_sources
from graphrec.jobs.ingest.tracking import track_event
from graphrec.jobs.users.edit import forget_user, merge_users
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions
from graphrec.store import pair_encoding
from graphrec.store.write import batch_writer, event_log, event_writer, file_loads
from tests.graphs import (
    BASE_TIME,
    build_events,
    count_nodes,
    count_stored_events,
    read_marker_properties,
    read_node_properties,
    read_ordered_events,
)


def get_counts(report):
    return report.read, report.stored, report.already_stored, report.filtered, report.rejected


def generate_rows(seed, row_count):
    """Return random rows with duplicates, in which every optional field is sometimes null."""
    choose = random.Random(seed).choice
    rows = [
        (
            choose(["1", "2", "u", None]),
            choose(["1", "007", "7"]),
            choose([None, BASE_TIME, BASE_TIME + 1]),
            choose([None, "buy", "skip"]),
            choose([None, None, -1.0, 0.1]),
            choose([None, "s1"]),
        )
        for _ in range(row_count)
    ]
    return [(*row, 2.5 if row[3] == "buy" else None) for row in rows if row[0] or row[5]]


def build_expected_events(rows):
    return [
        (user or f" guest:{session}", item, type == "skip" or value == -1, time, type, value, session, dwell)
        for user, item, time, type, value, session, dwell in rows
    ]


def test_report_counts_every_row(connection, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("user,item\nu1,A\nu1,A\nu1,\nu2,A\nu2,B\n")
    report = ingest_sources(connection, path)
    assert get_counts(report) == (5, 4, 0, 0, 1)
    (reject,) = csv.DictReader(report.rejects_file.read_text().splitlines())
    assert (reject["line"], reject["reason"]) == ("4", "it has no item")
    assert report.to_json()["events"]["stored"] == 4
    assert get_counts(ingest_sources(connection, path)) == (5, 0, 4, 0, 1)
    assert get_counts(ingest_sources(connection, path, append=True)) == (5, 4, 0, 0, 1)
    assert Counter(event[:2] for event in read_ordered_events(connection.store)) == {
        ("u1", "A"): 4,
        ("u2", "A"): 2,
        ("u2", "B"): 2,
    }


def test_invalid_input_changes_nothing_and_starts_no_server(tmp_path):
    (tmp_path / "bad.csv").write_text("user,item\nu1,\n")
    with Connection(home=tmp_path / "home") as connection:
        for sources in (
            {"events": tmp_path / "bad.csv"},
            {"events": build_events(("u", "A")), "items": tmp_path / "missing.csv"},
            {},
        ):
            with pytest.raises(GraphRecError):
                ingest_sources(connection, **sources)
    assert not (tmp_path / "home").exists()


def test_fully_filtered_source_stores_nothing(connection):
    report = ingest_sources(connection, build_events(("u", "A")), options=SourceOptions(keep="item = 'B'"))
    assert get_counts(report) == (1, 0, 0, 1, 0)
    assert read_node_properties(connection.store, "User") == {}


def test_events_keep_their_fields_and_file_order(connection):
    rows = generate_rows(0, 300)
    ingest_sources(connection, build_events(*rows))
    assert read_ordered_events(connection.store) == build_expected_events(rows)


@pytest.mark.parametrize("seed", range(6))
def test_graph_is_invariant_to_chunking_order_and_repetition(connection, monkeypatch, seed):
    monkeypatch.setattr(event_log, "PARTITION_ROW_COUNT", 40)
    monkeypatch.setattr(batch_writer, "BATCH_ROWS", 15)
    rng, rows = random.Random(seed), generate_rows(seed, 150)
    # Identical rows stay in one chunk. In different chunks, they would be deduplicated as one event.
    chunk_by_row = {row: rng.randrange(3) for row in rows}
    chunks = [[row for row in rows if chunk_by_row[row] == index] for index in range(3)]
    chunks += [rng.sample(rows, 50), rng.choice(chunks)]
    frames = [build_events(*rng.sample(chunk, len(chunk))) for chunk in rng.sample(chunks, len(chunks))]
    reports = (
        [ingest_sources(connection, frames)]
        if seed % 2
        else [ingest_sources(connection, frame) for frame in frames]
    )
    assert count_stored_events(connection.store) == Counter(build_expected_events(rows))
    assert sum(report.stored for report in reports) == len(rows)


def test_event_identity_ignores_passed_flag(connection):
    ingest_sources(connection, build_events(("u", "A", BASE_TIME, None, 1.0)))
    reloaded_events = build_events(("u", "A", BASE_TIME, None, 1.0), ("u", "B", BASE_TIME, None, 1.0))
    assert ingest_sources(connection, reloaded_events, options=SourceOptions(passed="value < 2")).stored == 1
    assert [event[1:3] for event in read_ordered_events(connection.store)] == [("A", True), ("B", True)]


def test_rerun_after_failure_completes_load(connection, monkeypatch):
    rows, write_batch, batches = generate_rows(1, 200), event_writer._write_batch, []

    def fail_after_three_batches(tx, events, take_turn, **options):
        batches.append(events)
        result = write_batch(tx, events, take_turn, **options)
        if len(batches) > 3:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(batch_writer, "BATCH_ROWS", 20)
    with monkeypatch.context() as patch:
        patch.setattr(event_writer, "_write_batch", fail_after_three_batches)
        with pytest.raises(KeyboardInterrupt):
            ingest_sources(connection, build_events(*rows))
    assert 0 < ingest_sources(connection, build_events(*rows)).stored < len(rows)
    assert count_stored_events(connection.store) == Counter(build_expected_events(rows))


def test_concurrent_loads_store_each_event_once(connection):
    rows = generate_rows(2, 300)
    with ThreadPoolExecutor(4) as pool:
        reports = list(
            pool.map(lambda n: ingest_sources(connection, build_events(*rows[n:], *rows[:n])), range(4))
        )
    assert sum(report.stored for report in reports) == len(rows)
    assert count_stored_events(connection.store) == Counter(build_expected_events(rows))


@pytest.mark.parametrize(
    ("remove", "expected_fingerprint_count", "expected_stored"),
    [
        (lambda connection: forget_user(connection, "u"), 2, 0),
        (lambda connection: merge_users(connection, "u", "new"), 2, 0),
        (lambda connection: connection.store.write("MATCH (:User {id: 'u'})-[r]->() DELETE r"), 0, 1),
    ],
)
def test_fingerprint_is_dropped_if_a_reload_would_restore_events(
    connection, remove, expected_fingerprint_count, expected_stored
):
    log = build_events(("u", "A", BASE_TIME), ("v", "A", BASE_TIME))
    ingest_sources(connection, log)
    track_event(connection, "w", "A")
    ingest_sources(connection, build_events(("x", "A", BASE_TIME)))
    assert len(file_loads.read_valid_fingerprints(connection.store)) == 2
    before = read_marker_properties(connection.store)
    assert ingest_sources(connection, log).already_stored == 2
    assert read_marker_properties(connection.store) == before
    remove(connection)
    track_event(connection, "w", "B")
    assert len(file_loads.read_valid_fingerprints(connection.store)) == expected_fingerprint_count
    assert ingest_sources(connection, log).stored == expected_stored


def test_fingerprint_depends_on_every_event_field(tmp_path):
    row = ("u", "A", BASE_TIME, "buy", 1.0, "s")
    [table] = read_events([build_events(row).with_columns(event_id=pl.lit("e1"))], SourceOptions(), tmp_path)
    rows = table.rows
    variants = [rows, pl.concat([rows, rows]), rows.with_columns(user="item", item="user")]
    variants += [
        rows.with_columns(pl.when(False).then(field))
        for field in ("user", "item", "time", "type", "value", "session", "passed", "event_id")
    ]
    tables = [*(replace(table, rows=variant) for variant in variants), replace(table, has_passed_rule=True)]
    fingerprints = {
        fingerprint for table in tables for fingerprint in file_loads.compute_fingerprints(table).values()
    }
    assert len(fingerprints) == len(tables)


def test_too_many_events_on_one_pair_are_rejected(connection, monkeypatch):
    events = pl.select(user=pl.repeat("bot", pair_encoding.MAX_PAIR_EVENTS + 1), item=pl.lit("A"))
    with pytest.raises(GraphRecError, match="'bot' would have 100,001 events on item 'A'"):
        ingest_sources(connection, events)
    assert count_nodes(connection.store) == 0
    monkeypatch.setattr(pair_encoding, "MAX_PAIR_EVENTS", 2)
    ingest_sources(connection, events[:2])
    for add_events in (
        lambda: ingest_sources(connection, events[:3]),
        lambda: track_event(connection, "bot", "A"),
    ):
        with pytest.raises(GraphRecError, match="'bot' would have 3 events"):
            add_events()
    assert len(read_ordered_events(connection.store)) == 2


def test_ids_with_cypher_syntax_are_stored_verbatim(connection):
    ids = ["a'}) DETACH DELETE u //", 'say "hi"', "back\\slash", "$user", "`", "null", "9007199254740993"]
    ingest_sources(connection, build_events(*((text, text) for text in ids)))
    assert [event[:2] for event in read_ordered_events(connection.store)] == [(text, text) for text in ids]


@pytest.mark.parametrize("demo_first", [True, False])
def test_demo_and_real_data_cannot_be_mixed(connection, demo_first):
    ingest_sources(connection, build_events(("u", "A")), demo=demo_first)
    with pytest.raises(GraphRecError, match="graphrec db reset"):
        ingest_sources(connection, build_events(("v", "B")), demo=not demo_first)
    assert list(read_node_properties(connection.store, "User")) == ["u"]


def test_demo_rejects_external_server(connection, workspace):
    with (
        Connection(workspace.start().uri, workspace.auth) as external_connection,
        pytest.raises(GraphRecError, match="never"),
    ):
        ingest_sources(external_connection, build_events(("u", "A")), demo=True)
    assert count_nodes(connection.store) == 0


def test_source_options_require_single_source(connection):
    frame = pl.DataFrame({"id": ["A"]})
    with pytest.raises(UsageError, match="one file"):
        ingest_sources(connection, items=frame, users=frame, options=SourceOptions(keep="id = 'A'"))
