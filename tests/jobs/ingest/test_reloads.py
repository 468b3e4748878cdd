"""Files without times, and reloads that change which events are passed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphrec.store.write import batch_writer, event_writer
from tests.graphs import BASE_TIME, build_events, read_marker_properties, read_ordered_events


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes rows such as "u1,milk" to a CSV file."""

    def write(name, *rows):
        (tmp_path / name).write_text("\n".join(["user,item", *rows]))
        return tmp_path / name

    return write


def count_rows(g):
    return Counter(f"{user},{item}" for user, item, *_ in read_ordered_events(g.connection.store))


def create_rows(start, stop):
    return [f"u{index},i{index % 3}" for index in range(start, stop)]


def has_note(report, text):
    return any(text in note for note in report.notes)


@pytest.mark.parametrize("in_one_call", [False, True])
def test_equal_rows_of_daily_files_are_distinct_events(g, write_file, in_one_call):
    days = [["u1,milk", "u2,eggs"], ["u1,milk", "u3,tea"], ["u1,milk"], ["u1,milk"], ["u2,eggs", "u4,jam"]]
    files = [write_file(f"day{index}.csv", *rows) for index, rows in enumerate(days)]
    reports = [g.ingest(sources) for sources in ([files] if in_one_call else files)]
    expected = Counter(row for rows in days for row in rows)
    assert count_rows(g) == expected
    assert has_note(reports[-1], "counts as new events")
    report = g.ingest(files[1])
    assert (report.stored, has_note(report, "--append")) == (0, True)
    g.connection.store.write("MATCH (g:Graphrec) REMOVE g.pairs")  # drops the fingerprints
    assert g.ingest(files[::-1]).stored == 0
    assert g.ingest(write_file("day1.csv", *days[1], "u4,jam")).stored == 1
    assert g.ingest(write_file("all.csv", *sorted(expected.elements()), "u4,jam", "u5,oil")).stored == 1


@pytest.mark.parametrize("in_one_call", [False, True])
def test_overlapping_exports_create_no_duplicates(g, write_file, in_one_call):
    exports = [
        create_rows(0, 3),
        create_rows(0, 40),  # appended to
        sorted(create_rows(0, 90)),
        create_rows(30, 120),  # a sliding window
        create_rows(50, 75),  # an extract
    ]
    files = [write_file(f"export{index}.csv", *rows) for index, rows in enumerate(exports)]
    g.ingest(write_file("other.csv", "x,A", "y,B"))
    for sources in [files] if in_one_call else files:
        g.ingest(sources)
    assert count_rows(g) == Counter(["x,A", "y,B", *create_rows(0, 120)])


def test_reload_with_other_options_or_after_edits_creates_no_duplicates(g, write_file):
    g.ingest(write_file("monday.csv", "u1,milk", "u9,oil"))
    rows = ["u1,milk", "u2,milk", "u3,tea", "u3,jam", "u3,oil"]
    tuesday = write_file("tuesday.csv", *rows)
    assert g.ingest(tuesday, keep="item = 'milk'").stored == 2
    assert g.ingest(tuesday).stored == 3
    g.forget("u3")
    g.merge_users("u2", "u1")
    assert g.ingest(tuesday).stored == 0
    assert g.ingest(write_file("tuesday.csv", *rows, "u4,tea")).stored == 1
    assert count_rows(g) == {"u1,milk": 3, "u9,oil": 1, "u4,tea": 1}


