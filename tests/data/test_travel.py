import polars as pl
import pytest

from graphrec.data.travel import Travel
from graphrec.errors import UsageError

SITE = Travel(2000)


@pytest.fixture(scope="module")
def event_log():
    return SITE.generate_events().join(SITE.build_catalog(), on="item", maintain_order="left")


@pytest.mark.parametrize("searches", [1, 250])
def test_generates_requested_search_count(monkeypatch, searches):
    monkeypatch.setattr("graphrec.data.travel.SEARCHES_PER_CHUNK", 100)
    assert Travel(searches).generate_events()["session"].n_unique() == searches
    with pytest.raises(UsageError, match="at least one"):
        Travel(0)


def test_same_seed_generates_same_events():
    assert Travel(50).generate_events().equals(Travel(50).generate_events())
    assert not Travel(50, seed=1).generate_events().equals(Travel(50).generate_events())


def test_events_follow_funnel_order(event_log):
    type_sequences = event_log.group_by("session", "item").agg(pl.col("type"))["type"].list.join(" ")
    assert set(type_sequences) == {
        "impression",
        "impression click",
        "impression click book",
        "impression click reject",
    }
    sessions = event_log.group_by("session").agg(
        pl.col("market", "user").n_unique(),
        in_order=(pl.col("time") == pl.col("time").sort()).all(),
        early_bookings=(pl.col("type").shift() == "book").sum(),
    )
    assert sessions.drop("session").unique().rows() == [(1, 1, True, 0)]
    assert (event_log["dwell"].is_not_null() == (event_log["type"] == "click")).all()
    assert set(event_log["item"]) < set(SITE.build_catalog()["item"])


def test_rejection_rate_depends_on_profile_and_host_acceptance(event_log):
    booking_requests = event_log.filter(pl.col("type").is_in(["book", "reject"])).join(
        SITE.build_users(), on="user"
    )

    def get_rejection_rate(condition):
        return (booking_requests.filter(condition)["type"] == "reject").mean()

    assert get_rejection_rate(pl.col("profile") == "partial") > 1.5 * get_rejection_rate(
        pl.col("profile") == "full"
    )
    assert get_rejection_rate(pl.col("acceptance") < 70) > 2 * get_rejection_rate(pl.col("acceptance") >= 70)


def test_csv_files_round_trip(tmp_path):
    site = Travel(50)
    for path, frame in zip(
        site.write(tmp_path), (site.generate_events(), site.build_catalog(), site.build_users()), strict=True
    ):
        assert pl.read_csv(path, schema=frame.schema).equals(frame)
