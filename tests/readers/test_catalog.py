import json
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from graphrec.errors import UsageError
from graphrec.readers.binning import assign_bin_labels, compute_bin_edges
from graphrec.readers.catalog import read_catalog
from graphrec.readers.options import SourceOptions


def test_usage_is_inferred_for_each_column(parse_catalog):
    indices = range(100)
    table = parse_catalog(
        pl.DataFrame(
            {
                "sku": indices,
                "Product Name": [f"Hat | size {n}" for n in indices],
                "finish": ["matt", "gloss"] * 50,
                "moods": ["calm| warm|calm", None] * 50,
                "price": [n + 0.5 for n in indices],
                "supplierId": [n // 4 for n in indices],
                "shelf": ["01", "02"] * 50,
                "serial": [f"s{n}" for n in indices],
                "organic": [True, False] * 50,
            }
        ).write_csv()
    )
    assert table.properties.row(0) == (
        "0",
        "Hat | size 0",
        "matt",
        ["calm", "warm"],
        0.5,
        "0",
        "01",
        "s0",
        True,
    )
    assert table.numeric_columns == ["price"]
    assert set(table.attribute_kinds) == {"finish", "moods", "price", "supplierId", "shelf", "organic"}
    assert table.attributes.filter(id="0").select("kind", "value").rows() == [
        ("finish", "matt"), ("moods", "calm"), ("moods", "warm"),
        ("supplierId", "0"), ("shelf", "01"), ("organic", "true"),
    ]  # fmt: skip


def test_unique_values_are_attributes_only_in_small_files_or_known_kinds(parse_catalog):
    assert parse_catalog("item,finish,url\nA,matt,a\nB,gloss,b\n").attribute_kinds == ["finish"]
    large_csv = "item,Finish,brand\n" + "".join(f"{n},f{n},b{n}\n" for n in range(200))
    assert parse_catalog(large_csv).attribute_kinds == ["brand"]
    assert parse_catalog(large_csv, known_kinds=["finish"]).attribute_kinds == ["finish", "brand"]


def test_empty_column_clears_property_and_keeps_attribute_kind(parse_catalog):
    table = parse_catalog("item,brand,price\nA,,\n")
    assert (table.properties.rows(), table.attribute_kinds) == ([("A", None, None)], ["brand", "price"])


def test_options_override_inferred_usage(parse_catalog):
    table = parse_catalog(
        "id,size,brand,cost,note\n0,38,a,1,0\n", text="size", plain="brand", drop="cost", missing="0"
    )
    assert table.properties.to_dicts() == [{"id": "0", "size": "38", "brand": "a", "note": None}]
    assert table.attributes.rows() == [("0", "size", "38")]
    with pytest.raises(UsageError, match="Did you mean 'brand'"):
        parse_catalog("id,brand\n0,a\n", drop="brnd")


def test_reserved_column_names_are_prefixed(parse_catalog):
    table = parse_catalog("item,id,hidden,_eges_a,name,title\nA,1,yes,x,n,t\n", column={"title": "name"})
    assert table.properties.columns == [
        "id",
        "title",
        "source_id",
        "source_hidden",
        "source_eges_a",
        "source_title",
    ]
    assert "Column 'hidden' is stored as 'source_hidden'" in " ".join(table.read_summary.notes)
    assert parse_catalog("user,guest,hidden\nu,a,b\n", "user").properties.columns == [
        "id",
        "source_guest",
        "hidden",
    ]


def test_every_row_is_counted_as_kept_filtered_or_rejected(parse_catalog):
    table = parse_catalog(
        "item,price\nA,1\nB,dear\n,2\nA,3\nC,4\nD,9\nTotal,19\n", keep="item <> 'D' OR item IS NULL"
    )
    assert table.properties.rows() == [("A", 3), ("C", 4)]
    assert (table.read_summary.row_count, table.read_summary.filtered_count) == (7, 2)
    assert table.read_summary.rejects.collect()["line"].to_list() == [3, 4, 8]
    assert parse_catalog("item,price\nA,1\n", keep="price > 5").properties.is_empty()


def test_ubiquitous_attribute_is_reported(parse_catalog):
    table = parse_catalog("item,currency\n" + "".join(f"{n},EUR\n" for n in range(30)))
    assert "currency=EUR is on 100% of these items" in table.read_summary.notes[-1]


def test_label_variants_are_merged_except_in_code_columns(parse_catalog):
    table = parse_catalog("item,brand,maker_id\nA,Acme,a\nB,ACME,A\nC,Acme,a\n")
    assert table.attributes["value"].to_list() == ["Acme"] * 3 + ["a", "A", "a"]
    assert table.properties["brand"][1] == "ACME"


def test_dates_become_iso_properties_without_attributes(parse_catalog):
    table = parse_catalog("item,added,sold\nA,31/01/2024,01/02/2024\n")
    assert (table.properties.row(0), table.attribute_kinds) == (("A", "2024-01-31", "01/02/2024"), [])
    assert parse_catalog(pl.DataFrame({"item": [1], "added": [date(2024, 1, 31)]})).properties.row(0) == (
        "1",
        "2024-01-31",
    )


@pytest.mark.parametrize("name", ["added", "Release Date", "dateAdded", "created_at"])
def test_spreadsheet_serial_numbers_in_date_columns_become_dates(parse_catalog, name):
    table = parse_catalog(f"item,{name},price,sales_to_date\nA,45322,45322,45322\nB,8037.5,45000,45000\n")
    assert table.properties[name].to_list() == ["2024-01-31", "1922-01-01T12:00:00"]
    assert table.attribute_kinds == table.numeric_columns == ["price", "sales_to_date"]
    assert parse_catalog(f"item,{name}\nA,1995\n").properties[name].to_list() == [1995]


def test_dates_are_normalized_and_missing_markers_become_null(parse_catalog):
    for cells in (["31/01/2024", "n/a"], ["2024-01-31 00:00:00", "NULL"], [datetime(2024, 1, 31), None]):
        table = parse_catalog(pl.DataFrame({"item": ["A", "B"], "sold": cells}))
        assert (table.properties["sold"].to_list(), table.attribute_kinds) == (["2024-01-31", None], [])


@pytest.mark.parametrize(
    ("stored_titles", "expected_column"),
    [({}, "title"), ({"A": "Warm", "B": "Light"}, "title"), ({"A": "Hat", "B": None}, "description")],
)
def test_description_does_not_replace_different_stored_titles(
    write_source, tmp_path, stored_titles, expected_column
):
    path = write_source("item,description\nA,Warm\nB,Cool\n")
    table = read_catalog(
        path, "item", SourceOptions(), tmp_path, get_stored_titles=lambda items: stored_titles
    )
    assert table.properties.columns == ["id", expected_column]


def test_list_columns_are_read_from_every_format(parse_catalog, write_source):
    expected = [("4", "tag", "1"), ("4", "tag", "2")]
    assert (
        parse_catalog(json.dumps({"4": [1, 2, 1], "5": []}), names="item,tag").attributes.rows() == expected
    )
    assert parse_catalog(json.dumps({"4": {"tag": [1, 2]}})).attributes.rows() == expected
    assert parse_catalog("item_id:token\ttag:token_seq\n4\t1 2\n").attributes.rows() == expected
    assert parse_catalog(pl.DataFrame({"item": [4], "tag": [[1, 2]]})).attributes.rows() == expected
    assert parse_catalog("4 1 2\n", names="item,tag*").attributes.rows() == expected


def test_json_key_with_mixed_scalars_and_lists_becomes_list_column(parse_catalog, small_blocks):
    table = parse_catalog('{"id": 1, "tags": "a"}\n{"id": 2}\n{"id": 3, "tags": ["a", "b"]}\n')
    assert table.properties["tags"].to_list() == [["a"], None, ["a", "b"]]


def test_multiline_cells_do_not_break_separator_detection(parse_catalog):
    table = parse_catalog("sku,blurb\n" + "".join(f'{n},"a b\nc d\ne f\ng h"\n' for n in range(3)))
    assert table.properties.row(2) == ("2", "a b\nc d\ne f\ng h")


def test_single_column_file_is_not_split_on_spaces(parse_catalog):
    assert parse_catalog("item id\nred hat\nblue hat\n").properties.rows() == [("red hat",), ("blue hat",)]


def test_bin_labels_use_rounded_edges():
    labels = assign_bin_labels(pl.Series([9.99, 10, 25, None]), [10.0, 25.0])
    assert labels.to_list() == ["under 10", "10 to 25", "25 and over", None]
    low_cardinality_values = pl.Series([1.0, 18.0, 25.5] * 20)
    assert assign_bin_labels(low_cardinality_values, compute_bin_edges(low_cardinality_values)).head(
        3
    ).to_list() == ["1", "18", "25.5"]
    assert compute_bin_edges(pl.Series(range(1990, 2006))) == list(range(1992, 2005, 2))


@pytest.mark.parametrize("seed", range(10))
def test_bins_have_similar_sizes_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    values = pl.Series(rng.lognormal(size=2000) * 10.0 ** rng.integers(-6, 9) + rng.choice([0, -5, 1000]))
    sizes = assign_bin_labels(values, compute_bin_edges(values)).value_counts()["count"]
    assert 6 <= len(sizes) <= 8
    assert sizes.max() < 0.3 * len(values)
