"""Labels that mark impressions, and values that stand for a missing id, time or number."""

import io

import polars as pl
import pytest
from xlsxwriter import Workbook


@pytest.mark.parametrize(
    ("column", "yes", "no"), [("label", 1, 0), ("is_click", "1.0", "0.0"), ("Clicked", True, False)]
)
def test_false_label_marks_an_impression(load_events, column, yes, no):
    rows, summary = load_events(f"user,item,{column}\nu,A,{yes}\nu,B,{no}\n")
    assert rows.select("type", "passed").rows() == [("click", False), ("impression", True)]
    assert summary.roles["label"] == column


def test_invalid_label_rejects_only_its_row(load_events):
    rows, summary = load_events("user,item,label\nu,A,1e0\nu,B,0\nu,C,maybe\nu,D,1\nTotal,,2\n")
    assert (rows["passed"].to_list(), summary.rejected_count) == ([False, True, False], 2)


def test_label_does_not_change_a_purchase_or_a_negative_type(load_events):
    log = "user,item,type,clicked\nu,A,view,0\nu,B,purchase,0\nu,C,dislike,0\nu,D,impression,1\nu,E,view,1\n"
    assert load_events(log)[0]["type"].to_list() == ["impression", "purchase", "dislike", "click", "view"]


@pytest.mark.parametrize(
    ("log", "options"),
    [
        ("user,item,label\nu,A,1\nu,B,1\n", {}),
        ("user,item,label\nu,A,0\nu,B,2\n", {}),
        ("user,item,label\nu,A,Motown\nu,B,Stax\n", {}),
        ("user,item,rating,label\nu,A,5,1\nu,B,2,0\n", {}),
        ("user,item,label\nu,A,1\nu,B,0\n", {"passed": "label = 0"}),
        ("user,item,label\nu,A,1\nu,B,0\n", {"column": {"label": ""}}),
    ],
)
def test_other_label_column_gives_no_type(load_events, log, options):
    assert load_events(log, **options)[0]["type"].to_list() == [None, None]


@pytest.mark.parametrize("column_mapping", [{}, {"item": "impressions"}])
def test_labeled_impression_list_gives_clicks_and_impressions(load_events, column_mapping):
    rows, _ = load_events("user,impressions\nu,a-7-0 b-1 c-1\nv,d-0\n", column=column_mapping)
    assert rows.select("item", "type", "value").rows() == [
        ("a-7", "impression", 1),
        ("b", "click", None),
        ("c", "click", None),
        ("d", "impression", 1),
    ]


def test_ids_that_end_in_a_digit_are_not_labels(load_events):
    assert load_events("user,item\nu,mug-0\nu,mug-1\n")[0]["item"].to_list() == ["mug-0", "mug-1"]


@pytest.mark.parametrize(
    "placeholder", ["null", "NULL", "(not set)", "-1", '=""', "None", "\\N", "undefined"]
)
def test_placeholder_does_not_merge_users_or_items(load_events, placeholder):
    lines = [f"{placeholder},A,s1", f"{placeholder},B,s2", f"ana,{placeholder},s3", f"bo,{placeholder},s4"]
    rows, summary = load_events("\n".join(["user,item,session", *lines, f"{placeholder},C,{placeholder}"]))
    assert rows.select("user", "item").rows() == [(" guest:s1", "A"), (" guest:s2", "B")]
    assert summary.rejected_count == 3


def test_placeholder_after_the_sample_is_reported(load_events, small_blocks):
    log = "user,item,impressions\nu1,1,2|3\nu1,2,null|3\n-1,3,\n"
    rows, summary = load_events(log)
    assert (rows["item"].to_list(), summary.rejected_count) == (["2", "3", "1", "3", "2"], 1)
    assert "'user' were read as missing ids: 1 of '-1'" in summary.warnings[0]
    rows, summary = load_events(log, literal_ids=True)
    assert (len(rows), summary.warnings) == (7, [])


@pytest.mark.parametrize(
    ("value", "other_ids"), [("NA", ["u1", "u2"]), ("NA", ["EU"] * 30), ("-1", ["-2"]), ("0", range(1, 30))]
)
def test_value_that_fits_the_other_ids_is_an_id(load_events, value, other_ids):
    users = [value, value, *map(str, other_ids)]
    frame = pl.DataFrame({"user": users, "item": "A", "session": range(len(users))})
    assert load_events(frame)[0]["user"].to_list() == users


@pytest.mark.parametrize("value", ["NA", "guest", "0"])
def test_value_that_stands_out_among_many_ids_is_a_placeholder(load_events, value):
    frame = pl.DataFrame(
        {"user": [value] * 10 + list(map(str, range(1, 21))), "item": "A", "session": range(30)}
    )
    assert load_events(frame)[0]["user"].n_unique() == 30


@pytest.mark.parametrize(("second_email", "expected_user_count"), [("b@x.org", 3), ("a@x.org", 2)])
def test_user_zero_with_several_emails_is_a_placeholder(load_events, second_email, expected_user_count):
    log = f"customer_id,order_id,email,item\n0,1,a@x.org,A\n0,2,{second_email},A\n7,3,c@x.org,A\n"
    assert load_events(log)[0]["user"].n_unique() == expected_user_count


def test_na_with_several_sessions_among_integer_users_is_a_placeholder(load_events):
    rows, _ = load_events("user,session,item\nNA,1,A\nNA,2,A\n17,3,A\n")
    assert rows["user"].to_list() == [" guest:1", " guest:2", "17"]


def test_placeholder_is_not_the_end_of_a_link(parse_links):
    assert parse_links("from,to\n1,2\n1,null\n3,null\n").rows["to"].to_list() == ["2"]
    assert parse_links("from,to\n1,none\n3,none\n", ends="item,pattern").rows.height == 2


def test_text_formula_is_unwrapped_and_json_text_is_rejected(load_events):
    frame = pl.DataFrame({"user": "u", "item": ['="0123"', "0123", '{"sku": "A-1"}']})
    rows, summary = load_events(frame)
    assert (rows["item"].to_list(), summary.rejected_count) == (["0123", "0123"], 1)


@pytest.mark.parametrize("cell", ["0001-01-01T00:00:00Z", "0000-00-00 00:00:00"])
def test_zero_date_is_a_missing_time(load_events, parse_catalog, cell):
    rows, _ = load_events(f"user,item,time\nu,A,{cell}\nu,B,1970-01-02\n")
    assert rows["time"].to_list() == [None, 86_400_000]
    table = parse_catalog(f"item,added\nA,{cell}\nB,2024-03-14\n")
    assert table.properties["added"].to_list() == [None, "2024-03-14"]


def test_workbook_error_cell_rejects_its_row(load_events):
    with Workbook(buffer := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["user", "item", "value"], *[["u", "A", 2]] * 4], 1):
            sheet.write_row(index, 1, row)
        for cell, error in (("D3", "#DIV/0!"), ("D4", "#N/A"), ("C5", "#REF!")):
            sheet.write_formula(cell, "=A1", None, error)
    rows, summary = load_events(buffer.getvalue())
    assert rows["value"].to_list() == [None, 2]
    assert summary.rejects.select("line", "reason").collect().rows() == [
        (3, "value '#DIV/0!' is not a number"),
        (5, "it has no item"),
    ]
