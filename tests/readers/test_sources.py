import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import date, datetime, time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from xlsxwriter import Workbook
from xopen import xopen

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.batches import MAX_COLUMNS, MAX_FIELD_LENGTH
from graphrec.readers.events import read_events
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions

CSV = "user,item,rating,time\nu1,007,4.5,2023-11-14 22:13:20\nJosé,B,3,2023-11-14 22:13:21\n"
FRAME = pl.read_csv(CSV.encode(), schema_overrides={"item": pl.String}, try_parse_dates=True)
EXPECTED = [("u1", "007", 1700000000000, 4.5), ("José", "B", 1700000001000, 3.0)]


def get_event_tuples(rows):
    return rows.select("user", "item", "time", "value").rows()


def get_rejects(summary):
    return summary.rejects.select("line", "reason").collect().rows()


def write_to_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


EQUIVALENT_SOURCES = {
    "plain": CSV,
    **{f"separator {sep!r}": CSV.replace(",", sep) for sep in ("\t", ";", "|", "::", ", ", " ; ")},
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "quoted": FRAME.write_csv(quote_style="always"),
    "decimal comma": CSV.replace(",", ";").replace("4.5", "4,5"),
    "title rows": "sep=,\nSales by user and item,,,\nUser,Ann\n\n" + CSV,
    "empty rows": CSV.replace("\nJ", "\n\n  \n,,,\nJ") + ", , ,\n\n",
    "separator at the end": CSV.replace("\n", ",\n"),
    "typed header": CSV.replace(
        "user,item,rating,time", "user_id:token,item_id:token,rating:float,timestamp:float"
    ),
    "header in words": CSV.replace("user,item,rating,time", "Customer ID ,PRODUCT-ID,Stars,Created at"),
    "separate accents": CSV.replace("é", "e\u0301"),
    "gzip": gzip.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "parquet": write_to_bytes(FRAME.write_parquet),
    "xlsx": write_to_bytes(FRAME.write_excel),
    "json lines": FRAME.write_ndjson(),
    "json array": json.dumps(FRAME.to_dicts(), default=str, indent=1),
    "wrapped json": json.dumps({"count": 2, "rows": FRAME.to_dicts()}, default=str),
    "polars": FRAME,
    "lazy": FRAME.lazy(),
    "categorical": FRAME.cast({"user": pl.Categorical, "rating": pl.Float32}),
    "pandas": FRAME.to_pandas(),
    "pandas index": FRAME.to_pandas().set_index("user"),
    "arrow": FRAME.to_arrow(),
    "dicts": FRAME.to_dicts(),
}


@pytest.mark.parametrize("name", EQUIVALENT_SOURCES)
def test_every_format_yields_same_events(load_events, name):
    rows, summary = load_events(EQUIVALENT_SOURCES[name])
    assert get_event_tuples(rows) == EXPECTED
    assert (summary.row_count, summary.rejected_count) == (2, 0)


def test_compressed_files_are_read_from_pattern_and_stdin(tmp_path, monkeypatch):
    for name in ("b.csv.zst", "a.csv.gz"):
        with xopen(tmp_path / name, "wb", threads=0) as file:
            file.write(CSV.encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CSV.encode()))))
    tables = read_events([tmp_path / "*.csv.*", "-"], SourceOptions(), tmp_path)
    assert [table.read_summary.source[-9:] for table in tables] == ["/a.csv.gz", "b.csv.zst", "ard input"]
    assert [get_event_tuples(table.rows.collect()) for table in tables] == [EXPECTED] * 3


def test_existing_path_with_brackets_is_not_a_glob_pattern(load_events, write_source):
    assert get_event_tuples(load_events(write_source(CSV, "log [1].CSV"))[0]) == EXPECTED


def test_list_of_dicts_is_one_source(tmp_path):
    [table] = read_events(FRAME.to_dicts(), SourceOptions(), tmp_path)
    assert table.read_summary.row_count == 2


def test_headerless_file_requires_names_option(load_events):
    rows, _ = load_events("1::7::5::1700000000\n", names="user,item,value,time")
    assert get_event_tuples(rows) == [("1", "7", 1700000000000, 5.0)]
    rows, _ = load_events(' 1  7 5 \n2 "a  b" 3\n', names="user,item,value")
    assert rows["item"].to_list() == ["7", "a  b"]
    with pytest.raises(GraphRecError, match=r"no item column among '1', '7'.*--names"):
        load_events("1,7\n2,8\n")


