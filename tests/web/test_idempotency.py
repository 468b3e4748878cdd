"""`Idempotency-Key` and `event_id` on POST /events."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from graphrec.store import pair_encoding
from graphrec.store.write import receipts
from tests.graphs import read_ordered_events

BATCH = [{"user": "u", "item": "A", "type": "buy"}, {"user": "u", "item": "B"}]

pytestmark = pytest.mark.usefixtures("store")


def post_events(http, rows, key=None):
    return http.post("/events", json=rows, headers={} if key is None else {"Idempotency-Key": key})


def test_retries_store_a_batch_once_across_servers(http, server_factory, store):
    with server_factory() as other_http, ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(lambda client: post_events(client, BATCH, "key"), [http, other_http] * 3))
    expected = {"read": 2, "stored": 2, "already_stored": 0, "erased": 0, "redirected": 0}
    assert [response.json() for response in responses] == [expected] * 6
    assert sum("Idempotent-Replayed" in response.headers for response in responses) == 5
    assert len(read_ordered_events(store)) == 2
    post_events(http, BATCH, "other key")
    post_events(http, BATCH)
    assert len(read_ordered_events(store)) == 6


def test_reused_or_blank_key_is_rejected(http, store):
    post_events(http, BATCH, "key")
    response = post_events(http, BATCH[:1], "key")
    assert (response.status_code, response.json()["code"]) == (422, "idempotency_key_reused")
    response = post_events(http, BATCH, "")
    assert (response.status_code, response.json()["field"]) == (422, "Idempotency-Key")
    assert len(read_ordered_events(store)) == 2


def test_failed_request_does_not_consume_its_key(http, monkeypatch):
    monkeypatch.setattr(pair_encoding, "MAX_PAIR_EVENTS", 1)
    assert post_events(http, BATCH * 2, "key").status_code == 409
    assert post_events(http, BATCH, "key").json()["stored"] == 2


def test_expired_receipts_are_deleted(http, store):
    post_events(http, BATCH, "old key")
    age = receipts.RETENTION_HOURS * 3_600_000 + 1
    store.write("MATCH (receipt:GraphrecReceipt) SET receipt.expires = receipt.expires - $age", age=age)
    post_events(http, BATCH, "new key")
    assert store.read("MATCH (receipt:GraphrecReceipt) RETURN count(receipt)")[0][0] == 1
    assert "Idempotent-Replayed" in post_events(http, BATCH, "new key").headers


def test_response_counts_events_with_a_stored_id(http):
    post_events(http, [BATCH[0] | {"event_id": 1}])
    counts = post_events(http, [BATCH[0] | {"event_id": "1"}, BATCH[1]]).json()
    assert (counts["read"], counts["stored"], counts["already_stored"]) == (2, 1, 1)
