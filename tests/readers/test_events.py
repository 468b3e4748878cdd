import csv

import polars as pl
import pytest

from graphrec.data.event_types import is_passed_event, normalize_event_type
from graphrec.data.ids import format_guest_id
from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.options import SourceOptions
from graphrec.readers.rejects import write_rejects


def test_duplicate_rows_are_kept_and_invalid_row_is_rejected(load_events):
    rows, summary = load_events("user,item\nu1,A\nu1,A\nu2,\nu2,B\nu3,C\n")
    assert (summary.row_count, len(rows), summary.rejected_count) == (5, 4, 1)
    assert summary.rejects.collect().select("line", "reason", "row").rows() == [(4, "it has no item", "u2,")]


def test_ids_are_preserved_verbatim(load_events):
    ids = [
        "007",
        "7",
        "9007199254740993",
        "9007199254740992",
        "NA",
        "null",
        "a/b",
        "a b",
        "1.0",
        "1.10",
        "1e5",
    ]
    rows, _ = load_events("user,item\n" + "".join(f" {raw_id} ,{raw_id}\n" for raw_id in ids))
    assert rows["user"].to_list() == rows["item"].to_list() == ids


def test_float_ids_are_converted_or_rejected(load_events):
    rows, _ = load_events("user,item,session\n42.0,1,s\n,2,s\n")
    assert rows["user"].to_list() == ["42", format_guest_id("s")]
    rows, summary = load_events(
        pl.DataFrame({"user": [42.0, 1.5, 2.0**53, float("nan")], "item": [1, 2, 3, 4]})
    )
    assert (rows["user"].to_list(), summary.rejected_count) == (["42"], 3)
    keys = pl.Series(["120", "1.5"]).cast(pl.Decimal(10, 2))
    assert load_events(pl.DataFrame({"user": "u", "item": keys}))[0]["item"].to_list() == ["120"]
    assert load_events("user,item\nu,1.23457E+15\nu,A\n")[1].rejected_count == 1


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("userId,movieId,rating,timestamp", "user item value time"),
        ("FeedbackType,UserId,ItemId,Timestamp", "type user item time"),
        (
            "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE,IMPRESSION",
            "user item time type value impressions",
        ),
        ("InvoiceNo,StockCode,Quantity,InvoiceDate,CustomerID", "session item value time user"),
        ("SessionId,ItemId,Time", "session item time"),
        ("timestamp,visitorid,event,itemid", "time user type item"),
    ],
)
def test_roles_are_detected_from_common_column_names(load_events, header, roles):
    cells = ["1|2" if role == "impressions" else "1" for role in roles.split()]
    _, summary = load_events(f"{header}\n{','.join(cells)}\n")
    assert summary.roles == dict(zip(roles.split(), header.split(","), strict=True))


SALES_CSV = (
    "who,Stock Code,invoice,qty,cost,country\nu1,85a,100,10,9,FR\nu2,007,C101,-1,5,FR\nu3,12,102,2,10,UK\n"
)
USER_COLUMN_MAPPING = {"user": "who"}


@pytest.mark.parametrize(
    ("role", "expression", "expected"),
    [
        ("item", 'upper("Stock Code")', ["85A", "007", "12"]),
        ("item", "stock_code || '-' || qty", ["85a-10", "007--1", "12-2"]),
        ("item", "CASE WHEN qty > 5 THEN country ELSE stock_code END", ["FR", "007", "12"]),
        ("type", "'Buy'", ["buy"] * 3),
        ("value", "qty * cost", [90, -5, 20]),
        ("value", "qty + cost", [19, 4, 12]),
        ("value", "qty / 4", [2.5, -0.25, 0.5]),
        ("value", "1", [1, 1, 1]),
        ("value", "", [None] * 3),
    ],
)
def test_role_accepts_sql_expression(load_events, role, expression, expected):
    assert (
        load_events(SALES_CSV, column=USER_COLUMN_MAPPING | {role: expression})[0][role].to_list() == expected
    )


@pytest.mark.parametrize(
    ("keep", "expected_users"),
    [
        ("qty > cost", ["u1"]),
        ("invoice NOT LIKE 'C%' AND qty >= 2", ["u1", "u3"]),
        ("country IN ('UK') OR value < 0", ["u2", "u3"]),
        ("qty IN (2, 10)", ["u1", "u3"]),
        ("qty BETWEEN 2 AND 9", ["u3"]),
        ("qty = '2'", ["u3"]),
        ("item = '007'", ["u2"]),
        ("country = 'DE'", []),
    ],
)
def test_keep_condition_filters_rows(load_events, keep, expected_users):
    rows, summary = load_events(SALES_CSV, column=USER_COLUMN_MAPPING, keep=keep)
    assert (rows["user"].to_list(), summary.filtered_count) == (expected_users, 3 - len(expected_users))