def test_item_list_lines_become_user_or_session_events(load_events):
    rows, summary = load_events("u1 A B A\n\nu2\nu3 C\n", names="user,item*")
    assert rows.select("user", "item").rows() == [("u1", "A"), ("u1", "B"), ("u1", "A"), ("u3", "C")]
    assert get_rejects(summary) == [(3, "it has no item")]
    first_file_rows, _ = load_events("A B\nA B\n", names="item*")
    second_file_rows, _ = load_events("C D\n", names="item*")
    assert first_file_rows["session"].n_unique() == first_file_rows["user"].n_unique() == 2
    assert not set(first_file_rows["user"]) & set(second_file_rows["user"])


def test_workbook_cover_sheet_and_title_rows_are_skipped(load_events):
    with Workbook(buffer := io.BytesIO()) as workbook:
        workbook.add_worksheet("Cover").write(0, 0, "Monthly export")
        sheet = workbook.add_worksheet("Log")
        sheet.write(1, 0, "Orders")
        for row_index, row in enumerate([("user", "item"), (42, 1234567890123), (43, None)], 3):
            sheet.write_row(row_index, 0, row)
    rows, summary = load_events(buffer.getvalue())
    assert rows.select("user", "item").rows() == [("42", "1234567890123")]
    assert get_rejects(summary) == [(6, "it has no item")]
    with pytest.raises(UsageError, match="Did you mean 'Log'"):
        load_events(buffer.getvalue(), sheet="log")


@pytest.mark.parametrize("block_count", ["one", "many"])
def test_json_lines_accept_late_keys_and_reject_invalid_lines(load_events, request, block_count):
    if block_count == "many":
        request.getfixturevalue("small_blocks")
    lines = [
        '{"user": 9007199254740993, "item": 1}',
        "",
        '{"user": "u", "item": ',
        "[1]",
        '{"user": "u", "item": "007", "rating": 2, "context": {"visit": 5}}',
        '{"user": 42.0, "item": 2}',
    ]
    rows, summary = load_events("\n".join(lines), column={"session": "context.visit"})
    assert rows.select("user", "item", "value", "session").rows() == [
        ("9007199254740993", "1", None, None),
        ("u", "007", 2.0, "5"),
        ("42", "2", None, None),
    ]
    assert [line for line, _ in get_rejects(summary)] == [3, 4]


@pytest.mark.parametrize("block_count", ["one", "many"])
def test_malformed_lines_are_rejected_individually_with_line_numbers(load_events, request, block_count):
    if block_count == "many":
        request.getfixturevalue("small_blocks")
    text = (
        'Title\nuser,item,type\nu1,"two\nlines",a\n\nu2,B,a,extra\nu3,C\nu4,"open,a\nu5,E,a\nuser,item,type\n'
    )
    rows, summary = load_events(text + 'u6,"Blue" Monday,a\nu7,12" single,a\nu8,,a\n')
    assert rows["item"].to_list() == ["two\nlines", "E", '"Blue" Monday', '12" single']
    assert [(line, reason.split(" (")[0]) for line, reason in get_rejects(summary)] == [
        (6, "it has 4 fields, not 3"),
        (7, "it has 2 fields, not 3"),
        (8, "a quote is not closed"),
        (10, "it repeats the header"),
        (13, "it has no item"),
    ]


def test_width_errors_are_detected_when_separator_total_matches(load_events):
    for lines in ("u1,A,x,y\nu2,B\n", "u2,B\nu1,A,x,y\n"):
        rows, summary = load_events(f"user,item,type\n{lines}u3,C,x\n")
        assert (rows["item"].to_list(), summary.rejected_count) == (["C"], 2)


def test_quotes_are_literal_when_quoting_is_disabled(load_events):
    rows, _ = load_events('user\titem\nu\t"A\nu\t"B"\n', quotes=False)
    assert rows["item"].to_list() == ['"A', '"B"']


