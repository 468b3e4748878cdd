from datetime import UTC, date, datetime

import polars as pl
import pytest

from graphrec.errors import GraphRecError, UsageError

EPOCH_MILLISECONDS = 1_700_000_000_000  # 2023-11-14 22:13:20 UTC


def get_utc_milliseconds(*components):
    return int(datetime(*components, tzinfo=UTC).timestamp() * 1000)


@pytest.fixture
def parse_times(load_events):
    def parse_cells(*cells, **options):
        rows, summary = load_events(
            "user\titem\ttime\n" + "".join(f"u\tA\t{cell}\n" for cell in cells), **options
        )
        return rows["time"].to_list(), " ".join(summary.notes)

    return parse_cells


EQUIVALENT_TIMES = [
    "1700000000",
    "1700000000.0",
    "1.7e9",
    "1700000000000",
    "1700000000000123",
    "1700000000000999999",
    "2023-11-14T22:13:20",
    "2023-11-14T22:13:20Z",
    "2023-11-14 22:13:20.000",
    "2023-11-14 22:13:20.000900",
    "2023-11-14 22:13:20+00:00",
    "2023-11-14 22:13:20 UTC",
    "2023-11-15T06:13:20+08:00",
    "2023-11-14 16:43:20 -0530",
    "2023/11/14 22:13:20",
    "14.11.2023 22:13:20",
    "14-11-23 22:13:20",
    "14 Nov 2023, 10:13:20 PM",
    "November 14th, 2023 10:13:20pm",
    "Tue, 14 Nov 2023 22:13:20 GMT",
]


@pytest.mark.parametrize("cell", [*EQUIVALENT_TIMES, "11/14/2023 10:13:20 PM", "20231114221320"])
def test_every_format_parses_to_same_time(parse_times, cell):
    assert parse_times(cell)[0] == [EPOCH_MILLISECONDS]


@pytest.mark.parametrize("first_cell", EQUIVALENT_TIMES)
def test_mixed_formats_are_parsed_and_reported(parse_times, first_cell):
    actual, notes = parse_times(first_cell, *EQUIVALENT_TIMES)
    assert actual == [EPOCH_MILLISECONDS] * (1 + len(EQUIVALENT_TIMES))
    assert "mixed units" in notes


def test_epoch_unit_is_reported_and_configurable(parse_times):
    assert parse_times(1700000001, 1700000002) == (
        [EPOCH_MILLISECONDS + 1000, EPOCH_MILLISECONDS + 2000],
        "Times were read as seconds since 1970.",
    )
    assert parse_times(1, 2, time_format="ms") == ([1, 2], "Times were read as milliseconds since 1970.")
    assert parse_times("1700000000.277")[0] == [EPOCH_MILLISECONDS + 277]


def test_naive_times_use_timezone_option(parse_times):
    cells = ("2023-11-14T22:13:20Z", "2023-11-14 23:13:20", "14 Nov 2023 23:13:20", "1700000000")
    for rotation in range(len(cells)):
        assert (
            parse_times(*cells[rotation:], *cells[:rotation], timezone="Europe/Paris")[0]
            == [EPOCH_MILLISECONDS] * 4
        )
    assert parse_times("14/11/2023 23:13:20Z", time_format="%d/%m/%Y %H:%M:%SZ")[0] == [
        EPOCH_MILLISECONDS + 3_600_000
    ]


def test_ambiguous_day_month_order_is_inferred_from_column_or_raises(parse_times, small_blocks):
    with pytest.raises(GraphRecError, match=r"'01/02/2024' fits both.*--time-format"):
        parse_times("01/01/2024", "01/02/2024")
    with pytest.raises(GraphRecError, match="some dates have the day first"):
        parse_times("13/01/2024", "01/13/2024")
    assert parse_times("01/02/2024", "03/02/2024", "13/02/2024")[0][0] == get_utc_milliseconds(2024, 2, 1)
    assert parse_times("01/02/2024", "03/02/2024", "02/13/2024")[0][0] == get_utc_milliseconds(2024, 1, 2)
    assert parse_times("01/02/2024", time_format="%m/%d/%Y")[0] == [get_utc_milliseconds(2024, 1, 2)]


