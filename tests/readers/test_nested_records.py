import io
import json

import pandas as pd
import polars as pl
import pytest

from graphrec.errors import GraphRecError, UsageError
from tests.readers.export_layouts import format_json_lines

ORDERS = [
    {"user": "u", "items": [{"item_id": "A", "quantity": 2}, {"item_id": "B", "quantity": None}]},
    {"user": "v", "items": []},
    {"user": "w", "items": [{"item_id": "C", "quantity": 1}]},
]


def write_parquet(records):
    pl.DataFrame(records).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def write_csv(records, format_cell):
    return pl.DataFrame([{**record, "items": format_cell(record["items"])} for record in records]).write_csv()


def create_analytics_event(name, minute, items, **fields):
    session = {"key": "ga_session_id", "value": {"string_value": None, "int_value": "77"}}
    return {
        "event_timestamp": str((1741078800 + 60 * minute) * 10**6),
        "event_name": name,
        "event_params": [{"key": "page_title", "value": {"string_value": "Home"}}, session],
        "user_pseudo_id": "12.34",
        "items": items,
        **fields,
    }


ORDER_SOURCES = {
    "json lines": format_json_lines(*ORDERS),
    "json array": json.dumps(ORDERS),
    "parquet": write_parquet(ORDERS),
    "json in csv": write_csv(ORDERS, json.dumps),
    "python literals in csv": write_csv(ORDERS, repr),
    "polars": pl.DataFrame(ORDERS),
    "pandas": pd.DataFrame(ORDERS),
    "dicts": ORDERS,
}


@pytest.mark.parametrize("source", ORDER_SOURCES)
@pytest.mark.parametrize("column", [{}, {"item": "items"}, {"item": "items.item_id"}])
def test_each_element_is_an_event_in_every_format(load_events, source, column):
    rows, summary = load_events(ORDER_SOURCES[source], column=column)
    assert rows.select("user", "item", "value").rows() == [("u", "A", 2), ("u", "B", None), ("w", "C", 1)]
    assert (summary.roles["item"], summary.filtered_count, summary.rejected_count) == ("items.item_id", 1, 0)


def test_fields_stay_aligned_when_they_first_appear_in_a_later_batch(load_events, small_blocks):
    source = format_json_lines(
        {"user": "t", "items": []},
        {"user": "u", "items": [{"sku": "A"}, {"sku": "B"}]},
        {"user": "v", "items": [{"sku": "C"}, {"quantity": 9}, {"sku": "D", "quantity": 3}]},
    )
    rows, summary = load_events(source + "not json\n", column={"value": "items.quantity"})
    assert rows.select("item", "value").rows() == [("A", None), ("B", None), ("C", None), ("D", 3)]
    assert summary.rejects.collect()["line"].to_list() == [3, 4]


def test_analytics_export_has_key_value_parameters_and_rows_without_items(load_events):
    source = format_json_lines(
        create_analytics_event("page_view", 0, []),
        create_analytics_event("view_item", 1, [{"item_id": "A", "item_name": "Apron"}]),
        create_analytics_event("purchase", 2, [{"item_id": "A"}, {"item_id": "B"}], user_id="u"),
    )
    rows, summary = load_events(source)
    assert rows.select("item", "type").rows() == [("A", "view_item"), ("A", "purchase"), ("B", "purchase")]
    assert rows.select("user", "session").row(-1) == ("u", "77")
    assert (summary.filtered_count, summary.rejected_count) == (1, 0)


def test_single_item_beside_the_list_is_read_as_an_element(load_events):
    source = format_json_lines(
        {"userId": "u", "event": "Page", "properties": {"path": "/"}},
        {"userId": "u", "event": "Product Added", "properties": {"product_id": "A", "quantity": 3}},
        {"userId": "u", "event": "Order Completed", "properties": {"products": [{"id": "B", "quantity": 1}]}},
    )
    assert load_events(source)[0].select("item", "value").rows() == [("A", 3), ("B", 1)]
    assert load_events(source, column={"item": "products"})[0]["item"].to_list() == ["B"]


def test_list_beside_the_rows_own_item_is_not_exploded(load_events):
    record = {"user": "u", "sku": "A", "cart": [{"sku": "B"}, {"sku": "C"}]}
    assert load_events(format_json_lines(record))[0]["item"].to_list() == ["A"]


def test_impressions_may_be_a_list_of_objects(load_events):
    record = {"user": "u", "sku": "A", "impressions": [{"id": "D", "rank": 1}, {"id": "A", "rank": 2}]}
    assert load_events(format_json_lines(record))[0].select("item", "passed").rows() == [
        ("D", True),
        ("A", False),
    ]


def test_list_of_users_under_an_item_is_exploded(load_events):
    source = format_json_lines({"asin": "A", "reviews": [{"user_id": "u"}, {"user_id": "v"}]})
    assert load_events(source)[0].select("user", "item").rows() == [("u", "A"), ("v", "A")]


