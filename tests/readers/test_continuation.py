import numpy as np
import polars as pl
import pytest

ORDERS = """\
Name,Email,Status,Created at,Cancelled at,Lineitem quantity,Lineitem sku,Lineitem discount
#1,ann@example.com,paid,2025-03-03,,1,A,5
#1,,,,,,B,
#2,bob@example.com,refunded,2025-03-04,2025-03-05,2,A,
#2,,,,,3,C,
#3,,paid,2025-03-06,,1,B,
#3,,,,,1,C,
"""
PRODUCTS = """\
Handle,Title,Vendor,Tags,Size,Variant SKU,Variant Price,Status
cup,Cup,Kiln,"Clay, Gift",S,CUP-S,6,active
cup,,,,L,CUP-L,9,
cup,,,,,,,
mat,Mat,Loom,Gift,,MAT,4,draft
"""


def test_order_fields_carry_down_its_lines(load_events):
    rows, summary = load_events(ORDERS)
    assert rows["user"].to_list() == ["ann@example.com"] * 2 + ["bob@example.com"] * 2 + [" guest:#3"] * 2
    assert (rows["time"].null_count(), rows["value"].to_list()) == (0, [1, None, 2, 3, 1, 1])
    assert "--no-continuation" in " ".join(summary.notes)
    assert load_events(ORDERS, continuation=False)[0]["time"].null_count() == 3


@pytest.mark.parametrize(
    ("condition", "passed_indices"),
    [
        ("Status = 'refunded'", [2, 3]),
        ('"Cancelled at" IS NOT NULL', [2, 3]),
        ('"Lineitem discount" > 0', [0]),
        ("count(Status) OVER (PARTITION BY Name) = 1", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_conditions_see_order_fields_on_every_line(load_events, condition, passed_indices):
    assert load_events(ORDERS, passed=condition)[0]["passed"].arg_true().to_list() == passed_indices


@pytest.mark.parametrize("is_key_repeated", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_blanked_orders_equal_full_orders_across_batches(load_events, monkeypatch, seed, is_key_repeated):
    monkeypatch.setattr("graphrec.readers.formats.frames.BATCH_ROWS", 17)
    rng = np.random.default_rng(seed)
    orders = np.repeat(np.arange(30), [3, 2, 40, *rng.integers(1, 6, 27)])
    full = pl.DataFrame({"order_id": orders, "item": rng.integers(1, 50, len(orders))}).with_columns(
        user=pl.when(pl.col("order_id") % 5 < 4).then(pl.format("u{}", pl.col("order_id") % 7)),
        time=1_700_000_000 + pl.col("order_id"),
    )
    blanked_columns = ["user", "time"] if is_key_repeated else ["order_id", "user", "time"]
    blanked = full.with_columns(
        pl.when(pl.col("order_id").is_first_distinct()).then(name) for name in blanked_columns
    )
    assert load_events(blanked)[0].equals(load_events(full)[0])


def test_lines_after_an_unparsable_first_row_do_not_join_the_previous_order(load_events):
    source = "order_id,user,time,item\n1,u,1700000000,A\n,,,B\n2,v,1700000001,A\n,,,C\n3,w,1700000002,A,extra\n,,,D\n"
    rows, summary = load_events(source)
    assert rows.select("user", "item").rows() == [("u", "A"), ("u", "B"), ("v", "A"), ("v", "C")]
    assert summary.rejected_count == 2


@pytest.mark.parametrize(
    "source",
    [
        # Users who log out
        "session,user,item\n" + "".join(f"s{n},u{n},A\ns{n},,B\n" for n in range(9)),
        # Anonymous rows between those of known users
        "country,user,session,item\n" + "".join(f"FR,u{n},s{n},A\n,,t{n},B\n" for n in range(9)),
    ],
)
def test_rows_with_no_user_are_not_given_to_the_previous_user(load_events, source):
    assert load_events(source)[0].filter(item="B")["user"].str.starts_with(" guest:").all()


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("total(value) < 4", [False, False, False]),
        ("bool_or(item = 'A')", [True, True, True]),
        ("item = first_value(item)", [True, False, False]),
    ],
)
def test_aggregates_span_batches(load_events, small_blocks, condition, expected):
    rows, _ = load_events("user,item,value\nu,A,1\nu,B,0\nu,C,5\n", passed=condition)
    assert rows["passed"].to_list() == expected


def test_variant_rows_add_to_their_products_first_row(parse_catalog):
    table = parse_catalog(PRODUCTS, column={"item": "Handle"})
    assert table.properties.drop("Status").rows() == [
        ("cup", "Cup", "Kiln", ["Clay", "Gift"], ["S", "L"], ["CUP-S", "CUP-L"], 6),
        ("mat", "Mat", "Loom", ["Gift"], None, ["MAT"], 4),
    ]
    assert table.read_summary.filtered_count == 2
    assert (
        parse_catalog(PRODUCTS, column={"item": "Handle"}, continuation=False).properties["title"][0] is None
    )


def test_variants_take_their_products_fields(parse_catalog):
    table = parse_catalog(PRODUCTS, column={"item": "Variant SKU"}, keep="Status = 'active'")
    assert table.properties.select("id", "title", "Vendor", "Variant Price").rows() == [
        ("CUP-S", "Cup", "Kiln", 6),
        ("CUP-L", "Cup", "Kiln", 9),
    ]


def test_later_full_row_replaces_a_product_and_its_variants(parse_catalog):
    table = parse_catalog("id,title,color\nA,Old,red\nB,Bag,\nA,,blue\nB,,green\nA,New,\n")
    assert sorted(table.properties.rows()) == [("A", "New", None), ("B", "Bag", "green")]


def test_sparse_items_of_one_category_share_no_fields(parse_catalog):
    source = "category,id,title,price,color,size,weight\nhome,A,Pot,9,red,L,2\nhome,B,Pan,,,,\n"
    assert parse_catalog(source).properties.row(1) == ("B", "Pan", "home", None, None, None, None)


def test_row_with_a_user_and_no_session_or_time_continues_no_other(load_events):
    lines = ["user,item,session,time", "a,A,s1,2025-03-03", "b,B,,", "c,C,s2,2025-03-04", "d,D,,"]
    rows, _ = load_events("\n".join(lines))
    assert (rows["session"].to_list(), rows["time"].null_count()) == (["s1", None, "s2", None], 2)


def test_total_row_does_not_change_the_roles(load_events):
    rows, summary = load_events(ORDERS + "Total,,,,,8,,\n")
    assert summary.roles["session"] == "Name"
    assert rows.equals(load_events(ORDERS)[0])
