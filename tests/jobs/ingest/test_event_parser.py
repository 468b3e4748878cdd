"""A live event is parsed in the same way as the same row in a file."""

import json
from decimal import Decimal

import numpy as np
import pytest

from graphrec.jobs.ingest.event_parser import parse_events
from graphrec.readers.events import read_events
from graphrec.readers.options import SourceOptions
from graphrec.recommend.options import OptionError

DEFAULT_ROW = {"user": "u", "item": "B", "time": 1_700_000_000}


def parse_from_file(row, directory):
    (directory / "log.jsonl").write_text(
        f"{json.dumps(DEFAULT_ROW)}\n" * ("time" not in row) + json.dumps(DEFAULT_ROW | row)
    )
    [table] = read_events([directory / "log.jsonl"], SourceOptions.parse(), directory)
    return table.rows.collect().to_dicts()["time" not in row :]


def parse_live_event(row):
    events = parse_events(**DEFAULT_ROW | row)
    return [
        {"user": event.user, "item": event.item, "passed": event.passed} | event.fields for event in events
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"impressions": ["A", "B", "C"], "type": "click", "value": 5, "dwell": 3, "session": "s"},
        {"impressions": ["A", " ", "A", "C"]},
        {"impressions": "AA| |B|CC"},
        {"impressions": [7, 8], "item": None},
        {"impressions": ["A"], "item": " "},
        {"user": None, "session": 7, "impressions": ["A"]},
        {"user": "\ufeffu\u200b", "item": "e\u0301\0"},
        {"type": "\uff24islike."},
        {"type": "Shown", "value": 2},
        {"type": 3},
        {"event_id": 7, "impressions": ["A", "B"]},
        {"value": -1},
        *({"time": time} for time in (20231115, "20231115", 20231115061320, "1701011200123", "1700000000.5")),
        *({"time": time} for time in (202311150613, 1_700_000_000_000_900, 1_700_000_000_000_999_999)),
        *({"time": time} for time in ("2023-11-15", "2023-11-15T06:13:20.0009+08:00")),
    ],
    ids=str,
)
def test_live_event_equals_file_event(row, tmp_path):
    assert parse_live_event(row) == parse_from_file(row, tmp_path) != []


@pytest.mark.parametrize("row", [{"item": "x" * 1001}, {"user": "1.23457E+15"}, {"session": "x" * 1001}])
def test_row_rejected_in_file_is_rejected_live(row, tmp_path):
    assert parse_from_file(row, tmp_path) == []
    with pytest.raises(OptionError) as raised:
        parse_live_event(row)
    assert [raised.value.field] == list(row)


@pytest.mark.parametrize(
    ("row", "expected_code"),
    [
        ({"value": 1e39}, "number_out_of_range"),
        ({"value": -(10**400)}, "number_out_of_range"),
        ({"dwell": float("inf")}, "number_out_of_range"),
        ({"time": "2099-01-01"}, "future_time"),
        ({"sesion": "s"}, "invalid_argument"),
    ],
)
def test_invalid_field_raises_error_with_code(row, expected_code):
    with pytest.raises(OptionError) as error:
        parse_live_event(row)
    assert (error.value.code, [error.value.field]) == (expected_code, list(row))


def test_invalid_numeric_date_is_not_parsed_as_epoch_seconds():
    with pytest.raises(OptionError, match="Cannot read the time 20230231"):
        parse_live_event({"time": 20230231})


def test_impression_value_is_slate_position():
    events = parse_live_event({"impressions": ["A", "B", "C"]})
    assert [(event["item"], event["value"]) for event in events] == [("A", 1), ("C", 3), ("B", None)]


def test_numpy_decimal_and_nan_values_are_converted():
    [event] = parse_live_event({"value": np.float32(0.1), "dwell": Decimal("1.5"), "session": float("nan")})
    assert (event["value"], event["dwell"], event["session"]) == (0.1, 1.5, None)
