"""Roles that are inferred from a column's values and the words of its name."""

import io
import random
import shlex
from datetime import date, timedelta

import polars as pl
import pytest
from xlsxwriter import Workbook

from graphrec.errors import GraphRecError, UsageError
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions

MARCH_14_MILLISECONDS = 1_710_374_400_000  # 2024-03-14 00:00 UTC


@pytest.fixture
def read_sources(write_source, tmp_path):
    """Return a function that reads the texts of events and catalogs in one call, and returns a table for each."""

    def read_tables(events=None, items=None, users=None, stored_items=(), **options):
        tables = read_ingest_sources(
            write_source(events, "log.csv"),
            write_source(items, "items.csv"),
            write_source(users, "users.csv"),
            None,
            SourceOptions.parse(**options),
            tmp_path,
            find_stored_items=lambda ids: set(ids) & set(stored_items),
        )
        return [table for group in tables.values() for table in group]

    return read_tables


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("t_dat", "2024-03-14"),
        ("transaction_timestamp", "2024-03-14 00:00:00"),
        ("Kaufdatum", "14.03.2024"),
        ("x", "14 Mar 2024"),
        ("added", "Wed Mar 13 17:00:00 -0700 2024"),
        ("uts", "1710374400"),
        ("logged", "1710374400000"),
        ("day", "20240314"),
        ("updated_at", "2024-03-14T00:00:00Z"),
    ],
)
def test_column_of_dates_is_the_time_under_any_name(load_events, column, cell):
    rows, summary = load_events(f"user,item,price,{column}\nu,A,9.5,{cell}\n")
    assert rows["time"].to_list() == [MARCH_14_MILLISECONDS]
    assert summary.unused_columns == ["price"]


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("release_date", "2001-05-14"),
        ("date_of_birth", "1990-05-14"),
        ("customer_created", "2020-05-14"),
        ("valid_until", "2099-05-14"),
        ("tracking_id", "1710374400"),
        ("phone", "1710374400"),
        ("watch_time", "123456"),
        ("app", "1.2.10"),
        ("revenue", "45322"),
    ],
)
def test_other_dates_and_numbers_are_not_the_time(load_events, column, cell):
    rows, summary = load_events(f"user,item,{column}\nu,A,{cell}\n")
    assert (rows["time"].to_list(), summary.unused_columns) == ([None], [column])


def test_date_that_depends_on_the_item_is_not_the_time(load_events):
    items = [index % 12 for index in range(36)]
    dates = [date(2020, 1, 1) + timedelta(item) for item in items]
    frame = pl.DataFrame({"user": range(36), "item": items, "premiere": dates})
    assert "time" not in load_events(frame)[1].roles
    assert load_events(frame.with_columns(pl.col("premiere").sort()))[1].roles["time"] == "premiere"


@pytest.mark.parametrize(
    "columns",
    [
        {"shipped_on": "2024-03-20", "ordered_on": "2024-03-14"},
        {"local": "14 Mar 2024", "epoch": "1710374400"},
        {"sale_time": "00:00:00", "sale_date": "2024-03-14"},
        {"time": "00:00", "Datum": "14.03.2024"},
        {"timestamp": "", "logged": "2024-03-14"},
    ],
)
def test_one_time_is_selected_from_several_columns(load_events, columns):
    rows, _ = load_events(f"user,item,{','.join(columns)}\nu,A,{','.join(columns.values())}\n")
    assert rows["time"].to_list() == [MARCH_14_MILLISECONDS]


@pytest.mark.parametrize(("timezone", "expected"), [("UTC", "placed_gmt"), ("Europe/Paris", "placed")])
def test_time_in_two_zones_is_read_from_the_column_of_the_timezone_option(load_events, timezone, expected):
    log = "user,item,placed,placed_gmt\nu,A,2024-03-14T10:30:00,2024-03-14T09:30:00\n"
    assert load_events(log, timezone=timezone)[1].roles["time"] == expected


