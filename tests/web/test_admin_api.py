"""The routes for users, items and models, key scopes, and the remote and asynchronous clients."""

import asyncio
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest

from graphrec import (
    AsyncGraphRec,
    GraphRec,
    GraphRecError,
    NotFoundError,
    RemoteGraphRec,
    UsageError,
)
from graphrec.jobs.pipeline.schedule import find_latest_due_time
from graphrec.store import background_jobs
from graphrec.web.routing import JSON_ROUTERS
from graphrec.web.scopes import SCOPED_KEYS_VARIABLE, read_scopes_by_key
from tests import datasets

LISTS_KEY, HISTORY_KEY, EVENTS_KEY, ADMIN_KEY = (letter * 16 for letter in "lhea")
SCOPED_KEYS = f"lists={LISTS_KEY} lists,history={HISTORY_KEY} events={EVENTS_KEY} admin={ADMIN_KEY}"
ITEMS = [
    {"item": item, "title": f"<b>{item}</b>", "brand": brand, "price": price}
    for item, brand, price in zip("ABCDE", "xxyyz", (5, 10, 20, 40, 80), strict=True)
]


@pytest.fixture(scope="module")
def g(workspace, clear_graph):
    clear_graph()
    with GraphRec(home=workspace.home) as g:
        g.ingest(datasets.build_event_rows(datasets.EXAMPLE_HISTORIES, type="view"), items=ITEMS)
        g.train("swing")
        yield g


@pytest.fixture(scope="module")
def http(g, server_factory):
    with server_factory(**{SCOPED_KEYS_VARIABLE: SCOPED_KEYS}) as client:
        client.headers["Authorization"] = f"Bearer {ADMIN_KEY}"
        yield client


@pytest.fixture(scope="module")
def remote(http):
    with RemoteGraphRec(str(http.base_url), ADMIN_KEY, timeout=300) as remote:
        yield remote


def wait_until_finished(client):
    while (job := client.list_jobs()[0])["state"] == "running":
        time.sleep(0.2)
    return job


def test_remote_methods_have_the_parameters_of_the_client():
    for name, method in inspect.getmembers(RemoteGraphRec, inspect.isfunction):
        if not name.startswith("_"):
            expected = inspect.signature(getattr(GraphRec, name)).parameters
            assert dict(inspect.signature(method).parameters) == dict(expected), name


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.recommend(
            "u2", where={"brand": ["y", "z"]}, fields="title,because", max_per={"brand": 1}
        ),
        lambda g: g.recommend(items=["A"], exclude="B", repeats=["view"]),
        lambda g: g.recommend_many(["u1", "u2", 7], n=2),
        lambda g: g.similar("A", user="u2", where={"price": {">": 5}}, repeats=["view"]),
        lambda g: g.explain("u2", "C"),
        lambda g: g.rank(["E", "C"], user="u2"),
        lambda g: g.audience("A", repeats=True),
        lambda g: g.get_history("u2", n=2, offset=1),
        lambda g: g.find_similar_users("u2"),
        lambda g: g.list_live_versions(),
    ],
)
def test_remote_results_equal_those_of_the_client(g, remote, call):
    assert call(remote) == call(g)
    assert call(g)


def test_remote_errors_keep_their_class_and_code(g, remote):
    for error_type, call in [
        (NotFoundError, lambda g: g.get_history("nobody")),
        (NotFoundError, lambda g: g.predict("u1", "A")),
        (UsageError, lambda g: g.recommend("u1", where={"price": {"~": 1}})),
        (UsageError, lambda g: g.start_training("swng")),
    ]:
        with pytest.raises(error_type) as expected:
            call(g)
        with pytest.raises(error_type) as actual:
            call(remote)
        assert (actual.value.code, actual.value.hint) == (expected.value.code, expected.value.hint)