def test_rerun_after_interruption_stores_only_the_rest(g, write_file, monkeypatch):
    monday = ["u0,i0", "u29,i2", "x,A", "y,B"]
    g.ingest(write_file("monday.csv", *monday))
    write_batch = event_writer._write_batch

    def interrupt_later_batches(tx, events, take_turn, **options):
        if "u0" not in events["user"]:
            raise KeyboardInterrupt
        return write_batch(tx, events, take_turn, **options)

    with monkeypatch.context() as patch:
        patch.setattr(batch_writer, "BATCH_ROWS", 5)
        patch.setattr(event_writer, "_write_batch", interrupt_later_batches)
        with pytest.raises(KeyboardInterrupt):
            g.ingest(write_file("log.csv", *create_rows(0, 30)))
    assert g.ingest(write_file("log.csv", *create_rows(0, 32)[::-1])).stored == 27
    assert count_rows(g) == Counter(monday + create_rows(0, 32))
    assert g.ingest(write_file("log.csv", "u0,i0", "z,C")).stored == 2


def test_concurrent_loads_of_an_untimed_file_store_it_once(g, write_file):
    tuesday = write_file("tuesday.csv", "u1,milk", "u3,tea")
    files = [write_file("monday.csv", "u1,milk", "u2,eggs"), tuesday, tuesday, tuesday]
    g.ingest(write_file("sunday.csv", "x,A", "y,B"))
    with ThreadPoolExecutor(4) as pool:
        assert sum(report.stored for report in pool.map(g.ingest, files)) == 4
    assert count_rows(g)["u1,milk"] == 2


def test_graph_without_file_records_gets_no_duplicates(g, write_file):
    views, purchases = create_rows(0, 50), ["b1,A", "b2,B", "b3,C"]
    g.ingest(write_file("both.csv", *views, *purchases))
    g.connection.store.write("MATCH (g:Graphrec) REMOVE g.untimed_files, g.pairs")  # as in stored format 1
    assert g.ingest(write_file("views.csv", *create_rows(0, 200))).stored == 150
    assert g.ingest(write_file("purchases.csv", "b4,D", *purchases)).stored == 1
    assert g.ingest(write_file("tuesday.csv", "b1,A", "b8,A", "b9,A")).stored == 3


def test_reload_with_corrected_rule_moves_events(g):
    ratings = [
        ("u", "A", BASE_TIME, None, 1.0, "s", 2.5),
        ("u", "A", BASE_TIME + 1, None, 5.0),
        ("u", "B", BASE_TIME, None, 2.0),
    ]
    log = build_events(*ratings)
    g.ingest(log)
    g.track("u", "A", time=BASE_TIME + 99_000, event_id="live")
    original = read_ordered_events(g.connection.store)

    def reload(passed, expected_flags):
        report = g.ingest(log, passed=passed)
        events = read_ordered_events(g.connection.store)
        assert [event[2] for event in events] == [*expected_flags, False]
        assert [event[3:] for event in events] == [event[3:] for event in original]
        assert (report.stored, report.already_stored) == (0, 3)
        return report

    catalog_version = read_marker_properties(g.connection.store)["catalog"]
    assert reload("value <= 2", [True, False, True]).to_json()["reclassified"] == 2
    assert read_marker_properties(g.connection.store)["catalog"] > catalog_version
    assert reload("value <= 2", [True, False, True]).reclassified == 0
    assert reload("value <= 1", [True, False, False]).reclassified == 1
    assert reload("value <= 2", [True, False, True]).reclassified == 1
    assert has_note(reload(None, [True, False, True]), "stay passed: 2.")
    assert reload("false", [False, False, False]).reclassified == 2
    g.track("u", "A", event_id="live")
    assert len(read_ordered_events(g.connection.store)) == 4


def test_reload_applies_the_current_passed_types(g):
    log = build_events(("u", "A", BASE_TIME, "remove_from_cart"))
    g.ingest(log)
    g.connection.store.write(
        """MATCH (g:Graphrec), (u)-[old:PASSED]->(i)
           CREATE (u)-[new:INTERACTED]->(i) SET new = properties(old), g.loads = [] DELETE old"""
    )
    report = g.ingest(log)
    assert (report.stored, report.reclassified) == (0, 1)
    assert [event[2] for event in read_ordered_events(g.connection.store)] == [True]
