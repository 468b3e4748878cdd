import json

import numpy as np
import polars as pl
import pytest

from graphrec.errors import UsageError


def create_catalog(column, cells):
    return pl.DataFrame({"id": [f"i{index}" for index in range(len(cells))], column: cells})


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("Tags", ["red, clay"], ["red", "clay"]),
        ("genres", ["Action;Indie"], ["Action", "Indie"]),
        ("categories", [r"Pots\, pans, Gifts"], ["Pots, pans", "Gifts"]),
        ("tag_ids", ["12 7 3"], ["12", "7", "3"]),
        ("tags", ['{red,"light blue"}', "{red}", "{}"], ["red", "light blue"]),
        ("tag_ids", ["1,5"], ["1", "5"]),
        ("listed_in", ["Drama, Comedy", "Comedy", "Crime, Drama"], ["Drama", "Comedy"]),
        ("category", ["A > B > C"], ["A", "B", "C", "A > B", "A > B > C"]),
        ("category", ["Home>Pots"], ["Home", "Pots", "Home>Pots"]),
        ("category", ["Food, Drink > Tea"], ["Food, Drink", "Tea", "Food, Drink > Tea"]),
        ("category", ["Shop/Bags", "Shop/Hats"], ["Shop", "Bags", "Shop/Bags"]),
        ("Categories", ["Kitchen > Mugs, Gifts"], ["Kitchen", "Mugs", "Kitchen > Mugs", "Gifts"]),
        ("categories", ["Clothing, Shoes|Hats"], ["Clothing, Shoes", "Hats"]),
    ],
)
def test_lists_and_paths_give_one_attribute_per_value(parse_catalog, column, cells, expected):
    table = parse_catalog(create_catalog(column, cells))
    assert table.properties[column][0].to_list() == expected
    assert table.attributes.filter(id="i0")["value"].to_list() == expected


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("title", ["Eat, Pray", "Pray, Eat"]),
        ("summary", ["Soft, warm", "warm, Soft"]),
        ("blurb", ["It is light, it folds flat and it fits any bag.", "it folds flat and it fits any bag."]),
        ("keywords", ["A story of loss that spans two wars, told by a woman who saw both of them"]),
        ("brand", ["Acme, Inc.", "Acme", "Inc."]),
        ("author", ["Lee, Ann", "Ann, Lee"]),
        ("origin", ["Portland, OR", "Salem, OR", "Portland, ME"]),
        ("category", ["Home, Garden & DIY", "Toys/Games", "Books"]),
        ("labels", ["Salt &amp; Sons"]),
        ("guid", ["{0A-1B}"]),
        ("load", ["> 5 kg", "a -> b"]),
        ("body", ["<p>A cup</p>", "<b>Big</b> mug"]),
    ],
)
def test_text_with_separators_stays_whole(parse_catalog, column, cells):
    assert parse_catalog(create_catalog(column, cells)).properties[column].to_list() == cells


def test_decimal_commas_are_not_lists(parse_catalog):
    assert parse_catalog(create_catalog("depth", ["1,5", "5,1"])).properties["depth"].to_list() == [1.5, 5.1]


def test_split_option_overrides_detection(parse_catalog, load_events):
    source = 'id,fit,tags,shelf\nA,slim/tall,"a, b",x>y\n'
    table = parse_catalog(source, split=["fit=/", "tags=", "shelf=>"])
    assert table.properties.row(0) == ("A", ["slim", "tall"], "a, b", ["x", "y", "x>y"])
    assert load_events("user,item\nu,hat cap\n", split={"item": "space"})[0]["item"].to_list() == [
        "hat",
        "cap",
    ]
    with pytest.raises(UsageError, match="Did you mean 'tags'"):
        parse_catalog(source, split="tag")


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("item_ids", ["N1 N2", "N3"], ["N1", "N2", "N3"]),
        ("products", ["whole milk,tea"], ["whole milk", "tea"]),
        ("items", ['["a", "b"]'], ["a", "b"]),
        ("item", ["1 2 3", "3", "2 1"], ["1", "2", "3", "3", "2", "1"]),
        ("item", ["red hat", "hat", "big red hat", "red"], ["red hat", "hat", "big red hat", "red"]),
        ("item", ["12 3", "3 12"], ["12 3", "3 12"]),
    ],
)
def test_item_column_may_hold_lists_of_ids(load_events, column, cells, expected):
    assert load_events(pl.DataFrame({"user": "u", column: cells}))[0]["item"].to_list() == expected


def test_impressions_may_be_separated_by_spaces(load_events):
    rows, _ = load_events("user,item,impressions\nu,N1,N2 N1\n")
    assert rows.select("item", "passed").rows() == [("N2", True), ("N1", False)]


def test_column_in_an_expression_is_not_split(load_events):
    rows, _ = load_events("user,items\nu,a;b\n", column={"item": "string_to_array(upper(items), ';')"})
    assert rows["item"].to_list() == ["A", "B"]


@pytest.mark.parametrize("length", [3, 40])
@pytest.mark.parametrize("form", ["lists", "arrays", "json", "spaces", "dicts"])
def test_list_of_floats_is_a_vector(parse_catalog, form, length):
    vectors = np.random.default_rng(0).normal(size=(2, length)).tolist()
    sources = {
        "lists": create_catalog("features", vectors),
        "arrays": create_catalog("features", np.array(vectors)),
        "json": create_catalog("features", list(map(json.dumps, vectors))).write_csv(),
        "spaces": create_catalog("features", [" ".join(map(str, vector)) for vector in vectors]),
        "dicts": create_catalog("features", vectors).to_dicts(),
    }
    table = parse_catalog(sources[form])
    assert (table.properties["features"].dtype, table.attribute_kinds) == (pl.List(pl.Float64), [])
    assert table.properties["features"].to_list() == vectors


def test_invalid_vector_rejects_its_row(parse_catalog):
    vectors = [[1, 0], [0, 1], None, [], [1, 2, 3], [1, 1e39]]
    table = parse_catalog([{"id": index, "embedding": vector} for index, vector in enumerate(vectors)])
    assert table.properties["embedding"].to_list() == [[1, 0], [0, 1], None, None]
    assert table.read_summary.first_reject.reason == "embedding '1|2|3' is not a vector of 2 finite numbers"
    assert table.read_summary.rejected_count == 2


@pytest.mark.parametrize(
    ("column", "values"), [("fits", [7.5, 8, 8.5]), ("prices", [1.99, 2.99, 3.99]), ("tags", [1, 2, 3])]
)
def test_list_of_separate_numbers_is_not_a_vector(parse_catalog, column, values):
    table = parse_catalog([{"id": "A", column: values}])
    assert (table.properties[column].dtype, len(table.attributes)) == (pl.List(pl.String), 3)


def test_hidden_role_reads_a_flag_or_a_condition(parse_catalog):
    source = "id,IsHidden,status\nA,true,live\nB,false,draft\n"
    assert parse_catalog(source).properties["hidden"].to_list() == [True, None]
    assert parse_catalog(source, column={"hidden": "status = 'draft'"}).properties["hidden"].to_list() == [
        None,
        True,
    ]
    assert "hidden" not in parse_catalog(source, column={"hidden": ""}).properties.columns
    assert "hidden" not in parse_catalog("id,is_hidden\nA,on Sundays\n").properties.columns


def test_spreadsheet_text_formulas_are_unwrapped_in_every_column(parse_catalog):
    assert parse_catalog('id,zip,brand\n="007",="0123",=""\n').properties.rows() == [("007", "0123", None)]