@pytest.mark.parametrize("seed", range(20))
def test_csv_writer_output_round_trips(load_events, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("graphrec.readers.formats.text.BLOCK_SIZE", int(rng.choice([20, 200, 10**6])))
    alphabet = list("ab1 ,;\t|\"'\n\\=é坑")
    expected_rows = [
        [f"x{''.join(rng.choice(alphabet, rng.integers(4)))}y" for _ in range(3)] for _ in range(25)
    ]
    quoting = int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(text := io.StringIO(), delimiter=str(rng.choice(list(",;\t|"))), quoting=quoting)
    writer.writerows([["user", "item", "session"], *expected_rows])
    rows, _ = load_events(text.getvalue())
    assert rows.select("user", "item", "session").rows() == list(map(tuple, expected_rows))


@pytest.mark.parametrize("seed", range(30))
def test_every_row_of_corrupted_file_is_counted(load_events, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("graphrec.readers.formats.text.BLOCK_SIZE", int(rng.choice([60, 10**6])))
    body = list("u,A,1,1700000000\n" * 20)
    for index in rng.integers(len(body), size=12):
        body[index] = str(rng.choice([",", "\n", "", " ", "\0", "x", "-", "é"]))
    lines = [line for line in "".join(body).split("\n") if line.strip(", \0")]
    _, summary = load_events("user,item,value,time\n" + "".join(body), time_format="s", decimal=".")
    assert summary.row_count == len(lines)


def test_decoding_error_shows_context_and_encoding_option_fixes_it(load_events):
    with pytest.raises(GraphRecError, match=r"is not utf-8 text, near .*Jos.*--encoding"):
        load_events(CSV.encode("latin-1"))
    for encoding in ("latin-1", "utf-16"):
        assert get_event_tuples(load_events(CSV.encode(encoding), encoding=encoding)[0]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("user,item\n", "has no rows"),
        ("user,item\nu1,\n", "no usable row. On line 2, it has no item"),
        ("item,time\nA,1\n", "no user column"),
        (gzip.compress(CSV.encode() * 5000)[:-200], "corrupt or truncated"),
        (b"PAR1 and no more", "as Parquet"),
        (b"PK\x03\x04 and no more", "as a workbook"),
        (",".join(["user", "item", *map(str, range(MAX_COLUMNS))]), "the limit is 2,000"),
        (FRAME.clear(), "has no rows"),
        ([], "has no rows"),
        (42, "of type int"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_invalid_source_raises_single_line_error(load_events, content, message):
    with pytest.raises(GraphRecError, match=message) as raised:
        load_events(content)
    assert "\n" not in str(raised.value)


def test_missing_file_or_directory_source_raises(load_events, tmp_path):
    with pytest.raises(GraphRecError, match="There is no file"):
        load_events(tmp_path / "*.tsv")
    with pytest.raises(UsageError, match="is a directory"):
        load_events(tmp_path)


@pytest.mark.parametrize("quote", ["", '"'])
def test_oversized_fields_and_ids_are_rejected(load_events, quote):
    _, summary = load_events(
        f"user,item,note\nu,A,{quote}{'x' * (MAX_FIELD_LENGTH + 1)}{quote}\nu,{'x' * 1001},\nu,C,\n"
    )
    assert [line for line, reason in get_rejects(summary) if "over" in reason] == [2, 3]


def test_pandas_object_columns_with_mixed_types_are_converted(load_events):
    times = [datetime(2023, 11, 14, 22, 13, 20), pd.NaT, None]
    rows, _ = load_events(pd.DataFrame({"user": [1, "a", 2.0], "item": [42.0, 7.0, 8.0], "time": times}))
    assert rows.select("user", "item", "time").rows() == [
        ("1", "42", 1700000000000),
        ("a", "7", None),
        ("2", "8", None),
    ]


def test_multi_character_separator_is_literal_inside_quotes(load_events):
    assert load_events('user::item\nu::"a::b"\n')[0]["item"].to_list() == ["a::b"]


def test_workbook_date_and_time_columns_are_combined(load_events):
    frame = pl.DataFrame({"user": "u", "item": "A", "Date": date(2023, 11, 14), "Time": time(22, 13, 20)})
    assert load_events(write_to_bytes(frame.write_excel))[0]["time"].to_list() == [1700000000000]


def test_two_matching_sheets_require_sheet_option(load_events):
    with Workbook(buffer := io.BytesIO()) as workbook:
        FRAME.head(1).write_excel(workbook, "2023")
        FRAME.tail(1).write_excel(workbook, "2024")
    with pytest.raises(UsageError, match=r"'2023', '2024'.*--sheet"):
        load_events(buffer.getvalue())
    assert get_event_tuples(load_events(buffer.getvalue(), sheet="2024")[0]) == EXPECTED[1:]


@pytest.mark.parametrize(
    ("sources", "options"),
    [
        (("events", "users"), {"drop": "email"}),
        (("events", "links"), {"ends": "user,user"}),
        (("events", "links"), {"directed": False}),
        (("items",), {"passed": "rating < 2"}),
    ],
)
def test_option_for_another_source_type_raises(tmp_path, sources, options):
    source_arguments = [
        FRAME if source_type in sources else None for source_type in ("events", "items", "users", "links")
    ]
    with pytest.raises(UsageError, match=f"--{next(iter(options))} is for"):
        read_ingest_sources(*source_arguments, SourceOptions.parse(**options), tmp_path)


def test_separate_call_hint_resolves_catalog_encoding_error(write_source, tmp_path):
    items, options = write_source("item\né\n".encode("cp1252")), SourceOptions(encoding="cp1252")
    with pytest.raises(GraphRecError, match=r"--encoding.*a separate call"):
        read_ingest_sources(FRAME, items, None, None, options, tmp_path)
    assert (
        read_ingest_sources(None, items, None, None, options, tmp_path)["items"][0].properties["id"][0] == "é"
    )
