"""Values that must be rejected with their cause, and values that must not be misread."""

import io
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from xlsxwriter import Workbook

from graphrec.errors import GraphRecError
from graphrec.jobs.ingest.event_parser import parse_events
from graphrec.readers.batches import RecordStream
from graphrec.readers.catalog import read_catalog
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions
from graphrec.recommend.options import OptionError

EPOCH_MILLISECONDS = 1_700_000_000_000  # 2023-11-14 22:13:20 UTC


def get_rejects(summary):
    return summary.rejects.select("line", "reason").collect().rows()


def build_log(column, *cells):
    return f"user\titem\t{column}\n" + "".join(f"u\tA\t{cell}\n" for cell in cells)


def build_workbook(*rows):
    with Workbook(buffer := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return buffer.getvalue()


@pytest.mark.parametrize("source_type", ["file", "frame", "query"])
def test_future_event_is_rejected_past_the_tolerance(load_events, source_type):
    now = datetime.now(UTC)
    times = [now + timedelta(hours=23), now + timedelta(hours=25), datetime(2099, 1, 1, tzinfo=UTC)]
    frame = pl.DataFrame({"user": "u", "item": ["A", "B", "C"], "time": times})
    sources = {
        "file": frame.write_csv(),
        "frame": frame,
        "query": RecordStream("the query", frame.to_dicts()),
    }
    rows, summary = load_events(sources[source_type])
    assert (rows["item"].to_list(), summary.rejected_count) == (["A"], 2)
    assert get_rejects(summary)[1][1] == "time '2099-01-01T00:00:00Z' is more than 24 hours in the future"


def test_future_live_event_is_rejected_past_the_tolerance():
    assert len(parse_events("u", "A", time=datetime.now(UTC) + timedelta(hours=23))) == 1
    for time in (datetime.now(UTC) + timedelta(hours=25), "2099-01-01", 4_070_908_800):
        with pytest.raises(OptionError, match="24 hours in the future") as raised:
            parse_events("u", "A", time=time)
        assert raised.value.field == "time"


def test_item_date_may_be_in_the_future(parse_catalog):
    table = parse_catalog("item,release_date\nA,31/12/2099\n")
    assert table.properties.rows() == [("A", "2099-12-31")]


def test_compact_hour_is_not_read_as_future_seconds(load_events):
    expected = int(datetime(2023, 11, 14, 22, tzinfo=UTC).timestamp() * 1000)
    assert load_events(build_log("time", 2023111422))[0]["time"].to_list() == [expected]
    assert parse_events("u", "A", time=2023111422)[0].fields["time"] == expected


def test_two_digit_year_first_is_not_read_as_a_future_day_first_date(load_events):
    log = build_log("time", "24-01-15", f"24-01-{datetime.now(UTC).year % 100 + 2}")
    with pytest.raises(GraphRecError, match="unless the year is first") as raised:
        load_events(log)
    assert raised.value.field == "time_format"
    assert load_events(log, time_format="%y-%m-%d")[1].rejected_count == 0


@pytest.mark.parametrize(
    ("pattern", "valid_cells", "invalid_cell"),
    [
        ("%s", ["1700000000"], "soon"),
        ("%d/%m/%Y %T", ["14/11/2023 17:13:20"], "14/11/23 17:13:20"),
        ("%F %T %Z", ["2023-11-14 17:13:20 EST", "2023-11-14 22:13:20 UTC"], "2023-11-14 14:13:20 PST"),
    ],
)
def test_time_format_gives_the_right_instant_or_a_reject(load_events, pattern, valid_cells, invalid_cell):
    log = build_log("time", *valid_cells, invalid_cell)
    rows, summary = load_events(log, time_format=pattern, timezone="America/New_York")
    assert (rows["time"].to_list(), summary.rejected_count) == ([EPOCH_MILLISECONDS] * len(valid_cells), 1)


def test_negative_type_is_passed_in_a_file_and_in_a_live_event(load_events):
    types = ["remove_from_cart", "Thumbs Down", "notInterested", "downvote", "return_visit"]
    expected = [True, True, True, True, False]
    assert load_events(build_log("type", *types))[0]["passed"].to_list() == expected
    assert [parse_events("u", "A", type=name)[0].passed for name in types] == expected


@pytest.mark.parametrize("role", ["value", "dwell"])
def test_event_number_that_overflows_float32_is_rejected(load_events, role):
    rows, summary = load_events(build_log(role, "3e38", "1e39"))
    assert rows[role].to_list() == [3e38]
    assert get_rejects(summary) == [(3, f"{role} '1e+39' is outside the float32 range of -3.4e38 to 3.4e38")]
    for number in (1e39, -1e39, 10**400):
        with pytest.raises(OptionError, match="float32") as raised:
            parse_events("u", "A", **{role: number})
        assert raised.value.field == role


def test_weight_or_property_that_overflows_float32_is_rejected(parse_links, parse_catalog):
    link_table = parse_links("from,to,weight\nA,B,2\nA,C,1e39\nA,D,1e-50\n")
    assert (link_table.rows["to"].to_list(), link_table.read_summary.rejected_count) == (["B"], 2)
    table = parse_catalog("item,price\nA,2\nB,-1e39\n")
    assert table.properties.rows() == [("A", 2)]
    assert (table.read_summary.first_reject.line, table.read_summary.first_reject.field) == (3, "price")


@pytest.mark.parametrize("role", ["item", "user"])
@pytest.mark.parametrize(
    ("column", "known_kinds", "expected"),
    [
        ("price €", ["price"], "price €"),
        ("price", ["price €"], "price"),
        ("price $", ["price €"], "price $"),
        ("discount %", ["discount"], "discount %"),
        ("C#", ["C++"], "C#"),
        ("size 1.5", ["size 15"], "size 1.5"),
        ("size_1_5", ["size_15"], "size_1_5"),
        ("कीमत", ["कमत"], "कीमत"),
        ("price", ["price €", "price"], "price"),
        ("brand", ["Brand", "brand"], "brand"),
        ("Price €", ["price", "price €"], "price €"),
        ("Brand", ["brand"], "brand"),
        ("Sub-Category 2", ["sub_category2"], "sub_category2"),
    ],
)
def test_only_case_and_word_separators_are_ignored_in_a_property_name(
    parse_catalog, role, column, known_kinds, expected
):
    table = parse_catalog(f"{role},{column}\nA,1\n", role, known_kinds)
    assert table.properties.columns == ["id", expected]
    assert (f"updates the property {expected!r}" in " ".join(table.read_summary.notes)) == (
        column != expected
    )


@pytest.mark.parametrize(
    ("options", "expected"), [({}, [5, None]), ({"text": "size"}, ["5", "XL", "true", "n/a"])]
)
def test_text_in_a_numeric_property_is_rejected_without_the_text_option(
    write_source, tmp_path, options, expected
):
    path = write_source("item,size\nA,5\nB,XL\nC,true\nD,n/a\n")
    table = read_catalog(
        path, "item", SourceOptions.parse(**options), tmp_path, get_numeric_fraction=lambda _: 1.0
    )
    assert table.properties["size"].to_list() == expected


def test_separate_call_hint_does_not_depend_on_the_message(write_source, tmp_path):
    log = [[{"user": "u", "item": "A"}]]
    with pytest.raises(GraphRecError) as raised:
        read_ingest_sources(log, write_source("colour,size\nred,1\n"), None, None, SourceOptions(), tmp_path)
    assert (raised.value.code, raised.value.field) == ("missing_column", "column")
    assert raised.value.hint.endswith("a separate call to set its options.")
    with pytest.raises(GraphRecError) as raised:
        read_ingest_sources(log, write_source("", "items --new.csv"), None, None, SourceOptions(), tmp_path)
    assert raised.value.hint is None


def test_workbook_id_that_lost_digits_is_rejected(load_events):
    ids = [1234567890123456789, 1234567890123456790, "1234567890123456789", 1234567890123456]
    rows, summary = load_events(build_workbook(["user", "item"], *(["u", item] for item in ids)))
    assert (rows["item"].to_list(), summary.rejected_count) == (
        ["1234567890123456789", "1234567890123456"],
        2,
    )


@pytest.mark.parametrize("decimal", [",", None])
def test_decimal_comma_does_not_change_a_number_cell(load_events, decimal):
    values = [1.234, "2,5", "1.234,5", "3,25", 0.5]
    workbook = build_workbook(["user", "item", "value"], *(["u", "A", value] for value in values))
    assert load_events(workbook, decimal=decimal)[0]["value"].to_list() == [1.234, 2.5, 1234.5, 3.25, 0.5]


def test_backslash_escapes_a_quote_only_where_standard_quoting_fails(parse_catalog):
    lines = [r'"A";"A \"big\" hat"', r'"B";"Say \"hi\"; go"', r'"C";"D:\"', r'"D";"Disc 12\""']
    table = parse_catalog("\n".join(["item;title", *lines]))
    assert table.properties["title"].to_list() == ['A "big" hat', 'Say "hi"; go', "D:\\", 'Disc 12"']


@pytest.mark.parametrize(
    "condition", ["max(state) OVER (PARTITION BY customer) = 'void'", "value < avg(value)"]
)
def test_window_and_aggregate_expressions_span_batches(load_events, small_blocks, condition):
    log = "customer,item,state,value\nu,A,,1\nv,B,paid,9\nu,C,void,2\n"
    assert load_events(log, passed=condition)[0]["passed"].to_list() == [True, False, True]
