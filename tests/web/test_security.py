"""Request checks: the Host header, the origin, the body and the API key."""

import pytest

from graphrec.web import supervisor
from graphrec.web.scopes import API_KEY_VARIABLE
from graphrec.web.security import MAX_BODY_BYTES
from tests.cli.test_commands import run_command

API_KEY = "a-key-for-these-tests"
JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def http_with_key(server_factory, http):
    with server_factory(**{API_KEY_VARIABLE: API_KEY}) as client:
        yield client


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("GET", {"host": "localhost:8000"}, 200),
        ("GET", {"host": "[::1]:8000"}, 200),
        ("GET", {"host": "shop.example"}, 403),
        ("GET", {"host": "127.0.0.1.shop.example"}, 403),
        ("GET", {"host": "[broken"}, 403),
        ("GET", {"origin": "http://shop.example"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "script"}, 403),
        ("GET", {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"}, 403),
        ("GET", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ("POST", JSON_HEADERS, 200),
        ("POST", JSON_HEADERS | {"origin": "null"}, 403),
        ("POST", JSON_HEADERS | {"origin": "http://localhost:1", "host": "localhost:2"}, 403),
        ("POST", JSON_HEADERS | {"origin": "http://localhost:2", "host": "localhost:2"}, 200),
        ("POST", JSON_HEADERS | {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
        ("POST", {"content-type": "text/plain"}, 415),
        ("POST", {}, 415),
        ("OPTIONS", {"origin": "http://shop.example", "access-control-request-method": "POST"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_rejected(http, method, headers, status):
    path, body = ("/events", "[]") if method == "POST" else ("/openapi.json", None)
    response = http.request(method, path, content=body, headers=headers)
    assert response.status_code == status, response.text
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert not [name for name in response.headers if name.startswith("access-control")]


def test_body_limit_applies_with_and_without_content_length(http):
    body = b"[" + b" " * MAX_BODY_BYTES + b"]"
    for content in (body, iter([body])):
        response = http.post("/events", content=content, headers=JSON_HEADERS)
        assert (response.status_code, response.json()["field"]) == (413, "body")


@pytest.mark.parametrize(
    "path", ["/", "/docs", "/openapi.json", "/metrics", "/static/map.js", "/recommend?user=a"]
)
def test_api_key_is_required_for_pages_and_routes(http_with_key, path):
    for invalid_header in (
        "",
        f"Bearer {API_KEY}x",
        f"Bearer {API_KEY[:-1]}",
        "Basic !",
        b"Basic \xe9",
        b"Bearer \xe9",
    ):
        response = http_with_key.get(path, headers={"authorization": invalid_header})
        assert (response.status_code, response.json()["field"]) == (401, "Authorization")


def test_valid_key_allows_any_host_but_no_foreign_origin(http_with_key):
    bearer = {"authorization": f"Bearer {API_KEY}"}
    assert http_with_key.get("/docs", headers=bearer | {"host": "recs.shop.example"}).status_code == 200
    assert http_with_key.get("/docs", headers={"x-api-key": API_KEY}).status_code == 200
    assert http_with_key.get("/openapi.json", auth=("anyone", API_KEY)).json()["security"] == [{"key": []}]
    assert (
        http_with_key.post("/events", json=[], headers=bearer | {"origin": "http://shop.example"}).status_code
        == 403
    )
    assert http_with_key.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize(("host", "key"), [("0.0.0.0", ""), ("::", " "), ("", ""), ("0.0.0.0", "short")])
def test_non_loopback_host_requires_long_api_key(monkeypatch, host, key):
    monkeypatch.setattr(
        supervisor,
        "_create_listener",
        lambda *address: pytest.fail("The server tried to open a listening socket."),
    )
    monkeypatch.setenv(API_KEY_VARIABLE, key)
    [error] = run_command(f"serve --host '{host}'", 2).stderr.splitlines()
    assert API_KEY_VARIABLE in error
    monkeypatch.setenv(API_KEY_VARIABLE, API_KEY)
    supervisor.check_bind_address(host)


def test_port_in_use_prints_one_error_line(http):
    [error] = run_command(f"serve --port {http.base_url.port}", 1).stderr.splitlines()
    assert "try another --port" in error


def test_405_response_lists_allowed_methods(http):
    for method, path, allowed in (("POST", "/health", "GET"), ("PUT", "/recommend", "GET, POST")):
        response = http.request(method, path)
        assert (response.status_code, response.headers["allow"]) == (405, allowed)
    assert http.post("/events").status_code == 422