def test_keep_precedes_validation_but_invalid_numbers_are_rejected(load_events):
    text = "user,item,type,rating\nu,,search,\nu,A,rate,five\nu,B,rate,5\nu,C,rate,1\n"
    rows, summary = load_events(text, keep="type = 'rate' AND rating > 3")
    assert (rows["item"].to_list(), summary.filtered_count, summary.rejected_count) == (["B"], 2, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": {"items": "x"}}, "Did you mean 'item'"),
        ({"column": {"user": "whom"}}, "Unknown column 'whom'. Did you mean 'who'"),
        ({"column": USER_COLUMN_MAPPING, "keep": "qty >"}, "nor SQL"),
        ({"column": USER_COLUMN_MAPPING, "keep": "country"}, "needs a condition"),
        ({"column": USER_COLUMN_MAPPING, "keep": "country = FR"}, "single quotes"),
        ({"colum": USER_COLUMN_MAPPING}, "Did you mean 'column'"),
        ({"column": ["item"]}, "ROLE=COLUMN"),
        ({"names": "item*,user"}, "only the last"),
        ({"timezone": "Paris"}, "not a time zone"),
        ({"encoding": "zip"}, "not an encoding"),
        ({"ends": "user,item"}, "are events"),
        ({"directed": "yes"}, "'directed'"),
    ],
)
def test_invalid_option_raises_single_line_usage_error(load_events, options, message):
    with pytest.raises(UsageError, match=message) as raised:
        load_events(SALES_CSV, **options)
    assert "\n" not in str(raised.value)


def test_text_and_typed_options_are_equivalent():
    text_options = SourceOptions.parse(column=("item=a=b",), names="user, item", sep="tab", keep=None)
    assert text_options == SourceOptions.parse(column={"item": "a=b"}, names=["user", "item"], sep="\t")


def test_passed_is_derived_from_default_rule_option_or_column(load_events):
    cases = [
        (event_type, value)
        for event_type in (" Skip", "SHOWN", "buy", None)
        for value in (-1.0, 0.0, 2.0, None)
    ]
    frame = pl.DataFrame(cases, ["type", "value"], orient="row").with_columns(user=1, item=1)
    rows, _ = load_events(frame)
    assert rows.select("type", "passed").rows() == [
        (normalize_event_type(event_type), is_passed_event(event_type, value)) for event_type, value in cases
    ]
    rows, _ = load_events("user,item,rating\nu,A,2\nu,B,10\nu,C,\n", passed="rating <= 2")
    assert rows["passed"].to_list() == [True, False, False]
    assert load_events("user,item,passed\nu,A,true\nu,B,false\n")[0]["passed"].to_list() == [True, False]


def test_unselected_impression_items_become_impression_events(load_events):
    rows, summary = load_events(
        "user,item,type,value,impressions\nu,B,click,1,A|B| C\nu,,search,,D|E\nu,F,view,,\nu,,x,,\n"
    )
    assert rows.select("item", "type", "value", "passed").rows() == [
        ("A", "impression", 1.0, True),
        ("C", "impression", 3.0, True),
        ("B", "click", 1.0, False),
        ("D", "impression", 1.0, True),
        ("E", "impression", 2.0, True),
        ("F", "view", None, False),
    ]
    assert (summary.row_count, summary.rejected_count) == (7, 1)
    assert load_events("user,item,impressions\nu,A,1200\n")[0]["item"].to_list() == ["A"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "1e3", "-2", "", "n/a", "NaN"], [1.5, 1000, -2, None, None, None]),
        (["1,234", "1,234.5", "$3"], [1234, 1234.5, 3]),
        (["1.234", "1.234,5", "1\xa0234,5", "2,5 €"], [1234, 1234.5, 1234.5, 2.5]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["\uff14", "inf", "#DIV/0!", "about 3", "1.2.3"], [4]),
    ],
)
def test_localized_numbers_are_parsed(load_events, cells, expected):
    rows, _ = load_events("user;item;value\n" + "".join(f"u;A;{cell}\n" for cell in cells))
    assert rows["value"].to_list() == expected


def test_ambiguous_comma_requires_decimal_option(load_events):
    with pytest.raises(GraphRecError, match=r"'1,234'.*--decimal"):
        load_events("user;item;value\nu;A;1,234\n")
    assert load_events("user;item;value\nu;A;1,234\n", decimal=",")[0]["value"][0] == 1.234


def test_point_is_ambiguous_only_in_semicolon_separated_file(load_events):
    with pytest.raises(GraphRecError, match="--decimal"):
        load_events("user;item;value\nu;A;1.234\nu;A;20\n")
    assert load_events("user,item,value\nu,A,1.234\n")[0]["value"][0] == 1.234


def test_rejects_file_cannot_overwrite_source(load_events):
    _, summary = load_events("user,item\nu,A\nu,\n")
    with pytest.raises(UsageError, match="being read"):
        write_rejects([summary], summary.source)


def test_spilled_rows_keep_file_order(load_events, small_blocks):
    rows, summary = load_events("user,item\n" + "".join(f"u,{n if n % 3 else ''}\n" for n in range(40)))
    assert rows["item"].to_list() == [str(n) for n in range(40) if n % 3]
    assert summary.rejects.collect()["line"].to_list() == list(range(2, 42, 3))


def test_formulas_are_escaped_in_rejects_file(load_events, tmp_path):
    _, summary = load_events("user,item\nu,A\n=1+1,\n@SUM(A1),\n-2,\nplain,\n")
    write_rejects([summary], path := tmp_path / "new" / "rejects.csv")
    rows = [(row["line"], row["row"]) for row in csv.DictReader(path.read_text().splitlines())]
    assert rows == [("3", "'=1+1,"), ("4", "'@SUM(A1),"), ("5", "'-2,"), ("6", "plain,")]