@pytest.mark.parametrize("column", [{}, {"item": "orders.items"}])
def test_items_two_lists_deep_are_exploded(load_events, column):
    orders = [
        {"order_id": "1", "items": [{"sku": "A"}, {"sku": "B"}]},
        {"order_id": "2", "items": [{"sku": "A"}]},
    ]
    source = format_json_lines({"user": "u", "orders": orders}, {"user": "v", "orders": []})
    rows, _ = load_events(source, column={**column, "session": "orders.order_id"})
    assert rows.select("user", "item", "session").rows() == [
        ("u", "A", "1"),
        ("u", "B", "1"),
        ("u", "A", "2"),
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_single_json_object_is_a_record_unless_its_rows_have_users(load_events, parse_catalog, indent):
    assert load_events(json.dumps(ORDERS[0], indent=indent))[0]["user"].to_list() == ["u", "u"]
    wrapper = json.dumps({"account_id": 5, "rows": [{"user": "v", "item": "A"}]}, indent=indent)
    assert load_events(wrapper)[0].select("user", "item").rows() == [("v", "A")]
    assert parse_catalog(json.dumps(ORDERS[0], indent=indent)).properties["id"].to_list() == ["A", "B"]


def test_constant_app_id_does_not_hide_the_items_in_json_cells(load_events):
    contexts = ['{"products": [{"id": "A"}]}', '{"products": [{"id": "B"}]}']
    rows, _ = load_events(pl.DataFrame({"app_id": "shop", "user": "u", "contexts": contexts}))
    assert rows["item"].to_list() == ["A", "B"]


def test_inner_list_may_have_a_singular_name(load_events):
    hits = [{"product": []}, {"product": [{"productSKU": "A"}, {"productSKU": "B"}]}]
    rows, summary = load_events(format_json_lines({"fullVisitorId": "1", "hits": hits}))
    assert (rows["item"].to_list(), summary.filtered_count) == (["A", "B"], 1)


def test_two_lists_of_items_are_refused_with_both_options(load_events):
    source = format_json_lines({"user": "u", "added": [{"sku": "A"}], "removed": [{"sku": "B"}]})
    with pytest.raises(UsageError) as error:
        load_events(source)
    assert "--column item=added.sku or --column item=removed.sku" in error.value.hint
    assert load_events(source, column={"item": "removed"})[0]["item"].to_list() == ["B"]


def test_json_text_is_never_an_id(load_events):
    source = format_json_lines({"user": "u", "things": [{"label": "A", "size": 1}]})
    with pytest.raises(UsageError) as error:
        load_events(source, column={"item": "things"})
    assert "--column item=things.label" in error.value.hint
    with pytest.raises(GraphRecError, match="no item column"):
        load_events(source)
    objects_in_cells = pl.DataFrame({"user": ['{"id": "u"}'], "product": ['{"sku": "A"}']}).write_csv()
    assert load_events(objects_in_cells)[0].select("user", "item").rows() == [("u", "A")]


def test_conditions_read_nested_fields_without_quotes(load_events):
    rows, _ = load_events(ORDERS, keep="items.quantity > 0", passed="items.item_id = 'C'")
    assert rows.select("item", "passed").rows() == [("A", False), ("C", True)]


def test_conditions_may_name_a_role_that_is_an_expression(load_events):
    source = "user,code,day\nu,a-1,31/01/2024\nu,b-1,01/02/2024\n"
    column = {"item": "upper(split_part(code, '-', 1))", "time": "day || ' 10:00'"}
    rows, _ = load_events(source, column=column, passed="item = 'A'")
    assert rows.select("item", "passed").rows() == [("A", True), ("B", False)]
    assert load_events(source, column=column, keep="time >= '2024-02-01'")[0]["item"].to_list() == ["B"]


def test_catalog_keeps_a_list_of_objects_as_list_properties(parse_catalog):
    record = {
        "id": "A",
        "variants": [{"color": "red", "tags": ["x"]}, {"color": None}, {"color": "blue"}],
        "attributes": [{"name": "fit", "value": "slim"}],
    }
    table = parse_catalog([record, {"id": "B", "variants": []}])
    assert table.attributes.rows() == [
        ("A", "variants.color", "red"),
        ("A", "variants.color", "blue"),
        ("A", "attributes.fit", "slim"),
    ]


def test_catalog_keeps_json_text_beside_its_fields(parse_catalog):
    text = '[{"name": "Drama"}, {"name": "War"}]'
    table = parse_catalog(
        pl.DataFrame({"id": ["A"], "title": ["[1]"], "genres": [text], "tags": ["['a', 'b']"]})
    )
    assert table.properties.to_dicts() == [
        {"id": "A", "title": "[1]", "genres": text, "genres.name": ["Drama", "War"], "tags": ["a", "b"]}
    ]
    assert table.attribute_kinds == ["genres.name", "tags"]


def test_fields_that_differ_only_in_case_are_one_field(parse_catalog, load_events):
    records = [{"id": n, "details": {name: "x"}} for n, name in enumerate(["brand", "Brand", "Brand"])]
    assert parse_catalog(records).properties.select("details.Brand").rows() == [("x",)] * 3
    assert parse_catalog("id,Type,type\nA,hat,simple\n").attribute_kinds == ["Type", "type"]
    rows, _ = load_events([{"userId": "u", "item": "A"}, {"userID": "v", "item": "B"}])
    assert rows["user"].to_list() == ["u", "v"]