def test_inferred_time_with_an_ambiguous_format_is_refused(load_events):
    log = "user,item,bought\nu,A,01/02/2024\n"
    with pytest.raises(GraphRecError, match=r"'bought'.*--time-format"):
        load_events(log)
    assert load_events(log, time_format="%d/%m/%Y")[1].roles["time"] == "bought"


@pytest.mark.parametrize(
    ("log", "role", "columns"),
    [
        ("user,item,check in,check out\nu,A,2024-03-14,2024-03-20\n", "time", ["check in", "check out"]),
        ("user,hotel_id,offer_id\nu,1,2\nu,1,3\n", "item", ["offer_id", "hotel_id"]),
        ("user,SKU,Listing ID\nu,a,1\nu,b,2\nu,,3\n", "item", ["SKU", "Listing ID"]),
        ("household_id,person_id,item\n1,2,A\n1,3,A\n", "user", ["household_id", "person_id"]),
        ("user,item,food_rating,service_rating\nu,A,1,2\n", "value", ["food_rating", "service_rating"]),
    ],
)
def test_ambiguous_role_is_refused_with_the_options_that_settle_it(load_events, log, role, columns):
    with pytest.raises(UsageError) as raised:
        load_events(log)
    assert (raised.value.code, raised.value.field) == ("ambiguous_role", "column")
    for column in columns:
        assert f"--column {shlex.quote(f'{role}={column}')}" in raised.value.hint
        assert load_events(log, column={role: column})[1].roles[role] == column


@pytest.mark.parametrize(
    ("header", "roles"),
    [
        ("household_id,store_id,basket_id,product_id,quantity", "user - session item value"),
        ("Customer Email,Variant SKU,Line Qty,Receipt No", "user item value session"),
        ("custNum,prodId,parent_product_id,Book-Rating,avg_rating", "user item - value -"),
        ("context.user.id,properties.product_id,num_items,stock_qty", "user item - -"),
        ("Kundennummer,Artikelnummer,Bestellnummer,Menge,Einzelpreis", "user item session value -"),
        ("Numéro de client,Code produit,Quantité", "user item value"),
        ("id_cliente,código_producto,pedido", "user item session"),
        ("用户ID,商品编号,订单号,数量", "user item session value"),
        ("userToken,objectIDs", "user item"),
        ("srch_id,prop_id,prop_starrating,click_bool", "session item - label"),
        ("customer_unique_id,Item Name", "user item"),
        ("user_pseudo_id,item_id,item_list_id", "user item -"),
        ("user_id,item_id,transaction_id", "user item guest"),
    ],
)
def test_roles_are_inferred_from_the_words_of_a_name(load_events, header, roles):
    columns = dict(zip(header.split(","), roles.split(), strict=True))
    _, summary = load_events(f"{header}\n{','.join('7' for _ in columns)}\n")
    assert summary.roles == {role: column for column, role in columns.items() if role != "-"}
    assert summary.unused_columns == [column for column, role in columns.items() if role == "-"]


