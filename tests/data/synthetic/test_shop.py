import polars as pl
import pytest

from graphrec.data.synthetic.shop import SyntheticShop


@pytest.fixture(scope="module")
def event_log():
    return SyntheticShop().generate_events()


@pytest.mark.parametrize("event_count", [1, 50, 2500])
def test_generates_requested_event_count(monkeypatch, event_count):
    monkeypatch.setattr("graphrec.data.synthetic.shop.EVENTS_PER_CHUNK", 1000)
    chunks = list(SyntheticShop(event_count).generate_event_chunks())
    assert sum(map(len, chunks)) == event_count
    assert max(map(len, chunks)) <= 1000
    assert sum(chunk["session"].n_unique() for chunk in chunks) == pl.concat(chunks)["session"].n_unique()


def test_same_seed_generates_same_events(event_log):
    assert SyntheticShop().generate_events().equals(event_log)
    assert not SyntheticShop(seed=1).generate_events().equals(event_log)


def test_has_cold_items_guests_and_purchases_from_carts(event_log):
    items = SyntheticShop().build_catalog()
    assert items["item"].n_unique() == items["title"].n_unique() == len(items)
    assert set(event_log["item"]) < set(items["item"])
    assert 0.03 < event_log["user"].null_count() / len(event_log) < 0.15
    assert event_log["time"].is_sorted()
    assert (
        event_log.filter(type="buy")
        .join(event_log.filter(type="cart"), on=["session", "item"], how="anti")
        .is_empty()
    )


def test_user_history_predicts_category_better_than_popularity(event_log):
    event_log = event_log.drop_nulls("user").join(
        SyntheticShop().build_catalog(), on="item", maintain_order="left"
    )
    train_events, test_events = event_log.head(len(event_log) * 9 // 10), event_log.tail(len(event_log) // 10)
    top_categories = train_events.group_by("user").agg(top_category=pl.col("category").mode().min())
    test_events = test_events.join(top_categories, on="user")
    personalized_accuracy = (test_events["category"] == test_events["top_category"]).mean()
    assert (
        personalized_accuracy > 2 * (test_events["category"] == train_events["category"].mode().min()).mean()
    )


def test_csv_files_round_trip(tmp_path):
    shop = SyntheticShop(500)
    events_path, items_path = shop.write(tmp_path / "shop")
    assert pl.read_csv(events_path, schema=shop.generate_events().schema).equals(shop.generate_events())
    assert pl.read_csv(items_path).equals(shop.build_catalog())
