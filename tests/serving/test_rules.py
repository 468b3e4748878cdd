"""Boosts, caps, sessions, deliveries and batch recommendations, through the client and the command line."""

import io
import json

import polars as pl
import pytest
from click.testing import CliRunner

from graphrec import GraphRecError, UsageError
from graphrec.cli import main
from graphrec.jobs.export import batch_recommend
from tests import datasets
from tests.datasets import get_item_ids

ITEMS = [
    {"item": "A", "title": "Apple", "brand": "acme", "price": 5, "tags": "red|sweet"},
    {"item": "B", "title": "Bread", "brand": "acme", "price": 15, "tags": "plain"},
    {"item": "C", "title": "=1+1", "brand": "bolt", "price": 25, "tags": "@old|sweet"},
    {"item": "D", "title": "Dates", "brand": "acme", "price": 35, "tags": None},
]


@pytest.fixture
def loaded_client(g):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES, type="buy"), items=ITEMS)
    return g


def run_command(*arguments):
    return CliRunner().invoke(main, ["-q", *map(str, arguments)])


def count_deliveries(g):
    return g.cypher("MATCH ()-[r:SENT]->() RETURN count(r) AS count")[0]["count"]


def test_boosts_and_caps_apply_before_truncation(loaded_client):
    [row] = loaded_client.similar("A", n=1, boost="price>20:10")
    assert (row.item, row.score) == ("C", pytest.approx(0.72169, abs=1e-5))
    assert get_item_ids(loaded_client.recommend("zz", n=2, max_per="brand=1")) == ["A", "C"]
    assert get_item_ids(
        loaded_client.recommend("zz", n=1, offset=1, max_per={"Brand": 1}, boost="price>30:9")
    ) == ["C"]
    assert get_item_ids(loaded_client.recommend(items="C", boost="price=@:2", repeats=True))[:2] == ["A", "B"]
    for option, rule in {
        "boost": "cost>1:2",
        "max_per": "cost=1",
        "where": "cost=1",
        "fields": "cost",
    }.items():
        with pytest.raises(UsageError, match=f"^{option}: Unknown field 'cost'"):
            loaded_client.recommend("u1", **{option: rule})
    result = run_command("recommend", "zz", "--max-per", "brand=1", "--boost", "price>30:9", "--json")
    assert [row["item"] for row in json.loads(result.stdout)["items"]] == ["D", "C"]


def test_session_history_is_combined_with_user_history(loaded_client):
    loaded_client.track("u4", "A")
    loaded_client.track(None, "B", session="s1")
    loaded_client.train("swing")
    assert loaded_client.recommend("u4", session="s1") == loaded_client.recommend(items=["A", "B"])
    assert loaded_client.recommend("u4", session="none") == loaded_client.recommend("u4")
    assert loaded_client.recommend("new", session="s1", strict=True) == loaded_client.recommend(session="s1")


def test_delivery_is_excluded_on_request_and_does_not_affect_scores(loaded_client):
    before, counts = loaded_client.recommend("u1"), loaded_client.status()
    assert get_item_ids(loaded_client.recommend("u1", n=1, record="Emailed")) == ["C"]
    assert (loaded_client.recommend("u1"), loaded_client.status()) == (before, counts)
    assert get_item_ids(loaded_client.recommend("u1", exclude_events="emailed:28d")) == ["D"]
    assert get_item_ids(loaded_client.recommend("u1", exclude_events="texted:28d")) == ["C", "D"]
    loaded_client.cypher("MATCH ()-[r:SENT]->() SET r.time = r.time - 29 * 86400000", write=True)
    assert get_item_ids(loaded_client.recommend("u1", exclude_events="emailed:28d")) == ["C", "D"]
    assert get_item_ids(loaded_client.recommend("u1", exclude_events=["emailed:28d", "emailed"])) == ["D"]
    loaded_client.track("u1", "D", type="impression")
    assert get_item_ids(loaded_client.recommend("u1", exclude_events="shown:1h")) == ["C"]

    arguments = (
        "recommend",
        "--session",
        "s",
        "-n",
        1,
        "--record",
        "push",
        "--exclude-events",
        "push:7d",
        "--json",
    )
    assert [json.loads(run_command(*arguments).stdout)["items"][0]["item"] for _ in range(2)] == ["A", "B"]
    loaded_client.merge_users("s", "u9", guest=True)
    assert get_item_ids(loaded_client.recommend("u9", exclude_events="push")) == ["C", "D"]
    loaded_client.forget("u9")
    rejected_result = run_command("recommend", "--items", "A", "--record", "emailed")
    assert (rejected_result.exit_code, rejected_result.stdout, count_deliveries(loaded_client)) == (2, "", 1)


def test_recommend_all_matches_single_lookups(loaded_client, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_recommend, "USERS_PER_PAGE", 2)
    loaded_client.track(None, "A", session="s1")
    loaded_client.track("+u0", "D", type="dislike")
    loaded_client.track("u4", "B", type="view")
    options = {"n": 2, "boost": "price>20:9", "fields": "title,price,tags,because"}
    expected = [
        {"user": user, "rank": rank, **row.to_json()}
        for user in ("+u0", "u1", "u2", "u3", "u4")
        for rank, row in enumerate(loaded_client.recommend(user, **options), 1)
    ]
    counts = loaded_client.recommend_all(tmp_path / "all.parquet", **options)
    assert (counts["users"], counts["rows"], counts["recorded"]) == (5, 7, 0)
    assert pl.read_parquet(tmp_path / "all.parquet").to_dicts() == expected
    result = run_command(
        "recommend", "--all", "--json", "-n", 2, "--boost", "price>20:9", "--fields", options["fields"]
    )
    assert list(map(json.loads, result.stdout.splitlines())) == expected
    loaded_client.recommend_all(stream := io.BytesIO(), **options)
    first_row = pl.read_csv(stream.getvalue()).row(0, named=True)
    assert (first_row["user"], first_row["title"], first_row["tags"]) == ("'+u0", "'=1+1", "'@old|sweet")
    assert (
        run_command("recommend", "--all", "--where", "price>99").stdout
        == "user,rank,item,score,source,title\n"
    )


def test_recorded_batch_never_repeats_and_failed_batch_records_nothing(loaded_client, tmp_path, monkeypatch):
    file = tmp_path / "mail.csv"

    def run_batch():
        loaded_client.recommend_all(file, n=1, record="emailed", exclude_events="emailed:28d")
        return pl.read_csv(file).select("user", "item").rows()

    def fail_after_first_page(store, size):
        yield ["u1"]
        raise GraphRecError("Lost the connection.")

    assert run_batch() == [("u1", "C"), ("u2", "D")]
    written = file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(batch_recommend.lookups, "iterate_non_guest_users", fail_after_first_page)
        patch.setattr(batch_recommend, "run_chunks", lambda function, pages, threads: map(function, pages))
        with pytest.raises(GraphRecError, match="Lost"):
            run_batch()
    assert (file.read_bytes(), count_deliveries(loaded_client), list(tmp_path.iterdir())) == (
        written,
        2,
        [file],
    )
    assert [run_batch(), run_batch()] == [[("u1", "D")], []]
    for invalid_arguments in (
        ("-o", tmp_path / "mail.doc"),
        ("u1",),
        ("--record", " "),
        ("--where", "brand=@"),
    ):
        assert (
            run_command("recommend", "--all", *invalid_arguments).exit_code,
            count_deliveries(loaded_client),
        ) == (2, 3)
