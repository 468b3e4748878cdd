"""The JSON routes, over real HTTP and a real Neo4j."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from graphrec import GraphRec
from graphrec.client import RecommendationRequest
from graphrec.store import pair_encoding
from graphrec.web.backend import WorkerBackend
from graphrec.web.batching import RecommendBatcher
from tests import datasets

SPECIAL_ID = 'a/b "c" <d>&e=é'
ITEMS = [
    {"item": item, "title": f"Title {item}", "brand": brand, "price": price}
    for item, brand, price in zip("ABCDE", "xxyyy", (5, 10, 20, 40, 80), strict=True)
]


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.ingest(
            pl.DataFrame(
                datasets.build_event_rows(datasets.EXAMPLE_HISTORIES | {SPECIAL_ID: "A"}, type="view")
            ),
            items=ITEMS,
        )
        g.train("swing")
        yield g


def parse_ok_response(response):
    assert response.status_code == 200, response.text
    return response.json()


def get_recommended_ids(http, **query):
    return [row["item"] for row in parse_ok_response(http.get("/recommend", params=query))["items"]]


def read_user_pairs(g, user):
    query = """MATCH (u:User)-[r:INTERACTED|PASSED]->(i) WHERE trim(u.id) = $user
        RETURN type(r) AS kind, i.id AS item, properties(r) AS pair ORDER BY r.order[0]"""
    return g.cypher(query, user=user)


@pytest.mark.parametrize(
    "arguments",
    [
        {"user": "u2"},
        {"user": SPECIAL_ID, "n": 2, "offset": 1, "fields": ["title,price", "because"]},
        {"user": "nobody"},
        {"user": "u2", "where": ["brand=y", "price>20"], "exclude": ["E"]},
        {"user": "u2", "repeats": True, "boost": ["price>30:100"], "max_per": ["brand=1"]},
        {"user": "u2", "session": "s", "model": "adamic-adar", "exclude_events": ["view:28d"]},
        {"items": ["A", "C"], "where": ["brand=@"]},
    ],
)
def test_get_and_post_recommend_match_client(g, http, arguments):
    expected = g.recommend(**arguments).to_json()
    assert expected["items"]
    assert parse_ok_response(http.get("/recommend", params=arguments)) == expected
    assert parse_ok_response(http.post("/recommend", json=arguments)) == expected


def test_similar_explain_and_rank_match_client(g, http):
    assert (
        parse_ok_response(http.get("/similar?item=A&n=2&fields=title"))
        == g.similar("A", n=2, fields="title").to_json()
    )
    assert parse_ok_response(http.get("/explain?user=u2&item=C&parts=1")) == g.explain("u2", "C", parts=1)
    assert parse_ok_response(http.get("/explain?items=A&item=A"))["reason"] == "seen"
    ranked = parse_ok_response(http.post("/rank", json={"user": "u2", "items": ["E", "C", 7]}))
    assert ranked == g.rank(["E", "C", "7"], user="u2").to_json()
    assert "A" in get_recommended_ids(http, user="u2", repeat_type="view")
    assert "A" not in get_recommended_ids(http, user="u2", repeat_type="buy")


def test_concurrent_requests_are_batched_and_get_their_own_results(g):
    users, calls = [*datasets.EXAMPLE_HISTORIES, "nobody", "u1", " u2 "], []

    async def send_requests():
        backend = WorkerBackend()
        recommend_many = backend.g.recommend_many
        backend.g.recommend_many = lambda users, **options: (
            calls.append(users) or recommend_many(users, **options)
        )
        batcher = RecommendBatcher(backend)
        async with backend.manage_lifespan():
            return await asyncio.gather(
                *(batcher.recommend(user, RecommendationRequest(n=n)) for n in (1, 3) for user in users)
            )

    with ThreadPoolExecutor(1) as executor:
        results = executor.submit(asyncio.run, send_requests()).result()
    assert [a.to_json() for a in results] == [g.recommend(u, n=n).to_json() for n in (1, 3) for u in users]
    assert calls == [users, users]


@pytest.mark.parametrize(
    ("request_line", "body", "status", "field"),
    [
        ("GET /recommend", None, 422, "user"),
        ("GET /recommend?user=u1&n=0", None, 422, "n"),
        ("GET /recommend?user=u1&n=1001", None, 422, "n"),
        ("GET /recommend?user=%20", None, 422, "user"),
        ("GET /recommend?user=u1&record=emailed", None, 422, "record"),
        ("GET /recommend?user=u1&model=swung", None, 422, "model"),
        ("GET /recommend?user=u1&model=eges", None, 404, "model"),
        ("GET /recommend?user=u1&where=colour=red", None, 422, "where"),
        ("GET /recommend?user=u1&boost=price", None, 422, "boost"),
        ("GET /recommend?user=u1&fields=colour", None, 422, "fields"),
        ("GET /recommend?user=nobody&strict=true", None, 404, "user"),
        ("GET /recommend?user=u1&offset=10001", None, 422, "offset"),
        ("GET /recommend?user=u1&where=brand", None, 422, "where"),
        ("GET /similar?item=A&repeats=true", None, 422, "repeats"),
        ("GET /similar?item=A&exclude_events=view", None, 422, "exclude_events"),
        ("POST /recommend", '{"user": "u1", "max_per": {"brand": 0}}', 422, "max_per"),
        ("POST /recommend", '{"user": "u1", "where": ["a=b", 5]}', 422, "where[1]"),
        ("POST /recommend", '{"user": "u1", "n": "3"}', 422, "n"),
        ("GET /similar", None, 422, "item"),
        ("GET /similar?item=Z", None, 404, "item"),
        ("GET /nothing", None, 404, None),
        ("GET /events", None, 405, None),
        ("POST /recommend", '{"user": true}', 422, "user"),
        ("POST /recommend", '{"user": "\\ud800"}', 422, "user"),
        ("POST /recommend", '{"\\ud800": 1}', 422, "body"),
        ("POST /recommend", '{"items": ["A", 1.5]}', 422, "items[1]"),
        ("POST /recommend", '{"user": ', 400, "body"),
        ("POST /rank", '{"user": "u1"}', 422, "items"),
        ("POST /rank", '{"items": ["A"]}', 422, "user"),
        ("POST /events", '{"user": "u1", "item": "A"}', 422, "body"),
        ("POST /events", '[{"user": "u1", "item": "A", "value": NaN}]', 422, "[0].value"),
        ("POST /events", '[{"user": "u1", "item": "A", "time": -9e10}]', 422, "[0].time"),
        ("POST /events", '[{"user": "u1", "item": "A", "rating": 1}]', 422, "[0].rating"),
        ("POST /events", '[{"item": "A"}]', 422, "[0].user"),
        pytest.param("POST /events", f"[{'{},' * 10_000}{{}}]", 422, "body", id="too many events"),
        ("PUT /items", '[{"title": "No id"}]', 422, "[0].item"),
        ("PUT /items", '[{"item": "A", "size": {"eu": 40}}]', 422, "[0].size"),
        ("PUT /items", '[{"item": "A"}, {"item": " A"}]', 422, "[1].item"),
    ],
)
def test_invalid_request_error_names_its_field(g, http, request_line, body, status, field):
    response = http.request(*request_line.split(), content=body, headers={"content-type": "application/json"})
    assert (response.status_code, response.json()["field"]) == (status, field), response.text
    assert response.json()["error"].startswith(field or "")


def test_batch_stores_same_pairs_as_single_events(g, http):
    batch = [
        {"item": "B", "time": "2024-01-02T00:00:00+01:00", "type": "View"},
        {"item": "A", "time": 1_700_000_000},
        {"item": "B", "time": 1_700_000_000_000, "value": 2, "session": 5, "dwell": 1.5},
        {"item": "B", "time": 1_700_000_001, "type": "dislike"},
        {"item": "A", "time": 1_700_000_000},
    ]
    assert parse_ok_response(http.post("/events", json=[row | {"user": "whole"} for row in batch])) == {
        "read": 5,
        "stored": 5,
        "already_stored": 0,
        "erased": 0,
        "redirected": 0,
    }
    for row in batch:
        g.track("singly", **row)
    batch_pairs, single_event_pairs = read_user_pairs(g, "whole"), read_user_pairs(g, "singly")
    for row in single_event_pairs:
        row["pair"]["order"] = [order - len(batch) for order in row["pair"]["order"]]
    assert batch_pairs == single_event_pairs
    assert [(row["kind"], row["item"], row["pair"]["count"]) for row in batch_pairs] == [
        ("INTERACTED", "B", 2),
        ("INTERACTED", "A", 2),
        ("PASSED", "B", 1),
    ]
    assert (batch_pairs[0]["pair"]["types"], batch_pairs[0]["pair"]["values"]) == (["view", ""], [None, 2])
    assert not {"A", "B"} & set(get_recommended_ids(http, user="whole"))


def test_guest_impressions_are_stored_and_exclude_no_items(g, http):
    batch = [
        {"session": "visit", "item": "A", "impressions": ["A", "B"]},
        {"session": "visit", "impressions": ["C"]},
    ]
    assert parse_ok_response(http.post("/events", json=batch))["stored"] == 3
    stored = [(row["kind"], row["item"]) for row in read_user_pairs(g, "guest:visit")]
    assert stored == [("PASSED", "B"), ("INTERACTED", "A"), ("PASSED", "C")]
    assert get_recommended_ids(http, session="visit")[:2] == ["B", "C"]


def test_invalid_event_rejects_entire_batch(g, http, monkeypatch):
    valid_event = {"user": "never", "item": "A"}
    response = http.post("/events", json=[valid_event, valid_event | {"time": "soon"}])
    assert (response.status_code, response.json()["field"]) == (422, "[1].time")
    monkeypatch.setattr(pair_encoding, "MAX_PAIR_EVENTS", 2)
    assert (
        http.post(
            "/events", json=[valid_event | {"item": "never"}, valid_event, valid_event, valid_event]
        ).status_code
        == 409
    )
    assert g.cypher("MATCH (n {id: 'never'}) RETURN n") == []


def test_concurrent_batches_lose_no_event_and_duplicate_no_pair(g, http):
    batch = [{"user": f"racer{user}", "item": item} for user in range(3) for item in "ABC"]
    with ThreadPoolExecutor(6) as executor:
        list(
            executor.map(
                lambda k: parse_ok_response(http.post("/events", json=batch[:: (-1) ** k])), range(12)
            )
        )
    stored = [row["pair"] for user in range(3) for row in read_user_pairs(g, f"racer{user}")]
    assert [pair["count"] for pair in stored] == [12] * 9
    assert len({order for pair in stored for order in pair["order"]}) == 108


def test_patch_sets_only_given_keys_and_takes_effect_immediately(g, http):
    patch = [
        {"item": "C", "price": 21, "description": "Long words"},
        {"item": "D", "brand": None},
        {"item": "E", "hidden": True},
        {"item": SPECIAL_ID, "title": SPECIAL_ID, "brand": "y"},
    ]
    assert parse_ok_response(http.put("/items", json=patch))["created"] == 1
    rows = parse_ok_response(http.get("/recommend?user=u2&fields=title,brand,price"))["items"]
    assert [(row["item"], row["title"], row["brand"], row["price"]) for row in rows] == [
        ("C", "Title C", "y", 21),
        ("D", "Title D", None, 40),
        (SPECIAL_ID, SPECIAL_ID, "y", None),
    ]
    parse_ok_response(http.put("/items", json=[{"item": "E", "hidden": False}]))
    assert "E" in get_recommended_ids(http, user="u2")


def test_invalid_item_rejects_entire_patch(g, http):
    prices = [{"item": f"new{k}", "price": k} for k in range(30)]
    response = http.put(
        "/items", json=[{"item": "A", "title": "Changed"}, *prices, {"item": "B", "price": "1O"}]
    )
    assert (response.status_code, response.json()["field"]) == (422, "[31].price")
    assert g.cypher("MATCH (i:Item {id: 'A'}) RETURN i.title AS title") == [{"title": "Title A"}]


def test_recorded_delivery_is_excluded_from_next_list(g, http):
    arguments = {"user": "u5", "n": 1, "record": "emailed", "exclude_events": "emailed:28d"}
    first, second = (
        parse_ok_response(http.post("/recommend", json=arguments))["items"][0]["item"] for _ in range(2)
    )
    assert first != second


def test_new_version_is_served_without_errors_during_training(g, http):
    served_versions = [parse_ok_response(http.get("/recommend?user=u2"))["version"]]
    with ThreadPoolExecutor(1) as executor:
        training_future = executor.submit(g.train, "swing")
        while not training_future.done():
            served_versions.append(parse_ok_response(http.get("/recommend?user=u2"))["version"])
    assert (
        parse_ok_response(http.get("/recommend?user=u2"))["version"]
        == training_future.result()[0].version
        == served_versions[0] + 1
    )
    assert served_versions == sorted(served_versions)
    g.rollback("swing")
    assert parse_ok_response(http.get("/recommend?user=u2"))["version"] == served_versions[0]


def test_generated_requests_conform_to_openapi_schema(g, http):
    schema = schemathesis.openapi.from_dict(parse_ok_response(http.get("/openapi.json")))
    response_checks = [not_a_server_error, checks.status_code_conformance, checks.response_schema_conformance]
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 22
    # Each valid request to /train starts a process. test_admin_api.py covers it.
    for operation in (operation for operation in operations if operation.path != "/train"):

        @settings(
            max_examples=12,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy())
        def validate_case(case):
            case.call_and_validate(base_url=str(http.base_url), checks=response_checks, timeout=300)

        validate_case()