def test_where_mapping_matches_the_equivalent_conditions(g):
    def list_items(where):
        return {row.item for row in g.recommend("nobody", where=where)}

    assert (
        list_items({"brand": "x", "price": {">": 5, "<=": 20.5}})
        == list_items(["brand=x", "price>5"])
        == {"B"}
    )
    assert list_items({"brand": ["x", "z"]}) == list_items({"brand": {"!=": ["y"]}}) == {"A", "B", "E"}
    assert list_items({"brand": []}) == set()
    with pytest.raises(UsageError, match="where: Expected a string"):
        list_items({"brand": None})


def test_results_convert_to_frames_and_html(g):
    recommendations = g.recommend("u2", fields="title,price")
    frame = recommendations.to_polars()
    assert frame.columns == ["rank", "item", "score", "source", "title", "price"]
    assert (
        frame["item"].to_list()
        == list(recommendations.to_pandas()["item"])
        == [row.item for row in recommendations]
    )
    assert g.recommend("u2", where={"brand": []}).to_polars().shape == (0, 4)
    assert "<td>&lt;b&gt;C&lt;/b&gt;</td>" in recommendations._repr_html_()


def test_async_client_wraps_either_client(g, remote, workspace):
    async def call_concurrently():
        async with AsyncGraphRec(home=workspace.home) as local_client:
            clients = local_client, AsyncGraphRec(client=remote)
            return await asyncio.gather(
                *(client.recommend("u2") for client in clients),
                *(client.get_history("u2") for client in clients),
            )

    assert asyncio.run(call_concurrently()) == [g.recommend("u2")] * 2 + [g.get_history("u2")] * 2


@pytest.mark.parametrize("user", ["a/b?c#d%2F é", "..", "merge"])
def test_user_lifecycle(g, remote, user):
    assert remote.upsert_users([{"user": user, "plan": "gold"}])["created"] == 1
    remote.track(None, "A", session=user, type="buy", value=2.0, time=datetime(2024, 1, 1, tzinfo=UTC))
    remote.track(user, "B", type="dislike", time="2024-01-02")
    assert remote.merge_users(user, user, guest=True) == 1
    assert remote.get_history(user) == [
        {"item": "B", "passed": True, "type": "dislike", "time": "2024-01-02T00:00:00+00:00"},
        {
            "item": "A",
            "passed": False,
            "type": "buy",
            "value": 2.0,
            "session": user,
            "time": "2024-01-01T00:00:00+00:00",
        },
    ]
    assert remote.forget(user) == 2
    assert remote.upsert_users([{"user": user, "plan": "gold"}])["stored"] == 0
    assert g.cypher("MATCH (u:User {id: $id}) RETURN u", id=user) == []


def test_lost_response_is_resent_and_counts_once(g, remote, monkeypatch):
    send_request, attempts = httpx.Client.request, []

    def lose_first_response(*args, **kwargs):
        attempts.append(send_request(*args, **kwargs))
        if len(attempts) == 1:
            raise httpx.ReadTimeout("timed out")
        return attempts[-1]

    monkeypatch.setattr(httpx.Client, "request", lose_first_response)
    assert remote.track_events([{"user": "retrier", "item": "A"}]).is_replay
    assert len(g.get_history("retrier")) == 1


def test_deleted_item_leaves_every_list_and_a_mistyped_id_creates_none(g, remote):
    remote.upsert_items([{"item": "x/1", "brand": "x"}])
    assert "x/1" in [row.item for row in g.recommend("nobody")]
    remote.delete_item("x/1")
    assert "x/1" not in [row.item for row in g.recommend("nobody")]
    assert g.cypher("MATCH (i:Item {id: 'x/1'}) RETURN i.brand AS brand, COUNT { (i)-->() } AS n") == [
        {"brand": None, "n": 0}
    ]
    for call in (remote.hide, remote.delete_item):
        with pytest.raises(NotFoundError):
            call("mistyped")
    assert g.status()["items"] == 6