def test_spreadsheet_serial_date_requires_time_format(parse_times):
    with pytest.raises(GraphRecError, match="--time-format excel"):
        parse_times("45244.5")
    assert parse_times("45244.5", time_format="excel")[0] == [get_utc_milliseconds(2023, 11, 14, 12)]


def test_missing_time_is_null_and_invalid_time_is_rejected(parse_times):
    invalid_cells = ("2023-02-30", "2023-11-14 25:00:00", "soon", "6-4", "1e30", "9999-01-01")
    assert parse_times("2023-11-14", "", "NULL", "12 Jan 2024 12:05 AM", *invalid_cells)[0] == [
        get_utc_milliseconds(2023, 11, 14), None, None, get_utc_milliseconds(2024, 1, 12, 0, 5),
    ]  # fmt: skip
    with pytest.raises((UsageError, GraphRecError), match="time"):
        parse_times("2023-11-14", time_format="DD/MM")


def test_date_and_time_columns_are_combined(load_events):
    assert load_events("user,item,Date,Time\nu,A,14/11/2023,22:13:20\n")[0]["time"][0] == EPOCH_MILLISECONDS


def test_expressions_build_and_filter_times(load_events):
    rows, _ = load_events("user,item,y,m,d\nu,A,2009,4,1\n", column={"time": "y || '-' || m || '-' || d"})
    assert rows["time"][0] == get_utc_milliseconds(2009, 4, 1)
    frame = pl.DataFrame(
        {"user": "u", "item": ["A", "B"], "time": [datetime(2023, 1, 1), datetime(2023, 1, 2)]}
    )
    assert load_events(frame, keep="time >= '2023-01-02'")[0]["item"].to_list() == ["B"]


def test_typed_time_columns_are_converted_to_milliseconds(load_events):
    def parse_column(column):
        return load_events(pl.DataFrame({"user": ["u"], "item": ["A"], "time": column}))[0]["time"][0]

    assert (
        parse_column([date(2023, 11, 14)]) == parse_column([20231114]) == get_utc_milliseconds(2023, 11, 14)
    )
    assert (
        parse_column(pl.Series([EPOCH_MILLISECONDS * 10**6]).cast(pl.Datetime("ns", "Asia/Tokyo")))
        == EPOCH_MILLISECONDS
    )
    assert parse_column([EPOCH_MILLISECONDS * 10**6 + 999_999]) == parse_column([1.7e9]) == EPOCH_MILLISECONDS
    with pytest.raises(GraphRecError, match="cannot hold exact times"):
        parse_column(pl.Series([1700000001], dtype=pl.Float32))


@pytest.mark.parametrize("cell", ["202311142213", "20231114221300.0"])
def test_compact_dates_are_not_parsed_as_epoch_values(parse_times, cell):
    assert parse_times(cell, "")[0] == [get_utc_milliseconds(2023, 11, 14, 22, 13), None]


def test_small_numeric_time_with_date_column_requires_column_option(load_events):
    text = "user,item,date,time\nu,A,2023-11-14,221320\n"
    with pytest.raises(UsageError, match="--column time=date"):
        load_events(text)
    assert load_events(text, column={"time": "date"})[0]["time"][0] == get_utc_milliseconds(2023, 11, 14)


@pytest.mark.parametrize(
    "cells",
    [
        ("30/01/2022", "15/11/2023", "01/12/2023"),
        ("1643500800", "1700006400", "1701388800"),
        ("2022-01-30T00:00:00Z", "2023-11-14T16:00:00-08:00", "2023-12-01 00:00:00"),
    ],
)
def test_conditions_compare_dates_chronologically(parse_times, cells):
    expected = [get_utc_milliseconds(2023, 11, 15), get_utc_milliseconds(2023, 12, 1)]
    for keep in ("time >= '2023-11-15'", "'2023-11-15T00:00:00' <= time", "time > '2023-11-14 23:00'"):
        assert parse_times(*cells, keep=keep)[0] == expected
    assert parse_times(*cells, keep="time BETWEEN '2023-01-01' AND '2023-11-15'")[0] == expected[:1]
    with pytest.raises(UsageError, match="write a date as"):
        parse_times(*cells, keep="time >= '15/11/2023'")