def test_inferred_roles_do_not_depend_on_the_column_order(load_events):
    frame = pl.DataFrame(
        {
            "member_ref": ["m1", "m2"],
            "Line SKU": ["a1", "b2"],
            "line_qty": [1, -1],
            "sold": ["2024-03-14", "2024-03-15"],
            "delivered": ["2024-03-16", "2024-03-19"],
            "activity": ["purchase", "refund"],
            "branch_id": [1, 2],
        }
    )
    expected = {
        "user": "member_ref",
        "item": "Line SKU",
        "time": "sold",
        "type": "activity",
        "value": "line_qty",
    }
    generator = random.Random(0)
    for _ in range(5):
        assert load_events(frame.select(generator.sample(frame.columns, frame.width)))[1].roles == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"type": ["track", "track"], "event": ["Product Viewed", "Product Removed"]}, "event"),
        ({"type": ["track", "track"], "action": ["a", "b"]}, "action"),
        ({"type": ["shoes", "hats"], "interaction": ["click", "addToCart"]}, "interaction"),
        ({"event_type": ["purchase", "purchase"], "type": ["shoes", "hats"]}, "event_type"),
        ({"type": ["0", "1"], "device_type": ["phone", "watch band"]}, "type"),
        ({"page_type": ["cart", "checkout"], "payment_type": ["card", "cash"]}, None),
    ],
)
def test_type_is_the_column_of_actions(load_events, columns, expected):
    frame = pl.DataFrame({"user": "u", "item": ["A", "B"], **columns})
    assert load_events(frame)[1].roles.get("type") == expected


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("user,item_id,sku\nu,,A\nu,,B\nu,9,C\n", ["A", "B", "C"]),
        ("user,app_id,ti_sku\nu,shop,A\nu,shop,B\n", ["A", "B"]),
        ("user,item_id,sku\nu,9,A\nu,9,B\n", ["9", "9"]),
        ("user,item_id,content_id,type\nu,,p1,page\nu,,p2,page\nu,9,p3,buy\n", ["9"]),
    ],
)
def test_blank_or_tenant_column_is_not_the_item(load_events, log, expected):
    assert load_events(log)[0]["item"].to_list() == expected


def test_anonymous_id_identifies_the_rows_with_no_user(load_events):
    rows, _ = load_events("user_id,anonymousId,visit_id,item\n,a1,5,A\n,a2,5,A\nu,a1,6,B\n")
    assert rows.select("user", "session").rows() == [(" guest:a1", "a1"), (" guest:a2", "a2"), ("u", "6")]
    rows, _ = load_events("user_id,device_id,session_id,item\n,d1,-1,A\n,d2,-1,A\n")
    assert rows["user"].to_list() == [" guest:d1", " guest:d2"]


def test_unused_column_that_may_fill_an_empty_role_gives_a_warning(load_events):
    log = "order_id,item,Customer Name,day\n1,A,Ana,17\n"
    user_warning, time_warning = load_events(log)[1].warnings
    assert "--column 'user=Customer Name'" in user_warning
    assert "--column time=day" in time_warning
    assert load_events(log, column={"user": "", "time": ""})[1].warnings == []


def test_numbered_item_columns_are_one_list(load_events):
    rows, _ = load_events("customer,item1,item2,item3\nu,milk,eggs,\nv,,,tea\n")
    assert rows.select("user", "item").rows() == [("u", "milk"), ("u", "eggs"), ("v", "tea")]


@pytest.mark.parametrize(
    ("second_customer", "expected"), [("c2", "customer_unique_id"), ("c1", "customer_id")]
)
def test_user_id_that_is_new_in_every_order_is_not_the_user(load_events, second_customer, expected):
    log = f"order_id,customer_id,customer_unique_id,item\no1,c1,k,A\no2,{second_customer},k,B\n"
    assert load_events(log)[1].roles["user"] == expected


def test_item_names_beside_an_unused_code_give_a_warning(load_events):
    assert "--column item=SKU" in load_events("user,Item,SKU\nu,Latte,L1\n")[1].warnings[0]
    assert load_events("user,Item,SKU\nu,17,L1\n")[1].warnings == []


def test_inferred_value_may_be_an_accounting_negative(load_events):
    rows, _ = load_events("user,item,line_qty\nu,A,2\nu,B,3\nu,A,(1.5)\nu,B,3-\n")
    assert rows["value"].to_list() == [2, 3, -1.5, -3]


def test_sheet_with_no_usual_names_is_preferred_to_notes(load_events):
    with Workbook(buffer := io.BytesIO()) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Monthly export")
        pl.DataFrame({"household_id": ["h"], "Line SKU": ["A"]}).write_excel(workbook, "Log")
    assert load_events(buffer.getvalue())[0]["item"].to_list() == ["A"]