def test_each_key_reaches_only_the_routes_of_its_scopes(http):
    def list_allowed_paths(key):
        return {
            route.path
            for router in JSON_ROUTERS
            for route in router.routes
            if http.options(route.path, headers={"Authorization": f"Bearer {key}"}).status_code == 405
        }

    list_paths = {"/health", "/recommend", "/recommend/batch", "/similar", "/rank"}
    assert list_allowed_paths(LISTS_KEY) == list_paths
    assert list_allowed_paths(HISTORY_KEY) == list_paths | {"/history", "/explain", "/predict"}
    assert list_allowed_paths(EVENTS_KEY) == {"/health", "/events"}
    assert http.get("/user?id=u2", headers={"Authorization": f"Bearer {HISTORY_KEY}"}).status_code == 403


@pytest.mark.parametrize("options", [{"only_repeats": True}, {"repeats": True}, {"fields": "because"}])
def test_options_that_reveal_a_history_require_its_scope(http, options):
    with RemoteGraphRec(str(http.base_url), LISTS_KEY) as storefront:
        assert storefront.recommend("u2")
        for call in (
            lambda: storefront.recommend("u2", **options),
            lambda: storefront.recommend_many(["u2"], **options),
            lambda: storefront.similar("A", user="u2", **options),
            lambda: storefront.recommend("u2", record="emailed"),
        ):
            with pytest.raises(GraphRecError, match="lacks the scope"):
                call()
    with RemoteGraphRec(str(http.base_url), HISTORY_KEY) as account_page:
        assert account_page.recommend("u2", **options)


@pytest.mark.parametrize(
    "keys", ["list=" + "k" * 16, "lists=short", "k" * 16, f"lists={ADMIN_KEY} events={ADMIN_KEY}"]
)
def test_invalid_scoped_keys_are_rejected_without_being_printed(monkeypatch, keys):
    monkeypatch.setenv(SCOPED_KEYS_VARIABLE, keys)
    with pytest.raises(UsageError, match=SCOPED_KEYS_VARIABLE) as error:
        read_scopes_by_key()
    assert keys[-16:] not in str(error.value)


def test_training_runs_in_the_background_and_can_be_rolled_back(remote):
    assert remote.start_training("swing", settings={"alpha": 2}, force=True)["state"] == "running"
    with pytest.raises(GraphRecError, match="still running"):
        remote.start_training("swing")
    assert wait_until_finished(remote)["state"] == "succeeded"
    assert remote.recommend("u2").version == 2
    assert remote.rollback("swing") == {"model": "swing", "version": 1, "replaced": 2}


def test_due_run_starts_once_and_its_failure_is_shown(g, http, tmp_path):
    project = tmp_path / "graphrec.toml"
    project.write_text('schedule = "0 3 1 1 *"\n[[sources]]\nevents = "<missing>.csv"\n')
    with ThreadPoolExecutor(4) as pool:
        assert sum(job is not None for job in pool.map(g.start_due_run, [project] * 4)) == 1
    assert "<missing>.csv" in wait_until_finished(g)["error"]
    assert g.start_due_run(project) is None
    assert 'graphrec_job_failed{kind="run"} 1.0' in http.get("/metrics").text
    assert "&lt;missing&gt;.csv" in http.get("/").text


def test_killed_job_is_reported_and_blocks_no_other(g, monkeypatch):
    monkeypatch.setattr(background_jobs, "LEASE_SECONDS", 0)
    assert all(background_jobs.create_job(g.connection.store, "train") for _ in range(2))
    assert g.list_jobs()[0]["error"] == background_jobs.KILLED_MESSAGE


@pytest.mark.parametrize(("hour", "minute", "expected_day"), [(2, 59, 4), (3, 0, 5), (23, 0, 5)])
def test_latest_due_time(tmp_path, hour, minute, expected_day):
    project = tmp_path / "graphrec.toml"
    project.write_text('schedule = "0 3 * * *"')
    now = datetime(2024, 6, 5, hour, minute, tzinfo=UTC)
    assert find_latest_due_time(project, now) == datetime(2024, 6, expected_day, 3, tzinfo=UTC)
    project.write_text('schedule = "nightly"')
    with pytest.raises(UsageError, match="cron expression"):
        find_latest_due_time(project, now)
