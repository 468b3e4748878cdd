import pytest

from graphrec.errors import UsageError
from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions

SALES = """\
customer,name,sku,Description,UnitPrice,brand,quantity,date,country
u,Ann,A,New mug,6,Kiln,1,2025-03-05,FR
v,Bob,A,Old mug,5,Kiln,1,2025-03-01,DE
v,Bob,A,damaged,0,,-1,2025-03-06,DE
u,Ann,B,,2,,1,2025-03-07,FR
u,Ann,C,Bad row,1,Kiln,1,never,FR
"""


@pytest.fixture
def read_tables(write_source, tmp_path):
    def read_sources(*logs, items=None, **options):
        paths = [write_source(log, f"log-{index}.csv") for index, log in enumerate(logs)]
        return read_ingest_sources(paths, items, None, None, SourceOptions.parse(**options), tmp_path)

    return read_sources


@pytest.mark.parametrize("batches", ["one", "many"])
def test_each_item_takes_its_latest_value_outside_returns(read_tables, request, batches):
    if batches == "many":
        request.getfixturevalue("small_blocks")
    [table] = read_tables(SALES, item_columns="Description,UnitPrice,brand")["items"]
    assert table.properties.sort("id").rows() == [("A", "New mug", 6, "Kiln"), ("B", None, 2, None)]
    assert (table.properties.columns[1], table.keeps_stored_values) == ("title", True)


def test_automatic_selection_leaves_out_the_customers_columns(read_tables, tmp_path):
    log = SALES.replace("Old mug", "New mug").replace("damaged", "New mug")
    for tables in (read_tables(log, item_columns="auto"), read_tables(log, items=tmp_path / "log-0.csv")):
        assert tables["items"][0].properties.columns == ["id", "title", "UnitPrice", "brand"]
        assert tables["events"][0].read_summary.unused_columns == ["name", "country"]


def test_log_gives_no_catalog_unless_requested(read_tables):
    tables = read_tables("user,item,item_name\nu,A,Mug\n")
    assert "items" not in tables
    assert "--item-columns auto" in " ".join(tables["events"][0].read_summary.notes)


def test_fields_of_nested_items_are_named_without_their_list(read_tables):
    log = '{"user": "u", "items": [{"item_id": "A", "item_name": "Mug", "price": 6}]}\n'
    for item_columns in ("auto", "item_name,price", "items.item_name,items.price"):
        [table] = read_tables(log, item_columns=item_columns)["items"]
        assert table.properties.to_dicts() == [{"id": "A", "title": "Mug", "price": 6}]


def test_later_file_replaces_only_the_values_that_it_has(read_tables):
    logs = ("user,item,title,price\nu,A,Mug,5\n", "user,item,title,price\nu,A,,6\n")
    assert read_tables(*logs, item_columns="title,price")["items"][0].properties.rows() == [("A", "Mug", 6)]


@pytest.mark.parametrize(
    ("log", "item_columns", "message"),
    [
        ("user,item,price\nu,A,1\n", "prise", "Did you mean 'price'"),
        ("user,item,city\nu,A,Oslo\n", "auto", "no column that is named like"),
        ("user,item_ids,price\nu,1 2,1\n", "price", "one item per row"),
    ],
)
def test_unusable_item_columns_are_refused(read_tables, log, item_columns, message):
    with pytest.raises(UsageError, match=message):
        read_tables(log, item_columns=item_columns)