ARTICLES = "article_id,product_code,prod_name\n0101,01,Vest\n0102,01,Vest\n0201,02,Socks\n"


@pytest.mark.parametrize(
    ("log", "catalog", "expected_columns"),
    [
        ("user,article_id\nu,0101\nu,0201\n", ARTICLES, ("article_id", "article_id")),
        ("user,item\nu,01\nu,02\n", ARTICLES, ("item", "product_code")),
        ("user,item\nu,b-2\n", "id,reference,title\n1,a-1,Hat\n2,b-2,Cap\n", ("item", "reference")),
        ("user,product_id,sku\nu,77,a-1\n", "sku,title\na-1,Hat\n", ("sku", "sku")),
        ("user,reference,price\nu,2,1\n", "id,title\n1,Hat\n2,Cap\n", ("reference", "id")),
        ("user,product_id\nu,2\nu,3\n", "id,product_id\n1,2\n2,3\n", ("product_id", "product_id")),
        ("user,item\nu,1\nu,2\n", "item,movie_id\n1,2\n2,1\n", ("item", "item")),
    ],
)
def test_item_columns_are_those_that_join(read_sources, log, catalog, expected_columns):
    assert tuple(table.read_summary.roles["item"] for table in read_sources(log, catalog)) == expected_columns


def test_user_key_is_the_column_that_joins(read_sources):
    _, users = read_sources("user,item\nb@x.org,A\n", users="id,email,age\n1,a@x.org,30\n2,b@x.org,40\n")
    assert users.properties["id"].to_list() == ["a@x.org", "b@x.org"]


def test_two_columns_that_join_are_refused(read_sources):
    with pytest.raises(UsageError, match="--column item=left or --column item=right") as raised:
        read_sources("user,left,right\nu,1,2\nu,2,1\n", "id,title\n1,Hat\n2,Cap\n")
    assert raised.value.code == "ambiguous_role"


def test_key_and_title_are_inferred_without_events(read_sources):
    assert read_sources(items=ARTICLES)[0].read_summary.roles == {"item": "article_id", "title": "prod_name"}
    assert read_sources(items="id,sku\n,a\n,b\n3,c\n")[0].read_summary.roles == {"item": "sku"}


def test_item_column_is_the_one_that_joins_the_stored_items(read_sources):
    for source in ({"items": "id,sku\n1,a-1\n2,b-2\n"}, {"events": "user,item,sku\nu,1,a-1\n"}):
        assert read_sources(**source, stored_items=["a-1"])[0].read_summary.roles["item"] == "sku"
        assert read_sources(**source, stored_items=["a-1", "1"])[0].read_summary.roles["item"] != "sku"


def test_catalog_that_shares_no_id_is_refused_unless_its_items_are_stored(read_sources):
    log, catalog = "user,item,item_name\nu,101,Hat\nu,102,Cap\n", "item,title\n0101,Hat\n0102,Cap\n"
    with pytest.raises(GraphRecError, match=r"'0101'.*'101'.*--column item=") as raised:
        read_sources(log, catalog)
    assert raised.value.code == "disjoint_catalog"
    assert len(read_sources(log, catalog, column={"item": "'0' || item"})) == 2
    assert len(read_sources(log, catalog, stored_items=["0101"])) == 2
    assert "shares 0 of its 1 ids" in read_sources(log, users="user\nv\n")[1].read_summary.warnings[0]


def test_few_new_items_beside_events_on_stored_items_give_a_warning(read_sources):
    _, items = read_sources("user,item\nu,A\nu,B\n", "item\nC\n", stored_items=["A", "B"])
    assert "shares 0 of its 1 ids" in items.read_summary.warnings[0]


def test_catalog_that_joins_only_late_rows_is_accepted(read_sources, monkeypatch):
    monkeypatch.setattr("graphrec.readers.inference.joins.EVENT_HEAD_ROW_COUNT", 1)
    assert len(read_sources("user,item\nu,A\nu,B\n", "item\nB\n")) == 2
